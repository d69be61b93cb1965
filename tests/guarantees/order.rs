//! Order and offsets through retries, full windows, rebalances and crashes.

use berth_tests::host::Signal;
use berth_tests::kafka::{self, Group};
use berth_tests::until;
use serde_json::json;

use crate::{
    NO_INBOX, acting, assert_all_in_key_order, envelope, event, numbered, one_handler, plain, raw,
    with,
};

const RETRY_FOREVER: &str = "defaults.retry.max_attempts = 100000\ndefaults.retry.delay = '100ms'";

fn until_fixed() -> serde_json::Value {
    json!({"act": "retry", "unless_config": "fixed"})
}

#[test]
fn a_retrying_record_holds_up_only_its_partition() {
    let settings = format!("topics.partitions = 3\n{RETRY_FOREVER}");
    let site = one_handler(&settings);
    let mut host = site.run();
    site.publish(numbered(0..300, |number| if number == 0 { until_fixed() } else { json!({}) }));
    let stuck =
        berth_tests::find("a retry", || host.calls_for("0").get(2).cloned()).partition as usize;

    let mut expected = kafka::ends(&site.topic("t"));
    expected[stuck] = 0;
    until("the other partitions", || site.committed("a", "t") == expected);
    assert!(
        expected.iter().sum::<i64>() > 0
            && host.handled().iter().all(|seen| seen.partition as usize != stuck)
    );

    site.configure(&format!("{settings}\ndefaults.config.fixed = true"));
    site.await_committed("a", "t");
    host.stop();
    assert_eq!(assert_all_in_key_order(host.handled(), 300), 0);
}

#[test]
fn with_key_ordering_a_failing_or_hanging_key_holds_up_only_itself() {
    assert_eq!(one_key_holds_up_only_itself(NO_INBOX), 0);
    // Here the hanging call's neighbours are rolled back with it, and called again.
    one_key_holds_up_only_itself("");
}

/// Returns the number of calls that were repeated.
fn one_key_holds_up_only_itself(settings: &str) -> usize {
    let site = one_handler(&format!(
        "defaults.ordering = 'key'\ndefaults.timeout = '1h'\n{RETRY_FOREVER}\n{settings}"
    ));
    let script = |number| match number {
        100 => until_fixed(),
        101 => json!({"act": "hang"}),
        _ => json!({}),
    };
    site.publish(numbered(0..320, script));
    let host = site.run();
    let is_behind = |number: usize| number >= 100 && matches!(number % 16, 4 | 5);
    let free = (0..320).filter(|number| !is_behind(*number)).count();
    until("the other keys", || host.status(&site.context("a"))["handled"] == free);
    until("the watermark", || site.committed("a", "t") == [100]);
    assert!(host.handled().iter().all(|seen| !is_behind(seen.id.parse().unwrap())));
    assert_all_in_key_order(host.handled(), free)
}

/// Returns the number of events that were handled twice.
fn order_holds_while_a_second_host_joins_and_leaves(settings: &str) -> usize {
    let site = one_handler("");
    site.configure_layers(&[
        &format!("topics.partitions = 4\ndefaults.retry.delay = '20ms'\n{NO_INBOX}"),
        settings,
    ]);
    let (mut first, context) = (site.run(), site.context("a"));
    let mut sent = 0;
    let mut keep_busy_until = |what: &str, holds: &mut dyn FnMut() -> bool| {
        until(what, || {
            let script = |number| json!({"sleep_ms": 5, "act": "retry", "until_attempt": if number % 7 == 0 { 3 } else { 1 }});
            if sent < first.handled().len() + 200 || holds() {
                site.publish(numbered(sent..sent + 100, script));
                sent += 100;
            }
            holds()
        });
    };
    keep_busy_until("work", &mut || first.handled().len() > 50);
    let mut second = site.start();
    keep_busy_until("the second host's share", &mut || second.handled().len() > 50);
    assert_eq!([first.partitions(&context).len(), second.partitions(&context).len()], [2, 2]);
    second.stop();
    keep_busy_until("the partitions' return", &mut || first.partitions(&context).len() == 4);
    site.await_committed("a", "t");
    first.stop();
    assert_all_in_key_order([first.handled(), second.handled()].concat(), sent)
}

const HEARTBEAT: &str = "kafka.consumer.'heartbeat.interval.ms' = 200";

#[test]
fn partition_order_holds_through_rebalances_with_no_repeats() {
    assert_eq!(order_holds_while_a_second_host_joins_and_leaves(HEARTBEAT), 0);
}

#[test]
fn key_order_holds_through_rebalances() {
    order_holds_while_a_second_host_joins_and_leaves(&format!(
        "{HEARTBEAT}\ndefaults.ordering = 'key'"
    ));
}

#[test]
fn order_holds_with_the_eager_assignor() {
    let settings = format!("{HEARTBEAT}\nkafka.consumer.'partition.assignment.strategy' = 'range'");
    assert_eq!(order_holds_while_a_second_host_joins_and_leaves(&settings), 0);
}

#[test]
fn order_holds_with_the_new_group_protocol() {
    assert_eq!(
        order_holds_while_a_second_host_joins_and_leaves(
            "kafka.consumer.'group.protocol' = 'consumer'"
        ),
        0
    );
}

