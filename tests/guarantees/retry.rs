//! Attempts, waiting, several handlers, and halting.

use berth_tests::kafka::{self, header};
use berth_tests::site::Site;
use serde_json::json;

use crate::{acting, envelope, event, one_handler, plain, raw, with};

fn attempts(host: &berth_tests::host::Host, id: &str) -> Vec<u32> {
    host.calls_for(id).iter().map(|seen| seen.attempt).collect()
}

#[test]
fn instances_are_reused_except_after_a_trap_and_for_the_last_attempt() {
    let site = one_handler("");
    site.publish([
        plain("warm"),
        acting("fails", "retry"),
        event("traps", json!({"act": "panic", "until_attempt": 2})),
    ]);
    let host = site.run();
    host.await_handled("traps");
    let earlier_calls =
        |id| Vec::from_iter(host.calls_for(id).iter().map(|seen| seen.earlier_calls));
    assert_eq!((earlier_calls("fails"), earlier_calls("traps")), (vec![1, 2, 0], vec![1, 0]));
}

#[test]
fn delays_grow_and_retry_after_replaces_them() {
    let site = one_handler("defaults.retry = { delay = '200ms', factor = 2, max_delay = '600ms' }");
    site.publish([
        acting("grows", "retry"),
        event("asks", json!({"act": "retry", "retry_after_ms": 3_600_000})),
    ]);
    let host = site.run();
    host.await_lines("dead-lettered", 2);
    for (id, delays_ms) in [("grows", [200, 400]), ("asks", [600, 600])] {
        let calls = host.calls_for(id);
        assert!(
            calls
                .windows(2)
                .zip(delays_ms)
                .all(|(pair, delay_ms)| pair[1].at_us - pair[0].at_us >= delay_ms * 1000)
        );
        assert_eq!(attempts(&host, id), [1, 2, 3]);
    }
}

#[test]
fn waiting_spends_no_attempt_until_max_wait() {
    let site = one_handler("defaults.retry.max_delay = '50ms'");
    site.publish([acting("waits", "wait")]);
    let host = site.run();
    assert_eq!(host.await_stuck(&site.context("a"), "waiting")["code"], "PROBE_WAIT");
    berth_tests::until("many tries", || host.calls_for("waits").len() > 6);
    assert!(attempts(&host, "waits").iter().all(|attempt| *attempt == 1));

    site.configure("defaults.retry = { max_delay = '50ms', max_wait = '100ms' }");
    let dead = kafka::await_records(&site.dead_topic("a", "t"), 1).remove(0);
    assert_eq!(
        ["x-dead-reason", "x-attempt"].map(|name| header(&dead, name).unwrap()),
        ["max-attempts", "3"]
    );
}

#[test]
fn only_failed_handlers_run_again_and_the_record_dies_once() {
    let site = Site::new("");
    for identity in ["one v1 t", "two v2 t", "zed v2 t"] {
        site.deploy("a", identity);
    }
    site.deploy("b", "one v1 t");
    site.publish([
        event("heals", json!({"act": "retry", "only_handler": "two", "until_attempt": 3})),
        event("dies", json!({"act": "retry", "only_version": "v2"})),
    ]);
    let mut host = site.run();
    site.await_committed("a", "t");
    site.await_committed("b", "t");
    host.stop();

    let calls = |id| {
        let in_a = host.calls_for(id).into_iter().filter(|seen| seen.context == site.context("a"));
        Vec::from_iter(in_a.map(|seen| seen.handler))
    };
    assert_eq!(calls("heals"), ["one", "two", "zed", "two", "two"]);
    assert_eq!(calls("dies"), ["one", "two", "zed", "two", "zed", "two", "zed"]);
    assert_eq!(
        header(&kafka::await_records(&site.dead_topic("a", "t"), 1)[0], "x-handler").unwrap(),
        "two"
    );
    assert_eq!(
        (host.lines_with(" ERROR ").len(), kafka::ends(&site.dead_topic("b", "t"))),
        (1, vec![0])
    );
}

#[test]
fn on_exhausted_halt_stops_the_partition_until_a_fix_lands() {
    let site = one_handler("defaults.on_exhausted = 'halt'");
    site.publish([
        acting("rejected", "reject"),
        event("bad", json!({"act": "retry", "only_version": "v1"})),
        plain("behind"),
    ]);
    let host = site.run();
    let stuck = host.await_stuck(&site.context("a"), "halted");
    assert_eq!(
        (&stuck["offset"], &stuck["code"], &stuck["handler"]),
        (&json!(1), &json!("PROBE_RETRY"), &json!("h"))
    );
    berth_tests::until("the rejected record's commit", || site.committed("a", "t") == [1]);
    assert!(host.handled().is_empty());

    site.deploy("a", "h v2 t");
    host.await_handled("behind");
    assert_eq!(host.handled_ids(), ["bad", "behind"]);
    assert_eq!(kafka::ends(&site.dead_topic("a", "t")), [1]);
}

#[test]
fn a_change_to_another_context_lifts_no_halt() {
    const HALTING: &str = "contexts.a-ID = { on_exhausted = 'halt', retry.max_attempts = 1 }";
    let site = one_handler(HALTING);
    site.deploy("b", "h v1 u");
    site.publish([acting("bad", "retry")]);
    let host = site.run();
    host.await_stuck(&site.context("a"), "halted");

    site.configure(&format!("{HALTING}\ncontexts.b-ID.concurrency = 2"));
    host.await_line("settings applied");
    site.deploy("b", "h v2 u");
    host.await_line("reloaded");
    site.publish([with(plain("later"), "type", "u")]);
    site.await_committed("b", "u");
    assert_eq!(attempts(&host, "bad"), [1]);
}

#[test]
fn poison_halts_or_is_skipped_as_each_context_says() {
    let site = one_handler("contexts.a-ID.on_poison = 'halt'\ncontexts.b-ID.on_poison = 'skip'");
    site.deploy("b", "h v1 t");
    let (host, topic) = (site.run(), site.topic("t"));
    kafka::send([raw(&topic, b"{\"id\":"), raw(&topic, &envelope("behind", json!({})))]);
    assert_eq!(host.await_stuck(&site.context("a"), "halted")["code"], "POISON_MESSAGE");
    site.await_committed("b", "t");
    assert_eq!(
        (host.await_handled("behind").context, site.committed("a", "t")),
        (site.context("b"), vec![0])
    );

    site.configure("contexts.b-ID.on_poison = 'skip'");
    site.await_committed("a", "t");
    assert_eq!(["a", "b"].map(|context| kafka::ends(&site.dead_topic(context, "t"))), [[1], [0]]);
}

#[test]
fn with_max_deferred_1_no_record_runs_until_the_one_before_is_committed() {
    let proxy = berth_tests::proxy::Proxy::start();
    let site = one_handler(&format!(
        "kafka.brokers = '{}'\ndefaults.commit = {{ interval = '1h', max_deferred = 1 }}",
        proxy.address
    ));
    site.publish([plain("1"), event("2", json!({"sleep_ms": 5000})), plain("3")]);
    let host = site.run();
    berth_tests::until("the first commit", || site.committed("a", "t") == [1]);
    proxy.cut();
    host.await_line("partitions lost");
    assert!(host.calls_for("3").is_empty());
}
