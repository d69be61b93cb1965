//! `berth outbox`

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::connect;
use super::output::{self, Format, plural};
use crate::config::Source;
use crate::store::{Dialect, ForeignTable, OutboxStats, Selection, SqlError, Store, schema_script};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count the rows that have yet to leave, and list those that are stuck
    #[command(after_help = "Example:\n  berth outbox stats --json")]
    Stats(Format),
    /// Have the relay try failed and dead rows again now, as after mending one
    #[command(after_help = "Example:\n  berth outbox retry --all")]
    Retry(Rows),
    /// Delete dead rows for good, which lets the later rows of their keys go
    #[command(after_help = "Example:\n  berth outbox discard 0198c5a2-7b1e-7c40-9d35-6f2a81e4b0c7")]
    Discard(Rows),
    /// Print the SQL that creates berth's tables, for your own migrations
    #[command(after_help = "Example:\n  berth outbox schema > berth.sql")]
    Schema {
        /// For SQLite. Otherwise for the settings' database, or for PostgreSQL
        #[arg(long)]
        sqlite: bool,
    },
}

#[derive(clap::Args)]
pub struct Rows {
    /// Event ids, as `berth outbox stats` lists them
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "ID")]
    ids: Vec<String>,
    /// Every such row
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

/// By database.
#[derive(Serialize)]
struct Report(BTreeMap<String, OutboxStats>);

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Changed {
    Retried(u64),
    Discarded(u64),
}

pub async fn execute(source: &Source, command: Command) -> Result<()> {
    match command {
        Command::Stats(format) => format.print(&count(source).await?),
        Command::Retry(rows) => {
            let retried = rows.change(source, Store::retry_outbox).await?;
            rows.format.print(&Changed::Retried(retried))?;
            rows.ensure_all_found(retried, "failed or dead")
        }
        Command::Discard(rows) => {
            let discarded = rows.change(source, Store::discard_outbox).await?;
            rows.format.print(&Changed::Discarded(discarded))?;
            rows.ensure_all_found(discarded, "dead")
        }
        Command::Schema { sqlite } => {
            let url = source.load()?.database.url;
            let configured = url.as_ref().map_or(Dialect::Postgres, Dialect::of);
            output::print(&schema_script(if sqlite { Dialect::Sqlite } else { configured }))
        }
    }
}

async fn count(source: &Source) -> Result<Report> {
    let (settings, mut report) = (connect::settings_with_database(source)?, BTreeMap::new());
    for url in settings.databases() {
        let store = Store::existing(url, &settings.database);
        report.insert(url.label(), store.outbox_stats().await.with_context(|| url.label())?);
        for outbox in settings.outboxes_in(url) {
            let label = format!("{} table {}", url.label(), outbox.table.as_str());
            let stats = ForeignTable::new(store.clone(), outbox.clone()).stats().await;
            report.insert(label.clone(), stats.context(label)?);
        }
    }
    Ok(Report(report))
}

impl Rows {
    /// In every database. Returns how many rows changed.
    async fn change(
        &self,
        source: &Source,
        change: impl AsyncFn(&Store, &Selection) -> Result<u64, SqlError>,
    ) -> Result<u64> {
        let (settings, mut changed) = (connect::settings_with_database(source)?, 0);
        let selection = if self.all { Selection::All } else { Selection::Ids(self.ids.clone()) };
        for url in settings.databases() {
            let store = Store::existing(url, &settings.database);
            changed += change(&store, &selection).await.with_context(|| url.label())?;
        }
        Ok(changed)
    }

    fn ensure_all_found(&self, changed: u64, kind: &str) -> Result<()> {
        ensure!(
            changed >= BTreeSet::from_iter(&self.ids).len() as u64,
            "not every id is that of a {kind} row of berth_outbox, the only table that this changes; \
             `berth outbox stats` lists them"
        );
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (database, stats) in &self.0 {
            let OutboxStats { pending, held, scheduled, failed, dead, oldest_seconds, stuck } =
                stats;
            write!(
                f,
                "{database}: {pending} pending ({held} held), {scheduled} scheduled, {failed} failed, {dead} dead"
            )?;
            oldest_seconds.iter().try_for_each(|it| write!(f, "; the oldest is {it} s old"))?;
            writeln!(f)?;
            for row in stuck {
                let cells = [&row.id, &row.event_type, &row.status, &row.code];
                writeln!(f, "  {}", cells.map(|it| it.escape_debug().to_string()).join(" "))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Changed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retried(count) => writeln!(f, "{} will be tried again", plural(count, "row")),
            Self::Discarded(count) => writeln!(f, "discarded {}", plural(count, "row")),
        }
    }
}
