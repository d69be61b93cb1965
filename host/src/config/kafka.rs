//! The keys of `[kafka]` and `[topics]`.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use berth_core::names;
use berth_core::retry::Backoff;
use serde::Deserialize;
use serde::de::{Deserializer, Error};
use toml::Spanned;

use super::document::Document;
use super::values::{self, OneOrMany, Scalar};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaSettings {
    pub brokers: Option<Brokers>,
    #[serde(deserialize_with = "values::positive_duration")]
    pub publish_timeout: Duration,
    pub reconnect: Reconnect,
    #[serde(rename = "properties", deserialize_with = "properties")]
    pub common: Vec<Property>,
    #[serde(deserialize_with = "properties")]
    pub producer: Vec<Property>,
    #[serde(deserialize_with = "properties")]
    pub consumer: Vec<Property>,
}

impl Default for KafkaSettings {
    fn default() -> Self {
        Self {
            brokers: None,
            publish_timeout: Duration::from_secs(30),
            reconnect: Reconnect::default(),
            common: Vec::new(),
            producer: Vec::new(),
            consumer: Vec::new(),
        }
    }
}

impl KafkaSettings {
    pub(super) fn locate_properties(&mut self, document: &Document) {
        for property in self.common.iter_mut().chain(&mut self.producer).chain(&mut self.consumer) {
            property.place = document.place(property.position);
        }
    }
}

/// One of librdkafka's properties. The value may be a credential, so there is no `Debug`.
#[derive(Clone)]
pub struct Property {
    pub name: String,
    pub value: String,
    /// File, line and column.
    pub place: String,
    position: usize,
}

fn properties<'de, D: Deserializer<'de>>(table: D) -> Result<Vec<Property>, D::Error> {
    let table = BTreeMap::<Spanned<String>, Scalar>::deserialize(table)?;
    let property = |(name, value): (Spanned<String>, Scalar)| Property {
        position: name.span().start,
        name: name.into_inner(),
        value: value.0,
        place: String::new(),
    };
    Ok(table.into_iter().map(property).collect())
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { initial = \"200ms\" }")]
pub struct Reconnect {
    #[serde(deserialize_with = "values::positive_duration")]
    initial: Duration,
    #[serde(deserialize_with = "values::positive_duration")]
    max: Duration,
    #[serde(deserialize_with = "values::some_duration")]
    pub give_up_after: Option<Duration>,
}

impl Default for Reconnect {
    fn default() -> Self {
        Self {
            initial: Duration::from_millis(200),
            max: Duration::from_secs(30),
            give_up_after: None,
        }
    }
}

impl Reconnect {
    pub fn backoff(&self) -> Backoff {
        Backoff { initial: self.initial, max: self.max.max(self.initial) }
    }
}

/// Comma-separated `host:port` pairs.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "OneOrMany")]
pub struct Brokers(String);

impl Brokers {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Brokers {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let brokers: Vec<&str> =
            list.split([',', ' ', '\n', '\r', '\t']).filter(|broker| !broker.is_empty()).collect();
        let is_address = |broker: &&str| {
            let address = broker.split_once("://").map_or(*broker, |(_, address)| address);
            let after_ipv6 = address.rsplit(']').next().unwrap_or(address);
            let port = after_ipv6.split_once(':').map(|(_, port)| port.parse::<u16>());
            !address.contains(['@', '/', ';']) && port.is_none_or(|port| port.is_ok())
        };
        if brokers.is_empty() || !brokers.iter().all(is_address) {
            return Err(
                "brokers are host:port pairs, separated by commas; credentials go into [kafka.properties]",
            );
        }
        Ok(Self(brokers.join(",")))
    }
}

impl TryFrom<OneOrMany> for Brokers {
    type Error = &'static str;

    fn try_from(brokers: OneOrMany) -> Result<Self, Self::Error> {
        brokers.0.join(",").parse()
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicSettings {
    pub create: bool,
    #[serde(deserialize_with = "count_or_the_brokers")]
    pub partitions: i32,
    #[serde(deserialize_with = "count_or_the_brokers")]
    pub replication: i32,
    #[serde(deserialize_with = "prefix")]
    pub(super) prefix: String,
}

impl Default for TopicSettings {
    fn default() -> Self {
        Self { create: true, partitions: -1, replication: -1, prefix: String::new() }
    }
}

fn count_or_the_brokers<'de, D: Deserializer<'de>>(value: D) -> Result<i32, D::Error> {
    match i64::deserialize(value)? {
        count @ (-1 | 1..=10_000) => Ok(count as i32),
        _ => {
            Err(Error::custom("expected a number from 1 to 10000, or -1 for the broker's default"))
        }
    }
}

fn prefix<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    let prefix = String::deserialize(value)?;
    if !prefix.is_empty() {
        names::check_topic(&prefix).map_err(Error::custom)?;
    }
    Ok(prefix)
}
