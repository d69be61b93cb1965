//! Debezium on berth's outbox table. It sends each payload bare with its id as a header, and
//! deletes nothing.

use berth_tests::debezium::{self, Worker};

use crate::backlog::Backlog;

pub const THROUGHPUT: &[&str] = &[
    "max.batch.size=2048 max.queue.size=8192 poll.interval.ms=500",
    "max.batch.size=2048 max.queue.size=16384 poll.interval.ms=5 producer.override.batch.size=262144 producer.override.linger.ms=20",
    "max.batch.size=16384 max.queue.size=65536 poll.interval.ms=20 producer.override.batch.size=524288 producer.override.linger.ms=50",
];

pub struct Debezium(Worker);

pub struct Connector<'a> {
    connector: debezium::Connector<'a>,
    worker: &'a Worker,
    topic: String,
}

impl Debezium {
    pub fn start() -> Self {
        Self(Worker::start())
    }

    /// Rows that are inserted from now on will be sent.
    pub fn prepare<'a>(&'a self, Backlog { site, .. }: &'a Backlog) -> Connector<'a> {
        let connector = self.0.prepare(&site.database, "berth_outbox", &super::fresh_name());
        Connector { connector, worker: &self.0, topic: site.topic("${routedByValue}") }
    }
}

impl Connector<'_> {
    /// Returns the worker's pid, once it reads the slot.
    pub fn start(&self, settings: &str) -> u32 {
        self.connector.start(&format!(
            "tombstones.on.delete=false extended.headers.enabled=false \
             transforms.outbox.table.field.event.key=key transforms.outbox.route.by.field=type \
             transforms.outbox.route.topic.replacement={} {settings}",
            self.topic
        ));
        super::watch(&self.worker.jvm)
    }
}
