//! Reads the outbox in parts of a steady size, and through a backlog, one part ahead.

use std::sync::Arc;
use std::time::Instant;

use berth_core::routes::Routes;
use tokio::task::JoinHandle;

use super::floor::Floor;
use super::outgoing::Outgoing;
use crate::store::{Backlog, SqlError, Store};

const MAX_PART_ROWS: usize = 2_000;
const PART_BYTES: usize = 4 << 20;

pub struct Reader {
    pub floor: Floor,
    store: Arc<Store>,
    routes: Arc<Routes>,
    part_rows: usize,
    /// The last read left rows behind.
    is_behind: bool,
}

impl Reader {
    pub fn new(store: Arc<Store>, routes: Arc<Routes>) -> Self {
        Self { floor: Floor::default(), store, routes, part_rows: 100, is_behind: false }
    }

    /// A round's first part, with what else the read found. None if the rows were too large to take
    /// so many at once.
    pub async fn read(&mut self) -> Result<Option<(Vec<Outgoing>, Backlog)>, SqlError> {
        let scan = self.floor.plan_scan(Instant::now());
        let wants_writers = scan.wants_writers || self.is_behind;
        let mut backlog =
            match self.store.read_backlog(scan.from, self.part_rows, wants_writers).await {
                Err(error) if error.is_too_large() && self.part_rows > 1 => {
                    self.part_rows = self.part_rows.div_ceil(16);
                    return Ok(None);
                }
                result => result?,
            };
        let Backlog { retries, pending, .. } = &backlog;
        let last = backlog.last_sequence.or(pending.last().map(|row| row.sequence));
        let found = pending.first().zip(last).map(|(first, last)| first.sequence..=last);
        self.floor.handle_scan(&scan, found, backlog.writers.as_deref(), Instant::now());
        self.is_behind = pending.len() == self.part_rows;
        if let Some(row_bytes) = backlog.size_bytes.checked_div(retries.len() + pending.len()) {
            self.part_rows =
                (PART_BYTES / row_bytes).clamp(1, MAX_PART_ROWS.min(self.part_rows * 4));
        }
        let rows = backlog.retries.drain(..).chain(backlog.pending.drain(..));
        Ok(Some((rows.map(|row| Outgoing::routed(row, &self.routes)).collect(), backlog)))
    }

    /// Starts on the part after this one, unless a row could still commit below its end. If that
    /// read fails, it has no rows, and the next round meets the error.
    pub fn read_ahead(&self, part: &[Outgoing]) -> Option<JoinHandle<Vec<Outgoing>>> {
        let last = part.last().filter(|row| !row.is_retry)?.sequence;
        let (store, routes, limit) = (self.store.clone(), self.routes.clone(), self.part_rows);
        self.floor.is_below_horizon(last).then(|| {
            tokio::spawn(async move {
                let rows = store.read_pending(last + 1, limit).await.unwrap_or_default();
                rows.into_iter().map(|row| Outgoing::routed(row, &routes)).collect()
            })
        })
    }

    /// A much cheaper look than `read`. An error counts as a row, so that a round meets it.
    pub async fn sees_rows(&self) -> bool {
        self.store.has_pending(self.floor.level).await.unwrap_or(true)
    }
}
