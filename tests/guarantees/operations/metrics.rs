//! `/metrics`, and the alert rules.

use std::process::Command;

use berth_tests::host::Host;
use berth_tests::proxy::Proxy;
use berth_tests::site::{Output, Site};
use berth_tests::{from_xtask, kafka, until};
use serde_json::json;

use crate::{acting, doing, event, numbered, one_handler, plain, raw, with};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring/alerts.yml");
const RULE_TESTS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/guarantees/operations/alerts.test.yml");

fn promtool(arguments: &[&str], input: &str) {
    Output::of(Command::new(from_xtask("BERTH_TEST_PROMTOOL")).args(arguments), input).ok();
}

/// The sum of the series whose lines have all of these. None if there is no such series.
fn value(scrape: &str, name: &str, label: &str) -> Option<f64> {
    let is_named = |line: &&str| line.split(['{', ' ']).next() == Some(&format!("berth_{name}"));
    let lines = scrape.lines().filter(is_named).filter(|line| line.contains(label));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b)
}

#[track_caller]
fn await_values(host: &Host, expected: &[(&str, &str, u32)]) {
    for (name, label, expected) in expected {
        until(&format!("{name} {label} to be {expected}"), || {
            value(&host.get("/metrics").1, name, label) == Some(f64::from(*expected))
        });
    }
}

#[test]
fn the_alert_rules_are_valid_and_fire_when_they_should() {
    promtool(&["check", "rules", RULES], "");
    promtool(&["test", "rules", RULE_TESTS], "");
}

#[test]
fn a_scrape_counts_what_happened_and_has_every_metric_that_the_rules_use() {
    let site = one_handler(
        "routes = [{ types = ['t', 'u'], topic = 't' }]\ndefaults.on_exhausted = 'halt'",
    );
    let host = site.run();
    site.publish([
        event("slow", json!({"sleep_ms": 30})),
        event("second-try", json!({"act": "retry", "until_attempt": 2})),
        with(event("rejected", json!({"act": "reject", "secret": "hunter2"})), "key", "hunter2"),
        with(plain("unwanted"), "type", "u"),
        doing("emits", [json!({"emit": {"type": "v"}})]),
    ]);
    kafka::send([raw(&site.topic("t"), b"poison")]);
    site.await_committed("a", "t");
    site.publish([plain("slow")]);
    site.await_committed("a", "t");
    site.deploy("a", "h v2 t");
    host.await_line("reloaded");
    site.publish([acting("halts", "retry"), plain("behind")]);
    site.database.execute("insert into berth_outbox (type, payload) values ('v', 'not JSON')");

    await_values(
        &host,
        &[
            ("stuck_records", "", 1),
            ("handler_failures_total", "PROBE_RETRY", 4),
            ("deliveries_total", "acknowledged", 3),
            ("deliveries_total", "retried", 3),
            ("deliveries_total", "\"dead\"", 1),
            ("deliveries_total", "poison", 1),
            ("deliveries_total", "duplicate", 1),
            ("deliveries_total", "skipped", 1),
            ("lag_records", "", 2),
            ("dead_letters", "", 2),
            ("assigned_partitions", "", 1),
            ("in_flight_records", "", 0),
            ("rebalances_total", "assigned", 1),
            ("reloads_total", "loaded", 1),
            ("outbox_rows", "\"dead\"", 1),
            ("publish_duration_seconds_count", "dead-letter", 2),
            ("publish_duration_seconds_count", "outbox", 1),
            ("positions_lost_total", "", 0),
        ],
    );
    let scrape = host.get("/metrics").1;
    assert_eq!(
        value(&scrape, "handler_duration_seconds_count", ""),
        Some(host.calls().len() as f64)
    );
    assert!(value(&scrape, "handler_duration_seconds_sum", "") >= Some(0.03));
    for (name, label) in [
        ("commits_total", "succeeded"),
        ("instance_memory_bytes", "\"h\""),
        ("stuck_oldest_seconds", "halted"),
    ] {
        assert!(value(&scrape, name, label) > Some(0.0), "{name} in {scrape}");
    }
    assert!(!scrape.contains("hunter2"));
    promtool(&["check", "metrics"], &scrape);

    let rules = std::fs::read_to_string(RULES).unwrap();
    let words = rules.split(|character: char| !character.is_alphanumeric() && character != '_');
    for name in words.filter_map(|word| word.strip_prefix("berth_")) {
        assert!(value(&scrape, name, "").is_some(), "the rules use {name}");
    }

    std::fs::remove_file(site.plugin("a", "h")).unwrap();
    await_values(&host, &[("instance_memory_bytes", "", 0), ("plugin_problems", "", 1)]);
}

#[test]
fn codes_past_the_cap_share_one_label() {
    let site = one_handler("");
    let host = site.run();
    site.publish(numbered(
        0..40,
        |number| json!({"act": "reject-with-code", "secret": format!("CODE_{number}")}),
    ));
    await_values(
        &host,
        &[("handler_failures_total", "", 40), ("handler_failures_total", "OTHER", 8)],
    );
    assert_eq!(host.get("/metrics").1.matches("berth_handler_failures_total{").count(), 33);
    site.publish([acting("crash", "panic")]);
    until("berth's own code", || {
        value(&host.get("/metrics").1, "handler_failures_total", "TRAP").is_some()
    });
}

#[test]
fn a_position_lost_to_retention_and_an_outage_are_counted() {
    let proxy = Proxy::start();
    let site = Site::new(&format!("kafka.brokers = '{}'", proxy.address));
    site.deploy("a", "h v1 t");
    site.run().stop();
    site.publish([plain("lost"), plain("kept")]);
    kafka::delete_records_before(&site.topic("t"), 1);
    let host = site.run();
    await_values(
        &host,
        &[("positions_lost_total", "", 1), ("lag_records", "", 0), ("kafka_up", "", 1)],
    );

    kafka::set_topic_setting(&site.topic("t"), "max.message.bytes", "1000");
    site.database.execute(
        "insert into berth_outbox (type, payload) values ('t', '\"' || repeat('x', 5000) || '\"')",
    );
    until("a refusal", || value(&host.get("/metrics").1, "publish_failures_total", "") > Some(0.0));

    proxy.cut();
    await_values(&host, &[("kafka_up", "", 0)]);
    until("the lag to be unknown", || value(&host.get("/metrics").1, "lag_records", "").is_none());
    assert!(value(&host.get("/metrics").1, "connection_failures_total", "kafka") > Some(0.0));
}

#[test]
fn a_database_that_hangs_is_not_up() {
    let (site, proxy) = (one_handler(""), Proxy::to_database());
    site.configure(&format!("database.url = '{}'", site.database.url_through(&proxy.address)));
    let host = site.run();
    let stall = proxy.stall();
    host.await_line("cannot read pauses and skips");
    assert_eq!(value(&host.get("/metrics").1, "database_up", ""), Some(0.0));
    drop(stall);
    await_values(&host, &[("database_up", "", 1)]);
}
