//! Runs of one plain insert, sent as inserts of many rows. Starting a statement costs PostgreSQL
//! more than inserting its row.

use std::collections::HashMap;
use std::sync::Arc;

use berth_core::plain_insert::PlainInsert;

use super::catalogue::Catalogue;
use super::statement::Statement;

/// Enough to make the start cheap per row, and few enough to parse and plan in each transaction.
const ROWS: usize = 16;
const MAX_PARAMETERS: usize = i16::MAX as usize;

/// Whose a statement is, when it fails.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Berth,
    /// berth's insert of marks or emitted events.
    OwnTable,
    /// By the number that `begin_call` was given.
    Event(usize),
    Several,
}

/// One transaction's merging. It keeps what it found out about each text.
#[derive(Default)]
pub(super) struct Merger(HashMap<Arc<str>, Option<Merged>>);

/// An insert's text for `ROWS` rows, and the parameters of one.
type Merged = (Arc<str>, usize);

impl Merger {
    /// Nothing changes its place.
    pub fn merge(
        &mut self,
        queued: Vec<(Owner, Statement)>,
        catalogue: &Catalogue,
    ) -> Vec<(Owner, Statement)> {
        let is_alike = |(_, a): &(Owner, Statement), (_, b): &(Owner, Statement)| {
            Arc::ptr_eq(&a.sql, &b.sql)
                && a.params.len() == b.params.len()
                && !a.wants_rows
                && !b.wants_rows
        };
        let lengths = Vec::from_iter(queued.chunk_by(is_alike).map(<[_]>::len));
        let (mut sent, mut queued) = (Vec::new(), queued.into_iter());
        for mut length in lengths {
            if length >= ROWS
                && let Some(sql) = self.text_for(&queued.as_slice()[0].1, catalogue)
            {
                while length >= ROWS {
                    let rows = queued.by_ref().take(ROWS).flat_map(|(_, row)| row.params);
                    sent.push((
                        Owner::Several,
                        Statement::of_handler(sql.clone(), rows.collect(), false),
                    ));
                    length -= ROWS;
                }
            }
            sent.extend(queued.by_ref().take(length));
        }
        sent
    }

    fn text_for(&mut self, statement: &Statement, catalogue: &Catalogue) -> Option<Arc<str>> {
        let merged = self.0.entry(statement.sql.clone()).or_insert_with_key(|sql| {
            let insert = PlainInsert::parse(sql)?;
            (catalogue.plain_tables.contains(&insert.table)
                && insert.parameters * ROWS <= MAX_PARAMETERS)
                .then(|| (insert.for_rows(ROWS).into(), insert.parameters))
        });
        // With too few or too many, it must fail as it would alone.
        merged
            .clone()
            .filter(|(_, parameters)| *parameters == statement.params.len())
            .map(|(sql, _)| sql)
    }
}
