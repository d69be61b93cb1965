//! Obeying `berth pause`, `resume` and `skip`. None of them is seen by the group.

use berth_core::dead_letter::{Death, LastAttempt};
use berth_core::record::Received;
use berth_core::scheduler::AssignmentId;
use tracing::info;

use super::progress::{Pending, Stuck, StuckState};
use super::session::Session;
use crate::plugins::Plan;
use crate::store::Skip;

impl Session {
    /// Also until the database has told, so that a restart handles nothing of a paused context.
    pub fn is_paused(&self) -> bool {
        self.steering.as_ref().is_none_or(|steering| steering.paused_at.is_some())
    }

    pub fn follow_steering(&mut self) {
        let Some(store) = self.plan.store() else { return };
        let latest = store.steering();
        if latest == self.steering {
            return;
        }
        let earlier = std::mem::replace(&mut self.steering, latest.clone());
        let (Some(latest), context) = (latest, &self.plan.context.name) else { return };
        let was_paused = earlier.as_ref().is_some_and(|earlier| earlier.paused_at.is_some());
        if earlier.is_some_and(|earlier| earlier.resumes != latest.resumes) {
            info!(context, "resumed");
            self.scheduler.handle_release();
        }
        if latest.paused_at.is_some() && !was_paused {
            info!(context, "paused, until `berth resume`");
        }
        self.apply_skips();
    }

    /// A skip takes only a record that is stuck, so this runs whenever one may have become so.
    pub fn apply_skips(&mut self) {
        let Some(steering) = self.steering.clone() else { return };
        for skip in &steering.skips {
            let Some(id) = self.id_of(&skip.at.topic, skip.at.partition) else { continue };
            self.scheduler.handle_haste(id, skip.offset, |pending| mark(pending, skip, &self.plan));
        }
    }

    /// Those whose records cannot come again.
    pub fn spent_skips(&self) -> Vec<Skip> {
        let is_past =
            |id: AssignmentId, skip: &Skip| self.scheduler.committed(id) > Some(skip.offset);
        let skips = self.steering.iter().flat_map(|steering| &steering.skips);
        skips
            .filter(|skip| {
                self.id_of(&skip.at.topic, skip.at.partition).is_some_and(|id| is_past(id, skip))
            })
            .cloned()
            .collect()
    }
}

/// Returns whether the record has yet to be buried. It keeps the code that it was stuck on.
fn mark(Pending { received, progress }: &mut Pending, skip: &Skip, plan: &Plan) -> bool {
    let Some(progress) = progress else { return false };
    let is_named = |stuck: &&Stuck| {
        stuck.state != StuckState::Burying && fingerprint(received) == skip.fingerprint
    };
    let Some(Stuck { code, handler, attempt, .. }) = progress.stuck.as_ref().filter(is_named)
    else {
        return false;
    };
    let running = plan.handlers().find(|running| Some(&running.name) == handler.as_ref());
    let last = running.zip(*attempt).map(|(running, attempt)| LastAttempt {
        code: code.clone(),
        attempt,
        handler: running.name.clone(),
        plugin_digest: running.digest.clone(),
    });
    progress.skip = Some(Death::Skipped(code.clone(), last));
    true
}

/// Tells nothing of what the record holds.
pub fn fingerprint(received: &Received) -> String {
    format!("{}-{}", received.timestamp_ms.unwrap_or(0), received.record.size_bytes())
}
