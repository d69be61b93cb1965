//! What a context runs at one moment. A reload makes a new plan, and no plan ever changes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::file::Plugin;
use crate::config::Identity;
use crate::store::{ContextStore, Migration, Subscriptions};
use crate::wasm::Handler;

#[derive(Clone)]
pub struct Plan {
    pub context: Arc<Identity>,
    /// By name, which is the order in which they are called.
    pub(super) running: Vec<Arc<Plugin>>,
    pub(super) migrations: Arc<[Migration]>,
    /// Types that a recorded handler wants and cannot get here. They are held, not skipped.
    pub(super) missing: Subscriptions,
    /// Set once the database has this plan's migrations, and has told what is recorded.
    pub(super) store: Option<Arc<ContextStore>>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub place: String,
    pub cause: String,
    /// The context must not consume: nobody knows which types it should get, or its tables are not ready.
    pub blocks: bool,
    /// The handler that runs in an earlier version, because its file no longer loads.
    pub handler: Option<String>,
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.place, self.cause)
    }
}

impl Problem {
    pub(super) fn new(place: &Path, cause: impl ToString, blocks: bool) -> Self {
        Self { place: place.display().to_string(), cause: cause.to_string(), blocks, handler: None }
    }
}

impl Plan {
    pub fn handlers(&self) -> impl Iterator<Item = &Handler> {
        self.running.iter().map(|plugin| &plugin.handler)
    }

    pub fn missing_handler(&self, event_type: &str) -> Option<&str> {
        let mut missing = self.missing.iter();
        missing
            .find(|(_, types)| types.iter().any(|types| types.matches(event_type)))
            .map(|(name, _)| name.as_str())
    }

    /// A missing handler's topics stay, so that deleting a file causes no rebalance.
    pub fn topics(&self) -> BTreeSet<String> {
        let held = self
            .missing
            .values()
            .flatten()
            .flat_map(|types| self.context.routes.topics(types))
            .flatten();
        self.running.iter().flat_map(|plugin| plugin.topics.iter().cloned()).chain(held).collect()
    }

    /// Its topics, and those through which their dead letters come back.
    pub fn subscriptions(&self) -> BTreeSet<String> {
        let Identity { routes, group, .. } = &*self.context;
        let with_replays =
            |topic: String| routes.replay_topic(group, &topic).into_iter().chain([topic]);
        self.topics().into_iter().flat_map(with_replays).collect()
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.running.iter().any(|plugin| plugin.topics.contains(topic))
            || self.topics().contains(topic)
    }

    pub fn is_blocked(&self) -> bool {
        self.problems.iter().any(|problem| problem.blocks)
    }

    /// The database to handle events in. None while the context must not consume.
    pub fn store(&self) -> Option<&Arc<ContextStore>> {
        self.store.as_ref().filter(|_| !self.is_blocked())
    }

    /// Also while it is blocked.
    pub fn emitted_types(&self) -> BTreeSet<String> {
        self.store.as_ref().map(|store| store.emitted_types()).unwrap_or_default()
    }

    /// Whether the database added the same to both.
    pub fn has_same_standing(&self, other: &Self) -> bool {
        let store = |plan: &Self| plan.store.as_ref().map(Arc::as_ptr);
        store(self) == store(other)
            && self.missing == other.missing
            && self.problems == other.problems
    }

    /// A folder that has never held a component is no context.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.problems.is_empty()
    }
}
