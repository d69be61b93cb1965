//! Each host's report of itself, by which one command sees every replica.

use std::time::Duration;

use super::statement::Statement;
use super::{SqlError, Store};

/// A host that was killed is forgotten this long after its last report.
const LIFETIME: Duration = Duration::from_secs(60);

pub struct HostRow {
    pub report: String,
    /// By the database's clock.
    pub age_seconds: u64,
}

impl Store {
    pub async fn write_report(&self, host: &str, report: &str) -> Result<(), SqlError> {
        let prune =
            format!("delete from berth_hosts where reported_at < {}", self.dialect.after("$1"));
        let write = format!(
            "insert into berth_hosts (host, report, reported_at) values ($1, $2, {}) on conflict (host) \
             do update set report = excluded.report, reported_at = excluded.reported_at",
            self.dialect.now()
        );
        // In this order, two hosts whose rows have both expired cannot deadlock.
        let statements = vec![
            Statement::new(prune, [super::Value::Real(-LIFETIME.as_secs_f64())]),
            Statement::new(write, [host.into(), report.into()]),
        ];
        self.write_all(statements).await
    }

    /// For a report that has not changed, which is then not written again. False if it is gone.
    pub async fn renew_report(&self, host: &str) -> Result<bool, SqlError> {
        let sql =
            format!("update berth_hosts set reported_at = {} where host = $1", self.dialect.now());
        Ok(self.write(&sql, [host.into()]).await?.affected == 1)
    }

    pub async fn withdraw_report(&self, host: &str) -> Result<(), SqlError> {
        self.write("delete from berth_hosts where host = $1", [host.into()]).await.map(drop)
    }

    /// The oldest host first.
    pub async fn read_reports(&self) -> Result<Vec<HostRow>, SqlError> {
        let [now, then] = [self.dialect.now(), "reported_at"].map(|time| self.dialect.epoch(time));
        let sql = format!("select report, {now} - {then} from berth_hosts order by host");
        let row =
            |[report, age]: [String; 2]| HostRow { report, age_seconds: age.parse().unwrap_or(0) };
        let rows = self.read(&sql, []).await?.texts().map(row);
        Ok(rows.filter(|row| row.age_seconds <= LIFETIME.as_secs()).collect())
    }
}
