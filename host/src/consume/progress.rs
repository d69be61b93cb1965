//! What is remembered of a record between its attempts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use berth_core::dead_letter::Death;
use berth_core::failure::Code;
use berth_core::record::Received;
use berth_core::retry::Attempts;
use serde::{Deserialize, Serialize};

use crate::dead_letters::Burial;

/// A record that has not settled.
pub struct Pending {
    pub received: Arc<Received>,
    /// None for nearly every record: nothing has gone wrong with it, and it may share a transaction.
    pub progress: Option<Box<Progress>>,
}

impl Pending {
    /// What a record costs in memory beyond its bytes.
    pub const OVERHEAD_BYTES: usize = 192;

    pub fn new(received: Arc<Received>) -> Self {
        Self { received, progress: None }
    }
}

#[derive(Default)]
pub struct Progress {
    /// By name, so that it outlives a reload.
    pub handlers: BTreeMap<String, HandlerProgress>,
    pub stuck: Option<Stuck>,
    /// Set by `berth skip`. No handler is called any more.
    pub skip: Option<Death>,
    /// Its dead letter, while that is on its way.
    pub burial: Option<Burial>,
    pub failed_burials: u32,
    /// How many transactions the context had committed at this record's last database fault.
    pub commits_seen: Option<u64>,
}

pub enum HandlerProgress {
    Succeeded,
    Retrying { attempts: Attempts, due: Instant },
    Failed(Death),
}

impl Progress {
    /// When the next of these handlers is to be tried again.
    pub fn next_due<'a>(&self, handlers: impl Iterator<Item = &'a str>) -> Option<Instant> {
        let due = |name| match self.handlers.get(name)? {
            HandlerProgress::Retrying { due, .. } => Some(*due),
            _ => None,
        };
        handlers.filter_map(due).min()
    }

    pub fn deaths(&self) -> impl Iterator<Item = &Death> {
        self.handlers.values().filter_map(|progress| match progress {
            HandlerProgress::Failed(death) => Some(death),
            _ => None,
        })
    }

    pub fn set_stuck(
        &mut self,
        state: StuckState,
        code: Code,
        handler: Option<&str>,
        attempt: Option<u32>,
    ) {
        let since = self.stuck.as_ref().map_or_else(Instant::now, |stuck| stuck.since);
        self.stuck =
            Some(Stuck { state, code, handler: handler.map(str::to_owned), attempt, since });
    }
}

/// Why a record is still there.
#[derive(Clone)]
pub struct Stuck {
    pub state: StuckState,
    pub code: Code,
    pub handler: Option<String>,
    pub attempt: Option<u32>,
    pub since: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StuckState {
    Retrying,
    Waiting,
    Held,
    Halted,
    /// Its dead letter has not been acknowledged.
    Burying,
}

impl StuckState {
    pub const ALL: [Self; 5] =
        [Self::Retrying, Self::Waiting, Self::Held, Self::Halted, Self::Burying];

    pub fn name(self) -> &'static str {
        ["retrying", "waiting", "held", "halted", "burying"][self as usize]
    }
}
