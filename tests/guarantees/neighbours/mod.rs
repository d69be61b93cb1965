//! berth beside other systems' own clients.

mod cloudevents;
mod debezium;
mod java_client;
mod moving_over;

use std::process::Command;

use berth_tests::{jvm, kafka};

/// A role of `tests/peers/neighbours`. `properties` are its Kafka client's, as `name=value`.
fn java(role: &str, topic: &str, properties: &[&str]) -> Command {
    let mut java = jvm::command(&["NEIGHBOURS"], "256m", "peer.Neighbour");
    java.args([role, topic, &format!("bootstrap.servers={}", kafka::brokers())]).args(properties);
    java
}
