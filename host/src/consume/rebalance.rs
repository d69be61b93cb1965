//! Taking partitions on and giving them up, step by step, while the session goes on polling.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_core::record::TopicPartition;
use berth_core::scheduler::AssignmentId;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::event::{Assignment, Event};
use super::meters::Deliveries;
use super::session::{LAST_REQUEST_TIMEOUT, Session};
use crate::kafka::Rebalance;
use crate::telemetry::metrics::METRICS;

/// How long a revoked partition's running calls may take. The whole group waits for them.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to try for starting offsets. The client fetches nothing meanwhile.
const ANCHOR_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum Step {
    Anchoring(Vec<TopicPartition>),
    Draining(Drain),
}

pub(super) struct Drain {
    ids: Vec<AssignmentId>,
    /// When calls that are still running are cut off.
    calls_end: Instant,
    /// Set once no call is running.
    commit_ends: Option<Instant>,
    is_stop: bool,
}

impl Step {
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        match self {
            Self::Anchoring(_) => None,
            Self::Draining(drain) => Some(drain.commit_ends.unwrap_or(drain.calls_end))
                .filter(|deadline| *deadline > now),
        }
    }
}

impl Session {
    /// Breaks when a stop has drained everything.
    pub fn advance_rebalance(&mut self, now: Instant) -> Result<ControlFlow<()>> {
        let is_stopping = matches!(&self.step, Some(Step::Draining(drain)) if drain.is_stop);
        if let Some(deadline) = self.stop_deadline.filter(|_| !is_stopping) {
            let calls_end = deadline
                .checked_sub(2 * LAST_REQUEST_TIMEOUT + Duration::from_secs(1))
                .unwrap_or(now);
            self.start_drain(self.assignments.keys().copied().collect(), calls_end, true);
        }
        // Whatever else is under way, nothing more may be done or committed for a lost partition.
        if let Some(Rebalance::Lose(partitions)) = self.consumer.rebalance() {
            let ids = self.ids_of(&partitions);
            if !ids.is_empty() {
                warn!(
                    context = self.plan.context.name,
                    partitions = list(&partitions),
                    "partitions lost; their new owner repeats what was not committed"
                );
                self.count_rebalance("lost");
                self.readiness.reset();
                ids.into_iter().for_each(|id| self.forget(id));
            }
        }
        if self.step.is_none() {
            match self.consumer.rebalance() {
                Some(Rebalance::Assign(partitions)) => self.start_assigning(partitions),
                Some(Rebalance::Revoke(partitions) | Rebalance::Lose(partitions)) => {
                    self.start_drain(self.ids_of(&partitions), now + DRAIN_TIMEOUT, false);
                }
                None => {}
            }
        }
        self.advance_drain(now)
    }

    fn start_assigning(&mut self, partitions: Vec<TopicPartition>) {
        let (offsets, events, context) =
            (self.consumer.offsets(), self.events.clone(), self.plan.context.clone());
        self.step = Some(Step::Anchoring(partitions.clone()));
        let to_check = self.consumer.may_inherit().then(|| self.subscribed.clone());
        self.tokio.spawn_blocking(move || {
            let topics = BTreeSet::from_iter(partitions.iter().map(|at| at.topic.clone()));
            if let Some(subscribed) = to_check
                && !(topics.is_subset(&subscribed)
                    && offsets.all_are_owned(&context.group, &subscribed).unwrap_or(false))
            {
                return drop(events.send(Event::Outdated));
            }
            let is_latest = context.settings.starts_at_latest();
            let result =
                if is_latest { persist(|| offsets.anchor_at_latest(&topics)) } else { Ok(()) };
            // With no commit the client starts there anyway, so a partition with no leader stops no other.
            if result.is_ok()
                && let Err(error) = persist(|| offsets.anchor_at_earliest(&partitions))
            {
                warn!(
                    context = context.name,
                    error = format!("{error:#}"),
                    "cannot commit starting offsets"
                );
            }
            drop(events.send(Event::Anchored(result)));
        });
    }

    /// Only a member that leaves and joins is sure to make the group share everything out again.
    pub fn rejoin(&mut self) -> Result<()> {
        if matches!(self.step, Some(Step::Anchoring(_))) {
            self.finish_assigning(Ok(()))?;
            info!(
                context = self.plan.context.name,
                "the group's assignment does not fit these topics; joining afresh"
            );
            self.readiness.reset();
            self.consumer.rejoin(&self.subscribed)?;
        }
        Ok(())
    }

    pub fn finish_assigning(&mut self, anchored: Result<()>) -> Result<()> {
        let Some(Step::Anchoring(partitions)) =
            self.step.take_if(|step| matches!(step, Step::Anchoring(_)))
        else {
            return Ok(());
        };
        anchored.context("cannot commit starting offsets")?;
        self.consumer.answer_rebalance()?;
        self.readiness.has_assignment = true;
        info!(
            context = self.plan.context.name,
            partitions = list(&partitions),
            "partitions assigned"
        );
        if !partitions.is_empty() {
            self.count_rebalance("assigned");
        }
        for partition in partitions {
            let id = self.scheduler.handle_assign();
            self.ids.entry(partition.topic.clone()).or_default().insert(partition.partition, id);
            let deliveries = Arc::new(Deliveries::new(&self.plan.context.name, &partition.topic));
            let (drain, fence) = (CancellationToken::new(), CancellationToken::new());
            self.assignments.insert(
                id,
                Assignment { partition: Arc::new(partition), drain, fence, deliveries },
            );
        }
        Ok(())
    }

