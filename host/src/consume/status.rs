//! What a context is doing, worked out only when someone asks.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use berth_core::scheduler::{AssignmentId, Job, Outcome, Report, Ticket};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::ledger::Tally;
use super::progress::{Pending, Stuck, StuckState};
use super::session::{Event, Session};
use super::steering::fingerprint;
use crate::store::Skip;

/// Per partition, earliest first.
const MAX_STUCK_LISTED: usize = 10;
const MAX_SKIPPED_LISTED: usize = 20;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Starting,
    Ready,
    /// A file has no good version.
    Blocked,
    Stopping,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    /// By an operator, and no call is running any more.
    pub paused: bool,
    /// The last `berth resume` that it has obeyed.
    pub resumes: i64,
    #[serde(flatten)]
    pub tally: Tally,
    pub in_flight: usize,
    /// Why it cannot join its group, or commit.
    pub group_fault: Option<String>,
    pub partitions: Vec<PartitionStatus>,
    /// The fingerprints and offsets of the latest records that were dead-lettered on an operator's word.
    pub obeyed_skips: Vec<(String, i64)>,
    #[serde(skip)]
    pub spent_skips: Vec<Skip>,
}

#[derive(Serialize, Deserialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    /// Its window is full.
    paused: bool,
    /// Also those that are not listed.
    pub stuck_count: usize,
    pub stuck: Vec<StuckRecord>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StuckRecord {
    pub offset: i64,
    pub state: StuckState,
    pub code: String,
    pub handler: Option<String>,
    pub attempt: Option<u32>,
    pub seconds: u64,
    pub fingerprint: String,
}

/// Reaches whichever session a context has at the moment.
#[derive(Clone, Default)]
pub struct StatusLine(Arc<Mutex<Option<mpsc::Sender<Event>>>>);

impl StatusLine {
    pub(super) fn connect(&self, session: mpsc::Sender<Event>) {
        *self.0.lock() = Some(session);
    }

    pub async fn ask(&self) -> Status {
        let (reply, answer) = oneshot::channel();
        // With no session, `reply` is dropped here.
        self.send(Event::Status(reply));
        let answer = tokio::time::timeout(Duration::from_secs(2), answer).await;
        answer.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub fn tell_of_steering(&self) {
        self.send(Event::Steered);
    }

    fn send(&self, event: Event) {
        if let Some(session) = &*self.0.lock() {
            let _ = session.send(event);
        }
    }
}

/// The stuck records that are out with jobs. One whose calls time out is nearly always there.
#[derive(Default)]
pub(super) struct Troubles {
    out: Vec<(AssignmentId, Ticket, Trouble)>,
    obeyed_skips: VecDeque<(String, i64)>,
}

#[derive(Clone)]
struct Trouble {
    offset: i64,
    fingerprint: String,
    stuck: Stuck,
    is_skipped: bool,
}

impl Trouble {
    fn of(Pending { received, progress }: &Pending) -> Option<Self> {
        let progress = progress.as_ref()?;
        Some(Self {
            stuck: progress.stuck.clone()?,
            offset: received.offset,
            fingerprint: fingerprint(received),
            is_skipped: progress.skip.is_some(),
        })
    }

    fn into_record(self) -> StuckRecord {
        let Self {
            offset, fingerprint, stuck: Stuck { state, code, handler, attempt, since }, ..
        } = self;
        StuckRecord {
            offset,
            state,
            code: code.to_string(),
            handler,
            attempt,
            seconds: since.elapsed().as_secs(),
            fingerprint,
        }
    }
}

impl Troubles {
    pub fn lend(&mut self, job: &Job<Pending>) {
        let trouble = |(ticket, pending): &(Ticket, Pending)| {
            Some((job.assignment, *ticket, Trouble::of(pending)?))
        };
        self.out.extend(job.records.iter().filter_map(trouble));
    }

    pub fn take_back(&mut self, report: &Report<Pending>) {
        self.out.retain(|(id, lent, trouble)| {
            let mut outcomes = report.outcomes.iter().filter(|_| *id == report.assignment);
            let Some((_, outcome)) = outcomes.find(|(ticket, _)| ticket == lent) else {
                return true;
            };
            if trouble.is_skipped && matches!(outcome, Outcome::Settled) {
                self.obeyed_skips.truncate(MAX_SKIPPED_LISTED - 1);
                self.obeyed_skips.push_front((trouble.fingerprint.clone(), trouble.offset));
            }
            false
        });
    }

    /// A job that is cut off never reports.
    pub fn forget(&mut self, assignment: AssignmentId) {
        self.out.retain(|(id, ..)| *id != assignment);
    }
}

impl Session {
    pub fn status(&self) -> Status {
        let partitions = self.assignments.iter().map(|(id, assignment)| {
            let out = self.troubles.out.iter().filter(|(owner, ..)| owner == id);
            let mut stuck = Vec::from_iter(out.map(|(.., trouble)| trouble.clone()));
            let mut resting = self.scheduler.resting(*id).filter(|pending| pending.is_stuck());
            stuck.extend(resting.by_ref().take(MAX_STUCK_LISTED).filter_map(Trouble::of));
            stuck.sort_by_key(|trouble| trouble.offset);
            PartitionStatus {
                topic: assignment.partition.topic.clone(),
                partition: assignment.partition.partition,
                paused: self.scheduler.is_paused(*id),
                stuck_count: stuck.len() + resting.count(),
                stuck: stuck.into_iter().take(MAX_STUCK_LISTED).map(Trouble::into_record).collect(),
            }
        });
        let state = match self.stop_deadline {
            Some(_) => State::Stopping,
            None if self.is_ready() => State::Ready,
            None => State::Starting,
        };
        let in_flight = self.assignments.keys().map(|id| self.scheduler.in_flight(*id)).sum();
        let commit_fault = self.commit_fault.as_ref().filter(|_| !self.assignments.is_empty());
        Status {
            state,
            paused: self.steering.is_some() && self.is_paused() && in_flight == 0,
            resumes: self.steering.as_ref().map_or(0, |steering| steering.resumes),
            tally: self.tally,
            in_flight,
            group_fault: self.consumer.group_fault().or(commit_fault.cloned()),
            partitions: partitions.collect(),
            obeyed_skips: self.troubles.obeyed_skips.iter().cloned().collect(),
            spent_skips: self.spent_skips(),
        }
    }
}
