//! `berth pause`, `resume` and `skip`. Each writes to the database, and then watches the replicas' reports.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_core::names;
use berth_core::record::TopicPartition;
use serde::Serialize;

use super::output::{Format, plural};
use super::{connect, status};
use crate::config::{Settings, Source};
use crate::consume::{State, Status, StuckRecord, StuckState};
use crate::plugins::Listing;
use crate::status::{REPORT_INTERVAL, Standing, berth_command, in_time, sightings};
use crate::store::{ContextStore, Skip, SqlError, Store};

/// For replicas to obey. The order stands whether or not they have by then.
const PATIENCE: Duration = Duration::from_secs(12);
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    /// The context, by its folder's name
    context: String,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth skip shipping orders/2/41")]
pub struct SkipArguments {
    #[command(flatten)]
    target: Arguments,
    /// A stuck record, as `berth status` names it
    #[arg(value_name = "TOPIC/PARTITION/OFFSET", value_parser = parse_place)]
    record: (TopicPartition, i64),
}

fn parse_place(text: &str) -> Result<(TopicPartition, i64), &'static str> {
    let parse = || {
        let [topic, partition, offset] = Vec::from_iter(text.split('/')).try_into().ok()?;
        names::check_topic(topic).ok()?;
        let partition = partition.parse().ok().filter(|number| *number >= 0)?;
        let offset = offset.parse().ok().filter(|number| *number >= 0)?;
        Some((TopicPartition { topic: topic.to_owned(), partition }, offset))
    };
    parse().ok_or("expected TOPIC/PARTITION/OFFSET, such as orders/2/41")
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

#[derive(Serialize)]
struct Skipped {
    context: String,
    record: String,
    outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    DeadLettered,
    /// The context is paused.
    AwaitsResume,
    Pending,
}

pub async fn pause(source: &Source, arguments: Arguments) -> Result<()> {
    let target = Target::find(source, &arguments.context).await?;
    target.ask(target.store.pause()).await?;
    let obeyed = target.await_replicas(true, |status| status.paused).await?;
    arguments.format.print(&obeyed)
}

pub async fn resume(source: &Source, arguments: Arguments) -> Result<()> {
    let target = Target::find(source, &arguments.context).await?;
    let resumes = target.ask(target.store.resume()).await?;
    let obeyed = target.await_replicas(false, |status| status.resumes >= resumes).await?;
    arguments.format.print(&obeyed)
}

pub async fn skip(source: &Source, arguments: SkipArguments) -> Result<()> {
    let SkipArguments { target: Arguments { context, format }, record: (at, offset) } = arguments;
    let target = Target::find(source, &context).await?;
    let stuck_in = |replicas: &Replicas| {
        let partitions = replicas.iter().flat_map(|(_, status)| &status.partitions);
        let here = partitions.filter(|it| it.topic == at.topic && it.partition == at.partition);
        here.flat_map(|it| &it.stuck).find(|stuck| stuck.offset == offset).cloned()
    };
    // It may have got stuck since the last report.
    let replicas = target
        .watch(REPORT_INTERVAL + 5 * POLL, |all| all.is_empty() || stuck_in(all).is_some())
        .await?;
    let Some(StuckRecord { fingerprint, state, .. }) = stuck_in(&replicas) else {
        let reason = why_not_stuck(source, &target, &at, offset).await;
        bail!("{at}/{offset} was not skipped: {reason}");
    };
    ensure!(
        state != StuckState::Burying,
        "{at}/{offset} was not skipped: it is being dead-lettered already, and waits for its dead topic"
    );

    let skip = Skip { at, offset, fingerprint };
    target.ask(target.store.skip(&skip)).await?;
    let steering = target.ask(target.store.store.read_steering()).await?;
    let outcome = if steering.get(&context).is_some_and(|steering| steering.paused_at.is_some()) {
        Outcome::AwaitsResume
    } else {
        let obeyed = (skip.fingerprint.clone(), offset);
        let is_done =
            |all: &Replicas| all.iter().any(|(_, status)| status.obeyed_skips.contains(&obeyed));
        if is_done(&target.watch(PATIENCE, is_done).await?) {
            Outcome::DeadLettered
        } else {
            Outcome::Pending
        }
    };
    format.print(&Skipped { context, record: skip.to_string(), outcome })
}

