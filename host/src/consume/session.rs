//! The thread that owns one consumer and its scheduler. It never waits for a handler or a broker.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_core::scheduler::{Arrival, AssignmentId, Flow, Outcome, Scheduler};
use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use super::access::Access;
use super::event::{Assignment, Event};
use super::job::Runner;
use super::ledger::Tally;
use super::meters;
use super::progress::Pending;
use super::readiness::Readiness;
use super::rebalance::Step;
use super::troubles::Troubles;
use crate::kafka::{Committed, Consumer, Producer, Role};
use crate::plugins::Plan;
use crate::store::Steering;
use crate::telemetry::metrics::METRICS;

/// Records taken between two looks at the jobs.
const FETCH_BATCH: usize = 256;
/// Polling also tells the group that this member is alive.
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// A stop keeps this much of its time for the last commit, and again for leaving the group.
pub(super) const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Session {
    pub consumer: Consumer,
    pub scheduler: Scheduler<Pending>,
    pub plan: Arc<Plan>,
    pub assignments: BTreeMap<AssignmentId, Assignment>,
    pub ids: HashMap<String, BTreeMap<i32, AssignmentId>>,
    pub subscribed: BTreeSet<String>,
    wanted: BTreeSet<String>,
    pub readiness: Readiness,
    pub access: Access,
    pub step: Option<Step>,
    pub tally: Tally,
    pub events: mpsc::Sender<Event>,
    pub tokio: tokio::runtime::Handle,
    pub stop_deadline: Option<Instant>,
    pub steering: Option<Arc<Steering>>,
    pub troubles: Troubles,
    /// Why the latest commit failed.
    pub commit_fault: Option<String>,
    producer: Arc<Producer>,
    /// When to ask for positions, if anything was polled since the last time.
    positions_due: Option<Instant>,
}

impl Session {
    pub fn spawn(
        producer: Arc<Producer>,
        plan: Arc<Plan>,
    ) -> Result<(mpsc::Sender<Event>, oneshot::Receiver<Result<()>>)> {
        meters::start_at_zero(&plan);
        // Bounded by its senders: at most two reports a job, and one answer a request.
        let (events, inbox) = mpsc::channel();
        let waker = events.clone();
        let wake = move || drop(waker.send(Event::Wake));
        let mut session = Self {
            consumer: Consumer::open(&producer.cluster, Role::Consumer, &plan.context.group, wake)?,
            scheduler: Scheduler::new(plan.context.settings.scheduler_policy(), Instant::now()),
            plan,
            assignments: BTreeMap::new(),
            ids: HashMap::new(),
            subscribed: BTreeSet::new(),
            wanted: BTreeSet::new(),
            readiness: Readiness::default(),
            access: Access::default(),
            step: None,
            tally: Tally::default(),
            events: events.clone(),
            tokio: tokio::runtime::Handle::current(),
            stop_deadline: None,
            producer,
            steering: None,
            troubles: Troubles::default(),
            commit_fault: None,
            positions_due: None,
        };
        let (end, ended) = oneshot::channel();
        std::thread::Builder::new().name("consumer".to_owned()).spawn(move || {
            let result = session.run(&inbox);
            if result.is_err() {
                session.rewind_replaced_topics(&inbox);
            }
            drop(inbox);
            session.close();
            let _ = end.send(result);
        })?;
        Ok((events, ended))
    }

