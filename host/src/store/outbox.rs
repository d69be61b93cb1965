//! The statements behind the relay.
//!
//! A row that cannot go gets its key as `lane`, and so do the later rows of that key. That takes
//! them out of the index of rows to send, however many they are.

use std::sync::LazyLock;
use std::time::Duration;

use berth_core::failure::Code;
use foldhash::HashMap;

use super::statement::Statement;
use super::{Access, Dialect, Lease, Rows, SqlError, Store, Value};

/// A row with more is not even read. No usual broker takes a record of this size.
pub const MAX_PAYLOAD_BYTES: usize = 32 << 20;
const MAX_FIELD_BYTES: usize = 1 << 20;
/// Rows that come due, and keys that are freed, per statement.
const STEP: usize = 1_000;
pub(super) const PENDING: &str = "lane is null and due_at is null";

static SELECT_PENDING: LazyLock<String> =
    LazyLock::new(|| select_rows(&format!("{PENDING} and sequence >= $2"), "sequence"));

#[derive(Default)]
pub struct OutboxRow {
    pub sequence: i64,
    pub attempts: u32,
    /// Set on a row that has failed before.
    pub lane: Option<String>,
    pub is_too_large: bool,
    pub id: String,
    pub event_type: String,
    pub key: Option<String>,
    pub payload: Option<Vec<u8>>,
    pub attributes: Option<String>,
    pub version: Option<u32>,
    pub occurred_at: String,
    pub traceparent: Option<String>,
    pub correlation_id: Option<String>,
    pub causation_id: Option<String>,
    pub tenant_id: Option<String>,
}

pub struct Backlog {
    /// Failed rows whose time has come.
    pub retries: Vec<OutboxRow>,
    /// In order.
    pub pending: Vec<OutboxRow>,
    pub size_bytes: usize,
    /// Of all pending rows. Asked for with the writers.
    pub last_sequence: Option<i64>,
    pub has_blocked_lanes: bool,
    /// Scheduled rows whose time has come, in that order.
    pub due: Vec<i64>,
    /// If asked for: the transactions that were writing to the outbox just before the rows were
    /// read. None also where one of them cannot be followed.
    pub writers: Option<Vec<String>>,
}

/// What became of a round's rows, by sequence.
#[derive(Default)]
pub struct Settlement {
    pub sent: Vec<i64>,
    /// Behind an earlier row of their lane.
    pub held: HashMap<String, Vec<i64>>,
    /// Lanes that are held only so that other keys may pass.
    pub busy: Vec<String>,
    /// Lane, code, and the delay to the next try: none for a dead row.
    pub failed: Vec<(i64, String, Code, Option<Duration>)>,
}

impl Store {
    /// Up to `limit` rows of each kind. No pending row may lie below `floor`.
    pub async fn read_backlog(
        &self,
        floor: i64,
        limit: usize,
        wants_writers: bool,
    ) -> Result<Backlog, SqlError> {
        let (dialect, now, limit) =
            (self.dialect, self.dialect.now(), Value::Integer(limit as i64));
        // An insert takes its table lock before it draws its sequence, and keeps it to the commit.
        let writers = match dialect {
            Dialect::Postgres if wants_writers => {
                "select case when pid is not null then virtualtransaction end from pg_locks where mode = 'RowExclusiveLock' \
                 and relation = 'berth_outbox'::regclass and database = (select oid from pg_database where datname = current_database())"
            }
            _ => "select null where false",
        };
        let last = match wants_writers {
            true => format!(
                "select sequence from berth_outbox where {PENDING} and sequence >= $1 order by sequence desc limit 1"
            ),
            false => "select null where false".to_owned(),
        };
        let (due_at, is_due) = dialect.due();
        let statements = vec![
            Statement::query(writers, []),
            Statement::query(
                select_rows(&format!("status = 'failed' and retry_at <= {now}"), "retry_at"),
                [limit.clone()],
            ),
            Statement::query(SELECT_PENDING.as_str(), [limit.clone(), floor.into()]),
            Statement::query(last, if wants_writers { vec![floor.into()] } else { vec![] }),
            Statement::query(
                "select 1 from berth_outbox where lane is not null order by lane limit 1",
                [],
            ),
            Statement::query(
                format!(
                    "select sequence from berth_outbox where {is_due} order by {due_at}, sequence limit {STEP}"
                ),
                [],
            ),
        ];
        let [writers, retries, pending, last, blocked, due] =
            self.transact(Access::Read, statements).await?;
        Ok(Backlog {
            size_bytes: retries.size_bytes() + pending.size_bytes(),
            retries: outbox_rows(retries),
            pending: outbox_rows(pending),
            last_sequence: last.integers().next(),
            has_blocked_lanes: !blocked.values.is_empty(),
            due: due.integers().collect(),
            writers: writers
                .tuples()
                .map(|[writer]| writer.into_text())
                .collect::<Option<_>>()
                .filter(|_| wants_writers),
        })
    }

