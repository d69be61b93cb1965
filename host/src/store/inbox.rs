//! Which handler has applied which event.
//!
//! A mark is written with its handler's first statement. If it is there already, the insert fails
//! and the job starts over. So reading a job's marks first only saves that: see `Courier::read_marks`.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::statement::Statement;
use super::{Access, ContextStore, SqlError, Store, indexable};

const PRUNE_STEP: i64 = 2_000;

/// A handler, and an event's id.
pub type Mark = (String, String);

/// Per handler, the events that it has applied.
#[derive(Default)]
pub struct Marks(HashMap<String, HashSet<String>>);

impl Marks {
    pub fn contains(&self, handler: &str, event_id: &str) -> bool {
        self.0.get(handler).is_some_and(|ids| ids.contains(&*indexable(event_id)))
    }

    pub fn insert(&mut self, handler: &str, event_id: &str) {
        self.insert_stored(handler, indexable(event_id).into_owned());
    }

    fn insert_stored(&mut self, handler: &str, id: String) {
        match self.0.get_mut(handler) {
            Some(ids) => drop(ids.insert(id)),
            None => drop(self.0.insert(handler.to_owned(), HashSet::from_iter([id]))),
        }
    }
}

impl ContextStore {
    pub async fn read_marks(&self, event_ids: &[&str]) -> Result<Marks, SqlError> {
        let dialect = self.store.dialect;
        let sql = format!(
            "select handler, event_id from berth_inbox where event_id {} and context = $2",
            dialect.within("$1")
        );
        let read = Statement::query(
            sql,
            [
                dialect.text_list(event_ids.iter().map(|id| indexable(id))),
                self.name.as_str().into(),
            ],
        );
        let [rows] = self
            .store
            .transact_on(&mut self.turn().await?.connection, Access::Read, vec![read])
            .await?;
        if !rows.values.is_empty() {
            self.note_repeat();
        }
        let mut marks = Marks::default();
        rows.texts().for_each(|[handler, id]| marks.insert_stored(&handler, id));
        Ok(marks)
    }

    /// For calls that wrote nothing else, so that a mark which is there already does no harm.
    pub async fn write_marks(&self, marks: &[Mark]) -> Result<(), SqlError> {
        if !marks.is_empty() {
            // Without a `where`, SQLite takes the `on` for a join's.
            let statements = self.mark_statements(marks, "where true on conflict do nothing");
            self.store
                .transact_on::<0>(&mut self.turn().await?.connection, Access::Write, statements)
                .await?;
            self.note_commit();
        }
        Ok(())
    }

    /// One insert for each handler, with this ending.
    pub(super) fn mark_statements(&self, marks: &[Mark], ending: &str) -> Vec<Statement> {
        let dialect = self.store.dialect;
        let sql = format!(
            "insert into berth_inbox (event_id, context, handler) select value, $2, $3 from {} {ending}",
            dialect.each("$1")
        );
        let handlers =
            std::collections::BTreeSet::from_iter(marks.iter().map(|(handler, _)| handler));
        let statement = |handler: &String| {
            let ids =
                marks.iter().filter(|(owner, _)| owner == handler).map(|(_, id)| indexable(id));
            Statement::new(
                &*sql,
                [dialect.text_list(ids), self.name.as_str().into(), handler.as_str().into()],
            )
        };
        handlers.into_iter().map(statement).collect()
    }
}

impl Store {
    /// Deletes a few of the marks that are older than this. Returns whether there may be more.
    pub async fn prune_inbox(&self, retention: Duration) -> Result<bool, SqlError> {
        let (row, expired) = (
            self.dialect.pick("ctid", "event_id, context, handler"),
            self.dialect.after("-cast($1 as float)"),
        );
        let oldest = format!(
            "select {row} from berth_inbox where created_at < {expired} order by created_at limit {PRUNE_STEP}"
        );
        let sql = self.dialect.pick(
            format!(
                "delete from berth_inbox where ctid = any(array({oldest} for update skip locked))"
            ),
            format!("delete from berth_inbox where ({row}) in ({oldest})"),
        );
        Ok(self.write(&sql, [retention.into()]).await?.affected == PRUNE_STEP as u64)
    }
}
