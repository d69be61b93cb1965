//! The ACLs of docs/settings.md are enough, and each one that is missing is named and loses nothing.

use std::sync::Arc;

use berth_tests::host::Host;
use berth_tests::site::{Output, Site, lines};

use super::logins::assert_every_client_works;
use super::secured_kafka::{
    CREATE, GROUP, PASSWORD, READ, SecuredKafka, TOPIC, WRITE, assert_no_secret, assert_refused,
    login,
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
