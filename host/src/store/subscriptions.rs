//! The handlers that a context has had, so that a replica which lacks one knows what to hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_core::pattern::TypePattern;

use super::statement::Statement;
use super::{ContextStore, SqlError, Store, Value};

/// Event types, by handler.
pub type Subscriptions = BTreeMap<String, Vec<TypePattern>>;

/// A version of a handler that this host has loaded.
pub struct Announcement<'a> {
    pub handler: &'a str,
    pub digest: &'a str,
    pub types: &'a [TypePattern],
    /// Otherwise the host has just started. A version that has run before is then an old replica
    /// coming back, and must not take back what a newer one recorded.
    pub is_reload: bool,
}

impl ContextStore {
    /// Records these, over what those handlers had before, and returns all that are recorded.
    pub async fn exchange_subscriptions(
        &self,
        changed: &[Announcement<'_>],
    ) -> Result<Subscriptions, SqlError> {
        const RECORD: &str = "insert into berth_subscriptions (context, handler, types, digests) values ($1, $2, $3, $4) \
            on conflict (context, handler) do update \
            set types = excluded.types, digests = excluded.digests || ' ' || substr(berth_subscriptions.digests, 1, 2000) \
            where $5 or berth_subscriptions.digests not like '%' || excluded.digests || '%'";
        let record = |&Announcement { handler, digest, types, is_reload }| {
            let types = Vec::from_iter(types.iter().map(ToString::to_string)).join(" ");
            Statement::new(
                RECORD,
                [
                    self.name.as_str().into(),
                    handler.into(),
                    types.into(),
                    digest.into(),
                    Value::Boolean(is_reload),
                ],
            )
        };
        let store = &self.store;
        if !changed.is_empty() {
            store.write_all(changed.iter().map(record).collect()).await?;
            store.subscriptions.forget().await;
        }
        let recorded = store.subscriptions.get(store.read_subscriptions()).await?;
        Ok(recorded.get(&self.name).cloned().unwrap_or_default())
    }

    /// Returns whether the handler was recorded.
    pub async fn retire(&self, handler: &str) -> Result<bool, SqlError> {
        let sql = "delete from berth_subscriptions where context = $1 and handler = $2";
        Ok(self.store.write(sql, [self.name.as_str().into(), handler.into()]).await?.affected > 0)
    }
}

impl Store {
    /// By context.
    pub async fn read_subscriptions(
        &self,
    ) -> Result<Arc<BTreeMap<String, Subscriptions>>, SqlError> {
        let rows = self.read("select context, handler, types from berth_subscriptions", []).await?;
        let mut recorded = BTreeMap::<_, Subscriptions>::new();
        for [context, handler, types] in rows.texts() {
            let types = types.split(' ').flat_map(str::parse).collect();
            recorded.entry(context).or_default().insert(handler, types);
        }
        Ok(Arc::new(recorded))
    }
}
