//! Which of librdkafka's properties a user may set, and to what.

use anyhow::{Result, anyhow, bail};
use rdkafka::ClientConfig;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseProducer;
use rdkafka::types::RDKafkaConfRes;

use super::properties::{Role, client_config, refusal};
use super::property_catalogue::CATALOGUE;
use crate::config::{KafkaSettings, Property, did_you_mean};

/// Properties that users may not change: the values that do no harm, and the reason.
const GUARDED: &[(&str, &[&str], &str)] = &[
    (
        "request.required.acks",
        &["all", "-1"],
        "an acknowledged event could be lost with its leader",
    ),
    ("enable.idempotence", &["true"], "a retried send could repeat or reorder events"),
    (
        "partitioner",
        &["murmur2_random", "murmur2"],
        "a key would reach another partition than from Java",
    ),
    (
        "enable.auto.commit",
        &["false"],
        "offsets would be committed before their records are handled",
    ),
    (
        "auto.commit.enable",
        &["false"],
        "offsets would be committed before their records are handled",
    ),
    ("enable.auto.offset.store", &["false"], "berth decides which offsets are committed"),
    ("allow.auto.create.topics", &["false"], "topics are created as [topics] says"),
    ("delivery.report.only.error", &["false"], "berth waits for every acknowledgement"),
    ("enable.partition.eof", &["false"], "berth follows positions by itself"),
    ("isolation.level", &["read_committed"], "events of aborted transactions would be handled"),
    ("auto.offset.reset", &[], "set `start_from` under [defaults] or a context"),
    ("group.id", &[], "set `group` under [contexts.NAME]"),
    ("metadata.broker.list", &[], "set `brokers` under [kafka]"),
    ("message.timeout.ms", &[], "set `publish_timeout` under [kafka]"),
    ("transactional.id", &[], "berth does not publish in Kafka transactions"),
];

/// Refuses what librdkafka would, and what would break a guarantee. It connects to nothing.
pub fn check_properties(settings: &KafkaSettings) -> Result<()> {
    let mut all = settings.common.iter().chain(&settings.producer).chain(&settings.consumer);
    for property in all.clone() {
        check_property(property).map_err(|cause| anyhow!("{}: {cause}", property.place))?;
    }
    // Some combinations are refused only when a client is made. These have no brokers.
    let producer = client_config(settings, Role::Publisher).create::<BaseProducer>().map(drop);
    let consumer = client_config(settings, Role::Consumer).create::<BaseConsumer>().map(drop);
    producer.and(consumer).map_err(|error| {
        let cause = refusal(error).to_string();
        let first_named = cause.split('`').nth(1).and_then(|name| CATALOGUE.get(name));
        match all.rfind(|it| first_named.is_some() && CATALOGUE.get(&it.name) == first_named) {
            Some(property) => anyhow!("{}: {cause}", property.place),
            None => anyhow!("[kafka]: {cause}"),
        }
    })
}

fn check_property(Property { name, value, .. }: &Property) -> Result<()> {
    let verdict = ClientConfig::new().set(name, value).create_native_config();
    let canonical = match (verdict, CATALOGUE.get(name)) {
        (Ok(_), Some(canonical)) => canonical,
        (Ok(_), None)
        | (Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)), None) => {
            bail!("librdkafka has no property `{name}`{}", did_you_mean(name, CATALOGUE.keys()))
        }
        (Err(error), _) => bail!("`{name}`: {}", refusal(error)),
    };
    if canonical.starts_with("ssl.") && canonical.ends_with(".location") && value != "probe" {
        // OpenSSL's own error does not say what is wrong.
        std::fs::metadata(value).map_err(|error| anyhow!("`{name}`: {error}"))?;
    }
    match GUARDED.iter().find(|(guarded, ..)| guarded == canonical) {
        Some((_, harmless, reason)) if !harmless.contains(&value.to_lowercase().as_str()) => {
            bail!("`{name}` cannot be changed: {reason}")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Source;

    #[test]
    fn a_harmful_or_unknown_property_is_refused_at_its_line() {
        let cases = [
            ("acks = 1", "berth.toml:2:1: `acks` cannot be changed"),
            ("\"request.required.acks\" = 0", "cannot be changed"),
            ("\"topic.acks\" = 1", "no property"),
            ("enable.auto.commit = true", "cannot be changed"),
            ("\"bootstrap.servers\" = \"a\"", "set `brokers`"),
            ("\"delivery.timeout.ms\" = 5", "set `publish_timeout`"),
            ("\"sasl.pasword\" = \"hunter2\"", "did you mean `sasl.password`?"),
            ("\"sasl.jaas.config\" = \"password=hunter2\"", "JAAS"),
            ("\"session.timeout.ms\" = -4", "outside allowed range"),
            ("retries = 0", "berth.toml:2:1: `retries` must be"),
        ];
        for (line, expected) in cases {
            let settings = Source::default().parse(&format!("[kafka.properties]\n{line}")).unwrap();
            let message = check_properties(&settings.kafka).unwrap_err().to_string();
            assert!(
                message.contains(expected) && !message.contains("hunter2"),
                "{line}: {message}"
            );
        }
    }
}
