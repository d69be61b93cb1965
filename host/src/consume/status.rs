//! What a context is doing, worked out only when someone asks.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::event::Event;
use super::ledger::Tally;
use super::progress::StuckState;
use super::session::Session;
use crate::store::Skip;

/// Per partition, earliest first.
const MAX_STUCK_LISTED: usize = 10;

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
    /// Topics that its login may describe, and not read.
    pub unreadable_topics: BTreeSet<String>,
    pub partitions: Vec<PartitionStatus>,
    /// The latest that it has dead-lettered, each by its [`Skip::name`].
    pub obeyed_skips: Vec<String>,
    #[serde(skip)]
    pub spent_skips: Vec<Skip>,
}

#[derive(Serialize, Deserialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    /// Its window is full.
    pub paused: bool,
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
        self.tell_of_steering();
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

impl Session {
    pub fn status(&self) -> Status {
        let partitions = self.assignments.iter().map(|(id, assignment)| {
            let (stuck_count, stuck) = self.troubles.list(*id, MAX_STUCK_LISTED);
            PartitionStatus {
                topic: assignment.partition.topic.clone(),
                partition: assignment.partition.partition,
                paused: self.scheduler.is_paused(*id),
                stuck_count,
                stuck,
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
            unreadable_topics: self.unreadable_topics(),
            partitions: partitions.collect(),
            obeyed_skips: self.troubles.obeyed_skips.iter().cloned().collect(),
            spent_skips: self.spent_skips(),
        }
    }
}
