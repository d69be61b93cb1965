//! Three brokers and PostgreSQL, and what is known of them from outside.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use berth_tests::{find, kafka, until};
use rdkafka::consumer::{BaseConsumer, Consumer};
use xtask::kafka::{Kafka, Setup};
use xtask::postgres::Postgres;

pub const BROKERS: usize = 3;
/// It has one partition, whose leader is every group's coordinator.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Failures are noticed in seconds, and leaders move back to a broker that has returned.
const PROPERTIES: &str = "
default.replication.factor=3
offsets.topic.replication.factor=3
min.insync.replicas=2
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
replica.lag.time.max.ms=6000
leader.imbalance.check.interval.seconds=15
group.consumer.session.timeout.ms=6000
group.consumer.min.session.timeout.ms=6000
";

pub struct Servers {
    pub kafka: Mutex<Kafka>,
    pub postgres: Mutex<Postgres>,
    observer: BaseConsumer,
}

struct Partition {
    topic: String,
    leader: i32,
    in_sync: usize,
}

impl Servers {
    /// The harness uses them from now on.
    pub fn start() -> Self {
        let setup = Setup { brokers: BROKERS, properties: PROPERTIES, ..Setup::default() };
        let (kafka, postgres) = (Kafka::start_with(&setup).unwrap(), Postgres::start().unwrap());
        let brokers = ("BERTH_TEST_BROKERS", kafka.brokers.clone());
        berth_tests::override_xtask(postgres.variables().into_iter().chain([brokers]));
        until("every broker", || kafka::nodes().len() == BROKERS);
        let observer = kafka::client(&[("log_level", "0")]).create().unwrap();
        Self { kafka: kafka.into(), postgres: postgres.into(), observer }
    }

    /// Of its first partition.
    pub fn leader_of(&self, topic: &str) -> usize {
        find("a leader", || {
            let first = self.partitions()?.into_iter().find(|partition| partition.topic == topic);
            first?.leader.try_into().ok()
        })
    }

    /// Until some partition has no more replicas in sync than this.
    pub fn await_in_sync_at_most(&self, count: usize) {
        let has_shrunk = |all: Vec<Partition>| all.iter().any(|one| one.in_sync <= count);
        until("replicas to fall out of sync", || self.partitions().is_some_and(has_shrunk));
    }

    pub fn await_all_in_sync(&self) {
        let is_whole = |all: Vec<Partition>| all.iter().all(|one| one.in_sync == BROKERS);
        until("every replica to be in sync", || self.partitions().is_some_and(is_whole));
    }

    /// A broker with fewer topics restarts sooner.
    pub fn delete_topics_with(&self, text: &str) {
        let all = find("the topics", || self.partitions()).into_iter().map(|one| one.topic);
        for topic in BTreeSet::from_iter(all.filter(|topic| topic.contains(text))) {
            kafka::delete_topic(&topic);
        }
    }

    fn partitions(&self) -> Option<Vec<Partition>> {
        // Asking without a pause would be a load of its own.
        std::thread::sleep(Duration::from_millis(200));
        let metadata = self.observer.fetch_metadata(None, Duration::from_secs(3)).ok()?;
        let partitions = metadata.topics().iter().flat_map(|topic| {
            topic.partitions().iter().map(|partition| Partition {
                topic: topic.name().to_owned(),
                leader: partition.leader(),
                in_sync: partition.isr().len(),
            })
        });
        Some(partitions.collect())
    }
}
