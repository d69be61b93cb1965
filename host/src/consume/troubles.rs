//! A session's stuck and skipped records, noted from the jobs' reports. So they show while they are
//! out with a job, where one whose calls time out nearly always is, and no window has to be searched.

use std::collections::{BTreeMap, VecDeque};

use berth_core::scheduler::{AssignmentId, Outcome, Report};

use super::progress::{Pending, Stuck};
use super::status::StuckRecord;
use super::steering::fingerprint;
use crate::store::Skip;

const MAX_OBEYED_SKIPS: usize = 20;

/// Records are named by their assignment, and their sequence in it.
#[derive(Default)]
pub(super) struct Troubles {
    stuck: BTreeMap<(AssignmentId, u64), Trouble>,
    skipped: BTreeMap<(AssignmentId, u64), String>,
    pub obeyed_skips: VecDeque<String>,
}

struct Trouble {
    offset: i64,
    fingerprint: String,
    stuck: Stuck,
}

impl Troubles {
    pub fn note(&mut self, report: &Report<Pending>) {
        for (ticket, outcome) in &report.outcomes {
            let key = (report.assignment, ticket.sequence());
            match outcome {
                Outcome::Settled if self.stuck.is_empty() && self.skipped.is_empty() => {}
                Outcome::Settled => {
                    self.stuck.remove(&key);
                    if let Some(skip) = self.skipped.remove(&key) {
                        self.obeyed_skips.truncate(MAX_OBEYED_SKIPS - 1);
                        self.obeyed_skips.push_front(skip);
                    }
                }
                Outcome::Untouched(_) => {}
                Outcome::RetryAt(_, pending)
                | Outcome::Held(pending)
                | Outcome::Halted(pending) => {
                    let Pending { received, progress } = pending;
                    if let Some(stuck) = progress.as_ref().and_then(|it| it.stuck.clone()) {
                        let (offset, fingerprint) = (received.offset, fingerprint(received));
                        self.stuck.insert(key, Trouble { offset, fingerprint, stuck });
                    }
                }
            }
        }
    }

    pub fn note_skip(&mut self, id: AssignmentId, sequence: u64, skip: &Skip) {
        self.skipped.insert((id, sequence), skip.name());
    }

    pub fn forget(&mut self, assignment: AssignmentId) {
        self.stuck.retain(|(id, _), _| *id != assignment);
        self.skipped.retain(|(id, _), _| *id != assignment);
    }

    /// How many of the partition's records are stuck, and the earliest of them.
    pub fn list(&self, id: AssignmentId, limit: usize) -> (usize, Vec<StuckRecord>) {
        let troubles = self.stuck.range((id, 0)..=(id, u64::MAX));
        let record = |(_, Trouble { offset, fingerprint, stuck }): (_, &Trouble)| StuckRecord {
            offset: *offset,
            state: stuck.state,
            code: stuck.code.to_string(),
            handler: stuck.handler.clone(),
            attempt: stuck.attempt,
            seconds: stuck.since.elapsed().as_secs(),
            fingerprint: fingerprint.clone(),
        };
        (troubles.clone().count(), troubles.take(limit).map(record).collect())
    }
}
