//! The result of a survey, which `berth status --json` prints. What could not be learnt is none.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::consume::{State, StuckRecord};
use crate::store::OutboxStats;

#[derive(Serialize)]
pub struct Overview {
    pub taken_at_ms: i64,
    /// Causes come before what follows from them.
    pub problems: Vec<Problem>,
    pub contexts: Vec<Context>,
    pub hosts: Vec<Host>,
    pub kafka: Kafka,
    pub databases: Vec<Database>,
    pub outboxes: Vec<Outbox>,
}

#[derive(Serialize)]
pub struct Problem {
    pub kind: Kind,
    pub context: Option<String>,
    pub summary: String,
    pub remedies: Vec<Remedy>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Connection,
    Host,
    Group,
    Topic,
    Plugin,
    Dependency,
    Content,
    Outbox,
    Paused,
}

#[derive(Serialize)]
pub struct Remedy {
    pub command: Option<String>,
    pub advice: String,
}

#[derive(Serialize)]
pub struct Context {
    pub name: String,
    pub group: String,
    pub state: Standing,
    pub paused_seconds: Option<u64>,
    pub replicas: Vec<Replica>,
    pub per_second: f64,
    /// Records past the group's commits.
    pub lag: Option<u64>,
    /// Dead letters that have not been replayed.
    pub dead: Option<u64>,
    /// Those of them that there was time to read.
    pub dead_codes: BTreeMap<String, u64>,
    pub stuck_count: usize,
    /// The first of each partition, the longest stuck first.
    pub stuck: Vec<Stuck>,
    pub topics: Vec<Topic>,
    pub handlers: Vec<Handler>,
    pub emits: Vec<Emitted>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Paused,
    /// No host runs it.
    Down,
    /// Its database does not tell.
    Unknown,
    /// Of the replica that is best off.
    #[serde(untagged)]
    Running(State),
}

#[derive(Serialize)]
pub struct Replica {
    pub host: String,
    pub state: State,
    pub partitions: usize,
}

#[derive(Serialize)]
pub struct Stuck {
    pub topic: String,
    pub partition: i32,
    #[serde(flatten)]
    pub record: StuckRecord,
    pub host: String,
    /// So no more of its partition is read.
    pub window_is_full: bool,
    /// `berth skip` has named it.
    pub skip_is_pending: bool,
}

#[derive(Serialize)]
pub struct Topic {
    pub name: String,
    pub lag: Option<u64>,
    pub dead: Option<u64>,
    pub partitions: Vec<Partition>,
}

#[derive(Serialize)]
pub struct Partition {
    pub partition: i32,
    pub committed: Option<i64>,
    pub end: i64,
    pub lag: u64,
    pub host: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Handler {
    pub name: String,
    pub types: Vec<String>,
    /// The hosts that run each version.
    pub digests: BTreeMap<String, Vec<String>>,
    /// Why its file, as it is now, does not load.
    pub load_error: Option<String>,
}

#[derive(Serialize)]
pub struct Emitted {
    #[serde(rename = "type")]
    pub event_type: String,
    pub topic: Option<String>,
}

#[derive(Serialize)]
pub struct Host {
    pub name: String,
    pub version: String,
    pub up_seconds: u64,
    /// Since its last report, if that is overdue.
    pub silent_seconds: Option<u64>,
    pub kafka_fault: Option<String>,
    pub settings_fault: Option<String>,
}

#[derive(Serialize)]
pub struct Kafka {
    pub brokers: Option<String>,
    pub fault: Option<String>,
}

#[derive(Serialize)]
pub struct Database {
    pub name: String,
    pub fault: Option<String>,
}

#[derive(Serialize)]
pub struct Outbox {
    pub database: String,
    pub table: String,
    /// It is another system's table, which berth drains.
    pub is_foreign: bool,
    /// It may have more rows than were counted.
    pub is_capped: bool,
    pub rows: Option<OutboxStats>,
    /// Why they could not be counted.
    pub fault: Option<String>,
    /// Why a host cannot drain it at all.
    pub drain_fault: Option<String>,
}

impl Outbox {
    pub fn name(&self) -> String {
        match self.is_foreign {
            true => format!("{} table {}", self.database, self.table),
            false => self.database.clone(),
        }
    }
}

impl Stuck {
    /// As `berth skip` takes it.
    pub fn place(&self) -> String {
        format!("{}/{}/{}", self.topic, self.partition, self.record.offset)
    }
}

/// For a time in seconds since 1970.
pub(super) fn seconds_since(time: i64) -> u64 {
    jiff::Timestamp::now().as_second().saturating_sub(time).max(0) as u64
}
