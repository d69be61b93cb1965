//! Runs one job's records in order on an async thread, in as few transactions as it can.
//!
//! When a shared transaction cannot commit, the job ends and gives its records back untouched, so
//! none spends an attempt. The culprit is marked as troubled: later jobs commit the records before
//! it, run it alone, and go on. The scheduler keeps jobs small while that recurs.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use berth_core::scheduler::Job;

use super::delivery::{Courier, Verdict};
use super::event::{Assignment, Event};
use super::ledger::{Ledger, Tally};
use super::progress::Pending;
use super::turn::{Reading, Turn};
use crate::kafka::Producer;
use crate::plugins::Plan;
use crate::store::{ContextStore, ErrorClass, Fault, FaultCause, Origin, SqlError};

/// After this, a job keeps only the record that it is on. So a slow call holds back neither other
/// keys nor the commit of what came before it, and a reload or a drain takes effect when that ends.
const TIME_SLICE: Duration = Duration::from_millis(10);
/// The same where each transaction costs a write to disk.
const TRANSACTIONAL_TIME_SLICE: Duration = Duration::from_millis(50);
/// Past the slice, how long one call may keep its neighbours' work from committing.
const NEIGHBOURS_PATIENCE: Duration = Duration::from_millis(500);
pub(super) const OUTAGE_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Runner {
    pub plan: Arc<Plan>,
    pub store: Arc<ContextStore>,
    pub assignment: Assignment,
    pub producer: Arc<Producer>,
    pub events: mpsc::Sender<Event>,
}

pub(super) struct Run<'a> {
    pub runner: &'a Runner,
    pub courier: Courier<'a>,
    pub ledger: Ledger<'a>,
    pub waiting: VecDeque<Turn<'a>>,
    /// The records of the open transaction, with the verdicts that hold if it commits.
    group: Vec<(Turn<'a>, Verdict)>,
}

impl Runner {
    pub async fn run(self, job: Job<Pending>) {
        self.assignment.fence.run_until_cancelled(self.run_records(job)).await;
    }

    async fn run_records(&self, job: Job<Pending>) {
        let (records, histories): (Vec<_>, Vec<_>) = job
            .records
            .into_iter()
            .map(|(ticket, pending)| (pending.received, (ticket, pending.progress)))
            .unzip();
        let at = &*self.assignment.partition;
        let decoder = self.plan.context.routes.decoder(self.plan.context.source_of(&at.topic));
        let is_leaving = !self.plan.has_topic(&decoder.topic);
        let turns = records.iter().zip(histories).map(|(received, (ticket, progress))| {
            let reading = match is_leaving {
                true => Reading::Leaving,
                false => Reading::of(received, at, &decoder, &self.plan),
            };
            Turn { ticket, received, progress, reading }
        });
        let outcomes = Vec::with_capacity(records.len());
        let mut run = Run {
            runner: self,
            courier: Courier::new(
                &self.plan,
                &self.store,
                &self.assignment.partition,
                &self.producer,
            ),
            ledger: Ledger {
                assignment: job.assignment,
                plan: &self.plan,
                events: &self.events,
                outcomes,
                tally: Tally::default(),
            },
            waiting: turns.collect(),
            group: Vec::new(),
        };
        match run.courier.read_marks(&run.waiting).await {
            Err(error) => self.sit_out(&error).await,
            Ok(()) if self.assignment.drain.is_cancelled() => {}
            Ok(()) if self.plan.context.settings.reaches_outside() => {
                Box::pin(run.deliver_apart()).await
            }
            Ok(()) => {
                if let Err(fault) = run.deliver_all().await {
                    run.recover(fault).await;
                }
            }
        }
        let Run { courier, mut ledger, waiting, group, .. } = run;
        ledger.give_back(group.into_iter().map(|(turn, _)| turn).chain(waiting));
        // The instances go back first, so that the next job finds them.
        drop(courier);
        ledger.report(true);
    }

