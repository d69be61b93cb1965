//! One owner at a time, by a row and the database's clock. A session lock would make every
//! replica the owner behind a pooler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{SqlError, Store};

/// How long after its last renewal another host can take over.
const TERM: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);

pub struct Lease {
    pub(super) owner: String,
    name: String,
    store: Arc<Store>,
    /// When the latest renewal that succeeded was sent.
    renewed_at: Option<Instant>,
    has_lapsed: bool,
}

impl Lease {
    pub fn new(store: Arc<Store>, name: &str) -> Self {
        Self {
            owner: uuid::Uuid::now_v7().to_string(),
            name: name.to_owned(),
            store,
            renewed_at: None,
            has_lapsed: false,
        }
    }

    /// By this host's clock, which also runs while the process is frozen.
    fn is_held(&self) -> bool {
        self.renewed_at.is_some_and(|time| time.elapsed() < TERM - RENEWAL)
    }

    /// Takes the lease or renews it, as needed. Returns whether it is held.
    pub async fn hold(&mut self) -> Result<bool, SqlError> {
        if self.renewed_at.is_none_or(|time| time.elapsed() >= RENEWAL) {
            let (dialect, asked_at) = (self.store.dialect, Instant::now());
            let sql = format!(
                "insert into berth_leases (name, owner, expires_at) values ($3, $1, {}) on conflict (name) \
                 do update set owner = excluded.owner, expires_at = excluded.expires_at \
                 where berth_leases.owner = excluded.owner or berth_leases.expires_at < {}",
                dialect.after("$2"),
                dialect.now()
            );
            let params = [self.owner.as_str().into(), TERM.into(), self.name.as_str().into()];
            let taken = self.store.write(&sql, params).await?;
            self.has_lapsed |= !self.is_held();
            self.renewed_at = (taken.affected == 1).then_some(asked_at);
        }
        Ok(self.is_held())
    }

    /// Whether another host could have had it between two `hold`s, since the last call.
    pub fn take_lapse(&mut self) -> bool {
        std::mem::take(&mut self.has_lapsed)
    }

    /// Whether no other host has had it since `hold`, however long ago that was.
    pub async fn was_kept(&self) -> Result<bool, SqlError> {
        if self.is_held() {
            return Ok(true);
        }
        let sql = format!(
            "update berth_leases set expires_at = {} where owner = $1",
            self.store.dialect.after("$2")
        );
        Ok(self.store.write(&sql, [self.owner.as_str().into(), TERM.into()]).await?.affected == 1)
    }

    /// So that the next owner need not wait for it to run out.
    pub async fn release(self) -> Result<(), SqlError> {
        if self.renewed_at.is_some() {
            self.store
                .write("delete from berth_leases where owner = $1", [self.owner.into()])
                .await?;
        }
        Ok(())
    }
}
