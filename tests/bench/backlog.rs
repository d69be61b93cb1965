//! A topic full of orders, written by `berth publish`.

use std::io::{BufWriter, Write};
use std::process::Stdio;

use berth_tests::kafka;
use berth_tests::site::Site;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::work::EVENT_TYPE;

pub struct Backlog {
    pub site: Site,
    pub topic: String,
    pub events: u64,
    pub value_bytes: usize,
}

impl Backlog {
    pub fn fill(events: u64, partitions: i32, keys: u64, padding: usize) -> Self {
        let site = Site::new(&format!("topics.partitions = {partitions}"));
        let mut publish = site
            .command("publish --log warn")
            .stdin(Stdio::piped())
            .stdout(std::io::stderr())
            .spawn()
            .unwrap();
        let mut input = BufWriter::new(publish.stdin.take().unwrap());
        let padding = "x".repeat(padding);
        for sequence in 1..=events {
            let (customer, quantity) = (sequence % keys, sequence % 5 + 1);
            let payload = format!(
                r#"{{"orderId":"order-{sequence:09}","customer":{customer},"sequence":{sequence},"currency":"EUR","lines":[{{"item":"rope-12mm","quantity":{quantity},"cents":1250}},{{"item":"fender-large","quantity":2,"cents":1999}}],"totalCents":{},"note":"leave it at the harbour office{padding}"}}"#,
                quantity * 1250 + 2 * 1999
            );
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
        Self { site, topic, events, value_bytes }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        kafka::delete_topic(&self.topic);
    }
}
