use berth_tests::database::Engine;
use berth_tests::kafka;
use berth_tests::site::Site;
use rdkafka::Message;
use serde_json::json;

use super::{json_of, send, text};
use crate::{doing, envelope, one_handler, with};

on_both_databases!(raw_bytes_and_tombstones_go_out_and_come_in_unchanged);

const AVRO: [u8; 6] = [0, 0, 0, 7, 0xff, 0x80];
const RAW: &str = "routes = [{ types = 'r', topic = 'readings', format = 'raw' }]";

fn raw_bytes_and_tombstones_go_out_and_come_in_unchanged(engine: Engine) {
    let site = Site::on(engine, &format!("defaults.config.describe = 'header.unit'\n{RAW}"));
    site.deploy("a", "h v1 t");
    site.deploy("b", "reader v1 r");
    let host = site.run();
    let emit = |draft| json!({"emit": with(draft, "type", "r")});
    site.publish([doing(
        "1",
        [
            emit(json!({"bytes": AVRO, "attributes": [["header.unit", "kWh"]]})),
            emit(json!({"payload": "a\0b"})),
            emit(json!({})),
            emit(json!({"attributes": [["tombstone", "true"]]})),
        ],
    )]);
    let topic = site.topic("readings");
    kafka::await_records(&topic, 4);
    let bytes = if engine == Engine::Postgres { "'\\x00ff'" } else { "x'00ff'" };
    site.database
        .execute(&format!("insert into berth_outbox (type, payload_bytes) values ('r', {bytes})"));
    kafka::await_records(&topic, 5);
    site.publish([json!({"type": "r", "payloadBase64": "AAAAB/+A"})]);

    let records = kafka::await_records(&topic, 6);
    let expected: [Option<&[u8]>; 6] =
        [Some(&AVRO), Some(b"a\0b"), Some(b""), None, Some(&[0, 0xff]), Some(&AVRO)];
    assert_eq!(Vec::from_iter(records.iter().map(Message::payload)), expected);
    let seen = |offset: u8| host.await_handled(&format!("{topic}/0/{offset}")).description;
    assert_eq!(
        [&seen(0)["payloadBytes"], &seen(0)["attributes"]],
        [&json!(AVRO), &json!({"header.unit": "kWh"})]
    );
    assert_eq!([&seen(2)["tombstone"], &seen(3)["tombstone"]], [false, true]);
}

#[test]
fn a_raw_tombstone_inherits_a_binary_key_as_it_is() {
    let site = one_handler(RAW);
    let (_host, key) = (site.run(), 7_i64.to_be_bytes());
    let script = json!({"steps": [{"emit": {"type": "r", "attributes": [["tombstone", "true"]]}}]});
    kafka::send([crate::raw(&site.topic("t"), &envelope("1", script)).key(&key)]);
    let sent = kafka::await_records(&site.topic("readings"), 1).remove(0);
    assert_eq!((sent.key(), sent.payload()), (Some(&key[..]), None));
}

#[test]
fn a_replay_reaches_only_its_context_and_only_the_handlers_that_failed() {
    let site = Site::new(&format!("defaults.config.describe = ''\n{RAW}"));
    site.deploy("a", "failing v1 r");
    site.deploy("a", "sound v1 r");
    site.deploy("b", "other v1 r");
    let (host, topic) = (site.run(), site.topic("readings"));
    let script =
        json!({"act": "reject", "only_handler": "failing", "only_version": "v1"}).to_string();
    // Another system's header of that name must not make two records one.
    for key in ["k1", "k2"] {
        send(&topic, key, Some(script.as_bytes()), &[("x-origin", "web")]);
    }
    let replay = || site.berth(&format!("dead replay {}", site.context("a"))).ok();
    kafka::await_records(&site.dead_topic("a", "readings"), 2);
    site.put("no-routes.toml", format!("kafka.brokers = '{}'", kafka::brokers()));
    site.berth(&format!("dead replay {} --config no-routes.toml", site.context("a")))
        .fails_with("these settings have no route");
    assert_eq!(replay(), "replayed 2 dead letters\n");
    let again = kafka::await_records(&site.dead_topic("a", "readings"), 4);
    assert_eq!(kafka::header(&again[3], "x-origin"), Some(format!("{topic}/0/1")));

    site.deploy("a", "failing v2 r");
    host.await_line("reloaded");
    assert_eq!(replay(), "replayed 2 dead letters\n");
    berth_tests::until("the replays", || host.handled().len() == 6);
    let calls = host.calls_for(&format!("{topic}/0/1"));
    let count = |handler| calls.iter().filter(|seen| seen.handler == handler).count();
    assert_eq!(["failing", "sound", "other"].map(count), [3, 1, 1]);
    let last = &calls.last().unwrap().description;
    assert_eq!([&last["topic"], &last["replayed"]], [&json!(topic), &json!(true)]);
    assert_eq!(kafka::ends(&topic), [2]);
    assert!(site.berth("topology").ok().contains(&format!("{}.{topic}.replay", site.context("a"))));
}

