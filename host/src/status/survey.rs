//! Asks the databases and Kafka, side by side. One that does not answer hides only what it alone knows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use tokio::task::block_in_place;

use super::backlog::{Backlog, Inspector, Interest};
use super::context::Facts;
use super::overview::{Database, Host, Kafka, Outbox, Overview, seconds_since};
use super::problems;
use super::report::{HostReport, Sighting, sightings};
use crate::config::{Identity, Settings};
use crate::kafka::Producer;
use crate::plugins::Listing;
use crate::store::{ForeignTable, OutboxStats, SqlError, Steering, Store, Subscriptions};

const DATABASE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Surveyor {
    /// Or why there is none.
    kafka: Result<(Arc<Producer>, Inspector), String>,
}

/// What one database told.
struct Answer {
    store: Arc<Store>,
    fault: Option<String>,
    sightings: Vec<Sighting>,
    subscriptions: Arc<BTreeMap<String, Subscriptions>>,
    steering: BTreeMap<String, Arc<Steering>>,
    outboxes: Vec<Outbox>,
}

impl Surveyor {
    pub fn new(producer: Result<Arc<Producer>>) -> Self {
        let inspecting =
            |producer: Arc<Producer>| (producer.clone(), Inspector::new(producer.cluster.clone()));
        Self { kafka: producer.map(inspecting).map_err(|error| format!("{error:#}")) }
    }

    /// `own` is the asking host's report, which stands in for a database that does not answer.
    pub async fn survey(
        &mut self,
        settings: &Settings,
        stores: &[Arc<Store>],
        own: Option<HostReport>,
    ) -> Overview {
        let leaders = async {
            let (producer, _) = self.kafka.as_ref().map_err(String::clone)?;
            producer.list_leaders().await.map_err(|error| format!("{error:#}"))
        };
        let (leaders, answers) =
            tokio::join!(leaders, join_all(stores.iter().map(|store| ask(store, settings))));
        let own = own.filter(|_| answers.iter().any(|answer| answer.fault.is_some()));
        let own = Vec::from_iter(own.map(|report| Sighting { report, age_seconds: 0 }));

        let names = block_in_place(|| context_names(settings, &answers));
        let facts =
            Vec::from_iter(names.iter().map(|name| facts(settings.context(name), &answers, &own)));
        let interests = Vec::from_iter(facts.iter().map(Facts::interest));
        let backlogs = match (&leaders, &mut self.kafka) {
            (Ok(leaders), Ok((_, inspector))) => {
                block_in_place(|| inspector.look(leaders, &interests))
            }
            _ => interests.into_iter().map(unseen).collect(),
        };

        let mut overview = Overview {
            taken_at_ms: jiff::Timestamp::now().as_millisecond(),
            problems: Vec::new(),
            contexts: Vec::new(),
            hosts: hosts(answers.iter().flat_map(|answer| &answer.sightings).chain(&own)),
            kafka: Kafka {
                brokers: self
                    .kafka
                    .as_ref()
                    .ok()
                    .map(|(it, _)| it.cluster.brokers.as_str().to_owned()),
                fault: leaders.err(),
            },
            databases: Vec::new(),
            outboxes: Vec::new(),
        };
        for (facts, backlog) in facts.iter().zip(&backlogs) {
            let context = facts.describe(backlog);
            overview.problems.extend(problems::of_context(&context, facts, backlog));
            overview.contexts.push(context);
        }
        for Answer { store, fault, outboxes, .. } in answers {
            overview.databases.push(Database { name: store.url.label(), fault });
            overview.outboxes.extend(outboxes);
        }
        overview.problems.splice(..0, problems::of_system(&overview));
        overview.problems.sort_by_key(|problem| problem.kind);
        overview
    }
}

/// For a person who waits: berth's own statements may otherwise take a minute to fail.
pub async fn in_time<T>(question: impl Future<Output = Result<T, SqlError>>) -> Result<T> {
    let answer = tokio::time::timeout(DATABASE_PATIENCE, question).await;
    Ok(answer.map_err(|_| anyhow!("no answer within {DATABASE_PATIENCE:?}"))??)
}

