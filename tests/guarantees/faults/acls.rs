//! The ACLs of docs/settings.md are enough, and each one that is missing is named and loses nothing.

use std::sync::Arc;

use berth_tests::host::Host;
use berth_tests::site::{Output, Site, lines};
use berth_tests::until;

use super::logins::assert_every_client_works;
use super::secured_kafka::{
    CREATE, DESCRIBE, GROUP, PASSWORD, READ, SecuredKafka, TOPIC, WRITE, assert_no_secret,
    assert_refused, login,
};
use crate::{acting, one_handler, plain};

fn logged_in_as(user: &str) -> (Arc<SecuredKafka>, Site) {
    let kafka = SecuredKafka::shared();
    let settings = kafka.settings("SASL", "ca") + &login("properties", "PLAIN", user, PASSWORD);
    (kafka, one_handler(&settings))
}

/// The topic `t` has an event that dies, and then the event `1`.
fn with_topics(user: &str) -> (Arc<SecuredKafka>, Site) {
    let (kafka, site) = logged_in_as(user);
    kafka.as_administrator(&site, "topology --apply", "");
    kafka.as_administrator(&site, "publish", &lines([acting("dead", "reject"), plain("1")]));
    (kafka, site)
}

fn publish(site: &Site) -> Output {
    site.berth_with_input("publish", &lines([plain("2")]))
}

fn replay(site: &Site) -> Output {
    site.berth(&format!("dead replay {}", site.context("a")))
}

fn end(mut host: Host) {
    host.stop();
    assert_no_secret(host.lines_with(""));
}

#[test]
fn the_documented_acls_are_enough() {
    let (kafka, site) = logged_in_as("service");
    for name in ["t", "out"] {
        for topic in [site.topic(name), site.dead_topic("a", name)] {
            for operation in [READ, WRITE, CREATE] {
                kafka.grant("service", operation, TOPIC, &topic);
            }
        }
    }
    for group in [site.context("a"), format!("{}.replay", site.context("a"))] {
        kafka.grant("service", READ, GROUP, &group);
    }
    assert_every_client_works(&site);
    let status = site.berth("status --json");
    assert!(
        status.stdout.contains("\"lag\"") && !status.stdout.contains("uthoriz"),
        "{}",
        status.stdout
    );
}

#[test]
fn a_topic_that_may_not_be_seen_or_created() {
    let (kafka, site) = logged_in_as("service");
    let (host, topic) = (site.start(), site.topic("t"));
    let unseen = format!("cannot describe the topic {topic}: Kafka denies access");
    host.await_line(&unseen);
    assert_refused(publish(&site), &unseen);
    assert!(replay(&site).stderr.contains("this login has no ACL"));

    kafka.grant("service", READ, TOPIC, &topic);
    host.await_line("the ACL Create");
    assert_refused(site.berth("topology --apply"), "the ACL Create");
    assert!(!host.is_ready());

    kafka.grant("service", READ, GROUP, &site.context("a"));
    kafka.grant("service", CREATE, TOPIC, &topic);
    host.await_ready();
    end(host);
}

#[test]
fn a_group_that_may_not_be_read() {
    let (kafka, site) = with_topics("service");
    for topic in [site.topic("t"), site.dead_topic("a", "t")] {
        for operation in [READ, WRITE] {
            kafka.grant("service", operation, TOPIC, &topic);
        }
    }
    let host = site.start();
    assert!(host.await_line("the ACL Read on the group").contains(&site.context("a")));
    assert!(!host.is_ready());
    kafka.grant("service", READ, GROUP, &site.context("a"));
    host.await_handled("1");
    assert_refused(replay(&site), "the ACL Read on the group");
    end(host);
}

#[test]
fn a_topic_that_may_not_be_read() {
    let (kafka, site) = with_topics("service");
    for topic in [site.topic("t"), site.dead_topic("a", "t")] {
        kafka.grant("service", WRITE, TOPIC, &topic);
    }
    for group in [site.context("a"), format!("{}.replay", site.context("a"))] {
        kafka.grant("service", READ, GROUP, &group);
    }
    let host = site.start();
    host.await_line("the ACL Read on a topic");
    kafka.grant("service", READ, TOPIC, &site.topic("t"));
    host.await_handled("1");
    assert_refused(replay(&site), "the ACL Read on a topic");
    end(host);
}

/// The topic is empty, so no record shows that the denial has ended.
#[test]
fn an_unreadable_topic_is_named_and_keeps_the_host_unready_while_the_others_flow() {
    let (kafka, site) = logged_in_as("service");
    site.deploy("a", "other v1 u");
    kafka.as_administrator(&site, "topology --apply", "");
    kafka.as_administrator(&site, "publish", &lines([plain("1")]));
    kafka.grant("service", READ, GROUP, &site.context("a"));
    kafka.grant("service", READ, TOPIC, &site.topic("t"));
    kafka.grant("service", DESCRIBE, TOPIC, &site.topic("u"));
    let host = site.start();
    host.await_handled("1");
    let problem = format!("may not read {}\n", site.topic("u"));
    until("the problem", || site.berth("status").stdout.contains(&problem));
    assert!(!host.is_ready());

    kafka.grant("service", READ, TOPIC, &site.topic("u"));
    host.await_ready();
    until("its end", || !site.berth("status").stdout.contains("may not read"));
    end(host);
}

/// A user that may write nowhere is refused a producer id, which librdkafka takes for fatal.
#[test]
fn topics_that_may_not_be_written() {
    let (kafka, site) = with_topics("reader");
    let (topic, dead_topic) = (site.topic("t"), site.dead_topic("a", "t"));
    kafka.grant("reader", READ, TOPIC, &topic);
    kafka.grant("reader", DESCRIBE, TOPIC, &dead_topic);
    kafka.grant("reader", READ, GROUP, &site.context("a"));
    let host = site.run();
    site.database.execute("insert into berth_outbox (id, type, payload) values ('row', 't', '{}')");
    for failure in ["cannot write the dead letter", "an outbox row failed"] {
        assert!(host.await_line(failure).contains("the ACL Write"));
    }
    assert_refused(publish(&site), "the ACL Write");
    assert!(host.handled().is_empty());

    kafka.grant("reader", WRITE, TOPIC, &dead_topic);
    host.await_handled("1");
    assert_refused(publish(&site), "the ACL Write");
    kafka.grant("reader", WRITE, TOPIC, &topic);
    host.await_handled("row");
    end(host);
}
