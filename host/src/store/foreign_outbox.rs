//! The statements behind the relay of another system's outbox table, on PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use berth_core::failure::Code;

use super::outbox::MAX_PAYLOAD_BYTES;
use super::outbox_tools::MAX_LISTED;
use super::statement::Statement;
use super::{Access, OutboxRow, OutboxStats, SqlError, Store, Value};
use crate::config::{ForeignOutbox, Shape};

/// Neither table has an index in the order of sending, so one sort serves this many rows.
const MAX_LISTED_ROWS: usize = 200_000;

pub struct ForeignTable {
    pub store: Arc<Store>,
    pub settings: ForeignOutbox,
    name: String,
}

pub struct ForeignRow {
    /// Its sequence means nothing.
    pub row: OutboxRow,
    /// The kit's table says when a row is next to be tried.
    pub is_due: bool,
    pub aggregate_type: String,
}

/// What became of some rows, by id.
#[derive(Default)]
pub struct Marking {
    pub sent: Vec<String>,
    pub held: Vec<String>,
    /// The code, and the delay to the next try: none for a dead row.
    pub failed: Vec<(String, Code, Option<Duration>)>,
}

impl ForeignTable {
    pub fn new(store: Arc<Store>, settings: ForeignOutbox) -> Self {
        Self { store, name: settings.table.quoted(), settings }
    }

    pub fn is_kits(&self) -> bool {
        matches!(self.settings.shape, Shape::Kit)
    }

    /// The ids of the first rows that have yet to leave, in order, as of one moment.
    pub async fn list(&self) -> Result<Vec<String>, SqlError> {
        let rest = match &self.settings.shape {
            Shape::Kit => "where status = 'pending' order by sequence".to_owned(),
            Shape::Debezium { order_by: Some(column), .. } => {
                format!("order by {}", column.quoted())
            }
            // The oldest transaction first, then by statement, then by place in the table.
            Shape::Debezium { .. } => {
                "order by age(xmin) desc, cmin::text::bigint, ctid".to_owned()
            }
        };
        let sql = format!("select id::text from {} {rest} limit {MAX_LISTED_ROWS}", self.name);
        Ok(self.store.read(&sql, []).await?.texts().map(|[id]| id).collect())
    }

    /// Those of these rows that still have to leave, in the order given.
    pub async fn read(&self, ids: &[String]) -> Result<Vec<ForeignRow>, SqlError> {
        let (own, condition) = match self.settings.shape {
            // A payload of JSON's null is stored as SQL's. Only some of these tables have tenants.
            Shape::Kit => (
                "coalesce(payload::text, 'null'), null, attempts, next_attempt_at <= now(), version, occurred_at, \
                 traceparent, correlation_id, tenant_id, null",
                "and status = 'pending'",
            ),
            Shape::Debezium { .. } => (
                "payload::text, aggregateid::text, 0, true, 1, now(), null, null, null, aggregatetype::text",
                "",
            ),
        };
        let sql = format!(
            "select id, type, case when octet_length(payload) <= {MAX_PAYLOAD_BYTES} then payload end, \
             octet_length(payload) > {MAX_PAYLOAD_BYTES}, key, attempts, is_due, version, occurred_at, traceparent, \
             correlation, tenant, aggregate from {} cross join (select null::text as tenant_id) as absent \
             cross join lateral (select id::text, type::text, {own} from {} where id = wanted.name {condition} offset 0) \
             as found(id, type, payload, key, attempts, is_due, version, occurred_at, traceparent, correlation, tenant, aggregate) \
             order by wanted.place",
            format_args!("unnest({}) with ordinality as wanted(name, place)", self.id_list()),
            self.name
        );
        let rows = self.store.read(&sql, [self.store.dialect.text_list(ids)]).await?;
        Ok(rows.tuples().map(foreign_row).collect())
    }