    /// Up to `limit` pending rows from this sequence on, in order.
    pub async fn read_pending(&self, from: i64, limit: usize) -> Result<Vec<OutboxRow>, SqlError> {
        self.read(&SELECT_PENDING, [Value::Integer(limit as i64), from.into()])
            .await
            .map(outbox_rows)
    }

    pub async fn has_pending(&self, from: i64) -> Result<bool, SqlError> {
        let sql = format!(
            "select 1 from berth_outbox where {PENDING} and sequence >= $1 order by sequence limit 1"
        );
        Ok(!self.peek(&sql, [from.into()]).await?.values.is_empty())
    }

    /// The sequence of the first row that waits in each of these lanes, where one does.
    pub async fn first_in_lanes(&self, lanes: &[&str]) -> Result<HashMap<String, i64>, SqlError> {
        let sql = format!(
            "select value, (select sequence from berth_outbox where lane = each.value order by lane, sequence limit 1) from {}",
            self.dialect.each("$1")
        );
        let rows = self.read(&sql, [self.dialect.text_list(lanes)]).await?;
        Ok(rows
            .tuples()
            .filter_map(|[lane, first]| Some((lane.into_text()?, first.integer()?)))
            .collect())
    }

    pub async fn settle_outbox(
        &self,
        Settlement { sent, held, failed, .. }: &Settlement,
    ) -> Result<(), SqlError> {
        let (dialect, mut statements) = (self.dialect, Vec::new());
        let listed = dialect.within("$1");
        if !sent.is_empty() {
            statements.push(Statement::new(
                format!("delete from berth_outbox where sequence {listed}"),
                [dialect.integer_list(sent)],
            ));
        }
        let hold = format!("update berth_outbox set lane = $2 where sequence {listed}");
        statements.extend(held.iter().map(|(lane, rows)| {
            Statement::new(&*hold, [dialect.integer_list(rows), lane.as_str().into()])
        }));
        let fail = format!(
            "update berth_outbox set lane = $2, error_code = $3, status = $4, retry_at = {}, attempts = attempts + 1 where sequence = $1",
            dialect.after("$5")
        );
        statements.extend(failed.iter().map(|(sequence, lane, code, delay)| {
            let status = if delay.is_some() { "failed" } else { "dead" };
            Statement::new(
                &*fail,
                [
                    (*sequence).into(),
                    lane.as_str().into(),
                    code.as_str().into(),
                    status.into(),
                    (*delay).into(),
                ],
            )
        }));
        if dialect == Dialect::Postgres && !sent.is_empty() && held.is_empty() && failed.is_empty()
        {
            // If the database loses a delete, the rows are sent again, as after a crash of this host.
            statements.push(Statement::new("set local synchronous_commit = off", []));
        }
        self.write_all(statements).await
    }

    /// Gives scheduled rows a new place, at the end of the order.
    pub async fn enqueue_due(&self, sequences: &[i64]) -> Result<(), SqlError> {
        const COLUMNS: &str = "id, type, key, payload, payload_bytes, attributes, version, occurred_at, traceparent, correlation_id, causation_id, tenant_id";
        // The application may have deleted or postponed it since it was read.
        let row = format!("berth_outbox where sequence = $1 and {}", self.dialect.due().1);
        let insert = format!(
            "insert into berth_outbox ({COLUMNS}, was_due_at) select {COLUMNS}, due_at from"
        );
        let steps = self.dialect.pick(
            vec![format!("with moved as (delete from {row} returning *) {insert} moved")],
            vec![
                format!("{insert} {row}"),
                "delete from berth_outbox where sequence = $1 and changes() = 1".to_owned(),
            ],
        );
        let statements = sequences.iter().flat_map(|sequence| {
            steps.iter().map(|sql| Statement::new(&**sql, [(*sequence).into()]))
        });
        self.write_all(statements.collect()).await
    }

