//! What the host shows of itself.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::config::DatabaseUrl;
use crate::consume::StatusLine;
use crate::plugins::Plan;
use crate::status::{ContextReport, HostReport};
use crate::store::Store;

#[derive(Default)]
pub struct Board {
    /// Between the first look at the plugins folder and a stop.
    pub is_running: bool,
    /// Why no broker answers.
    pub kafka_fault: Option<String>,
    pub settings_fault: Option<String>,
    /// Those that the settings name now.
    pub databases: Vec<Arc<Store>>,
    /// A context has no plan while its folder first loads.
    pub contexts: BTreeMap<String, Option<(Arc<Plan>, StatusLine)>>,
}

impl Board {
    pub fn groups(&self) -> Vec<String> {
        self.contexts.values().flatten().map(|(plan, _)| plan.context.group.clone()).collect()
    }
}

pub type SharedBoard = Arc<Mutex<Board>>;

/// The host's name, and the time of its first report.
static SELF: LazyLock<(String, i64)> = LazyLock::new(|| {
    let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or("unknown".into());
    (format!("{}:{}", machine.trim(), std::process::id()), jiff::Timestamp::now().as_second())
});

/// Of every context, or of those that use one database.
pub async fn report(board: &SharedBoard, database: Option<&DatabaseUrl>) -> HostReport {
    let (kafka_fault, settings_fault, contexts) = {
        let board = board.lock();
        (board.kafka_fault.clone(), board.settings_fault.clone(), board.contexts.clone())
    };
    let ask = async |(name, context): (String, Option<(Arc<Plan>, StatusLine)>)| match context {
        None => Some((name, ContextReport::default())),
        Some((plan, _)) if plan.is_empty() => None,
        Some((plan, _)) if database.is_some() && database != plan.context.database.as_ref() => None,
        Some((plan, line)) => Some((name, ContextReport::new(&plan, line.ask().await))),
    };
    let stores = board.lock().databases.clone();
    let asked = stores.iter().filter(|store| database.is_none_or(|url| store.url == *url));
    let drain_faults = asked.flat_map(|store| store.drain_faults.lock().clone()).collect();
    let (name, started_at) = SELF.clone();
    HostReport {
        name,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        started_at,
        kafka_fault,
        settings_fault,
        drain_faults,
        contexts: join_all(contexts.into_iter().map(ask)).await.into_iter().flatten().collect(),
    }
}