#[test]
fn cloud_events_of_both_modes_are_known_by_source_and_id() {
    let site = Site::new(
        r#"
        defaults.config.describe = "source subject"
        routes = [
            { types = "in.*", topic = "loans", format = "cloudevents" },
            { types = "out", format = "cloudevents", mode = "structured", source = "/berth" },
        ]"#,
    );
    site.deploy("a", "h v1 in.*");
    let (host, topic) = (site.run(), site.topic("loans"));
    let script = json!({"steps": [{"emit": {"type": "out", "payload": "[1.50]", "attributes": [["subject", "s"]]}}]});
    let binary = |source| {
        [("ce_specversion", "1.0"), ("ce_id", "1"), ("ce_source", source), ("ce_type", "in.x")]
    };
    let structured = json!({"specversion": "1.0", "id": "1", "source": "/a", "type": "in.x"});
    send(&topic, "k", Some(script.to_string().as_bytes()), &binary("/a"));
    send(
        &topic,
        "k",
        Some(structured.to_string().as_bytes()),
        &[("content-type", "application/cloudevents+json")],
    );
    send(&topic, "k", None, &binary("/b"));
    send(&topic, "k", Some(b"{\"card\": \"hunter2\"}"), &[]);
    site.await_committed("a", "loans");

    berth_tests::until("both calls", || host.calls().len() == 2);
    let sources =
        host.calls().into_iter().map(|seen| seen.description["attributes"]["source"].clone());
    assert_eq!(Vec::from_iter(sources), ["/a", "/b"]);
    assert!(host.await_line("dead-lettered").contains("`specversion` must be"));
    assert_eq!(host.lines_with("hunter2"), [""; 0]);
    let sent = kafka::await_records(&site.topic("out"), 1).remove(0);
    assert!(text(sent.payload()).ends_with("\"data\":[1.50]}"));
    assert_eq!(
        ["source", "subject", "causationid"].map(|it| json_of(&sent)[it].take()),
        ["/berth", "s", "1"]
    );
}

#[test]
fn the_kits_dead_letters_are_replayed_as_it_would_and_its_replays_are_honoured() {
    let site = one_handler("");
    let (host, group) = (site.run(), site.context("a"));
    let source = format!("{}/2/41", site.topic("t"));
    let dead = [
        ("x-error-code", "LEDGER_DOWN"),
        ("x-dead-reason", "max-attempts"),
        ("x-attempt", "5"),
        ("x-source", &source),
    ];
    send(&site.topic("t"), "k", Some(&envelope("theirs", json!({}))), &[("x-replay-for", "fines")]);
    send(&site.dead_topic("a", "t"), "k", Some(&envelope("ours", json!({}))), &dead);
    site.berth(&format!("dead replay {group}")).ok();

    host.await_handled("ours");
    assert_eq!(host.handled_ids(), ["ours"]);
    let expected = dead
        .into_iter()
        .chain([("x-replay-for", &*group)])
        .map(|(name, it)| format!("{name}={it}"));
    let mut headers = kafka::headers(&kafka::read(&site.topic("t"))[1]);
    headers.retain(|header| !header.starts_with("x-first-death="));
    assert_eq!(headers, Vec::from_iter(expected));
}

#[test]
fn a_route_that_cannot_work_is_refused_at_its_line() {
    let site = Site::new("");
    let cases = [
        ("types = 'a.*'\nformat = 'wow-event'", "2:9: the types of this format are <contextName>."),
        ("types = 'a'\nformat = 'cloudevent'", "did you mean `cloudevents`?"),
        ("types = 'a'\nsource = '/s'", "3:10: this key needs `format = \"cloudevents\"`"),
        (
            "types = 'a'\nformat = 'cloudevents'\nsource = 'a b'",
            "4:10: `source` is a URI reference",
        ),
        ("types = 'a.*'\ntopic = 't'\nformat = 'raw'", "needs one type"),
        ("types = ['a', 'b']\ntopic = 't'\nformat = 'raw'", "has `a` already"),
        (
            "types = 't'\n[[routes]]\ntypes = 'b'\ntopic = 't'\nformat = 'debezium'",
            "another format",
        ),
        (
            "types = 'a'\n[[outboxes]]\ntable = 'a; drop table b'\nshape = 'debezium'",
            "4:9: expected a name",
        ),
        (
            "types = 'a'\n[[outboxes]]\ntable = 'a'\nshape = 'ddd-ts-kit'\ntopic = 't'",
            "6:9: this key needs",
        ),
        (
            "types = 'a'\n[[outboxes]]\ntable = 'a'\nshape = 'debezium'\ndatabase = 'sqlite:a'",
            "on PostgreSQL",
        ),
    ];
    for (route, expected) in cases {
        site.put("berth.toml", format!("[[routes]]\n{route}"));
        site.berth("check").fails_with(expected);
    }
}
