//! berth's guarantees, on the real binary, Kafka and PostgreSQL. Run them with `cargo xtask test`.

/// Makes two tests of each function that takes an engine, so that both are held to one suite.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod on_postgres {
            $(#[test] fn $test() { super::$test(super::Engine::Postgres) })+
        }
        mod on_sqlite {
            $(#[test] fn $test() { super::$test(super::Engine::Sqlite) })+
        }
    };
}

mod cases;
mod command_line;
mod commands;
mod dead_letters;
mod delivery;
mod faults;
mod formats;
mod http;
mod languages;
mod lifecycle;
mod manual;
mod migrations;
mod neighbours;
mod operations;
mod order;
mod outbox;
mod package;
mod postgres;
mod reload;
mod replay;
mod retry;
mod sandbox;
mod secrecy;
mod toolchains;
mod transactions;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use berth_tests::database::Engine;
use berth_tests::from_xtask;
use berth_tests::host::Seen;
use berth_tests::kafka::{self, Raw};
use berth_tests::site::Site;
use serde_json::{Value, json};

/// For tests that look for repeats, which the inbox would hide.
const NO_INBOX: &str = "defaults.inbox = false";
/// So that two records are two batches, on their way together.
const BATCHES_OF_ONE: &str = "kafka.producer = { 'batch.num.messages' = 1, 'linger.ms' = 500 }";

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// A line as a user types it, with this build's `berth` and none of the user's own servers.
fn shell(line: &str) -> Command {
    let path = ["BERTH_TEST_BINARIES", "BERTH_TEST_GUEST_PATH"].map(from_xtask).join(":");
    let mut bash = Command::new("bash");
    bash.args(["-c", line]).env("PATH", path);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("BERTH_")) {
        bash.env_remove(name);
    }
    bash
}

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

/// Like [`one_handler`], with SQL granted and a table that has no constraint to hide a repeat.
fn with_effects(engine: Engine, settings: &str) -> Site {
    let site = Site::on(engine, &format!("defaults.sql = true\n{settings}"));
    let serial = if engine == Engine::Postgres { "bigserial" } else { "integer primary key" };
    site.database.execute(&format!(
        "create table effects (place {serial}, id text, key text, handler text, attempt integer)"
    ));
    site.deploy("a", "h v1 t");
    site
}

fn execute(sql: &str, params: Value) -> Value {
    json!({"execute": [sql, params]})
}

fn query(sql: &str, params: Value) -> Value {
    json!({"query": [sql, params]})
}

/// The step that records an event's effect.
fn effect() -> Value {
    execute(
        "insert into effects (id, key, handler, attempt) values ($1, $2, $3, $4)",
        json!(["$id", "$key", "$handler", "$attempt"]),
    )
}

fn doing(id: &str, steps: impl IntoIterator<Item = Value>) -> Value {
    event(id, json!({"steps": Vec::from_iter(steps)}))
}

fn effects(site: &Site) -> Vec<String> {
    site.database.column("select id from effects order by place")
}

/// Waits for this many dead letters, and returns each one's event id and code.
#[track_caller]
fn deaths(site: &Site, count: usize) -> Vec<String> {
    let describe = |record| {
        ["x-event-id", "x-error-code"].map(|name| kafka::header(record, name).unwrap()).join(" ")
    };
    kafka::await_records(&site.dead_topic("a", "t"), count).iter().map(describe).collect()
}
