//! `berth skip`

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use berth_core::names;
use berth_core::record::TopicPartition;
use serde::Serialize;

use super::{Arguments, PATIENCE, POLL, Replica, Target};
use crate::cli::{connect, status};
use crate::config::Source;
use crate::consume::{StuckRecord, StuckState, fingerprint};
use crate::kafka::{Consumer, Role};
use crate::status::{REPORT_INTERVAL, Standing, berth_command};
use crate::store::Skip;

/// For a record that no replica shows to be stuck.
const NO_CODE: &str = "SKIPPED";
const READ_TIMEOUT: Duration = Duration::from_secs(5);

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
    AwaitsHost,
    Pending,
}

pub async fn skip(source: &Source, arguments: SkipArguments) -> Result<()> {
    let SkipArguments { target: Arguments { context, format }, record: (at, offset) } = arguments;
    let target = Target::find(source, &context).await?;
    let stuck_in = |replicas: &[Replica]| {
        let partitions =
            replicas.iter().filter(|it| !it.is_silent).flat_map(|it| &it.status.partitions);
        let here = partitions.filter(|it| it.topic == at.topic && it.partition == at.partition);
        here.flat_map(|it| &it.stuck).find(|stuck| stuck.offset == offset).cloned()
    };
    let is_down = |replicas: &[Replica]| replicas.iter().all(|replica| replica.is_silent);
    // It may have got stuck since the last report.
    let replicas = target
        .watch(REPORT_INTERVAL + 5 * POLL, |all| is_down(all) || stuck_in(all).is_some())
        .await?;
    let found = match stuck_in(&replicas) {
        Some(StuckRecord { state: StuckState::Burying, .. }) => {
            Err(anyhow::anyhow!("it is being dead-lettered already, and waits for its dead topic"))
        }
        Some(StuckRecord { fingerprint, code, .. }) => Ok((fingerprint, code)),
        None => next_in_line(source, &target, &at, offset).await.map(|it| (it, NO_CODE.to_owned())),
    };
    let (fingerprint, code) = found.with_context(|| format!("{at}/{offset} was not skipped"))?;

    let skip = Skip { at, offset, fingerprint, code };
    target.ask(target.store.skip(&skip)).await?;
    let steering = target.ask(target.store.store.read_steering()).await?;
    let is_done =
        |all: &[Replica]| all.iter().any(|it| it.status.obeyed_skips.contains(&skip.name()));
    let outcome = if steering.get(&context).is_some_and(|steering| steering.paused_at.is_some()) {
        Outcome::AwaitsResume
    } else if is_down(&replicas) {
        Outcome::AwaitsHost
    } else if is_done(&target.watch(PATIENCE, is_done).await?) {
        Outcome::DeadLettered
    } else {
        Outcome::Pending
    };
    format.print(&Skipped { context, record: skip.to_string(), outcome })
}

/// While a context is paused or down, nothing shows what would be stuck. So the record that it would
/// get first can be skipped: this is its fingerprint. For any other, the error is the reason.
async fn next_in_line(
    source: &Source,
    target: &Target,
    at: &TopicPartition,
    offset: i64,
) -> Result<String> {
    let (overview, name) = (status::survey(source, &target.settings).await, &target.store.name);
    if let Some(fault) = overview.kafka.fault {
        bail!("no replica lists it as stuck, and Kafka cannot be used: {fault}");
    }
    let context = overview
        .contexts
        .iter()
        .find(|it| it.name == *name)
        .context("no host has run the context")?;
    let Some(topic) = context.topics.iter().find(|topic| topic.name == at.topic) else {
        let topics = Vec::from_iter(context.topics.iter().map(|topic| topic.name.as_str()));
        bail!("the context reads only these topics: {}", topics.join(", "));
    };
    let partition = topic
        .partitions
        .iter()
        .find(|it| it.partition == at.partition)
        .context("there is no such partition")?;
    let list = berth_command("dead list", &[name]);
    ensure!(
        partition.committed <= Some(offset),
        "it is committed already. If it died, `{list}` has it"
    );
    ensure!(offset < partition.end, "the partition's next offset is {}", partition.end);
    if context.state != Standing::Down && context.paused_seconds.is_none() {
        let here =
            context.stuck.iter().filter(|it| it.topic == at.topic && it.partition == at.partition);
        match here.min_by_key(|stuck| stuck.record.offset) {
            Some(stuck) => bail!(
                "it is not among the stuck records that the replicas list; {} is",
                stuck.place()
            ),
            None => bail!(
                "it is not stuck: only a record that is retrying, waiting, held or halted can be"
            ),
        }
    }

    let cluster = &connect::producer(source, &target.settings, Role::Publisher)?.cluster;
    let reader =
        Consumer::open(cluster, Role::Replayer, &names::replay_group(&context.group), || ())?;
    // Closing it would only make the command slower.
    let reader = std::mem::ManuallyDrop::new(reader);
    reader.read_each(&[(at.clone(), partition.end - partition.lag as i64)])?;
    let deadline = Instant::now() + READ_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(first) = reader.poll(POLL)?.map(|fetched| fetched.to_received()) {
            ensure!(
                first.offset == offset,
                "no replica lists it as stuck, and the first record that is not committed is {at}/{}",
                first.offset
            );
            return Ok(fingerprint(&first));
        }
    }
    bail!("Kafka did not hand it over within {READ_TIMEOUT:?}")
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
            Outcome::AwaitsHost => {
                writeln!(f, "{record} will be dead-lettered when a host runs the context")
            }
            Outcome::Pending => writeln!(
                f,
                "{record} will be dead-lettered unless its running call succeeds; see `{}`",
                command("status")
            ),
        }
    }
}
