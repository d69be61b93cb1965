//! berth's guarantees, on the real binary and real Kafka. Run them with `cargo xtask test`.

mod commands;
mod dead_letters;
mod delivery;
mod lifecycle;
mod order;
mod reload;
mod replay;
mod retry;
mod sandbox;
mod secrecy;

use std::collections::{BTreeMap, HashSet};

use berth_tests::host::Seen;
use berth_tests::kafka::Raw;
use berth_tests::site::Site;
use serde_json::{Value, json};

/// A site whose context `a` has the handler `h`, in version `v1`, for the type `t`.
fn one_handler(settings: &str) -> Site {
    let site = Site::new(settings);
    site.deploy("a", "h v1 t");
    site
}

/// A line for `berth publish`, of type `t`. The payload is the probe's script.
fn event(id: &str, script: Value) -> Value {
    json!({"id": id, "type": "t", "key": id, "payload": script})
}

fn with(mut event: Value, field: &str, value: impl Into<Value>) -> Value {
    event[field] = value.into();
    event
}

fn plain(id: &str) -> Value {
    event(id, json!({}))
}

fn acting(id: &str, act: &str) -> Value {
    event(id, json!({"act": act}))
}

/// The value of a record, for sending without berth.
fn envelope(id: &str, script: Value) -> Vec<u8> {
    json!({"id": id, "type": "t", "version": 1, "occurredAt": "2027-01-02T10:00:00Z", "payload": script}).to_string().into()
}

fn raw<'a>(topic: &'a str, value: &'a [u8]) -> Raw<'a> {
    Raw::to(topic).payload(value)
}

/// Events whose ids are their numbers, spread over 16 keys.
fn numbered(
    numbers: std::ops::Range<usize>,
    script: impl Fn(usize) -> Value,
) -> impl Iterator<Item = Value> {
    numbers.map(move |number| {
        with(event(&number.to_string(), script(number)), "key", format!("key-{}", number % 16))
    })
}

/// Asserts that all `count` events were handled, and that each key's first deliveries were in order.
/// Returns the number of repeats.
#[track_caller]
fn assert_all_in_key_order(mut handled: Vec<Seen>, count: usize) -> usize {
    handled.sort_by_key(|seen| seen.at_us);
    let (mut ids, mut last_of_key) = (HashSet::new(), BTreeMap::new());
    for seen in handled.iter().filter(|seen| ids.insert(&seen.id)) {
        let number: usize = seen.id.parse().unwrap();
        let before = last_of_key.insert(&seen.key, number);
        assert!(before < Some(number), "{number} came after {before:?}");
    }
    assert_eq!(ids.len(), count);
    handled.len() - count
}
