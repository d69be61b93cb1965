//! A project whose topic is full of orders, written by `berth publish`.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write};
use std::process::Stdio;

use berth_tests::kafka;
use berth_tests::site::Site;

use crate::work::{EMITTED_TYPE, EVENT_TYPE};

const TABLES: &str = "create table orders (sequence bigint); \
    create table invoices (place bigserial primary key, customer bigint, sequence bigint, cents bigint); \
    create table counters (id bigint primary key, total bigint)";

#[derive(Clone, Copy)]
pub struct Shape {
    pub events: u64,
    pub partitions: i32,
    pub keys: u64,
    pub payload_bytes: usize,
    /// Otherwise they are berth's own, which rise with time.
    pub random_ids: bool,
}

impl Shape {
    pub fn key(&self, sequence: u64) -> String {
        format!("customer-{}", sequence % self.keys)
    }

    pub fn payload(&self, sequence: u64) -> String {
        let (customer, quantity) = (sequence % self.keys, sequence % 5 + 1);
        let common = format!(r#""customer":{customer},"sequence":{sequence},"currency":"EUR""#);
        if self.payload_bytes < 230 {
            return format!(r#"{{{common},"lines":[{{"quantity":1,"cents":5}}],"totalCents":5}}"#);
        }
        let mut json = format!(
            r#"{{"orderId":"order-{sequence:09}",{common},"lines":[{{"item":"rope-12mm","quantity":{quantity},"cents":1250}},{{"item":"fender-large","quantity":2,"cents":1999}}],"totalCents":{},"note":""#,
            quantity * 1250 + 2 * 1999
        );
        // Hex of hashes, so that compression gains about as much as on real text.
        let start = json.len();
        while json.len() < self.payload_bytes - 2 {
            json += &format!("{:016x}", hash((sequence, json.len())));
        }
        json.truncate(start.max(self.payload_bytes - 2));
        json + "\"}"
    }

    /// The input of `berth publish`. Each line has these `fields`, the type among them.
    pub fn write_lines(&self, fields: &str, output: impl Write) {
        let mut output = BufWriter::new(output);
        for sequence in 1..=self.events {
            let (key, payload) = (self.key(sequence), self.payload(sequence));
            let id = match self.random_ids {
                true => format!(r#""id":"{:016x}{sequence:020}","#, hash(sequence)),
                false => String::new(),
            };
            writeln!(output, r#"{{{id}{fields},"key":"{key}","correlationId":"request-{sequence}","payload":{payload}}}"#).unwrap();
        }
    }
}

pub fn usual_fields() -> String {
    format!(r#""type":"{EVENT_TYPE}""#)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { events, partitions, keys, payload_bytes, .. } = self;
        write!(
            f,
            "{events} events, payloads of {payload_bytes} bytes, {partitions} partitions, {keys} keys"
        )
    }
}

pub struct Backlog {
    pub site: Site,
    pub shape: Shape,
    pub topic: String,
    pub emitted_topic: String,
}

impl Backlog {
    /// With its tables and topics, and no event yet.
    pub fn empty(shape: Shape) -> Self {
        let site = Site::new("");
        site.create_tables();
        site.database.execute(TABLES);
        let [topic, emitted_topic] = [EVENT_TYPE, EMITTED_TYPE].map(|name| site.topic(name));
        for topic in [&topic, &emitted_topic] {
            kafka::create_topic(topic, shape.partitions, &[]);
        }
        Self { site, shape, topic, emitted_topic }
    }

    pub fn fill(shape: Shape) -> Self {
        let backlog = Self::empty(shape);
        backlog.publish(&usual_fields());
        backlog
    }

    /// `fields` are as for [`Shape::write_lines`].
    pub fn publish(&self, fields: &str) {
        let mut publish = self.site.command("publish --log warn");
        let mut publish = publish.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        self.shape.write_lines(fields, publish.stdin.take().unwrap());
        assert!(publish.wait().unwrap().success());
    }

    /// Empties one of its topics.
    pub fn renew(&self, topic: &str) {
        kafka::delete_topic(topic);
        berth_tests::until("the topic to go", || kafka::partition_count(topic) == 0);
        kafka::create_topic(topic, self.shape.partitions, &[]);
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        kafka::delete_topic(&self.topic);
        kafka::delete_topic(&self.emitted_topic);
    }
}