    fn run(&mut self, inbox: &mpsc::Receiver<Event>) -> Result<()> {
        let mut sleep = Duration::ZERO;
        loop {
            for event in inbox.recv_timeout(sleep).into_iter().chain(inbox.try_iter()) {
                self.handle(event)?;
            }
            let now = Instant::now();
            self.scheduler.handle_timeout(now);
            self.apply_skips();
            self.start_jobs();
            self.apply_flow(now)?;
            let has_more = self.scheduler.wants_records() && self.fetch()?;
            self.apply_skips();
            self.apply_flow(now)?;
            self.start_jobs();
            self.follow_positions(now)?;
            if self.advance_rebalance(now)?.is_break() {
                return Ok(());
            }
            self.start_commit(now);
            self.start_probe();
            self.start_access_check();

            let step_deadline = self.step.as_ref().and_then(|step| step.next_deadline(now));
            let wake_at = [self.scheduler.poll_timeout(), step_deadline, self.positions_due]
                .into_iter()
                .flatten()
                .min();
            sleep = match wake_at {
                _ if has_more && self.scheduler.wants_records() => Duration::ZERO,
                Some(at) => at.saturating_duration_since(Instant::now()).min(MAX_SLEEP),
                None => MAX_SLEEP,
            };
        }
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Wake => {
                self.positions_due.get_or_insert_with(|| Instant::now() + MAX_SLEEP);
            }
            Event::Steered => self.follow_steering(),
            Event::Plan(plan) => {
                self.scheduler
                    .handle_policy(plan.context.settings.scheduler_policy(), Instant::now());
                self.scheduler.handle_release();
                self.plan = plan;
                self.follow_steering();
            }
            Event::Subscribe(topics) => self.introduce(topics),
            Event::Introduced(topics) if topics != self.wanted => {}
            Event::Introduced(topics) => {
                self.consumer.subscribe(&topics)?;
                if !topics.is_subset(&self.subscribed) {
                    self.readiness.reset();
                }
                info!(
                    context = self.plan.context.name,
                    group = self.plan.context.group,
                    ?topics,
                    "subscribed"
                );
                self.subscribed = topics;
            }
            Event::Report { report, tally, plan } => {
                self.tally += tally;
                // A job may outlive its assignment.
                if let Some(assignment) = self.assignments.get(&report.assignment) {
                    assignment.deliveries.add(&tally);
                    self.troubles.note(&report);
                }
                // What an earlier plan stopped a record for may have been mended since.
                let is_outdated = !Arc::ptr_eq(&plan, &self.plan)
                    && report.outcomes.iter().any(|(_, outcome)| {
                        matches!(outcome, Outcome::Held(_) | Outcome::Halted(_))
                    });
                self.scheduler.handle_report(report);
                if is_outdated {
                    self.scheduler.handle_release();
                }
            }
            Event::Anchored(result) => self.finish_assigning(result)?,
            Event::Outdated => self.rejoin()?,
            Event::Probed(topics) => self.finish_probe(topics),
            Event::Denied(topics) => self.finish_access_check(topics),
            Event::Committed(result) => self.finish_commit(result),
            Event::Status(reply) => drop(reply.send(self.status())),
            Event::Stop(deadline) => self.stop_deadline = Some(deadline),
        }
        Ok(())
    }

    /// If a subscription names a topic that is new to the client, it takes the partitions of a
    /// dropped topic for lost, and they get no last commit.
    fn introduce(&mut self, topics: BTreeSet<String>) {
        let (offsets, events, added) =
            (self.consumer.offsets(), self.events.clone(), &topics - &self.subscribed);
        self.wanted.clone_from(&topics);
        self.tokio.spawn_blocking(move || {
            let _ = added.iter().try_for_each(|topic| offsets.partitions(topic).map(drop));
            drop(events.send(Event::Introduced(topics)));
        });
    }

    /// Returns whether the consumer may have more.
    fn fetch(&mut self) -> Result<bool> {
        for _ in 0..FETCH_BATCH {
            let Some(fetched) = self.consumer.poll(Duration::ZERO)? else { return Ok(false) };
            let Some(id) = self.id_of(fetched.topic(), fetched.partition()) else { continue };
            let received = Arc::new(fetched.to_received());
            let record = &received.record;
            let arrival = Arrival {
                offset: received.offset,
                key: record.key(),
                size_bytes: record.size_bytes() + Pending::OVERHEAD_BYTES,
            };
            if !self.scheduler.handle_record(id, arrival, Pending::new(received.clone())) {
                break;
            }
        }
        Ok(true)
    }

    pub fn id_of(&self, topic: &str, partition: i32) -> Option<AssignmentId> {
        self.ids.get(topic)?.get(&partition).copied()
    }

    fn start_jobs(&mut self) {
        while let Some(store) = self.plan.store()
            && self.stop_deadline.is_none()
            && !self.is_paused()
            && let Some(job) = self.scheduler.poll_job()
        {
            let runner = Runner {
                plan: self.plan.clone(),
                store: store.clone(),
                assignment: self.assignments[&job.assignment].clone(),
                producer: self.producer.clone(),
                events: self.events.clone(),
            };
            self.tokio.spawn(runner.run(job));
        }
    }

    fn apply_flow(&mut self, now: Instant) -> Result<()> {
        while let Some((id, flow)) = self.scheduler.poll_flow(now) {
            let partition = &self.assignments[&id].partition;
            debug!(context = self.plan.context.name, %partition, ?flow, "window");
            match flow {
                Flow::Pause => self.consumer.pause(partition)?,
                Flow::Resume => self.consumer.resume(partition)?,
            }
        }
        Ok(())
    }

    /// Transaction markers take offsets and are never delivered. Without this, lag would stay above 0.
    fn follow_positions(&mut self, now: Instant) -> Result<()> {
        if self.positions_due.take_if(|due| *due <= now).is_some() {
            for (at, position) in self.consumer.positions()? {
                if let Some(id) = self.id_of(&at.topic, at.partition) {
                    self.scheduler.handle_position(id, position);
                }
            }
        }
        Ok(())
    }

    fn start_commit(&mut self, now: Instant) {
        let Some(commit) = self.scheduler.poll_commit(now) else { return };
        let named =
            |(id, offset)| ((*self.assignments[&id].partition).clone(), Committed::at(offset));
        let commit: Vec<_> = commit.into_iter().map(named).collect();
        let (offsets, events) = (self.consumer.offsets(), self.events.clone());
        self.tokio
            .spawn_blocking(move || drop(events.send(Event::Committed(offsets.commit(commit)))));
    }

    fn finish_commit(&mut self, result: Result<()>) {
        METRICS
            .commits
            .of([&self.plan.context.name, if result.is_ok() { "succeeded" } else { "failed" }])
            .inc();
        self.scheduler.handle_commit_result(result.is_ok(), Instant::now());
        if let Err(error) = &result
            && self.commit_fault.is_none()
        {
            warn!(context = self.plan.context.name, %error, "a commit failed and will be tried again");
        }
        self.commit_fault = result.err().map(|error| error.to_string());
    }

    fn close(self) {
        self.assignments.values().for_each(|assignment| assignment.fence.cancel());
        let (context, Tally { handled, duplicate, skipped, dead, .. }) =
            (&self.plan.context.name, self.tally);
        if !self.consumer.close(Instant::now() + LAST_REQUEST_TIMEOUT) {
            warn!(context, "could not leave the group; its session will time out");
        }
        info!(context, handled, duplicate, skipped, dead, "stopped");
    }
}
