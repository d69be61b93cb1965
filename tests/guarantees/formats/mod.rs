//! The wire formats of other systems, and their outbox tables.

mod records;
mod tables;
mod wow;

use berth_tests::kafka::{self, Raw};
use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use serde_json::Value;

const TRACE: &str = "00-5d1c7e0a93b24f6e8a7c41d2b9e03f58-7a3e19c4d05b6f21-01";

fn send(topic: &str, key: &str, value: Option<&[u8]>, headers: &[(&str, &str)]) {
    let headers = kafka::headers_of(headers);
    kafka::send([Raw { payload: value, ..Raw::to(topic).key(key.as_bytes()).headers(headers) }]);
}

fn text(bytes: Option<&[u8]>) -> &str {
    str::from_utf8(bytes.unwrap()).unwrap()
}

fn json_of(record: &OwnedMessage) -> Value {
    serde_json::from_str(text(record.payload())).unwrap()
}
