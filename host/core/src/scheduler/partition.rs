//! One assigned partition: its window, its jobs, and what the broker knows of its progress.

use std::time::Instant;

use super::flow::{Flow, FlowControl};
use super::window::{Watermark, Window};
use super::{Ordering, Outcome, Policy, Ticket};

pub(super) struct Partition<T> {
    pub window: Window<T>,
    pub flow: FlowControl,
    pub running_jobs: usize,
    pub draining: bool,
    job_records: usize,
    committed: Option<Watermark>,
    committing: Option<Watermark>,
}

impl<T> Partition<T> {
    pub fn new(ordering: Ordering) -> Self {
        Self {
            window: Window::new(ordering),
            flow: FlowControl::default(),
            running_jobs: 0,
            draining: false,
            job_records: 1,
            committed: None,
            committing: None,
        }
    }

    pub fn start_job(&mut self, policy: &Policy) -> Option<Vec<(Ticket, T)>> {
        if self.draining {
            return None;
        }
        if self.window.ordering() != policy.ordering {
            if self.running_jobs > 0 {
                return None;
            }
            self.window.reorder(policy.ordering);
        }
        let commit_each = policy.max_deferred == 1;
        if commit_each && (self.running_jobs > 0 || self.uncommitted().is_some()) {
            return None;
        }
        if self.window.is_halted() {
            return self.window.take_hastened().inspect(|_| self.running_jobs += 1);
        }
        // Each job takes only its share of the keys, so that they run side by side.
        let lanes = self.window.ready_lanes().div_ceil(policy.concurrency);
        if lanes == 0 {
            return None;
        }
        self.running_jobs += 1;
        Some(self.window.take(lanes, if commit_each { 1 } else { self.job_records }))
    }

    /// Jobs grow while handlers keep up with them, and shrink when records come back untouched.
    pub fn resize_jobs(&mut self, outcomes: &[(Ticket, Outcome<T>)], policy: &Policy) {
        if outcomes.iter().any(|(_, outcome)| matches!(outcome, Outcome::Untouched(_))) {
            // Many jobs of one size come back together, and must halve it only once.
            let half = self.job_records.max(outcomes.len()).div_ceil(2);
            self.job_records = self.job_records.min(half);
        } else if outcomes.len() >= self.job_records {
            self.job_records *= 2;
        }
        self.job_records = self.job_records.min(policy.max_job_records);
    }

    pub fn poll_flow(&mut self, now: Instant) -> Option<Flow> {
        let blocked = self.running_jobs == 0
            && (self.window.is_halted() || self.draining || self.window.ready_lanes() == 0);
        self.flow.poll(&self.window, blocked, now)
    }

    pub fn uncommitted(&self) -> Option<Watermark> {
        self.window
            .watermark()
            .filter(|mark| Some(mark.offset) != self.committed.map(|mark| mark.offset))
    }

    pub fn committed_offset(&self) -> Option<i64> {
        self.committed.map(|mark| mark.offset)
    }

    pub fn must_commit(&self, policy: &Policy) -> bool {
        let passed = |mark: Option<Watermark>| mark.map_or(0, |mark| mark.records_passed);
        let deferred = passed(self.window.watermark()) - passed(self.committed);
        self.draining || policy.max_deferred == 1 || deferred >= policy.max_deferred as u64
    }

    pub fn start_commit(&mut self) -> Option<i64> {
        self.committing = self.uncommitted();
        self.committing.map(|mark| mark.offset)
    }

    pub fn end_commit(&mut self, succeeded: bool) {
        self.committed = self.committing.take().filter(|_| succeeded).or(self.committed);
    }
}
