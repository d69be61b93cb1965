//! A job counts by itself, and hands its counts to the metrics once.

use std::time::Instant;

use super::ledger::Tally;
use crate::plugins::Plan;
use crate::telemetry::Durations;
use crate::telemetry::metrics::{Counter, METRICS};

const FATES: [&str; 5] = ["acknowledged", "duplicate", "skipped", "dead", "poison"];
pub const RETRIED: &str = "retried";

/// The counters of one topic, looked up once.
pub struct Deliveries([Counter; FATES.len()]);

impl Deliveries {
    pub fn new(context: &str, topic: &str) -> Self {
        METRICS.deliveries.of([context, topic, RETRIED]);
        Self(FATES.map(|fate| METRICS.deliveries.of([context, topic, fate])))
    }

    pub fn add(
        &self,
        &Tally { handled, duplicate, skipped, dead, skipped_poison, dead_poison }: &Tally,
    ) {
        let fates = [
            handled,
            duplicate,
            skipped - skipped_poison,
            dead - dead_poison,
            skipped_poison + dead_poison,
        ];
        for (counter, count) in self.0.iter().zip(fates).filter(|(_, count)| *count > 0) {
            counter.inc_by(count);
        }
    }
}

/// A counter that first shows with its first count hides that one from `increase()`.
pub fn start_at_zero(plan: &Plan) {
    let context = plan.context.name.as_str();
    METRICS.positions_lost.of([&plan.context.group]);
    METRICS.commits.of([context, "failed"]);
    for change in ["assigned", "revoked", "lost"] {
        METRICS.rebalances.of([context, change]);
    }
}

/// Times a job's calls. Where one follows another at once, one reading of the clock serves both.
pub struct Stopwatch<'a> {
    plan: &'a Plan,
    /// In the order of the plan's handlers.
    durations: Vec<Durations>,
    last_end: Option<Instant>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            durations: plan.handlers().map(|_| Durations::default()).collect(),
            last_end: None,
        }
    }

    pub fn start(&mut self) -> Instant {
        self.last_end.take().unwrap_or_else(Instant::now)
    }

    pub fn stop(&mut self, handler: usize, start: Instant) {
        self.durations[handler].add(*self.last_end.insert(Instant::now()) - start);
    }

    /// The job may wait before its next call.
    pub fn interrupt(&mut self) {
        self.last_end = None;
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        let called = self.plan.handlers().zip(&self.durations).filter(|(_, it)| !it.is_empty());
        for (handler, durations) in called {
            METRICS
                .handler_duration_seconds
                .of([&self.plan.context.name, &handler.name])
                .merge(durations);
        }
    }
}