async fn why_not_stuck(
    source: &Source,
    target: &Target,
    at: &TopicPartition,
    offset: i64,
) -> String {
    let overview = status::survey(source, &target.settings).await;
    let name = &target.store.name;
    let Some(context) = overview.contexts.iter().find(|context| context.name == *name) else {
        return "no host has run the context".to_owned();
    };
    let topic = context.topics.iter().find(|topic| topic.name == at.topic);
    let partition =
        topic.and_then(|topic| topic.partitions.iter().find(|it| it.partition == at.partition));
    let first_stuck =
        context.stuck.iter().filter(|it| it.topic == at.topic && it.partition == at.partition);
    match (partition, first_stuck.min_by_key(|stuck| stuck.record.offset)) {
        _ if topic.is_none() && !context.topics.is_empty() => {
            let topics = Vec::from_iter(context.topics.iter().map(|topic| topic.name.as_str()));
            format!("the context reads only {}", topics.join(", "))
        }
        (None, _) if topic.is_some_and(|topic| !topic.partitions.is_empty()) => {
            "there is no such partition".to_owned()
        }
        (Some(partition), _) if partition.committed > Some(offset) => {
            let list = berth_command("dead list", &[name]);
            format!("it is committed already. If it died, `{list}` has it")
        }
        (Some(partition), _) if offset >= partition.end => {
            format!("the partition's next offset is {}", partition.end)
        }
        _ if context.state == Standing::Down => {
            "no host runs the context, so nothing shows that it is stuck".to_owned()
        }
        (_, Some(stuck)) => format!(
            "it is not among the stuck records that the replicas list; {} is",
            stuck.place()
        ),
        _ => "it is not stuck: only a record that is retrying, waiting, held or halted can be"
            .to_owned(),
    }
}

/// Each with its host's name.
type Replicas = Vec<(String, Status)>;

struct Target {
    settings: Settings,
    store: Arc<ContextStore>,
}

impl Target {
    /// A mistyped name must not look like a context that is now paused.
    async fn find(source: &Source, name: &str) -> Result<Self> {
        let settings = connect::settings_with_database(source)?;
        let identity = settings.context(name);
        let url = identity.database.as_ref().context(connect::NO_DATABASE)?;
        let store = ContextStore::new(name, Store::existing(url, &settings.database));
        let target = Self { settings, store };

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
    async fn watch(&self, time: Duration, holds: impl Fn(&Replicas) -> bool) -> Result<Replicas> {
        let deadline = Instant::now() + time;
        loop {
            let hosts = self.ask(sightings(&self.store.store)).await?;
            let hosts = hosts.into_iter().filter(|host| !host.is_silent());
            let replicas = Vec::from_iter(hosts.filter_map(|mut host| {
                Some((host.report.name, host.report.contexts.remove(&self.store.name)?.status))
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
        let is_done = |(_, status): &(String, Status)| has_obeyed(status) || is_idle(status);
        let replicas = self.watch(PATIENCE, |all| all.iter().all(is_done)).await?;
        let (done, awaited): (Vec<_>, Vec<_>) = replicas.into_iter().partition(is_done);
        let awaited = awaited.into_iter().map(|(host, _)| host).collect();
        Ok(Obeyed { context: self.store.name.clone(), paused, replicas: done.len(), awaited })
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
                    "; not yet confirmed by {}, where a call may still be running",
                    hosts.escape_debug()
                )
            }
        }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = &self.record;
        let command = |name| berth_command(name, &[&self.context]).replace(char::is_control, "?");
        match self.outcome {
            Outcome::DeadLettered => {
                writeln!(f, "dead-lettered {record}; `{}` brings it back", command("dead replay"))
            }
            Outcome::AwaitsResume => {
                writeln!(f, "{record} will be dead-lettered after `{}`", command("resume"))
            }
            Outcome::Pending => writeln!(
                f,
                "{record} will be dead-lettered unless its running call succeeds; see `{}`",
                command("status")
            ),
        }
    }
}
