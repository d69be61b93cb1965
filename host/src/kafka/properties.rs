//! What each client tells librdkafka: berth's defaults, then the user's properties, then what the
//! guarantees rest on.

use std::time::Duration;

use anyhow::anyhow;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use super::Cluster;
use super::property_catalogue::CATALOGUE;
use crate::config::{KafkaSettings, Property};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Sends new events.
    Publisher,
    /// Sends outbox rows.
    Relay,
    /// The same, and fails for good where it would leave a gap. Its caller sets the time limit.
    Gapless,
    /// Sends dead letters and replays.
    Copier,
    Consumer,
    Replayer,
    Admin,
}

/// rdkafka's own text for a refused property repeats the value, which may be a credential.
pub(super) fn refusal(error: KafkaError) -> anyhow::Error {
    match error {
        KafkaError::ClientCreation(cause) if cause.contains("GSSAPI") => {
            anyhow!("set `sasl.mechanism` to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
        }
        KafkaError::ClientCreation(cause) if cause.starts_with("ssl.key.") => {
            anyhow!("{cause}; check the key, and `ssl.key.password` if it has one")
        }
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => {
            anyhow!(cause)
        }
        other => other.into(),
    }
}

impl Cluster {
    pub(super) fn client_config(&self, role: Role) -> ClientConfig {
        let mut config = if self.is_in_process() {
            // Properties are meant for the real cluster: this one has no TLS or SASL.
            let mut config = client_config(
                &KafkaSettings {
                    publish_timeout: self.settings.publish_timeout,
                    ..Default::default()
                },
                role,
            );
            if matches!(role, Role::Consumer | Role::Replayer) {
                // Its rebalances take a whole session timeout.
                config.set("session.timeout.ms", "3000").set("heartbeat.interval.ms", "300");
                // It answers a fetch only when the wait is over.
                config.set("fetch.wait.max.ms", "20");
            } else {
                // It has no CreateTopics.
                config.set("allow.auto.create.topics", "true");
            }
            config
        } else {
            client_config(&self.settings, role)
        };
        config.set("metadata.broker.list", self.brokers.as_str());
        config
    }
}

pub(super) fn client_config(settings: &KafkaSettings, role: Role) -> ClientConfig {
    let mut config = ClientConfig::new();
    // librdkafka logs at this level only what its `debug` property asks for.
    config.set_log_level(RDKafkaLogLevel::Debug);
    let own: &[Property] = match role {
        Role::Consumer | Role::Replayer => &settings.consumer,
        // Topics are described and created under one login.
        Role::Publisher | Role::Relay | Role::Gapless | Role::Copier | Role::Admin => {
            &settings.producer
        }
    };
    for Property { name, value, .. } in settings.common.iter().chain(own) {
        config.set(CATALOGUE.get(name).unwrap_or(name), value);
    }

    let is_classic =
        !config.get("group.protocol").is_some_and(|name| name.eq_ignore_ascii_case("consumer"));
    if role == Role::Replayer {
        // Its group is its own, and a replay that crashed must not keep the next one out for long.
        config
            .remove("group.instance.id")
            .remove("group.remote.assignor")
            .remove("heartbeat.interval.ms");
        config.set("group.protocol", "classic").set("session.timeout.ms", "10000");
        config.set("partition.assignment.strategy", "range");
    }
    if role == Role::Consumer {
        // For `ClientLog::replaced_topics`.
        let own = config.get("debug").filter(|own| !own.is_empty());
        config.set("debug", own.map_or("metadata".to_owned(), |own| format!("{own},metadata")));
    }
    if role == Role::Admin {
        // It sends no records, so it needs no producer id.
        config.remove("enable.idempotence").remove("enable.gapless.guarantee");
    }
    if role == Role::Gapless {
        // That guarantee does not cover records that time out, or run out of retries.
        config.set("enable.gapless.guarantee", "true").set("message.timeout.ms", "0");
        config.set("message.send.max.retries", i32::MAX.to_string());
    }
    let mut default = |name: &str, value: &str| {
        if config.get(name).is_none() {
            config.set(name, value);
        }
    };
    let millis = |duration: Duration, max: u128| duration.as_millis().min(max).to_string();
    let backoff = settings.reconnect.backoff();
    default("client.id", "berth");
    default("reconnect.backoff.ms", &millis(backoff.initial, 3_600_000));
    default("reconnect.backoff.max.ms", &millis(backoff.max, 3_600_000));
    // New partitions are found in seconds, not after five minutes.
    default("topic.metadata.refresh.interval.ms", "30000");
    default("allow.auto.create.topics", "false");
    match role {
        Role::Publisher | Role::Relay | Role::Gapless | Role::Copier => {
            default("request.required.acks", "all");
            default("enable.idempotence", "true");
            default("partitioner", "murmur2_random");
            default("message.timeout.ms", &millis(settings.publish_timeout, i32::MAX as u128));
            default("queue.buffering.max.kbytes", "131072");
            // The topic's limit decides, not the client's.
            default("message.max.bytes", "100000000");
            if role != Role::Publisher {
                // A partition waits for each dead letter, and a key for each outbox row.
                default("queue.buffering.max.ms", "0");
            }
            if role == Role::Copier {
                // A record may have fitted its topic only compressed. Every client reads gzip.
                default("compression.codec", "gzip");
            }
        }
        Role::Consumer | Role::Replayer => {
            default("enable.auto.commit", "false");
            default("enable.auto.offset.store", "false");
            // Starting offsets are committed first, so this applies only once retention has passed one.
            default("auto.offset.reset", "earliest");
            default("queued.max.messages.kbytes", "4096");
            default("fetch.queue.backoff.ms", "2");
            if is_classic {
                default("partition.assignment.strategy", "cooperative-sticky");
            }
        }
        Role::Admin => {}
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Source;
    use crate::kafka::check_properties;

    fn settings(text: &str) -> KafkaSettings {
        Source::default().parse(text).unwrap().kafka
    }

    #[test]
    fn tls_sasl_and_every_codec_are_compiled_in() {
        let features =
            ClientConfig::new().create_native_config().unwrap().get("builtin.features").unwrap();
        for feature in ["ssl", "sasl_plain", "sasl_scram", "gzip", "snappy", "lz4", "zstd"] {
            assert!(features.split(',').any(|name| name == feature), "{feature} in {features}");
        }
    }

    #[test]
    fn an_override_wins_whichever_alias_it_uses() {
        let settings = settings(
            "[kafka.properties]\nlinger.ms = 7\nacks = \"all\"\n[kafka.producer]\n\"queue.buffering.max.ms\" = 9\ncompression.type = \"zstd\"",
        );
        check_properties(&settings).unwrap();
        let native = client_config(&settings, Role::Copier).create_native_config().unwrap();
        assert_eq!(native.get("linger.ms").unwrap(), "9");
        assert_eq!(native.get("compression.codec").unwrap(), "zstd");
    }

    #[test]
    fn no_setting_lets_the_gapless_client_give_up_on_a_record() {
        let settings = settings("[kafka.producer]\nretries = 3\nenable.gapless.guarantee = false");
        let native = client_config(&settings, Role::Gapless).create_native_config().unwrap();
        let values = ["retries", "message.timeout.ms", "enable.gapless.guarantee"]
            .map(|name| native.get(name).unwrap());
        assert_eq!(values, ["2147483647", "0", "true"]);
    }
}
