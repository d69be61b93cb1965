//! What a host tells of itself, through its databases.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::consume::{State, Status};
use crate::plugins::{Plan, Problem};
use crate::store::{HostRow, SqlError, Store};

pub const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// A host whose report is older is no replica any more.
const MAX_SILENCE_SECONDS: u64 = 10;
/// Per context, beyond the first of each partition.
const MAX_STUCK_REPORTED: usize = 200;

/// Fields may be missing, because replicas differ in version during an upgrade.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostReport {
    /// `hostname:pid`
    pub name: String,
    pub version: String,
    /// In seconds since 1970.
    pub started_at: i64,
    pub kafka_fault: Option<String>,
    pub settings_fault: Option<String>,
    /// By outbox table of another system.
    pub drain_faults: BTreeMap<String, String>,
    pub contexts: BTreeMap<String, ContextReport>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContextReport {
    #[serde(flatten)]
    pub status: Status,
    pub group: Option<String>,
    pub topics: BTreeSet<String>,
    /// Each running handler's digest.
    pub handlers: BTreeMap<String, String>,
    pub problems: Vec<Problem>,
    pub emits: BTreeSet<String>,
    /// Records settled, since the report before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_second: Option<f64>,
}

impl ContextReport {
    pub fn new(plan: &Plan, mut status: Status) -> Self {
        if plan.is_blocked() {
            status.state = State::Blocked;
        }
        let troubled = status.partitions.iter().filter(|it| !it.stuck.is_empty()).count();
        for partition in &mut status.partitions {
            partition.stuck.truncate((MAX_STUCK_REPORTED / troubled.max(1)).max(1));
        }
        let digest =
            |handler: &crate::wasm::Handler| (handler.name.clone(), handler.digest.clone());
        Self {
            status,
            group: Some(plan.context.group.clone()),
            topics: plan.subscriptions(),
            handlers: plan.handlers().map(digest).collect(),
            problems: plan.problems.clone(),
            emits: plan.emitted_types(),
            per_second: None,
        }
    }
}

pub struct Sighting {
    pub report: HostReport,
    pub age_seconds: u64,
}

impl Sighting {
    pub fn is_silent(&self) -> bool {
        self.age_seconds > MAX_SILENCE_SECONDS
    }

    /// What it tells of a context that it runs now.
    pub fn running(&self, context: &str) -> Option<&ContextReport> {
        self.report.contexts.get(context).filter(|_| !self.is_silent())
    }
}

/// A report that this version cannot read counts as a host with no contexts.
pub async fn sightings(store: &Store) -> Result<Vec<Sighting>, SqlError> {
    let unreadable =
        || HostReport { name: "a host of another version".into(), ..Default::default() };
    let sighting = |HostRow { report, age_seconds }| Sighting {
        report: serde_json::from_str(&report).unwrap_or_else(|_| unreadable()),
        age_seconds,
    };
    Ok(store.read_reports().await?.into_iter().map(sighting).collect())
}
