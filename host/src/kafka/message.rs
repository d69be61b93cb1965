//! Records to and from rdkafka's messages. Its header API takes names as `&str` and panics on
//! others, while Kafka allows any bytes.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;

use berth_core::record::{Header, Received, Record, TopicPartition};
use rdkafka::Message;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::{BorrowedMessage, OwnedHeaders};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

/// A record that is still in the client's buffer.
pub struct Fetched<'a>(pub(super) BorrowedMessage<'a>);

impl Fetched<'_> {
    pub fn topic(&self) -> &str {
        self.0.topic()
    }

    pub fn partition(&self) -> i32 {
        self.0.partition()
    }

    pub fn at(&self) -> TopicPartition {
        TopicPartition { topic: self.topic().to_owned(), partition: self.partition() }
    }

    pub fn to_received(&self) -> Received {
        Received {
            offset: self.0.offset(),
            timestamp_ms: self.0.timestamp().to_millis(),
            record: Record::new(self.0.key(), self.0.payload(), self.headers()),
        }
    }

    fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        let mut list = ptr::null_mut();
        // SAFETY: the message is alive, and owns the list that this points `list` at.
        let has_headers =
            unsafe { rd_kafka_message_headers(self.0.ptr(), &raw mut list) } == NO_ERROR;
        (0..).map_while(move |index| {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            // SAFETY: `list` is valid while `self` is borrowed. On success `name` is NUL-terminated,
            // and `value` is null or points at `length` bytes.
            unsafe {
                let found = has_headers
                    && rd_kafka_header_get_all(
                        list,
                        index,
                        &raw mut name,
                        &raw mut value,
                        &raw mut length,
                    ) == NO_ERROR;
                found.then(|| {
                    let value = (!value.is_null())
                        .then(|| std::slice::from_raw_parts(value.cast(), length));
                    (CStr::from_ptr(name).to_bytes(), value)
                })
            }
        })
    }
}

pub(super) fn outgoing_headers(record: &Record) -> OwnedHeaders {
    record.headers().fold(OwnedHeaders::new(), |headers, (name, value)| {
        // SAFETY: `insert` passes only the pointer and length on to librdkafka, which copies the bytes.
        let key = unsafe { str::from_utf8_unchecked(name) };
        headers.insert(rdkafka::message::Header { key, value })
    })
}
