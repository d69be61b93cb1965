//! A topic full of orders, written by `berth publish`.

use std::io::{BufWriter, Write};
use std::process::Stdio;

use berth_tests::kafka;
use berth_tests::site::Site;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::Options;
use crate::work::EVENT_TYPE;

pub struct Backlog {
    pub site: Site,
    pub topic: String,
    pub events: u64,
    pub partitions: i32,
    pub keys: u64,
    padding: usize,
    value_bytes: usize,
}

impl Backlog {
    pub fn fill(events: u64, &Options { partitions, keys, padding, .. }: &Options) -> Self {
        let site = Site::new(&format!("topics.partitions = {partitions}"));
        let mut publish = site
            .command("publish --log warn")
            .stdin(Stdio::piped())
            .stdout(std::io::stderr())
            .spawn()
            .unwrap();
        let mut input = BufWriter::new(publish.stdin.take().unwrap());
        for sequence in 1..=events {
            let (customer, payload) = (sequence % keys, payload(sequence, keys, padding));
            writeln!(input, r#"{{"type":"{EVENT_TYPE}","key":"customer-{customer}","correlationId":"request-{sequence}","payload":{payload}}}"#).unwrap();
        }
        drop(input);
        assert!(publish.wait().unwrap().success());

        let topic = site.topic(EVENT_TYPE);
        let reader: BaseConsumer =
            kafka::client(&[("group.id", "reader"), ("enable.auto.commit", "false")])
                .create()
                .unwrap();
        reader.assign(&kafka::every_partition(&topic, rdkafka::Offset::OffsetTail(1))).unwrap();
        let value_bytes = reader.poll(kafka::TIMEOUT).unwrap().unwrap().payload().unwrap().len();
        Self { site, topic, events, partitions, keys, padding, value_bytes }
    }

    pub fn payload(&self, sequence: u64) -> String {
        payload(sequence, self.keys, self.padding)
    }
}

pub fn payload(sequence: u64, keys: u64, padding: usize) -> String {
    let (customer, quantity, padding) = (sequence % keys, sequence % 5 + 1, "x".repeat(padding));
    format!(
        r#"{{"orderId":"order-{sequence:09}","customer":{customer},"sequence":{sequence},"currency":"EUR","lines":[{{"item":"rope-12mm","quantity":{quantity},"cents":1250}},{{"item":"fender-large","quantity":2,"cents":1999}}],"totalCents":{},"note":"leave it at the harbour office{padding}"}}"#,
        quantity * 1250 + 2 * 1999
    )
}

impl std::fmt::Display for Backlog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} events of {} bytes, {} partitions, {} keys",
            self.events, self.value_bytes, self.partitions, self.keys
        )
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        kafka::delete_topic(&self.topic);
    }
}
