//! Whether a context would lose nothing that is sent from now on.
//!
//! An assignment does not show that: it may be empty, or for the topics of before a reload, and
//! the newer group protocol tells nothing of one that is empty or unchanged. So this asks.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::info;

use super::event::Event;
use super::session::Session;

const PROBE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Readiness {
    /// Since topics were last added, or partitions lost.
    pub has_assignment: bool,
    /// Topics whose starting offsets are settled for the whole group.
    anchored: BTreeSet<String>,
    is_probing: bool,
}

impl Readiness {
    pub fn reset(&mut self) {
        *self = Self { is_probing: self.is_probing, ..Self::default() };
    }
}

impl Session {
    pub fn is_ready(&self) -> bool {
        self.stop_deadline.is_none()
            && self.plan.store().is_some()
            && self.subscribed == self.plan.subscriptions()
            && self.subscribed.is_subset(&self.readiness.anchored)
            && self.unreadable_topics().is_empty()
    }

    pub fn start_probe(&mut self) {
        let Readiness { has_assignment, anchored, is_probing } = &mut self.readiness;
        let is_waiting = self.step.is_some()
            || self.steering.is_none()
            || (self.consumer.confirms_subscriptions() && !*has_assignment);
        if is_waiting || *is_probing || self.subscribed.is_subset(anchored) {
            return;
        }
        *is_probing = true;
        let (offsets, events, topics) =
            (self.consumer.offsets(), self.events.clone(), self.subscribed.clone());
        let is_latest = self.plan.context.settings.starts_at_latest();
        self.tokio.spawn_blocking(move || {
            let is_anchored =
                offsets.is_member() && (!is_latest || offsets.anchor_at_latest(&topics).is_ok());
            if !is_anchored {
                std::thread::sleep(PROBE_INTERVAL);
            }
            drop(events.send(Event::Probed(if is_anchored { topics } else { BTreeSet::new() })));
        });
    }

    pub fn finish_probe(&mut self, anchored: BTreeSet<String>) {
        self.readiness.is_probing = false;
        self.readiness.anchored = anchored;
        if self.is_ready() {
            info!(context = self.plan.context.name, "ready");
        }
    }
}