    /// Commits name a topic, so those made before the client noticed have landed on the new one.
    pub fn rewind_replaced_topics(&self, inbox: &mpsc::Receiver<Event>) {
        let replaced = self.consumer.replaced_topics();
        let owned = self.assignments.values().map(|it| (*it.partition).clone());
        let stale = Vec::from_iter(owned.filter(|at| replaced.contains(&at.topic)));
        if stale.is_empty() {
            return;
        }
        // A commit that is under way could land after this one.
        let deadline = Instant::now() + ANCHOR_TIMEOUT;
        while self.scheduler.is_committing()
            && let Ok(event) =
                inbox.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            && !matches!(event, Event::Committed(_))
        {}
        let (offsets, topics) = (self.consumer.offsets(), replaced.clone());
        let (answer, answered) = mpsc::channel();
        self.tokio.spawn_blocking(move || {
            let rewind = || {
                // The new topic may have fewer partitions.
                let mut existing = Vec::new();
                for topic in &topics {
                    existing.extend(offsets.partitions(topic)?);
                }
                existing.retain(|at| stale.contains(at));
                offsets.commit_beginnings(&existing)
            };
            drop(answer.send(persist(rewind)));
        });
        let rewound = answered.recv_timeout(2 * ANCHOR_TIMEOUT).context("no answer");
        if let Err(error) = rewound.flatten() {
            error!(
                context = self.plan.context.name,
                topics = ?replaced,
                error = format!("{error:#}"),
                "cannot commit the beginning of a topic that was made anew, so its first records may be passed over"
            );
        }
    }

    fn start_drain(&mut self, ids: Vec<AssignmentId>, calls_end: Instant, is_stop: bool) {
        for id in &ids {
            self.scheduler.handle_drain(*id);
            self.assignments[id].drain.cancel();
        }
        self.step = Some(Step::Draining(Drain { ids, calls_end, commit_ends: None, is_stop }));
    }

    fn advance_drain(&mut self, now: Instant) -> Result<ControlFlow<()>> {
        let Some(Step::Draining(drain)) = &mut self.step else {
            return Ok(ControlFlow::Continue(()));
        };
        let context = &self.plan.context.name;
        drain.ids.retain(|id| self.assignments.contains_key(id));
        if drain.commit_ends.is_none() {
            for id in drain.ids.iter().filter(|id| self.scheduler.is_running(**id)) {
                if now < drain.calls_end {
                    return Ok(ControlFlow::Continue(()));
                }
                let Assignment { partition, fence, .. } = &self.assignments[id];
                warn!(context, %partition, "a call was cut off; the partition's next owner repeats it");
                fence.cancel();
            }
        }
        let is_committed = drain.ids.iter().all(|id| self.scheduler.is_committed(*id));
        let has_time = now < *drain.commit_ends.get_or_insert(now + LAST_REQUEST_TIMEOUT);
        // A commit that is under way must end before this member rejoins, or it could rewind the new owner.
        if (!is_committed && has_time) || (self.scheduler.is_committing() && !drain.is_stop) {
            return Ok(ControlFlow::Continue(()));
        }
        if !is_committed {
            warn!(
                context,
                "the last offsets were not committed; their records will be delivered again"
            );
        }
        if drain.is_stop {
            return Ok(ControlFlow::Break(()));
        }

        let ids = std::mem::take(&mut drain.ids);
        if !ids.is_empty() {
            let partitions = list(ids.iter().map(|id| &*self.assignments[id].partition));
            info!(context, partitions, "partitions revoked");
            self.count_rebalance("revoked");
        }
        ids.into_iter().for_each(|id| self.forget(id));
        self.step = None;
        self.consumer.answer_rebalance().map(ControlFlow::Continue)
    }

    fn count_rebalance(&self, change: &str) {
        METRICS.rebalances.of([&self.plan.context.name, change]).inc();
    }

    fn forget(&mut self, id: AssignmentId) {
        self.troubles.forget(id);
        self.scheduler.handle_revoke(id);
        if let Some(Assignment { partition, fence, .. }) = self.assignments.remove(&id) {
            fence.cancel();
            self.ids.get_mut(&partition.topic).map(|ids| ids.remove(&partition.partition));
        }
    }

    fn ids_of(&self, partitions: &[TopicPartition]) -> Vec<AssignmentId> {
        partitions.iter().filter_map(|at| self.id_of(&at.topic, at.partition)).collect()
    }
}

fn list<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> String {
    Vec::from_iter(partitions.into_iter().map(ToString::to_string)).join(" ")
}

/// A new topic's leaders take a moment to learn of it.
fn persist(request: impl Fn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + ANCHOR_TIMEOUT;
    loop {
        match request() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
            result => return result,
        }
    }
}
