//! `check`, `topology`, `publish` and `dev`, with good input and bad.

use std::io::Write;
use std::process::Stdio;

use berth_tests::host::{Host, Signal};
use berth_tests::kafka;
use berth_tests::proxy::Proxy;
use berth_tests::site::{Site, lines, probe};
use rdkafka::Message;
use serde_json::{Value, json};

use crate::{assert_all_in_key_order, event, numbered, one_handler, plain};

/// With its length unchanged, a component stays well-formed.
fn patched(mut component: Vec<u8>, from: &str, to: &str) -> Vec<u8> {
    while let Some(at) = component.windows(from.len()).position(|bytes| bytes == from.as_bytes()) {
        component[at..at + to.len()].copy_from_slice(to.as_bytes());
    }
    component
}

#[test]
fn check_names_each_bad_component_and_its_cause() {
    let site = Site::new("kafka.brokers = '127.0.0.1:1'");
    let cases = [
        (b"<html>".to_vec(), "not a WebAssembly file"),
        (b"\0asm\x01\0\0\0".to_vec(), "core module, not a component; build for wasm32-wasip2"),
        (patched(probe("h v1 t"), "@0.1.0", "@0.7.0"), "built for berth:handler@0.7.0"),
        (
            patched(probe("h v1 t"), "berth:handler/config", "other:service/config"),
            "other:service/config",
        ),
        (patched(probe("h v1 t"), "occurred-at", "happened-at"), "occurred-at"),
        (probe("bad/name v1 t"), "`name()` must return"),
        (probe(""), "`name()` failed with TRAP"),
        (probe("h v1"), "`subscriptions()` must return"),
        (probe("h v1 ^t.+"), "cannot be a name in Kafka"),
        (probe(&format!("h v1 {}", "t".repeat(230))), "its dead topic"),
    ];
    for (index, (component, _)) in cases.iter().enumerate() {
        site.put(site.plugin(&format!("c{index}"), "h"), component);
    }
    let output = site.berth("check --json");
    let report: Value = serde_json::from_str(&output.fails_with("found 10 errors").stdout).unwrap();
    for (index, (_, cause)) in cases.iter().enumerate() {
        let error = report["errors"][index].as_str().unwrap();
        assert!(
            error.starts_with(&format!("plugins/c{index}-")) && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn check_passes_offline_and_points_out_slips() {
    let site =
        Site::new("kafka.brokers = '127.0.0.1:1'\ncontexts.aa-ID.http = ['https://a.example']");
    site.deploy("a", "h v1 order.placed order.paid");
    site.put("plugins/stray.wasm", probe("h v1 t"));
    let report = site.berth("check").ok();
    for slip in [
        "/h handles order.placed, order.paid",
        "separate topics",
        "stray.wasm does not run",
        "has no folder; did you mean",
    ] {
        assert!(report.contains(slip), "{slip} in {report}");
    }
}

#[test]
fn a_bad_setting_stops_every_command_and_names_its_line() {
    let site = one_handler("");
    site.put("berth.toml", "[kafka]\nbrokers = '127.0.0.1:1'\n[kafka.producer]\nacks = 1\n");
    for command in ["check", "run", "topology", "publish", "dead replay a"] {
        site.berth(command).fails_with("berth.toml:4:1: `acks` cannot be changed");
    }
    site.put("berth.toml", "");
    site.berth("run").fails_with("no brokers");
    site.berth("run --brokers 127.0.0.1:1").fails_with("no database");
    site.berth("run --config other.toml").fails_with("cannot read other.toml");
    site.berth("dev --plugins nowhere").fails_with("cannot read the plugins folder nowhere");
}

#[test]
fn topology_creates_only_what_is_missing_and_only_when_asked() {
    let site = Site::new("topics.partitions = 2");
    site.deploy("a", "h v1 t u");
    let (existing, missing, dead) = (site.topic("t"), site.topic("u"), site.dead_topic("a", "u"));
    kafka::create_topic(&existing, 5, &[]);
    assert!(site.berth("topology").ok().contains(&format!("h gets u from {missing}")));
    assert_eq!(kafka::partition_count(&missing), 0);

    let report: Value = serde_json::from_str(&site.berth("topology --apply --json").ok()).unwrap();
    assert_eq!(report["topics"][&existing], json!({"partitions": 5, "created": false}));
    assert_eq!(report["topics"][&dead], json!({"partitions": 2, "created": true}));
    assert_eq!(
        (kafka::partition_count(&missing), &report["contexts"][0]["group"]),
        (2, &json!(site.context("a")))
    );
}

#[test]
fn publish_takes_a_file_as_people_save_it() {
    let site = Site::new("");
    site.put(
        "events.jsonl",
        "\u{feff}{\"type\":\"t\",\"payload\":null}\r\n\r\n  \r\n  {\"type\":\"t\",\"key\":7}  ",
    );
    assert_eq!(site.berth("publish events.jsonl").ok(), "published 2 events\n");
    let records = kafka::await_records(&site.topic("t"), 2);
    let first: Value = serde_json::from_slice(records[0].payload().unwrap()).unwrap();
    assert_eq!((first.get("payload"), &first["version"]), (Some(&Value::Null), &json!(1)));
    assert_eq!(
        (records[0].key(), records[1].key()),
        (first["id"].as_str().map(str::as_bytes), Some(&b"7"[..]))
    );
}

#[test]
fn a_bad_line_is_named_and_a_file_with_one_sends_nothing() {
    let site = Site::new("");
    let cases: [(&[u8], &str); 8] = [
        (b"{\"type\":\"t\",\"paylod\":1}", "did you mean `payload`?"),
        (b"{\"payload\":1}", "missing field `type`"),
        (b"{\"type\":\"t\",", "whole on one line"),
        (b"[{\"type\":\"t\"}]", "one JSON object on each line"),
        (b"{\"type\":\"a b\"}", "cannot be a name in Kafka"),
        (b"{\"type\":\"t\",\"version\":\"2\"}", "expected a whole number"),
        (b"{\"type\":\"t\",\"occurredAt\":\"02/01/2027\"}", "`occurredAt` must be"),
        (b"{\"type\":\"t\xe9\"}", "UTF-8"),
    ];
    for (line, cause) in cases {
        site.put("events.jsonl", [b"{\"type\":\"t\"}\n\n", line].concat());
        site.berth("publish events.jsonl")
            .fails_with("nothing was published: events.jsonl:3: ")
            .fails_with(cause);
    }
    let long = lines((0..3_000).map(|_| event("1", json!("x".repeat(1_000)))));
    site.put("events.jsonl", [long.as_bytes(), b"first\n", long.as_bytes(), b"\xe9"].concat());
    site.berth("publish events.jsonl").fails_with("events.jsonl:3001: ");
    assert_eq!(kafka::partition_count(&site.topic("t")), 0);

    let stream = site.berth_with_input("publish", "{\"type\":\"t\"}\noops\n{\"type\":\"t\"}\n");
    stream.fails_with("published 1 event\n").fails_with("stopped after sending line 1: stdin:2: ");
    assert_eq!(kafka::ends(&site.topic("t")), [1]);
}

#[test]
fn one_signal_ends_a_publish_whose_input_is_idle() {
    let site = Site::new("");
    site.put("first.jsonl", lines([plain("0")]));
    site.berth("publish first.jsonl").ok();
    let (input, mut writer) = std::io::pipe().unwrap();
    let mut publish = Host::start(site.command("publish").stdin(input).stdout(Stdio::null()));
    writer.write_all(lines([plain("1")]).as_bytes()).unwrap();
    kafka::await_records(&site.topic("t"), 2);
    publish.signal(Signal::TERM);
    assert_eq!(publish.await_exit().code(), Some(1));
    assert!(publish.await_line("interrupted").contains("stopped after sending line 1"));
}

#[test]
fn publish_fails_unless_all_is_acknowledged_and_nothing_overtakes_the_failure() {
    let site = Site::new("");
    let input = lines([plain("1"), event("2", json!("x".repeat(2_000_000))), plain("3")]);
    site.berth_with_input("publish", &input)
        .fails_with("stdin:2: PUBLISH_NOT_ACKNOWLEDGED: MessageSizeTooLarge");
    assert_eq!(kafka::ends(&site.topic("t")), [1]);
}

#[test]
fn publish_keeps_order_when_its_queue_is_full() {
    let site = Site::new("kafka.producer.'queue.buffering.max.messages' = 10");
    site.publish(numbered(0..500, |_| json!({})));
    let ids = kafka::read(&site.topic("t"))
        .into_iter()
        .map(|record| kafka::header(&record, "x-event-id").unwrap());
    assert!(ids.eq((0..500).map(|number| number.to_string())));
}

#[test]
fn dev_is_found_by_other_commands_and_never_drops_an_unread_record() {
    let site = one_handler("kafka.brokers = '127.0.0.1:1'\nkafka.publish_timeout = '10s'");
    let mut host = site.spawn("dev");
    host.await_ready();
    site.berth("dev").fails_with("another `berth dev`");
    let bulk = |numbers| {
        numbered(numbers, |_| json!({"padding": "x".repeat(100_000)}))
            .map(|event| crate::with(event, "key", "one"))
    };
    site.publish(bulk(0..200));
    host.await_handled("199");
    assert_eq!(assert_all_in_key_order(host.handled(), 200), 0);

    site.publish([crate::with(
        event("stuck", json!({"act": "wait", "secret": "shown"})),
        "key",
        "one",
    )]);
    host.await_line("failed on shown");
    site.berth_with_input("publish", &lines(bulk(200..300))).fails_with("has no room");

    host.kill();
    site.berth("topology").fails_with("cannot use 127.0.0.1:1");
}

#[test]
fn beside_a_dev_with_another_database_no_command_uses_the_files() {
    let (site, other) = (one_handler(""), Site::new(""));
    site.create_tables();
    let given = format!("--database {}", other.database.url);
    let host = site.spawn(&format!("dev {given}"));
    host.await_ready();
    let pause = format!("pause {}", site.context("a"));
    site.berth(&pause).fails_with("pass the same --database");
    site.berth(&format!("{pause} {given}")).ok();
    assert_eq!(host.status(&site.context("a"))["paused"], true);
}

#[test]
fn the_first_records_of_new_topics_all_arrive() {
    let site = Site::new("topics.partitions = 6\nkafka.producer.'linger.ms' = 0");
    let types = Vec::from_iter((0..10).map(|number| format!("t{number}")));
    let events = |name: &String| {
        Vec::from_iter(
            numbered(0..200, |_| json!({})).map(|event| crate::with(event, "type", name.as_str())),
        )
    };
    site.publish(types.iter().flat_map(events));
    for name in &types {
        assert_eq!(kafka::ends(&site.topic(name)).iter().sum::<i64>(), 200);
    }
}

#[test]
fn a_refused_first_batch_is_not_taken_for_published() {
    let site = Site::new(crate::BATCHES_OF_ONE);
    let proxy = Proxy::refusing_first_batches(&site.topic("t"));
    let line = format!("publish --brokers {}", proxy.address);
    let output = site.berth_with_input(&line, &lines([plain("1"), plain("2")]));
    assert_eq!(kafka::ends(&site.topic("t")), [1]);
    output.fails_with("published 1 event\nnot acknowledged: line 1");
}