#[test]
fn a_full_partition_pauses_alone_and_flows_again_after_a_revocation() {
    let settings = format!(
        "topics.partitions = 2\nkafka.consumer.'partition.assignment.strategy' = 'range'\n{RETRY_FOREVER}"
    );
    let site = one_handler(&settings);
    let (mut host, topic, context) = (site.run(), site.topic("t"), site.context("a"));
    let stuck = envelope("stuck", until_fixed());
    let backlog = Vec::from_iter(
        (0..120)
            .map(|number| envelope(&number.to_string(), json!({"padding": "x".repeat(100_000)}))),
    );
    kafka::send([&stuck].into_iter().chain(&backlog).map(|value| raw(&topic, value).partition(0)));
    let paused = |host: &berth_tests::host::Host| {
        Vec::from_iter(
            host.partitions(&context).iter().map(|partition| partition["paused"] == true),
        )
    };
    until("the pause", || paused(&host) == [true, false]);
    kafka::send([raw(&topic, &envelope("beside", json!({}))).partition(1)]);
    host.await_handled("beside");

    site.run().stop();
    until("the pause again", || paused(&host) == [true, false]);
    site.configure(&format!("{settings}\ndefaults.config.fixed = true"));
    site.await_committed("a", "t");
    host.stop();
    assert!(!host.lines_with("partitions revoked").is_empty());
    assert_eq!(host.handled_ids()[2..], Vec::from_iter((0..120).map(|number| number.to_string())));
}

#[test]
fn retries_and_calls_that_outlast_the_poll_interval_cause_no_rebalance() {
    let site = one_handler(
        "topics.partitions = 2\nkafka.consumer.'max.poll.interval.ms' = 6000\ndefaults.retry.delay = '8s'",
    );
    let (host, topic, group) = (site.run(), site.topic("t"), Group::new(&site.context("a")));
    let before = (group.members(), group.generation());
    let (retried, slow) = (
        envelope("retried", json!({"act": "retry", "until_attempt": 2})),
        envelope("slow", json!({"sleep_ms": 8000})),
    );
    kafka::send([raw(&topic, &retried).partition(0), raw(&topic, &slow).partition(1)]);
    assert_eq!((host.await_handled("retried").attempt, host.await_handled("slow").attempt), (2, 1));
    assert_eq!((group.members(), group.generation()), before);
}

#[test]
fn a_killed_host_loses_nothing() {
    let site = one_handler(
        "topics.partitions = 3\ndefaults.ordering = 'key'\nkafka.consumer.'group.instance.id' = 'only'",
    );
    site.publish(numbered(0..1500, |_| json!({"sleep_ms": 10})));
    let mut handled = vec![];
    for _ in 0..3 {
        let mut host = site.start();
        until("work", || host.handled().len() > 150);
        host.kill();
        handled.extend(host.handled());
    }
    let mut host = site.start();
    site.await_committed("a", "t");
    host.stop();
    assert_all_in_key_order([handled, host.handled()].concat(), 1500);
}

#[test]
fn a_frozen_host_does_not_rewind_the_new_owner() {
    let site = one_handler(NO_INBOX);
    let mut frozen = site.run();
    site.publish([
        plain("first"),
        with(event("slow", json!({"sleep_ms": 5000})), "key", "first"),
        plain("last"),
    ]);
    until("the slow call", || site.committed("a", "t") == [1]);
    frozen.signal(Signal::STOP);
    let mut heir = site.run();
    site.publish([plain("later")]);
    site.await_committed("a", "t");

    frozen.signal(Signal::CONT);
    frozen.await_line("partitions lost");
    frozen.await_lines("partitions assigned", 2);
    heir.stop();
    frozen.stop();
    assert_eq!(site.committed("a", "t"), [4]);
    assert!(frozen.calls_for("later").is_empty(), "a rewind would have delivered it again");
    assert_eq!(heir.handled_ids(), ["slow", "last", "later"]);
}

#[test]
fn a_call_that_outlasts_a_revocation_is_fenced_and_frees_its_permit() {
    let site = one_handler(
        "kafka.consumer.'partition.assignment.strategy' = 'range'\ndefaults.concurrency = 1\ndefaults.timeout = '1h'",
    );
    let host = site.run();
    site.publish([
        plain("first"),
        with(acting("hangs", "hang"), "payload", json!({"act": "hang", "only_version": "v1"})),
    ]);
    until("the hanging call", || site.committed("a", "t") == [1]);
    site.deploy("a", "h v2 t");
    host.await_line("reloaded");

    let _member = {
        use rdkafka::consumer::{BaseConsumer, Consumer};
        let properties = [
            ("group.id", &*site.context("a")),
            ("enable.auto.commit", "false"),
            ("partition.assignment.strategy", "range"),
        ];
        let member: BaseConsumer = kafka::client(&properties).create().unwrap();
        kafka::create_topic(&site.topic("other"), 1, &[]);
        member.subscribe(&[&site.topic("other")]).unwrap();
        member
    };
    host.await_line("a call was cut off");
    assert_eq!(host.await_handled("hangs").version, "v2");
}
