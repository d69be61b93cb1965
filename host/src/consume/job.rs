//! Runs one job's records in order on an async thread, and reports what became of them.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use berth_core::scheduler::{AssignmentId, Job, Outcome, Report, Ticket};
use serde::Serialize;

use super::delivery::{Courier, Verdict};
use super::progress::Pending;
use super::session::{Assignment, Event};
use crate::kafka::Producer;
use crate::plugins::Plan;

/// After this, a job keeps only the record that it is on. So a slow call holds back neither other
/// keys nor the commit of what came before it, and a reload or a drain takes effect at once.
const TIME_SLICE: Duration = Duration::from_millis(10);

/// Records settled since this consumer opened.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub handled: u64,
    pub skipped: u64,
    pub dead: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.handled += other.handled;
        self.skipped += other.skipped;
        self.dead += other.dead;
    }
}

pub(super) struct Runner {
    pub plan: Arc<Plan>,
    pub assignment: Assignment,
    pub producer: Arc<Producer>,
    pub events: mpsc::Sender<Event>,
}

/// What a job has yet to tell the scheduler.
struct Unreported {
    assignment: AssignmentId,
    outcomes: Vec<(Ticket, Outcome<Pending>)>,
    tally: Tally,
}

impl Runner {
    pub async fn run(self, job: Job<Pending>) {
        self.assignment.fence.run_until_cancelled(self.run_records(job)).await;
    }

    async fn run_records(&self, job: Job<Pending>) {
        let mut courier = Courier::new(&self.plan, &self.assignment.partition, &self.producer);
        let outcomes = Vec::with_capacity(job.records.len());
        let mut unreported =
            Unreported { assignment: job.assignment, outcomes, tally: Tally::default() };
        let mut records = job.records.into_iter().peekable();
        let mut slice = pin!(tokio::time::sleep(TIME_SLICE));
        let mut is_over = self.assignment.drain.is_cancelled();

        while let Some((ticket, mut pending)) = records.next_if(|_| !is_over) {
            let verdict = {
                let mut delivery = pin!(courier.deliver(&mut pending));
                tokio::select! {
                    biased;
                    verdict = &mut delivery => verdict,
                    () = &mut slice => {
                        unreported.give_back(records.by_ref());
                        self.report(&mut unreported, false);
                        delivery.await
                    }
                }
            };
            is_over = matches!(verdict, Verdict::Halt);
            if !unreported.add(ticket, verdict, pending) {
                unreported.give_back(std::iter::from_fn(|| {
                    records.next_if(|(later, _)| later.same_lane(&ticket))
                }));
            }
        }
        unreported.give_back(records);
        // The instances go back first, so that the next job finds them.
        drop(courier);
        self.report(&mut unreported, true);
    }

    fn report(&self, unreported: &mut Unreported, job_finished: bool) {
        let outcomes = std::mem::take(&mut unreported.outcomes);
        let report = Report { assignment: unreported.assignment, outcomes, job_finished };
        let tally = std::mem::take(&mut unreported.tally);
        let _ = self.events.send(Event::Report { report, tally, plan: self.plan.clone() });
    }
}

impl Unreported {
    /// Returns whether the record settled.
    fn add(&mut self, ticket: Ticket, verdict: Verdict, pending: Pending) -> bool {
        let settled = |count: &mut u64| {
            *count += 1;
            Outcome::Settled
        };
        let outcome = match verdict {
            Verdict::Handled => settled(&mut self.tally.handled),
            Verdict::Skipped => settled(&mut self.tally.skipped),
            Verdict::Dead => settled(&mut self.tally.dead),
            Verdict::RetryAt(due) => Outcome::RetryAt(due, pending),
            Verdict::Hold => Outcome::Held(pending),
            Verdict::Halt => Outcome::Halted(pending),
        };
        let is_settled = matches!(outcome, Outcome::Settled);
        self.outcomes.push((ticket, outcome));
        is_settled
    }

    fn give_back(&mut self, records: impl Iterator<Item = (Ticket, Pending)>) {
        self.outcomes
            .extend(records.map(|(ticket, pending)| (ticket, Outcome::Untouched(pending))));
    }
}
