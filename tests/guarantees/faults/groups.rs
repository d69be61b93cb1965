//! Restarts and refusals, under each way of being in a group.

use std::sync::atomic::Ordering;

use berth_tests::host::Host;
use berth_tests::kafka::{self, Group};
use berth_tests::proxy::Proxy;
use berth_tests::site::{Output, Site, lines};
use berth_tests::until;
use serde_json::{Value, json};

use crate::{NO_INBOX, assert_all_in_key_order, envelope, numbered, one_handler, plain, raw, with};

const COOPERATIVE: &str = "'heartbeat.interval.ms' = 200";
const RANGE: &str = "'heartbeat.interval.ms' = 200, 'partition.assignment.strategy' = 'range'";
const NEW_PROTOCOL: &str = "'group.protocol' = 'consumer'";
const STATIC: &str = "'group.instance.id' = '${MEMBER}'";

fn group_of(partitions: usize, properties: &[&str]) -> Site {
    let site = one_handler("");
    site.configure_layers(&[
        &format!("topics.partitions = {partitions}\ndefaults.commit.interval = '50ms'\n{NO_INBOX}"),
        &format!("kafka.consumer = {{ {} }}", properties.join(", ")),
    ]);
    site
}

fn member(site: &Site, number: usize) -> Host {
    let host = Host::start(site.command("run").env("MEMBER", format!("member-{number}")));
    host.await_ready();
    host
}

fn publish(site: &Site, events: impl IntoIterator<Item = Value>) {
    Output::of(site.command("publish").env("MEMBER", "none"), &lines(events)).ok();
}

fn await_shares(site: &Site, hosts: &[Host], partitions: usize) {
    let has_share = |host: &Host| host.partitions(&site.context("a")).len() == partitions;
    until("equal shares", || hosts.iter().all(has_share));
}

/// Three hosts are replaced one by one, each with a backlog. No inbox hides a repeat.
fn a_rolling_restart_repeats_and_reorders_nothing(properties: &[&str]) {
    const ROUND: usize = 480;
    let site = group_of(6, properties);
    let mut hosts = Vec::from_iter((0..3).map(|number| member(&site, number)));
    let mut handled = Vec::new();
    for number in 0..3 {
        await_shares(&site, &hosts, 2);
        let before = hosts[number].handled().len();
        site.publish(numbered(number * ROUND..(number + 1) * ROUND, |_| json!({"sleep_ms": 10})));
        until("work", || hosts[number].handled().len() > before);
        hosts[number].stop();
        handled.extend(hosts[number].handled());
        hosts[number] = member(&site, number);
    }
    site.await_committed("a", "t");
    for host in &mut hosts {
        host.stop();
        handled.extend(host.handled());
    }
    assert_eq!(assert_all_in_key_order(handled, 3 * ROUND), 0);
}

#[test]
fn a_rolling_restart_with_the_cooperative_assignor() {
    a_rolling_restart_repeats_and_reorders_nothing(&[COOPERATIVE]);
}

#[test]
fn a_rolling_restart_with_the_range_assignor() {
    a_rolling_restart_repeats_and_reorders_nothing(&[RANGE]);
}

#[test]
fn a_rolling_restart_with_the_new_group_protocol() {
    a_rolling_restart_repeats_and_reorders_nothing(&[NEW_PROTOCOL]);
}

#[test]
fn a_static_member_gets_its_partitions_back_and_disturbs_no_other() {
    for protocol in [COOPERATIVE, RANGE, NEW_PROTOCOL] {
        let site = group_of(4, &[protocol, STATIC]);
        let mut hosts = [member(&site, 0), member(&site, 1)];
        await_shares(&site, &hosts, 2);
        // One of them is the group's leader.
        for (restarted, other) in [(1, 0), (0, 1)] {
            let changes = hosts[other].lines_with(" partitions=");
            hosts[restarted].stop();
            publish(&site, numbered(0..32, |_| json!({})));
            hosts[restarted] = member(&site, restarted);
            site.await_committed("a", "t");
            await_shares(&site, &hosts, 2);
            assert_eq!(hosts[other].lines_with(" partitions="), changes, "{protocol}");
        }
    }
}

/// A broker hands a returning static member its old partitions, whatever it now subscribes to.
#[test]
fn a_static_member_that_restarts_with_a_new_topic_reads_it() {
    for protocol in [COOPERATIVE, RANGE, NEW_PROTOCOL] {
        let site = group_of(1, &[protocol, STATIC]);
        member(&site, 0).stop();
        site.deploy("a", "h v2 t added");
        let host = member(&site, 0);
        publish(&site, [with(plain("1"), "type", "added")]);
        host.await_handled("1");
    }
}