    /// The lanes whose held rows have no failed or dead one before them.
    pub async fn lanes_to_free(&self) -> Result<Vec<String>, SqlError> {
        // From one lane to the next by the index, so that the rows which wait in them cost nothing.
        let find = format!(
            "with recursive lanes(name) as (select min(lane) from berth_outbox where lane is not null \
             union all select (select min(lane) from berth_outbox where lane > lanes.name) from lanes where name is not null) \
             select name from lanes where (select status from berth_outbox where lane = lanes.name order by lane, sequence limit 1) = 'pending' \
             limit {STEP}"
        );
        Ok(self.read(&find, []).await?.texts().map(|[lane]| lane).collect())
    }

    /// Frees so many of each lane's first rows.
    pub async fn free_rows(
        &self,
        shares: Vec<(String, usize)>,
        lease: &Lease,
    ) -> Result<(), SqlError> {
        // Only the owner may: rows that another freed between two of its reads could be overtaken.
        let free = "update berth_outbox set lane = null where exists (select 1 from berth_leases where owner = $2) and status = 'pending' \
             and sequence in (select sequence from berth_outbox where lane = $1 order by lane, sequence limit $3)";
        let statements = shares.into_iter().map(|(lane, rows)| {
            Statement::new(free, [lane.into(), lease.owner.as_str().into(), (rows as i64).into()])
        });
        self.write_all(statements.collect()).await
    }
}

/// The first `$1` rows, with the columns of `outbox_rows`.
fn select_rows(condition: &str, order: &str) -> String {
    let field_bytes = [
        "id",
        "type",
        "key",
        "attributes",
        "traceparent",
        "correlation_id",
        "causation_id",
        "tenant_id",
    ]
    .map(|column| format!("coalesce(octet_length({column}), 0)"))
    .join(" + ");
    let [payload, bytes, attributes, traceparent, correlation, causation, tenant] = [
        "payload",
        "payload_bytes",
        "attributes",
        "traceparent",
        "correlation_id",
        "causation_id",
        "tenant_id",
    ]
    .map(|column| format!("case when is_too_large then null else {column} end"));
    let [id, event_type, key] = ["id", "type", "key"].map(|column| {
        format!(
            "case when is_too_large then substr({column}, 1, {MAX_FIELD_BYTES}) else {column} end"
        )
    });
    format!(
        "select sequence, attempts, lane, cast(is_too_large as integer), {id}, {event_type}, {key}, {payload}, {bytes}, \
         {attributes}, version, occurred_at, {traceparent}, {correlation}, {causation}, {tenant} \
         from (select *, coalesce(octet_length(payload), 0) + coalesce(octet_length(payload_bytes), 0) > {MAX_PAYLOAD_BYTES} \
         or {field_bytes} > {MAX_FIELD_BYTES} as is_too_large \
         from berth_outbox where {condition} order by {order} limit $1) as next"
    )
}

fn outbox_rows(rows: Rows) -> Vec<OutboxRow> {
    let row = |[
        sequence,
        attempts,
        lane,
        is_too_large,
        id,
        event_type,
        key,
        payload,
        payload_bytes,
        attributes,
        version,
        occurred_at,
        traceparent,
        correlation_id,
        causation_id,
        tenant_id,
    ]: [Value; 16]| OutboxRow {
        sequence: sequence.integer().unwrap_or_default(),
        attempts: attempts.count().unwrap_or_default(),
        lane: lane.into_text(),
        is_too_large: is_too_large.integer() == Some(1),
        id: id.into_text().unwrap_or_default(),
        event_type: event_type.into_text().unwrap_or_default(),
        key: key.into_text(),
        payload: payload_bytes.into_bytes().or(payload.into_bytes()),
        attributes: attributes.into_text(),
        version: version.count(),
        occurred_at: occurred_at.into_text().unwrap_or_default(),
        traceparent: traceparent.into_text(),
        correlation_id: correlation_id.into_text(),
        causation_id: causation_id.into_text(),
        tenant_id: tenant_id.into_text(),
    };
    rows.tuples().map(row).collect()
}
