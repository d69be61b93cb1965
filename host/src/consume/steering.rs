//! Obeying `berth pause`, `resume` and `skip`. None of them is seen by the group.

use berth_core::dead_letter::{Death, LastAttempt};
use berth_core::failure::Code;
use berth_core::record::Received;
use berth_core::scheduler::AssignmentId;
use tracing::info;

use super::progress::{Pending, StuckState};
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
    }

    /// Before jobs start, so that no handler gets a record that a skip names.
    pub fn apply_skips(&mut self) {
        for skip in self.steering.iter().flat_map(|steering| &steering.skips) {
            if let Some(id) = self.id_of(&skip.at.topic, skip.at.partition)
                && let Some(sequence) = self
                    .scheduler
                    .handle_haste(id, skip.offset, |pending| mark(pending, skip, &self.plan))
            {
                self.troubles.note_skip(id, sequence, skip);
            }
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

/// Returns whether the mark is new.
fn mark(Pending { received, progress }: &mut Pending, skip: &Skip, plan: &Plan) -> bool {
    if progress.as_ref().is_some_and(|it| it.skip.is_some())
        || fingerprint(received) != skip.fingerprint
    {
        return false;
    }
    let (progress, code) = (progress.get_or_insert_default(), Code::from_guest(skip.code.clone()));
    if progress.stuck.as_ref().is_some_and(|stuck| stuck.state == StuckState::Burying) {
        return false;
    }
    let last = progress.stuck.as_ref().and_then(|stuck| {
        let running =
            plan.handlers().find(|running| Some(&running.name) == stuck.handler.as_ref())?;
        Some(LastAttempt {
            code: code.clone(),
            attempt: stuck.attempt?,
            handler: running.name.clone(),
            plugin_digest: running.digest.clone(),
        })
    });
    progress.skip = Some(Death::Skipped(code, last));
    true
}

/// Tells nothing of what the record holds.
pub fn fingerprint(received: &Received) -> String {
    format!("{}-{}", received.timestamp_ms.unwrap_or(0), received.record.size_bytes())
}
