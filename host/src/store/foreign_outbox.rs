//! The statements behind the relay of another system's outbox table, on PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use berth_core::failure::Code;

use super::outbox::MAX_PAYLOAD_BYTES;
use super::outbox_tools::MAX_LISTED;
use super::statement::Statement;
use super::{OutboxRow, OutboxStats, SqlError, Store, Value};
use crate::config::{ForeignOutbox, Shape};

/// Neither table has an index in the order of sending, so one sort serves this many rows.
const MAX_LISTED_ROWS: usize = 200_000;

/// Spelt so that no plan goes through the index of pending rows, where the id would do.
const IS_PENDING: &str = "status || '' = 'pending'";
/// The kit's code for a row behind a failed one of its key.
const HELD: &str = "OUTBOX_HELD_FOR_ORDER";

pub struct ForeignTable {
    pub store: Arc<Store>,
    pub settings: ForeignOutbox,
    name: String,
}

pub struct ForeignRow {
    /// Its sequence means nothing.
    pub row: OutboxRow,
    /// False while it waits for its next try.
    pub is_due: bool,
    pub aggregate_type: String,
}

/// Rows that did not go, by id.
#[derive(Default)]
pub struct Unsent {
    pub held: Vec<String>,
    pub failed: Vec<Failed>,
}

pub struct Failed {
    pub id: String,
    pub code: Code,
    /// To its next try. Only a dead row of the kit's has none: Debezium's may be mended in place.
    pub delay: Duration,
    pub is_dead: bool,
}

impl ForeignTable {
    pub fn new(store: Arc<Store>, settings: ForeignOutbox) -> Self {
        Self { store, name: settings.table.quoted(), settings }
    }

    fn is_kits(&self) -> bool {
        matches!(self.settings.shape, Shape::Kit)
    }