    /// The kit's rows are marked as its own relay marks them. Debezium's have no state, and are deleted.
    pub async fn mark(&self, Marking { sent, held, failed }: &Marking) -> Result<(), SqlError> {
        let (table, dialect, mut statements) = (&self.name, self.store.dialect, Vec::new());
        let listed = format!("id = any({})", self.id_list());
        // By id alone, so that no plan goes through the index of pending rows.
        let update =
            |changes: &str| format!("update {table} set {changes} and status || '' = 'pending'");
        if !sent.is_empty() {
            let sql = match self.is_kits() {
                true => update(&format!(
                    "status = 'published', published_at = now(), attempts = attempts + 1, last_error_code = null where {listed}"
                )),
                false => format!("delete from {table} where {listed}"),
            };
            statements.push(Statement::new(sql, [dialect.text_list(sent)]));
        }
        if self.is_kits() {
            let hold = update(&format!(
                "last_error_code = 'OUTBOX_HELD_FOR_ORDER' where {listed} and last_error_code is null"
            ));
            statements.extend(
                (!held.is_empty()).then(|| Statement::new(hold, [dialect.text_list(held)])),
            );
            let fail = update(&format!(
                "attempts = attempts + 1, last_error_code = $2, status = case when $3::float8 is null then 'dead' else status end, \
                 next_attempt_at = coalesce({}, next_attempt_at) where id = $1",
                dialect.after("$3")
            ));
            statements.extend(failed.iter().map(|(id, code, delay)| {
                Statement::new(&*fail, [id.as_str().into(), code.as_str().into(), (*delay).into()])
            }));
        }
        if statements.is_empty() {
            return Ok(());
        }
        self.store.transact::<0>(Access::Write, statements).await.map(drop)
    }

    pub async fn stats(&self) -> Result<OutboxStats, SqlError> {
        let table = &self.name;
        let (counts, stuck) = match self.settings.shape {
            Shape::Kit => {
                let is_failed = "status = 'pending' and last_error_code <> 'OUTBOX_HELD_FOR_ORDER'";
                let counts = format!(
                    "select count(*) filter (where status = 'pending' and ({is_failed}) is not true), \
                     count(*) filter (where status = 'pending' and last_error_code = 'OUTBOX_HELD_FOR_ORDER'), 0, \
                     count(*) filter (where {is_failed}), count(*) filter (where status = 'dead'), \
                     extract(epoch from now() - min(created_at) filter (where status = 'pending'))::bigint \
                     from {table} where status <> 'published'"
                );
                let stuck = format!(
                    "select substr(id, 1, 200), substr(type, 1, 249), case status when 'dead' then 'dead' else 'failed' end, \
                     last_error_code from {table} where status = 'dead' or ({is_failed}) order by sequence limit {MAX_LISTED}"
                );
                (counts, stuck)
            }
            Shape::Debezium { .. } => (
                format!("select count(*), 0, 0, 0, 0, null from {table}"),
                "select null, null, null, null where false".to_owned(),
            ),
        };
        self.store.read_stats(counts, stuck).await
    }

    fn id_list(&self) -> &'static str {
        if self.is_kits() { "$1::text[]" } else { "$1::text[]::uuid[]" }
    }
}

fn foreign_row(
    [
        id,
        event_type,
        payload,
        is_too_large,
        key,
        attempts,
        is_due,
        version,
        occurred_at,
        traceparent,
        correlation_id,
        tenant_id,
        aggregate_type,
    ]: [Value; 13],
) -> ForeignRow {
    let row = OutboxRow {
        attempts: attempts.count().unwrap_or_default(),
        is_too_large: is_too_large == Value::Boolean(true),
        id: id.into_text().unwrap_or_default(),
        event_type: event_type.into_text().unwrap_or_default(),
        key: key.into_text(),
        payload: payload.into_bytes(),
        version: version.count(),
        occurred_at: occurred_at.into_text().unwrap_or_default(),
        traceparent: traceparent.into_text(),
        correlation_id: correlation_id.into_text(),
        tenant_id: tenant_id.into_text(),
        ..OutboxRow::default()
    };
    let aggregate_type = aggregate_type.into_text().unwrap_or_default();
    ForeignRow { row, is_due: is_due != Value::Boolean(false), aggregate_type }
}
