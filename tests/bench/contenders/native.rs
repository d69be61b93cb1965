//! Native consumers that do the handler's work with no sandbox.

use std::process::{Command, Stdio};

use berth_tests::kafka;
use clap::ValueEnum;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::backlog::Backlog;
use crate::measure::{Sample, Stopwatch};
use crate::work::{Checker, EVENT_TYPE, Order};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Native {
    /// Polls and parses on one thread, and commits nothing: the limit.
    Bare,
    /// The same, with a synchronous commit after each record.
    CommitEach,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    payload: &'a RawValue,
}

impl Native {
    pub fn measure(self, backlog: &Backlog, events: u64) -> Sample {
        let mut process = Command::new(std::env::current_exe().unwrap());
        process.args([
            "--native",
            self.to_possible_value().unwrap().get_name(),
            "--topic",
            &backlog.topic,
        ]);
        let output = process
            .args(["--events", &events.to_string()])
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        serde_json::from_slice(&output.stdout).expect("its figures")
    }

    /// Timed from the first record.
    pub fn consume(self, topic: &str, events: u64) {
        let group = format!("{topic}-{}", std::process::id());
        let properties = [
            ("group.id", &*group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            // With librdkafka's default, the loop would sleep for a second whenever its queue fills.
            ("fetch.queue.backoff.ms", "2"),
            ("queued.max.messages.kbytes", "4096"),
        ];
        let consumer: BaseConsumer = kafka::client(&properties).create().unwrap();
        consumer.subscribe(&[topic]).unwrap();
        let (mut checker, mut stopwatch) = (Checker::default(), None);
        for record in consumer.iter().take(events as usize) {
            stopwatch.get_or_insert_with(|| Stopwatch::start(&[std::process::id()]));
            let record = record.unwrap();
            let envelope: Envelope = serde_json::from_slice(record.payload().unwrap()).unwrap();
            assert_eq!(envelope.r#type, EVENT_TYPE);
            checker.check(&Order::parse(envelope.payload.get().as_bytes()).unwrap()).unwrap();
            if self == Self::CommitEach {
                consumer.commit_message(&record, CommitMode::Sync).unwrap();
            }
        }
        println!("{}", serde_json::to_string(&stopwatch.unwrap().stop(events)).unwrap());
    }
}