    /// The ids of the first rows that have yet to leave, in order, as of one moment.
    pub async fn list(&self) -> Result<Vec<String>, SqlError> {
        // The oldest transaction first, then by statement, then by place in the table.
        const AS_WRITTEN: &str = "age(xmin) desc, cmin::text::bigint, ctid";
        let rest = match &self.settings.shape {
            Shape::Kit => "where status = 'pending' order by sequence".to_owned(),
            Shape::Debezium { order_by: Some(column), .. } => {
                format!("order by {}, {AS_WRITTEN}", column.quoted())
            }
            Shape::Debezium { .. } => format!("order by {AS_WRITTEN}"),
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
                format!("and {IS_PENDING}"),
            ),
            Shape::Debezium { .. } => (
                "payload::text, aggregateid::text, failure.attempts, failure.retry_at <= now(), 1, now(), \
                 null, null, null, aggregatetype::text",
                String::new(),
            ),
        };
        let sql = format!(
            "select id, type, case when octet_length(payload) <= {MAX_PAYLOAD_BYTES} then payload end, \
             octet_length(payload) > {MAX_PAYLOAD_BYTES}, key, found.attempts, is_due, version, occurred_at, traceparent, \
             correlation, tenant, aggregate from {} cross join (select null::text as tenant_id) as absent \
             left join lateral (select attempts, retry_at from berth_outbox_failures where outbox = $2 and id = wanted.name::text offset 0) \
             as failure on true \
             cross join lateral (select id::text, type::text, {own} from {} where id = wanted.name {condition} offset 0) \
             as found(id, type, payload, key, attempts, is_due, version, occurred_at, traceparent, correlation, tenant, aggregate) \
             order by wanted.place",
            format_args!("unnest({}) with ordinality as wanted(name, place)", self.id_list()),
            self.name
        );
        let rows = self.store.read(&sql, [self.store.dialect.text_list(ids), self.label()]).await?;
        Ok(rows.tuples().map(foreign_row).collect())
    }

    /// The kit's rows are marked as its own relay marks them. Debezium's are deleted.
    pub async fn mark_sent(&self, ids: &[String]) -> Result<(), SqlError> {
        let (table, listed) = (&self.name, self.id_list());
        let sql = match self.is_kits() {
            true => format!(
                "update {table} set status = 'published', published_at = now(), attempts = attempts + 1, \
                 last_error_code = null where id = any({listed}) and {IS_PENDING}"
            ),
            false => format!("delete from {table} where id = any({listed})"),
        };
        if !ids.is_empty()
            && self.store.write(&sql, [self.store.dialect.text_list(ids)]).await?.affected
                < ids.len() as u64
            && !self.read(ids).await?.is_empty()
        {
            let cause = "rows that were sent stay as they are, as with a trigger, a rule or row security; no more are sent";
            return Err(SqlError::new("42501", cause));
        }
        Ok(())
    }

    pub async fn mark_unsent(&self, Unsent { held, failed }: &Unsent) -> Result<(), SqlError> {
        let (table, dialect, mut statements) = (&self.name, self.store.dialect, Vec::new());
        let (next_try, mut label) = (dialect.after("$3"), None);
        let fail = if self.is_kits() {
            let hold = format!(
                "update {table} set last_error_code = '{HELD}' where id = any($1) and last_error_code is null and {IS_PENDING}"
            );
            statements.extend(
                (!held.is_empty()).then(|| Statement::new(hold, [dialect.text_list(held)])),
            );
            format!(
                "update {table} set attempts = attempts + 1, last_error_code = $2, next_attempt_at = {next_try}, \
                 status = case when $4 then 'dead' else status end where id = $1 and {IS_PENDING}"
            )
        } else {
            let forget = format!(
                "delete from berth_outbox_failures as failure where outbox = $1 and not exists (select from {table} where id = failure.id::uuid)"
            );
            statements.extend((!failed.is_empty()).then(|| Statement::new(forget, [self.label()])));
            label = Some(self.label());
            format!(
                "insert into berth_outbox_failures as failure (id, error_code, retry_at, is_dead, outbox) values ($1, $2, {next_try}, $4, $5) \
                 on conflict (outbox, id) do update set error_code = excluded.error_code, retry_at = excluded.retry_at, \
                 is_dead = excluded.is_dead, attempts = failure.attempts + 1"
            )
        };
        statements.extend(failed.iter().map(|Failed { id, code, delay, is_dead }| {
            let params = [
                id.as_str().into(),
                code.as_str().into(),
                (*delay).into(),
                Value::Boolean(*is_dead),
            ];
            Statement::new(&*fail, Vec::from_iter(params.into_iter().chain(label.clone())))
        }));
        self.store.write_all(statements).await
    }

    pub async fn stats(&self) -> Result<OutboxStats, SqlError> {
        let table = &self.name;
        let (counts, stuck) = match self.settings.shape {
            Shape::Kit => {
                let is_failed = format!("status = 'pending' and last_error_code <> '{HELD}'");
                let counts = format!(
                    "select count(*) filter (where status = 'pending' and ({is_failed}) is not true), \
                     count(*) filter (where status = 'pending' and last_error_code = '{HELD}'), 0, \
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
            Shape::Debezium { .. } => {
                // The name has only the characters that the settings allow.
                let failures = format!(
                    "berth_outbox_failures where outbox = '{}'",
                    self.settings.table.as_str()
                );
                let rows = format!(
                    "{table} as event left join (select * from {failures}) as failure on failure.id = event.id::text"
                );
                let counts = format!(
                    "select count(*) - count(is_dead), (select count(*) - count(is_dead) from {rows} where aggregateid in \
                     (select aggregateid from {table} where id in (select id::uuid from {failures}))), 0, \
                     count(*) filter (where not is_dead), count(*) filter (where is_dead), \
                     extract(epoch from now() - min(first_failed_at))::bigint from {rows}"
                );
                let stuck = format!(
                    "select failure.id, substr(type, 1, 249), case when is_dead then 'dead' else 'failed' end, error_code \
                     from {rows} where is_dead is not null order by first_failed_at limit {MAX_LISTED}"
                );
                (counts, stuck)
            }
        };
        self.store.read_stats(counts, stuck).await
    }

    fn label(&self) -> Value {
        self.settings.table.as_str().into()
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
