//! What a job tells the scheduler.

use std::sync::{Arc, mpsc};

use berth_core::scheduler::{AssignmentId, Outcome, Report, Ticket};
use serde::{Deserialize, Serialize};

use super::delivery::Verdict;
use super::event::Event;
use super::progress::Pending;
use super::turn::{Reading, Turn};
use crate::plugins::Plan;

/// Records settled since this consumer opened.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub handled: u64,
    pub duplicate: u64,
    pub skipped: u64,
    pub dead: u64,
    /// These two are part of the two above.
    #[serde(skip)]
    pub skipped_poison: u64,
    #[serde(skip)]
    pub dead_poison: u64,
}

impl Tally {
    pub fn settled(&self) -> u64 {
        self.handled + self.duplicate + self.skipped + self.dead
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.handled += other.handled;
        self.duplicate += other.duplicate;
        self.skipped += other.skipped;
        self.dead += other.dead;
        self.skipped_poison += other.skipped_poison;
        self.dead_poison += other.dead_poison;
    }
}

pub(super) struct Ledger<'a> {
    pub assignment: AssignmentId,
    pub plan: &'a Arc<Plan>,
    pub events: &'a mpsc::Sender<Event>,
    pub outcomes: Vec<(Ticket, Outcome<Pending>)>,
    pub tally: Tally,
}

impl Ledger<'_> {
    /// Returns whether the record settled.
    pub fn add(&mut self, turn: Turn<'_>, verdict: Verdict) -> bool {
        let is_poison = matches!(turn.reading, Reading::Poison(_));
        match verdict {
            Verdict::Skipped if is_poison => self.tally.skipped_poison += 1,
            Verdict::Dead if is_poison => self.tally.dead_poison += 1,
            _ => {}
        }
        let settled = |count: &mut u64| {
            *count += 1;
            Outcome::Settled
        };
        let ticket = turn.ticket;
        let outcome = match verdict {
            Verdict::Handled => settled(&mut self.tally.handled),
            Verdict::Duplicate => settled(&mut self.tally.duplicate),
            Verdict::Skipped => settled(&mut self.tally.skipped),
            Verdict::Dead => settled(&mut self.tally.dead),
            Verdict::RetryAt(due) => Outcome::RetryAt(due, turn.into_pending()),
            Verdict::Hold => Outcome::Held(turn.into_pending()),
            Verdict::Halt => Outcome::Halted(turn.into_pending()),
        };
        let is_settled = matches!(outcome, Outcome::Settled);
        self.outcomes.push((ticket, outcome));
        is_settled
    }

    pub fn give_back<'t>(&mut self, turns: impl IntoIterator<Item = Turn<'t>>) {
        self.outcomes.extend(
            turns.into_iter().map(|turn| (turn.ticket, Outcome::Untouched(turn.into_pending()))),
        );
    }

    pub fn report(&mut self, job_finished: bool) {
        let report = Report {
            assignment: self.assignment,
            outcomes: std::mem::take(&mut self.outcomes),
            job_finished,
        };
        let _ = self.events.send(Event::Report {
            report,
            tally: std::mem::take(&mut self.tally),
            plan: self.plan.clone(),
        });
    }
}