async fn ask(store: &Arc<Store>, settings: &Settings) -> Answer {
    let state = async {
        Ok((
            sightings(store).await?,
            store.read_subscriptions().await?,
            store.read_steering().await?,
        ))
    };
    // Apart, because counting a huge outbox may take too long where all else is well.
    let outbox = |table: &str, is_foreign, rows: Result<OutboxStats>| Outbox {
        database: store.url.label(),
        table: table.to_owned(),
        is_foreign,
        is_capped: !is_foreign && rows.as_ref().is_ok_and(OutboxStats::is_capped),
        fault: rows.as_ref().err().map(ToString::to_string),
        rows: rows.ok(),
        drain_fault: None,
    };
    let foreign = join_all(settings.outboxes_in(&store.url).map(async |table| {
        let rows = in_time(ForeignTable::new(store.clone(), table.clone()).stats()).await;
        outbox(table.table.as_str(), true, rows)
    }));
    let (state, own, mut outboxes) =
        tokio::join!(in_time(state), in_time(store.outbox_glance()), foreign);
    outboxes.insert(0, outbox("berth_outbox", false, own));
    let fault = state.as_ref().err().map(ToString::to_string);
    let (sightings, subscriptions, steering) = state.unwrap_or_default();
    for outbox in &mut outboxes {
        let mut running = sightings.iter().filter(|sighting: &&Sighting| !sighting.is_silent());
        outbox.drain_fault =
            running.find_map(|it| it.report.drain_faults.get(&outbox.table)).cloned();
    }
    Answer { store: store.clone(), fault, sightings, subscriptions, steering, outboxes }
}

/// Those with a component here, and those that have run against their database.
fn context_names(settings: &Settings, answers: &[Answer]) -> BTreeSet<String> {
    let mut names = Listing::with_components(settings);
    for answer in answers {
        let is_home =
            |name: &&str| settings.context(name).database.as_ref() == Some(&answer.store.url);
        let reported = answer.sightings.iter().flat_map(|sighting| sighting.report.contexts.keys());
        let known = reported.chain(answer.subscriptions.keys()).map(String::as_str);
        let guessed = settings.configured_contexts().filter(|_| answer.fault.is_some());
        names.extend(known.chain(guessed).filter(is_home).map(str::to_owned));
    }
    names
}

fn facts<'a>(identity: Arc<Identity>, answers: &'a [Answer], own: &'a [Sighting]) -> Facts<'a> {
    let is_home = |answer: &&Answer| identity.database.as_ref() == Some(&answer.store.url);
    let answer = answers.iter().find(is_home).filter(|answer| answer.fault.is_none());
    let sightings = answer.map_or(own, |answer| &answer.sightings);
    let replica = |sighting: &'a Sighting| Some((sighting, sighting.running(&identity.name)?));
    Facts {
        is_known: answer.is_some(),
        replicas: sightings.iter().filter_map(replica).collect(),
        recorded: answer.and_then(|answer| answer.subscriptions.get(&identity.name)),
        steering: answer
            .and_then(|answer| answer.steering.get(&identity.name))
            .cloned()
            .unwrap_or_default(),
        identity,
    }
}

fn unseen(interest: Interest) -> Backlog {
    Backlog { topics: interest.topics.unwrap_or_default(), ..Backlog::default() }
}

/// A host reports to each of its databases. One that was killed and has come back counts once too.
fn hosts<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> Vec<Host> {
    let mut sightings = Vec::from_iter(sightings);
    sightings.sort_by_key(|sighting| (&sighting.report.name, sighting.age_seconds));
    sightings.dedup_by_key(|sighting| &sighting.report.name);
    let host = |sighting: &Sighting| Host {
        name: sighting.report.name.clone(),
        version: sighting.report.version.clone(),
        up_seconds: seconds_since(sighting.report.started_at),
        silent_seconds: sighting.is_silent().then_some(sighting.age_seconds),
        kafka_fault: sighting.report.kafka_fault.clone(),
        settings_fault: sighting.report.settings_fault.clone(),
    };
    sightings.into_iter().map(host).collect()
}
