//! `berth outbox`

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::connect;
use super::output::{Format, plural};
use crate::config::Source;
use crate::store::{Dialect, ForeignTable, OutboxStats, Selection, Store, schema_script};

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
#[derive(Default, Serialize)]
struct Report(BTreeMap<String, OutboxStats>);

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Changed {
    Retried(u64),
    Discarded(u64),
}

pub async fn execute(source: &Source, command: Command) -> Result<()> {
    if let Command::Schema { sqlite } = command {
        let configured =
            source.load()?.database.url.as_ref().map_or(Dialect::Postgres, Dialect::of);
        return super::output::print(&schema_script(if sqlite {
            Dialect::Sqlite
        } else {
            configured
        }));
    }
    let settings = connect::settings_with_database(source)?;
    let (mut report, mut changed) = (Report::default(), 0);
    for url in settings.databases() {
        let store = Store::existing(url, &settings.database);
        let result = match &command {
            Command::Retry(rows) => {
                store.retry_outbox(&rows.selection()).await.map(|count| changed += count)
            }
            Command::Discard(rows) => {
                store.discard_outbox(&rows.selection()).await.map(|count| changed += count)
            }
            _ => store.outbox_stats().await.map(|stats| drop(report.0.insert(url.label(), stats))),
        };
        result.with_context(|| url.label())?;
        for outbox in settings.outboxes_in(url).filter(|_| matches!(command, Command::Stats(_))) {
            let label = format!("{} table {}", url.label(), outbox.table.as_str());
            let stats = ForeignTable::new(store.clone(), outbox.clone()).stats().await;
            report.0.insert(label.clone(), stats.context(label)?);
        }
    }
    let (rows, result, kind) = match command {
        Command::Retry(rows) => (rows, Changed::Retried(changed), "failed or dead"),
        Command::Discard(rows) => (rows, Changed::Discarded(changed), "dead"),
        Command::Stats(format) => return format.print(&report),
        Command::Schema { .. } => return Ok(()),
    };
    rows.format.print(&result)?;
    ensure!(
        changed >= BTreeSet::from_iter(&rows.ids).len() as u64,
        "not every id is that of a {kind} row; `berth outbox stats` lists them"
    );
    Ok(())
}

impl Rows {
    fn selection(&self) -> Selection {
        if self.all { Selection::All } else { Selection::Ids(self.ids.clone()) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (
            database,
            OutboxStats { pending, held, scheduled, failed, dead, oldest_seconds, stuck },
        ) in &self.0
        {
            write!(
                f,
                "{database}: {pending} pending ({held} held), {scheduled} scheduled, {failed} failed, {dead} dead"
            )?;
            writeln!(
                f,
                "{}",
                oldest_seconds
                    .map_or(String::new(), |seconds| format!("; the oldest is {seconds} s old"))
            )?;
            for row in stuck {
                writeln!(
                    f,
                    "  {} {} {} {}",
                    row.id.escape_debug(),
                    row.event_type.escape_debug(),
                    row.status.escape_debug(),
                    row.code.escape_debug()
                )?;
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