#[test]
fn a_static_member_finds_a_partition_that_was_added_while_it_was_away() {
    let site = group_of(1, &[COOPERATIVE, STATIC]);
    member(&site, 0).stop();
    kafka::grow_topic(&site.topic("t"), 2);
    await_shares(&site, &[member(&site, 0)], 2);
}

#[test]
fn a_static_member_with_no_partitions_gets_one_that_has_no_owner() {
    // So that the other member does not find it first.
    let unaware = "'topic.metadata.refresh.interval.ms' = 600000";
    for protocol in [COOPERATIVE, RANGE] {
        let site = group_of(1, &[protocol, STATIC, unaware]);
        let (owner, mut idle) = (member(&site, 0), member(&site, 1));
        assert!(idle.partitions(&site.context("a")).is_empty());
        idle.stop();
        kafka::grow_topic(&site.topic("t"), 2);
        await_shares(&site, &[owner, member(&site, 1)], 1);
    }
}

#[test]
fn members_that_fence_each_other_leave_no_clients_behind() {
    let site = one_handler("kafka.consumer.'group.instance.id' = 'shared-by-mistake'");
    let threads = |host: &Host| {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", host.pid())).unwrap().flatten();
        let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
        names.filter(|name| name.trim() == "rdk:main").count()
    };
    let (host, clients) = (site.run(), 3);
    until("a consumer and two producers", || threads(&host) == clients);
    let mut rival = site.start();
    host.await_lines("the consumer failed", 4);
    rival.kill();
    site.publish([plain("1")]);
    host.await_handled("1");
    until("the fenced clients' end", || threads(&host) == clients);
}

#[test]
fn of_two_busy_partitions_only_the_revoked_one_is_cut_off() {
    let site = one_handler(&format!(
        "topics.partitions = 2\ndefaults.ordering = 'key'\ndefaults.concurrency = 2\n\
         defaults.timeout = '1h'\n{NO_INBOX}"
    ));
    let (host, topic, context) = (site.run(), site.topic("t"), site.context("a"));
    // Each commit shows that the record behind it has arrived, and taken one of the two permits.
    for partition in 0..2 {
        let values = ["", "hang"].map(|act| envelope("1", json!({"act": act})));
        kafka::send(values.iter().map(|value| raw(&topic, value).partition(partition)));
        until("the hanging call", || site.committed("a", "t")[partition as usize] == 1);
    }
    for partition in 0..2 {
        let value = envelope(&format!("on {partition}"), json!({}));
        kafka::send([raw(&topic, &value).key(b"other").partition(partition)]);
    }
    let _second = site.start();
    host.await_line("partitions revoked");
    let kept = &host.partitions(&context)[0]["partition"];
    host.await_handled(&format!("on {kept}"));
    let cut_off = host.lines_with("a call was cut off");
    assert!(cut_off.len() == 1 && !cut_off[0].contains(&format!("{topic}/{kept}")), "{cut_off:?}");
}

#[test]
fn a_commit_that_gets_no_answer_holds_up_no_handler() {
    let proxy = Proxy::start();
    let site = one_handler(&format!(
        "kafka.brokers = '{}'\nkafka.consumer.'session.timeout.ms' = 120000",
        proxy.address
    ));
    site.publish(numbered(0..200, |_| json!({"sleep_ms": 20})));
    let host = site.run();
    until("work", || host.handled().len() > 20);
    let stall = proxy.stall();
    host.await_handled("199");
    assert!(site.committed("a", "t")[0] < 200);
    drop(stall);
    site.await_committed("a", "t");
}

#[test]
fn a_commit_that_meets_a_rebalance_is_tried_again() {
    let site = one_handler("");
    let (proxy, is_rebalancing) = Proxy::refusing_commits(&site.topic("t"));
    site.configure(&format!("kafka.brokers = '{}'\n{NO_INBOX}", proxy.address));
    let mut host = site.run();
    let members = Group::new(&site.context("a")).members();
    is_rebalancing.store(true, Ordering::Relaxed);
    site.publish([plain("1")]);
    assert!(host.await_line("a commit failed").contains("RebalanceInProgress"));
    is_rebalancing.store(false, Ordering::Relaxed);
    site.await_committed("a", "t");
    assert_eq!(Group::new(&site.context("a")).members(), members);
    host.stop();
    assert_eq!(host.handled_ids(), ["1"]);
}
