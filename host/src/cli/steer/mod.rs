//! `berth pause`, `resume` and `skip`. Each writes to the database, and then watches the replicas' reports.

mod skip;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

pub use skip::{SkipArguments, skip};

use super::output::{Format, plural};
use super::{connect, status};
use crate::config::{Settings, Source};
use crate::consume::{State, Status};
use crate::plugins::Listing;
use crate::status::{in_time, sightings};
use crate::store::{ContextStore, SqlError};

/// For replicas to obey. The order stands whether or not they have by then.
const PATIENCE: Duration = Duration::from_secs(12);
/// Until then, a report of an idle context may be older than its start.
const FRESH_REPORTS: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    /// The context, by its folder's name
    context: String,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Obeyed {
    context: String,
    paused: bool,
    /// Those that have obeyed.
    replicas: usize,
    /// The hosts that have not yet.
    awaited: Vec<String>,
}

pub async fn pause(source: &Source, arguments: Arguments) -> Result<()> {
    let target = Target::find(source, &arguments.context).await?;
    target.ask(target.store.pause()).await?;
    let obeyed = target.await_replicas(true, |status| status.paused).await?;
    obeyed.print(&arguments.format)
}

pub async fn resume(source: &Source, arguments: Arguments) -> Result<()> {
    let target = Target::find(source, &arguments.context).await?;
    let resumes = target.ask(target.store.resume()).await?;
    let obeyed = target.await_replicas(false, |status| status.resumes >= resumes).await?;
    obeyed.print(&arguments.format)
}

struct Replica {
    host: String,
    /// It may be dead, or cut off from the database and still at work.
    is_silent: bool,
    status: Status,
}

struct Target {
    settings: Settings,
    store: Arc<ContextStore>,
}

impl Target {
    /// A mistyped name must not look like a context that is now paused.
    async fn find(source: &Source, name: &str) -> Result<Self> {
        let settings = connect::settings_with_database(source)?;
        let target = Self { store: connect::context_store(&settings, name)?, settings };

        let database = &target.store.store;
        let mut known: BTreeSet<String> = Listing::with_components(&target.settings);
        known.extend(target.settings.configured_contexts().map(str::to_owned));
        known.extend(target.ask(database.read_subscriptions()).await?.keys().cloned());
        let hosts = target.ask(sightings(database)).await?;
        known.extend(hosts.into_iter().flat_map(|host| host.report.contexts.into_keys()));
        status::check_context(name, &known)?;
        Ok(target)
    }

    async fn ask<T>(&self, question: impl Future<Output = Result<T, SqlError>>) -> Result<T> {
        let database = self.store.store.url.label();
        in_time(question).await.with_context(|| format!("the database {database} cannot be used"))
    }

    /// Returns the replicas once `holds`, or as they are when the time is up.
    async fn watch(
        &self,
        time: Duration,
        holds: impl Fn(&[Replica]) -> bool,
    ) -> Result<Vec<Replica>> {
        let deadline = Instant::now() + time;
        loop {
            let hosts = self.ask(sightings(&self.store.store)).await?;
            let replicas = Vec::from_iter(hosts.into_iter().filter_map(|mut host| {
                let status = host.report.contexts.remove(&self.store.name)?.status;
                Some(Replica { is_silent: host.is_silent(), host: host.report.name, status })
            }));
            if holds(&replicas) || Instant::now() >= deadline {
                return Ok(replicas);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn await_replicas(
        &self,
        paused: bool,
        has_obeyed: impl Fn(&Status) -> bool,
    ) -> Result<Obeyed> {
        // One that consumes nothing reads the order before it starts to.
        let is_idle = |status: &Status| match status.state {
            State::Ready => false,
            State::Blocked => status.in_flight == 0,
            State::Starting | State::Stopping => status.partitions.is_empty(),
        };
        let is_done =
            |it: &Replica| !it.is_silent && (has_obeyed(&it.status) || is_idle(&it.status));
        let ordered_at = Instant::now();
        let all_are_done = |all: &[Replica]| {
            let have_obeyed = !all.is_empty() && all.iter().all(|it| has_obeyed(&it.status));
            (have_obeyed || ordered_at.elapsed() >= FRESH_REPORTS)
                && all.iter().all(|it| it.is_silent || is_done(it))
        };
        let replicas = self.watch(PATIENCE, all_are_done).await?;
        let (done, awaited): (Vec<_>, Vec<_>) = replicas.into_iter().partition(is_done);
        let awaited = awaited.into_iter().map(|replica| replica.host).collect();
        Ok(Obeyed { context: self.store.name.clone(), paused, replicas: done.len(), awaited })
    }
}

impl Obeyed {
    fn print(&self, format: &Format) -> Result<()> {
        format.print(self)?;
        ensure!(
            self.awaited.is_empty(),
            "the order is stored, but not every replica has confirmed it"
        );
        Ok(())
    }
}

impl fmt::Display for Obeyed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = if self.paused { "paused" } else { "resumed" };
        write!(f, "{change} {}", self.context.escape_debug())?;
        match (self.replicas, &self.awaited[..]) {
            (0, []) => writeln!(f, "; no host runs it now, and those that start will obey"),
            (replicas, []) => writeln!(f, " on {}", plural(replicas, "replica")),
            (_, awaited) => {
                let hosts = awaited.join(", ");
                writeln!(
                    f,
                    "; not yet confirmed by {}, which may be in a long call, dead, or cut off from the database and still at work",
                    hosts.escape_debug()
                )
            }
        }
    }
}
