//! What a context runs at one moment. A reload makes a new plan, and no plan ever changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::file::Plugin;
use crate::config::Identity;
use crate::wasm::Handler;

pub struct Plan {
    pub context: Arc<Identity>,
    /// By name, which is the order in which they are called.
    pub(super) running: Vec<Arc<Plugin>>,
    /// Handlers that ran and whose file is gone. Their types are held, not skipped.
    pub(super) missing: Vec<Arc<Plugin>>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Problem {
    pub place: String,
    pub cause: String,
    /// Nobody knows which types the context should get, so it must not consume.
    pub blocks: bool,
}

impl Plan {
    pub fn handlers(&self) -> impl Iterator<Item = &Handler> {
        self.running.iter().map(|plugin| &plugin.handler)
    }

    pub fn missing_handler(&self, event_type: &str) -> Option<&Handler> {
        self.missing.iter().map(|plugin| &plugin.handler).find(|handler| handler.wants(event_type))
    }

    pub fn topics(&self) -> BTreeSet<String> {
        self.running
            .iter()
            .chain(&self.missing)
            .flat_map(|plugin| plugin.topics.iter().cloned())
            .collect()
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.running.iter().chain(&self.missing).any(|plugin| plugin.topics.contains(topic))
    }

    pub fn is_blocked(&self) -> bool {
        self.problems.iter().any(|problem| problem.blocks)
    }

    /// A folder that has never held a component is no context.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.problems.is_empty()
    }
}