    /// The job keeps its permit meanwhile, which bounds how often the database is asked.
    async fn sit_out(&self, error: &SqlError) {
        self.store.store.note_health(Some(error));
        self.assignment.drain.run_until_cancelled(tokio::time::sleep(OUTAGE_PAUSE)).await;
    }
}

impl<'a> Run<'a> {
    async fn deliver_all(&mut self) -> Result<(), Fault> {
        let settings = &self.runner.plan.context.settings;
        let may_share =
            self.waiting.len() > 1 && settings.batch > 1 && self.runner.store.may_share();
        let mut slice = pin!(tokio::time::sleep(if settings.is_transactional() {
            TRANSACTIONAL_TIME_SLICE
        } else {
            TIME_SLICE
        }));

        while let Some(next) = self.waiting.front() {
            let shares = may_share && !next.is_troubled();
            if !shares || self.group.len() >= settings.batch as usize {
                self.commit_group().await?;
            }
            let Some(mut turn) = self.waiting.pop_front() else { break };
            let place = shares.then_some(self.group.len());
            let mut called = {
                let mut calls = pin!(self.courier.call_handlers(&turn, place));
                tokio::select! {
                    biased;
                    called = &mut calls => called,
                    () = &mut slice => {
                        self.ledger.give_back(self.waiting.drain(..));
                        self.ledger.report(false);
                        let patience = if self.group.is_empty() { Duration::MAX } else { NEIGHBOURS_PATIENCE };
                        let too_slow = Fault { event: place, cause: FaultCause::Unshareable };
                        tokio::time::timeout(patience, calls).await.unwrap_or(Err(too_slow))
                    }
                }
            };
            let plain = self.courier.plain_verdict(&turn);
            if called.is_ok() && (self.courier.must_commit() || !self.courier.has_uncommitted()) {
                called = self.commit_group().await;
            }
            match (called, plain) {
                (Err(fault), _) => {
                    // A verdict in `group` means nothing once its transaction has failed.
                    self.group.push((turn, Verdict::Skipped));
                    return Err(fault);
                }
                (Ok(()), Some(verdict)) if self.courier.has_uncommitted() => {
                    self.group.push((turn, verdict))
                }
                (Ok(()), Some(verdict)) => drop(self.ledger.add(turn, verdict)),
                (Ok(()), None) => {
                    let verdict = Box::pin(self.courier.conclude(&mut turn)).await;
                    self.close_turn(turn, verdict);
                }
            }
        }
        self.commit_group().await
    }

    async fn commit_group(&mut self) -> Result<(), Fault> {
        if self.courier.has_uncommitted() {
            Box::pin(self.courier.commit()).await?;
        }
        for (turn, verdict) in self.group.drain(..) {
            self.ledger.add(turn, verdict);
        }
        Ok(())
    }

    /// Nothing may run behind a record that has not settled: in its lane, or after a halt at all.
    pub(super) fn close_turn(&mut self, turn: Turn<'a>, verdict: Verdict) {
        let (ticket, halts) = (turn.ticket, matches!(verdict, Verdict::Halt));
        if !self.ledger.add(turn, verdict) {
            let is_behind = |later: &mut Turn<'_>| halts || later.ticket.same_lane(&ticket);
            self.ledger.give_back(std::iter::from_fn(|| self.waiting.pop_front_if(is_behind)));
        }
    }

    async fn recover(&mut self, Fault { event, cause }: Fault) {
        self.courier.roll_back().await;
        match cause {
            FaultCause::Raced => return,
            FaultCause::Sql(error)
                if matches!(error.class(), ErrorClass::Disconnected | ErrorClass::Unable) =>
            {
                self.runner.sit_out(&error).await;
                if error.origin == Origin::Connecting {
                    return;
                }
            }
            FaultCause::Sql(_) | FaultCause::Unshareable => {}
        }
        // With no culprit named, as when the commit itself fails, each gets a transaction of its own.
        for (place, (turn, _)) in self.group.iter_mut().enumerate() {
            if event.is_none_or(|culprit| culprit == place) {
                turn.progress.get_or_insert_default();
            }
        }
    }
}
