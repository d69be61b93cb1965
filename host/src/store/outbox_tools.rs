//! What an operator can see of the outbox, and do to its failed and dead rows.

use serde::Serialize;

use super::outbox::PENDING;
use super::statement::Statement;
use super::{Access, SqlError, Store, Value};

pub(super) const MAX_LISTED: usize = 20;

#[derive(Serialize)]
pub struct OutboxStats {
    /// Due, and not failed. It includes `held`.
    pub pending: i64,
    /// Behind a failed or dead row of their key, or set aside so that other keys pass.
    pub held: i64,
    pub scheduled: i64,
    pub failed: i64,
    pub dead: i64,
    /// The age of the oldest row that is due, since it was due. Debezium's rows have one only once they fail.
    pub oldest_seconds: Option<i64>,
    /// The first failed and dead rows.
    pub stuck: Vec<StuckRow>,
}

impl OutboxStats {
    pub const GLANCE_ROWS: i64 = 100_000;

    /// After a glance: whether there may be more rows than it counted.
    pub fn is_capped(&self) -> bool {
        let parts =
            [self.pending - self.held + self.scheduled, self.held + self.failed + self.dead];
        parts.into_iter().any(|rows| rows >= Self::GLANCE_ROWS)
    }
}

#[derive(Serialize)]
pub struct StuckRow {
    pub id: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub status: String,
    pub code: String,
}

pub enum Selection {
    All,
    Ids(Vec<String>),
}

impl Store {
    pub async fn outbox_stats(&self) -> Result<OutboxStats, SqlError> {
        self.stats_of("berth_outbox").await
    }

    /// For what asks often: it reads only the first [`OutboxStats::GLANCE_ROWS`] of each index.
    pub async fn outbox_glance(&self) -> Result<OutboxStats, SqlError> {
        let first = |(filter, order): (&str, &str)| {
            format!(
                "select * from (select sequence, id, type, status, error_code, lane, due_at, was_due_at, occurred_at \
                 from berth_outbox where {filter} order by {order} limit {}) as part",
                OutboxStats::GLANCE_ROWS
            )
        };
        let parts = [
            (PENDING, "sequence"),
            ("lane is not null", "lane, sequence"),
            ("lane is null and due_at is not null", self.dialect.due().0),
        ];
        self.stats_of(&format!("({}) as glanced", parts.map(first).join(" union all "))).await
    }

    async fn stats_of(&self, rows: &str) -> Result<OutboxStats, SqlError> {
        const SINCE: &str = "coalesce(due_at, was_due_at, occurred_at)";
        // With no relay at work, a row whose time has come keeps its `due_at`.
        let is_due = format!("(due_at is null or {})", self.dialect.due().1);
        let aged = format!(
            "filter (where {is_due} and {SINCE} > '1970-01-01' and {SINCE} < '9999-01-01')"
        );
        let age = self.dialect.pick(
            format!("extract(epoch from now() - min({SINCE}) {aged})::bigint"),
            format!("unixepoch() - min(unixepoch({SINCE})) {aged}"),
        );
        let counts = format!(
            "select count(*) filter (where status = 'pending' and {is_due}), count(*) filter (where status = 'pending' and lane is not null), \
             count(*) filter (where not {is_due}), count(*) filter (where status = 'failed'), count(*) filter (where status = 'dead'), {age} from {rows}"
        );
        let stuck = format!(
            "select substr(id, 1, 200), substr(type, 1, 249), status, error_code from {rows} \
             where lane is not null and status <> 'pending' order by sequence limit {MAX_LISTED}"
        );
        self.read_stats(counts, stuck).await
    }

    /// The queries give the fields of [`OutboxStats`] and of [`StuckRow`], in order.
    pub(super) async fn read_stats(
        &self,
        counts: String,
        stuck: String,
    ) -> Result<OutboxStats, SqlError> {
        let [counts, stuck] = self
            .transact(Access::Read, vec![Statement::query(counts, []), Statement::query(stuck, [])])
            .await?;
        let counts: [Value; 6] = counts.tuples().next().unwrap_or_default();
        let [pending, held, scheduled, failed, dead, oldest_seconds] =
            counts.map(|count| count.integer());
        let [pending, held, scheduled, failed, dead] =
            [pending, held, scheduled, failed, dead].map(Option::unwrap_or_default);
        let stuck = stuck
            .texts()
            .map(|[id, event_type, status, code]| StuckRow { id, event_type, status, code })
            .collect();
        Ok(OutboxStats { pending, held, scheduled, failed, dead, oldest_seconds, stuck })
    }

    /// Has the relay try failed and dead rows at once. Returns how many.
    pub async fn retry_outbox(&self, selection: &Selection) -> Result<u64, SqlError> {
        let change =
            format!("update berth_outbox set status = 'failed', retry_at = {}", self.dialect.now());
        self.change_stuck(&change, "status <> 'pending'", selection).await
    }

    /// Deletes dead rows, which frees their keys. A failed row may yet be sent, so it stays.
    pub async fn discard_outbox(&self, selection: &Selection) -> Result<u64, SqlError> {
        self.change_stuck("delete from berth_outbox", "status = 'dead'", selection).await
    }

    async fn change_stuck(
        &self,
        change: &str,
        status: &str,
        selection: &Selection,
    ) -> Result<u64, SqlError> {
        let (filter, params) = match selection {
            Selection::All => (String::new(), vec![]),
            Selection::Ids(ids) => {
                (format!("and id {}", self.dialect.within("$1")), vec![self.dialect.text_list(ids)])
            }
        };
        Ok(self
            .write(&format!("{change} where lane is not null and {status} {filter}"), params)
            .await?
            .affected)
    }
}
