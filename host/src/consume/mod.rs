//! One context's consumer. A record goes one way: poll and schedule (`session`), decode and call
//! (`job`, `delivery`), settle, commit (`session` again).

mod access;
mod apart;
mod delivery;
mod event;
mod failures;
mod job;
mod ledger;
mod meters;
mod progress;
mod readiness;
mod rebalance;
mod session;
mod status;
mod steering;
mod troubles;
mod turn;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Result;
use tokio::sync::watch;
use tracing::{error, warn};

use event::Event;
pub use progress::StuckState;
use session::Session;
pub use status::{PartitionStatus, State, Status, StatusLine, StuckRecord};
pub use steering::fingerprint;

use crate::config::Identity;
use crate::kafka::{Producer, TopicSpec};
use crate::plugins::Plan;

/// The deadline of a stop, once one is asked for.
pub type Stop = watch::Receiver<Option<Instant>>;

/// From a signal, or from the removal of a context, to the end of its consumer.
pub const STOP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

/// Consumes under the latest plan until stopped. A reload never closes the consumer: only a
/// change of group does, or a fault that the client cannot recover from.
pub async fn run(
    producer: Arc<Producer>,
    mut plans: watch::Receiver<Arc<Plan>>,
    status: StatusLine,
    mut stop: Stop,
) {
    let backoff = producer.cluster.settings.reconnect.backoff();
    let mut failures = 0;
    loop {
        // Until it can run, this host stays out of the group and leaves the partitions to others.
        let plan = tokio::select! {
            biased;
            _ = stopped(&mut stop) => return,
            Ok(plan) = plans.wait_for(|plan| plan.store().is_some() && plan.handlers().next().is_some()) => plan.clone(),
        };
        let (started, context) = (Instant::now(), plan.context.clone());
        let Err(error) = run_session(&producer, plan, &plans, &status, &mut stop).await else {
            continue;
        };
        failures = if started.elapsed() > 2 * backoff.max { 0 } else { failures + 1 };
        error!(
            context = context.name,
            error = format!("{error:#}"),
            "the consumer failed; opening a new one"
        );
        let _ = tokio::time::timeout(backoff.delay(failures), stopped(&mut stop)).await;
    }
}

pub async fn stopped(stop: &mut Stop) -> Instant {
    let deadline = stop.wait_for(Option::is_some).await.ok().and_then(|deadline| *deadline);
    deadline.unwrap_or_else(Instant::now)
}

async fn run_session(
    producer: &Arc<Producer>,
    plan: Arc<Plan>,
    plans: &watch::Receiver<Arc<Plan>>,
    status: &StatusLine,
    stop: &mut Stop,
) -> Result<()> {
    // Only the session keeps the plan, so that a reload frees its handlers and their instances.
    let group = &plan.context.group.clone();
    let (events, mut ended) = Session::spawn(producer.clone(), plan)?;
    status.connect(events.clone());
    let deadline = tokio::select! {
        result = &mut ended => return result?,
        deadline = stopped(stop) => deadline,
        () = forward_plans(plans.clone(), group, &events) => Instant::now() + STOP_TIMEOUT,
        never = keep_subscribed(producer, plans.clone(), group, &events) => match never {},
    };
    let _ = events.send(Event::Stop(deadline));
    ended.await?
}

/// Returns when a plan names another group.
async fn forward_plans(
    mut plans: watch::Receiver<Arc<Plan>>,
    group: &str,
    events: &mpsc::Sender<Event>,
) {
    while plans.changed().await.is_ok() {
        let plan = plans.borrow_and_update().clone();
        if plan.context.group != group {
            return;
        }
        let _ = events.send(Event::Plan(plan));
    }
}

/// Topics are made before they are subscribed to, or the client would find them minutes later.
async fn keep_subscribed(
    producer: &Producer,
    mut plans: watch::Receiver<Arc<Plan>>,
    group: &str,
    events: &mpsc::Sender<Event>,
) -> Infallible {
    let backoff = producer.cluster.settings.reconnect.backoff();
    let (mut subscribed, mut failures) = (BTreeSet::new(), 0);
    loop {
        let plan = plans.borrow_and_update().clone();
        let (context, topics) = (&plan.context.name, plan.subscriptions());
        if topics != subscribed
            && !topics.is_empty()
            && plan.store().is_some()
            && plan.context.group == group
        {
            if let Err(error) = ensure_topics(producer, &plan, &topics - &subscribed).await {
                warn!(context, error = format!("{error:#}"), "cannot subscribe yet");
                let _ = tokio::time::timeout(backoff.delay(failures), plans.changed()).await;
                failures += 1;
                continue;
            }
            (subscribed, failures) = (topics.clone(), 0);
            let _ = events.send(Event::Subscribe(topics));
        }
        drop(plan);
        if plans.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

async fn ensure_topics(producer: &Producer, plan: &Plan, added: BTreeSet<String>) -> Result<()> {
    let Identity { name: context, group, routes, .. } = &*plan.context;
    for topic in plan.topics().intersection(&added) {
        producer.ensure_topic(&TopicSpec::events(topic)).await?;
        if let Some(replays) = TopicSpec::replay(routes, group, topic) {
            producer.ensure_topic(&replays).await?;
        }
        if let Err(error) = producer.ensure_topic(&TopicSpec::dead(group, topic)).await {
            warn!(
                context,
                error = format!("{error:#}"),
                "no dead topic: a record that fails for good will wait for it"
            );
        }
    }
    Ok(())
}
