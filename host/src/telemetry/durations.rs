//! A histogram that a job fills by itself and hands in once, where the library's locks at each value.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::{MetricType, TypedMetric};

const BOUNDS_MICROSECONDS: [u64; 13] = [
    10,
    100,
    1_000,
    2_500,
    10_000,
    25_000,
    100_000,
    250_000,
    1_000_000,
    2_500_000,
    10_000_000,
    30_000_000,
    120_000_000,
];

#[derive(Debug, Default)]
pub struct Durations {
    /// The last is for what passes every bound.
    counts: [u64; BOUNDS_MICROSECONDS.len() + 1],
    sum: Duration,
}

impl Durations {
    pub fn add(&mut self, duration: Duration) {
        let passed = BOUNDS_MICROSECONDS
            .iter()
            .take_while(|bound| duration > Duration::from_micros(**bound));
        self.counts[passed.count()] += 1;
        self.sum += duration;
    }

    pub fn is_empty(&self) -> bool {
        self.counts.iter().all(|count| *count == 0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Histogram(Arc<Mutex<Durations>>);

impl Histogram {
    pub fn observe(&self, duration: Duration) {
        self.0.lock().add(duration);
    }

    pub fn merge(&self, durations: &Durations) {
        let mut all = self.0.lock();
        all.counts.iter_mut().zip(durations.counts).for_each(|(count, more)| *count += more);
        all.sum += durations.sum;
    }
}

impl TypedMetric for Histogram {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        let Durations { counts, sum } = *self.0.lock();
        let bounds =
            BOUNDS_MICROSECONDS.iter().map(|bound| *bound as f64 / 1e6).chain([f64::INFINITY]);
        let buckets = Vec::from_iter(bounds.zip(counts));
        encoder.encode_histogram::<NoLabelSet>(
            sum.as_secs_f64(),
            counts.iter().sum(),
            &buckets,
            None,
        )
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}
