//! The stateless work in each wire format.

use std::cell::LazyCell;

use berth_tests::kafka;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::Bars;
use crate::Options;
use crate::backlog::Backlog;
use crate::contenders::berth::Berth;
use crate::measure::Figure::{Megabytes, Rate};
use crate::table::{Table, Target, row};
use crate::task::Task;
use crate::work::{EVENT_TYPE, Work};

const BODY_TYPE: &str = r#"{"bodyType":"org.example.OrderPlaced"}"#;
const STREAM: &str = r#"{"body":[{"id":"e","name":"placed","revision":"0.0.1","bodyType":"org.example.OrderPlaced","body":{}}]}"#;

/// Each one's name, event type, further keys of its route, and attributes.
const FORMATS: [[&str; 4]; 10] = [
    ["envelope", EVENT_TYPE, "", "{}"],
    ["wow-command", "bench.order.command.place", "", BODY_TYPE],
    ["wow-event", "bench.order.event.placed", "", BODY_TYPE],
    ["wow-state", "bench.order.state", "", STREAM],
    ["cloudevents, binary", EVENT_TYPE, "source = '/shop'", "{}"],
    ["cloudevents, structured", EVENT_TYPE, "source = '/shop'\nmode = 'structured'", "{}"],
    ["debezium, string", EVENT_TYPE, "", "{}"],
    ["debezium, json", EVENT_TYPE, "key_converter = 'json'\nvalue_converter = 'json'", "{}"],
    [
        "debezium, json-schema",
        EVENT_TYPE,
        "key_converter = 'json-schema'\nvalue_converter = 'json-schema'",
        "{}",
    ],
    ["raw", EVENT_TYPE, "", "{}"],
];

pub fn run(options: &Options) -> Bars {
    let shape = options.shape(1_000_000);
    let rows = FORMATS.map(|[name, event_type, keys, attributes]| {
        let format = name.split(',').next().unwrap();
        let settings = format!(
            "defaults.config.type = '{event_type}'\n\
             [[routes]]\ntypes = '{event_type}'\ntopic = '{EVENT_TYPE}'\nformat = '{format}'\n{keys}"
        );
        let route = settings.clone();
        let backlog = LazyCell::new(move || {
            let backlog = Backlog::empty(shape);
            backlog.site.configure(&route);
            backlog.publish(&format!(r#""type":"{event_type}","attributes":{attributes}"#));
            backlog
        });
        row(name, move || {
            let mut sample = Berth::new(Task::new(&backlog, Work::Stateless), options).with(&settings).drain();
            sample.insert(Megabytes, sample[&Rate] * last_record_bytes(&backlog.topic) as f64 / 1e6);
            sample
        })
    });
    let table = Table::measure(&format!("Formats: {shape}"), options, rows);
    for [name, ..] in &FORMATS[1..] {
        table.compare([name, "envelope"], Megabytes, Target::AtLeast(1.0 / 1.5));
    }
    Vec::new()
}

/// Its key, value and headers. The records of a backlog differ by a few digits.
fn last_record_bytes(topic: &str) -> usize {
    let reader: BaseConsumer = kafka::client(&[("group.id", "reader")]).create().unwrap();
    reader.assign(&kafka::every_partition(topic, rdkafka::Offset::OffsetTail(1))).unwrap();
    let record = reader.poll(kafka::TIMEOUT).unwrap().unwrap().detach();
    let headers = kafka::headers(&record).iter().map(|header| header.len() - 1).sum::<usize>();
    record.key().unwrap().len() + record.payload().unwrap().len() + headers
}
