//! What a context is doing, worked out only when someone asks.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;

use super::ledger::Tally;
use super::progress::Stuck;
use super::session::{Event, Session};

/// Per partition, earliest first.
const MAX_STUCK_LISTED: usize = 10;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Starting,
    Ready,
    /// A file has no good version.
    Blocked,
    Stopping,
}

#[derive(Default, Serialize)]
pub struct Status {
    pub state: State,
    #[serde(flatten)]
    tally: Tally,
    partitions: Vec<PartitionStatus>,
}

#[derive(Serialize)]
struct PartitionStatus {
    topic: String,
    partition: i32,
    /// Its window is full.
    paused: bool,
    stuck: Vec<StuckRecord>,
}

#[derive(Serialize)]
struct StuckRecord {
    offset: i64,
    #[serde(flatten)]
    stuck: Stuck,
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
        let session = self.0.lock().clone();
        // With no session, `reply` is dropped here.
        session.map(move |session| session.send(Event::Status(reply)).is_ok());
        let answer = tokio::time::timeout(Duration::from_secs(2), answer).await;
        answer.ok().and_then(Result::ok).unwrap_or_default()
    }
}

impl Session {
    pub fn status(&self) -> Status {
        let partitions = self.assignments.iter().map(|(id, assignment)| {
            let stuck = self.scheduler.resting(*id).filter_map(|pending| {
                Some(StuckRecord {
                    offset: pending.received.offset,
                    stuck: pending.progress.as_ref()?.stuck.clone()?,
                })
            });
            PartitionStatus {
                topic: assignment.partition.topic.clone(),
                partition: assignment.partition.partition,
                paused: self.scheduler.is_paused(*id),
                stuck: stuck.take(MAX_STUCK_LISTED).collect(),
            }
        });
        let state = match self.stop_deadline {
            Some(_) => State::Stopping,
            None if self.is_ready() => State::Ready,
            None => State::Starting,
        };
        Status { state, tally: self.tally, partitions: partitions.collect() }
    }
}
