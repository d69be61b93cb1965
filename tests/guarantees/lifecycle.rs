//! Starting, stopping, and losing the brokers.

use berth_tests::host::Signal;
use berth_tests::kafka::{self, Group};
use berth_tests::proxy::Proxy;
use berth_tests::site::{Site, lines};
use berth_tests::until;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::json;

use crate::{assert_all_in_key_order, event, numbered, one_handler, plain};

fn behind_proxy(settings: &str) -> (Site, Proxy) {
    let proxy = Proxy::start();
    (one_handler(&format!("kafka.brokers = '{}'\n{settings}", proxy.address)), proxy)
}

#[test]
fn a_stop_finishes_the_running_call_commits_and_leaves_the_group() {
    let site = one_handler("");
    site.publish([plain("first"), event("running", json!({"sleep_ms": 5000})), plain("not begun")]);
    let mut host = site.run();
    until("the slow call", || site.committed("a", "t") == [1]);
    host.signal(Signal::INT);
    until("unreadiness", || !host.is_ready());
    assert!(host.await_exit().success());
    assert_eq!(host.handled_ids(), ["first", "running"]);
    assert_eq!(
        (site.committed("a", "t"), Group::new(&site.context("a")).members()),
        (vec![2], vec![])
    );
}

#[test]
fn a_second_signal_exits_at_once() {
    let site = one_handler("");
    site.publish([plain("first"), crate::acting("hangs", "hang")]);
    let mut host = site.run();
    until("the hanging call", || site.committed("a", "t") == [1]);
    host.signal(Signal::TERM);
    host.await_line("stopping");
    host.signal(Signal::TERM);
    assert_eq!(host.await_exit().code(), Some(1));
    assert_eq!((host.lines_with("stopped at once").len(), site.committed("a", "t")), (1, vec![1]));
}

#[test]
fn a_stop_ends_with_the_brokers_gone() {
    let (site, proxy) = behind_proxy(
        "defaults.commit.interval = '1h'\nkafka.consumer.'session.timeout.ms' = 120000",
    );
    let mut host = site.run();
    site.publish([plain("1")]);
    host.await_handled("1");
    proxy.cut();
    host.stop();
    assert!(
        !host.lines_with("were not committed").is_empty()
            && host.lines_with("did not stop in time").is_empty()
    );
}

#[test]
fn an_outage_at_the_start_or_later_loses_nothing() {
    let (site, proxy) = behind_proxy("topics.partitions = 3\nkafka.publish_timeout = '5s'");
    let publish = |numbers| {
        let input = lines(numbered(numbers, |_| json!({"sleep_ms": 10})));
        site.berth_with_input(&format!("publish --brokers {}", kafka::brokers()), &input).ok();
    };
    proxy.cut();
    let mut host = site.start();
    host.await_line("Kafka does not answer");
    assert_eq!((host.get("/healthz").0, host.get("/readyz").0), (200, 503));
    site.berth_with_input("publish", &lines([plain("1")])).fails_with("BROKER_UNAVAILABLE");
    publish(0..300);
    proxy.mend();

    until("work", || host.handled().len() > 30);
    proxy.cut();
    host.await_lines("Kafka does not answer", 2);
    host.await_line("partitions lost");
    assert!(!host.is_ready());
    publish(300..400);
    proxy.mend();
    host.await_ready();
    site.await_committed("a", "t");
    host.stop();
    assert_all_in_key_order(host.handled(), 400);
}

#[test]
fn a_dead_letter_that_meets_an_outage_holds_no_permit_and_is_written_afterwards() {
    let (site, proxy) = behind_proxy(
        "defaults = { ordering = 'key', concurrency = 1, retry = { max_attempts = 2, delay = '3s' } }
\
         kafka.consumer.'session.timeout.ms' = 60000",
    );
    let host = site.run();
    let heals = event("heals", json!({"act": "retry", "until_attempt": 2}));
    site.berth_with_input("publish", &lines([crate::acting("dies", "retry"), heals])).ok();
    host.await_lines("next try", 2);
    proxy.cut();
    host.await_handled("heals");
    assert_eq!(host.await_stuck(&site.context("a"), "burying")["offset"], 0);
    assert_eq!(site.committed("a", "t"), [0]);
    proxy.mend();
    site.await_committed("a", "t");
    kafka::await_records(&site.dead_topic("a", "t"), 1);
}

#[test]
fn a_consumer_that_fails_for_good_is_opened_again() {
    let site = one_handler("kafka.consumer.'group.instance.id' = 'only'");
    let host = site.run();
    let properties = [
        ("group.id", &*site.context("a")),
        ("group.instance.id", "only"),
        ("enable.auto.commit", "false"),
        ("partition.assignment.strategy", "cooperative-sticky"),
    ];
    let usurper: BaseConsumer = kafka::client(&properties).create().unwrap();
    usurper.subscribe(&[&site.topic("t")]).unwrap();
    // It is fenced in its turn, and dropping a fenced client may never return.
    std::mem::forget(usurper);
    host.await_line("the consumer failed; opening a new one");
    site.publish([plain("1")]);
    host.await_handled("1");
}

#[test]
fn give_up_after_ends_the_host() {
    let (site, proxy) = behind_proxy("kafka.reconnect.give_up_after = '1s'");
    let mut host = site.run();
    proxy.cut();
    assert_eq!(host.await_exit().code(), Some(1));
    assert!(host.await_line("giving up").contains("BROKER_UNAVAILABLE"));
}

#[test]
fn a_group_of_eager_members_gets_a_message_that_names_the_setting() {
    let site = one_handler("");
    site.berth("topology --apply").ok();
    let eager: BaseConsumer = kafka::client(&[
        ("group.id", &site.context("a")),
        ("partition.assignment.strategy", "range"),
    ])
    .create()
    .unwrap();
    eager.subscribe(&[&site.topic("t")]).unwrap();
    until("the eager member", || {
        eager.poll(std::time::Duration::ZERO).is_none() && eager.assignment().unwrap().count() == 1
    });
    let host = site.start();
    host.await_line("partition.assignment.strategy");
    assert!(!host.is_ready());
}

#[test]
fn a_host_with_no_partitions_is_ready() {
    for consumer in ["'heartbeat.interval.ms' = 200", "'group.protocol' = 'consumer'"] {
        let site = one_handler("");
        site.configure_layers(&["topics.partitions = 1", &format!("kafka.consumer.{consumer}")]);
        let hosts = [site.run(), site.run()];
        until("one owner", || {
            hosts.iter().map(|host| host.partitions(&site.context("a")).len()).sum::<usize>() == 1
        });
    }
}

#[test]
fn with_create_off_a_context_waits_for_its_topic() {
    let site = one_handler("topics.create = false");
    let host = site.start();
    host.await_line("does not exist");
    site.berth_with_input("publish", &lines([plain("1")])).fails_with("does not exist");
    assert_eq!((host.is_ready(), kafka::partition_count(&site.topic("t"))), (false, 0));
    site.berth("topology --apply").ok();
    site.publish([plain("1")]);
    host.await_handled("1");
}
