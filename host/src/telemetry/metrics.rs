//! What the host counts, for Prometheus. A label is a name from the settings, the plugins or a
//! fixed list. Only codes come from events, and they are capped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use berth_core::failure::Code;
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
pub use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
pub use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::durations::Histogram;

pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;
/// Per context. Further codes count as `OTHER`.
const MAX_CODES: usize = 32;

type Labels = Vec<(&'static str, String)>;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

/// One metric, with a series for each set of values of its `N` labels.
pub struct Metric<M, const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    family: Family<Labels, M>,
}

impl<M: Clone + Default, const N: usize> Metric<M, N> {
    fn new(name: &'static str, labels: [&'static str; N], help: &'static str) -> Self {
        Self { name, help, labels, family: Family::default() }
    }

    /// It allocates and locks, so it is for each job at most. Asking alone makes the series, at 0.
    pub fn of(&self, values: [&str; N]) -> M {
        self.family
            .get_or_create_owned(&self.labels.into_iter().zip(values.map(str::to_owned)).collect())
    }

    fn register(&self, registry: &mut Registry)
    where
        Family<Labels, M>: prometheus_client::registry::Metric,
    {
        registry.register(self.name, self.help, self.family.clone());
    }
}

macro_rules! metrics {
    ($($name:ident: $kind:ty, [$($label:literal),+], $help:literal;)+) => {
        pub struct Metrics {
            $(pub $name: Metric<$kind, { [$($label),+].len() }>,)+
            codes: Mutex<BTreeMap<String, BTreeSet<String>>>,
        }

        impl Default for Metrics {
            fn default() -> Self {
                Self { $($name: Metric::new(stringify!($name), [$($label),+], $help),)+ codes: Mutex::default() }
            }
        }

        impl Metrics {
            fn register(&self, registry: &mut Registry) {
                $(self.$name.register(registry);)+
            }
        }
    };
}

metrics! {
    deliveries: Counter, ["context", "topic", "outcome"], "Records by what became of them, and calls that are to be tried again";
    handler_failures: Counter, ["context", "handler", "code"], "Calls that failed";
    handler_duration_seconds: Histogram, ["context", "handler"], "The time of one call";
    instance_memory_bytes: Gauge, ["context", "handler"], "The linear memory and tables of a handler's instances";
    commits: Counter, ["context", "result"], "Commits of offsets";
    rebalances: Counter, ["context", "change"], "Times that partitions were assigned, revoked or lost";
    positions_lost: Counter, ["group"], "Times that a topic no longer held the group's position, as after retention";
    reloads: Counter, ["context", "result"], "Changed components that were loaded, and new plugin problems";
    connection_failures: Counter, ["target"], "Connections to Kafka or a database that failed";
    publish_failures: Counter, ["code"], "Records that Kafka did not acknowledge";
    publish_duration_seconds: Histogram, ["source"], "From sending a batch of outbox rows, or a dead letter, to the last answer";
}

impl Metrics {
    pub fn count_failure(&self, context: &str, handler: &str, code: &Code) {
        let mut codes = self.codes.lock();
        let known = codes.entry(context.to_owned()).or_default();
        if code.is_own() || known.len() < MAX_CODES {
            known.insert(code.to_string());
        }
        let label = if known.contains(code.as_str()) { code.as_str() } else { "OTHER" };
        self.handler_failures.of([context, handler, label]).inc();
    }
}

/// Those of one scrape, by name and help.
#[derive(Default)]
pub struct Gauges(BTreeMap<(&'static str, &'static str), Family<Labels, Gauge>>);

impl Gauges {
    pub fn set(
        &mut self,
        metric: (&'static str, &'static str),
        labels: &[(&'static str, &str)],
        value: impl TryInto<i64>,
    ) {
        let labels = labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        self.0
            .entry(metric)
            .or_default()
            .get_or_create(&labels)
            .set(value.try_into().unwrap_or(i64::MAX));
    }
}

pub fn exposition(Gauges(gauges): Gauges) -> String {
    let mut registry = Registry::with_prefix("berth");
    METRICS.register(&mut registry);
    gauges.into_iter().for_each(|((name, help), family)| registry.register(name, help, family));
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}
