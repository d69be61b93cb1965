//! The handlers that a context has had, so that a replica which lacks one knows what to hold.

use std::collections::BTreeMap;

use berth_core::pattern::TypePattern;

use super::statement::Statement;
use super::{Access, ContextStore, SqlError};

/// Event types, by handler.
pub type Subscriptions = BTreeMap<String, Vec<TypePattern>>;

impl ContextStore {
    /// Records these, over what those handlers had before, and returns all that are recorded.
    pub async fn exchange_subscriptions(
        &self,
        changed: &Subscriptions,
    ) -> Result<Subscriptions, SqlError> {
        const RECORD: &str = "insert into berth_subscriptions (context, handler, types) values ($1, $2, $3) \
            on conflict (context, handler) do update set types = excluded.types";
        let record = |(handler, types): (&String, &Vec<TypePattern>)| {
            let types = Vec::from_iter(types.iter().map(ToString::to_string)).join(" ");
            Statement::new(
                RECORD,
                [self.name.as_str().into(), handler.as_str().into(), types.into()],
            )
        };
        let mut statements = Vec::from_iter(changed.iter().map(record));
        statements.push(Statement::query(
            "select handler, types from berth_subscriptions where context = $1",
            [self.name.as_str().into()],
        ));
        let [rows] = self
            .store
            .transact(if changed.is_empty() { Access::Read } else { Access::Write }, statements)
            .await?;
        Ok(rows
            .texts()
            .map(|[handler, types]| (handler, types.split(' ').flat_map(str::parse).collect()))
            .collect())
    }

    /// Returns whether the handler was recorded.
    pub async fn retire(&self, handler: &str) -> Result<bool, SqlError> {
        let sql = "delete from berth_subscriptions where context = $1 and handler = $2";
        Ok(self.store.write(sql, [self.name.as_str().into(), handler.into()]).await?.affected > 0)
    }
}
