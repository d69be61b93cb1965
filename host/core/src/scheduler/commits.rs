//! When watermarks go out as a commit. One commit is in flight at a time, so none overtakes another.

use std::time::{Duration, Instant};

use super::{AssignmentId, Commit, Scheduler};

/// Most failed commits met a rebalance, which takes a while.
const RETRY_DELAY: Duration = Duration::from_millis(100);

impl<T> Scheduler<T> {
    pub fn poll_commit(&mut self, now: Instant) -> Option<Commit> {
        if self.next_commit()? > now {
            return None;
        }
        self.commit_in_flight = true;
        self.next_interval_commit = now + self.policy.commit_interval;
        let partitions = self.partitions.iter_mut();
        Some(
            partitions
                .filter_map(|(id, partition)| Some((*id, partition.start_commit()?)))
                .collect(),
        )
    }

    pub fn handle_commit_result(&mut self, succeeded: bool, now: Instant) {
        self.commit_in_flight = false;
        for partition in self.partitions.values_mut() {
            partition.end_commit(succeeded);
        }
        if !succeeded {
            self.no_commit_before = now + RETRY_DELAY;
        }
    }

    pub fn is_committing(&self) -> bool {
        self.commit_in_flight
    }

    /// Whether the broker has acknowledged the partition's watermark.
    pub fn is_committed(&self, id: AssignmentId) -> bool {
        self.partitions.get(&id).is_none_or(|partition| partition.uncommitted().is_none())
    }

    pub(super) fn next_commit(&self) -> Option<Instant> {
        let mut moved = self
            .partitions
            .values()
            .filter(|partition| partition.uncommitted().is_some())
            .peekable();
        if self.commit_in_flight || moved.peek().is_none() {
            None
        } else if moved.any(|partition| partition.must_commit(&self.policy)) {
            Some(self.no_commit_before)
        } else {
            Some(self.no_commit_before.max(self.next_interval_commit))
        }
    }
}
