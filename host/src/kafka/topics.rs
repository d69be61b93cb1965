//! Describing and creating topics. The questions go through the producer's client, so that it
//! knows a new topic as soon as its caller does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use berth_core::failure::Code;
use berth_core::names;
use berth_core::routes::Routes;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::{Metadata, MetadataTopic};
use rdkafka::producer::Producer as _;
use tracing::info;

use super::client_log::{ClientLog, denial};
use super::properties::refusal;
use super::{Producer, REQUEST_TIMEOUT, Role, blocking};

/// Room for the headers that a dead letter adds.
const DEAD_HEADROOM_BYTES: u64 = 64 << 10;
/// Room for a record that its source held better compressed. Hosted clusters allow this much.
const DEAD_MIN_MESSAGE_BYTES: u64 = 8_000_000;
const CREATE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct TopicSpec {
    pub name: String,
    /// For a dead or a replay topic, the topic whose records it must be able to hold.
    source: Option<String>,
}

impl TopicSpec {
    pub fn events(topic: &str) -> Self {
        Self { name: topic.to_owned(), source: None }
    }

    pub fn dead(group: &str, topic: &str) -> Self {
        Self { name: names::dead_topic(group, topic), source: Some(topic.to_owned()) }
    }

    /// None for a topic whose format needs none.
    pub fn replay(routes: &Routes, group: &str, topic: &str) -> Option<Self> {
        Some(Self { name: routes.replay_topic(group, topic)?, source: Some(topic.to_owned()) })
    }
}

impl Producer {
    /// Every topic that this client may see, and for each partition in order whether it has a leader.
    pub async fn list_leaders(&self) -> Result<BTreeMap<String, Vec<bool>>> {
        let leaders = |topic: &MetadataTopic| {
            let mut led =
                Vec::from_iter(topic.partitions().iter().map(|it| (it.id(), it.leader() >= 0)));
            led.sort_unstable();
            (topic.name().to_owned(), led.into_iter().map(|(_, is_led)| is_led).collect())
        };
        Ok(self.metadata(None).await?.topics().iter().map(leaders).collect())
    }

    /// The number of partitions, or none if the topic does not exist.
    pub async fn describe_topic(&self, name: &str) -> Result<Option<usize>> {
        let metadata = self.metadata(Some(name.to_owned())).await?;
        let Some(topic) = metadata.topics().first() else { return Ok(None) };
        match topic.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(topic.partitions().len())),
            Some(
                RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::LeaderNotAvailable,
            ) => Ok(None),
            Some(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                bail!("cannot describe the topic {name}: {}", denial("Read or Write on it"))
            }
            Some(code) => bail!("cannot describe the topic {name}: {code}"),
        }
    }

    /// Creates the topic if it is missing and the settings allow that.
    pub async fn ensure_topic(&self, topic: &TopicSpec) -> Result<()> {
        // Someone else may have created it a moment ago.
        self.ensure_topic_with(topic, REQUEST_TIMEOUT).await
    }

    /// `patience` is for the leaders of a topic that exists.
    pub async fn ensure_topic_with(&self, topic: &TopicSpec, patience: Duration) -> Result<()> {
        if let Some(partitions) = self.describe_topic(&topic.name).await? {
            return self.await_leaders(&topic.name, partitions, patience).await;
        }
        if !self.cluster.topics.create {
            bail!(
                "the topic {} does not exist, and `create` is off under [topics]; `berth topology --apply` creates it",
                topic.name
            );
        }
        self.create_topic(topic).await.map(drop)
    }

    /// Returns the number of partitions, once the topic can be used.
    pub async fn create_topic(&self, topic: &TopicSpec) -> Result<usize> {
        let admin: Arc<AdminClient<ClientLog>> = Arc::new(
            self.cluster
                .client_config(Role::Admin)
                .create_with_context(ClientLog::default())
                .map_err(refusal)?,
        );
        let created = self.create_with(&admin, topic).await;
        // Dropping it joins a thread.
        tokio::task::spawn_blocking(move || drop(admin));
        created.with_context(|| format!("cannot create the topic {}", topic.name))?;

        let deadline = Instant::now() + CREATE_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(partitions) = self.describe_topic(&topic.name).await? {
                self.await_leaders(&topic.name, partitions, CREATE_TIMEOUT).await?;
                return Ok(partitions);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        bail!("the topic {} was created, but the brokers do not show it", topic.name)
    }

    /// Whether a broker answers. It asks only when a connection has failed since the last answer.
    pub async fn check_connection(&self) -> Result<()> {
        match self.log.connection_fault() {
            Some(_) => self.metadata(None).await.map(drop),
            None => Ok(()),
        }
    }

    /// Metadata names a new partition's leader before that broker serves it, and first records could
    /// fail meanwhile. A partition that stays silent is given up on, so that it stops no other.
    async fn await_leaders(
        &self,
        topic: &str,
        partitions: usize,
        patience: Duration,
    ) -> Result<()> {
        let (topic, deadline) = (topic.to_owned(), Instant::now() + patience);
        blocking(&self.client(), move |client| {
            for partition in 0..partitions as i32 {
                while let Some(left) = deadline.checked_duration_since(Instant::now())
                    && client.client().fetch_watermarks(&topic, partition, left).is_err()
                {
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
            // An answer about topics makes a new client ask for its producer id now, not in 0.5 s.
            let _ = client.client().fetch_metadata(Some(&topic), REQUEST_TIMEOUT);
            Ok(())
        })
        .await
    }

    async fn create_with(&self, admin: &AdminClient<ClientLog>, topic: &TopicSpec) -> Result<()> {
        let options = AdminOptions::new().request_timeout(Some(CREATE_TIMEOUT));
        let settings = &self.cluster.topics;
        let mut new = NewTopic::new(
            &topic.name,
            settings.partitions,
            TopicReplication::Fixed(settings.replication),
        );
        let max_bytes;
        if let Some(source) = &topic.source {
            let source_bytes = max_message_bytes(admin, source, &options).await.unwrap_or(0);
            max_bytes = (source_bytes + DEAD_HEADROOM_BYTES)
                .clamp(DEAD_MIN_MESSAGE_BYTES, i32::MAX as u64)
                .to_string();
            new = new.set("retention.ms", "-1").set("retention.bytes", "-1");
            new = new.set("cleanup.policy", "delete").set("max.message.bytes", &max_bytes);
        }
        match admin.create_topics([&new], &options).await?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => {}
            Some(Err((_, RDKafkaErrorCode::TopicAuthorizationFailed))) => {
                bail!(denial("Create on it"))
            }
            Some(Err((_, code))) => bail!(code),
            _ => info!(topic = topic.name, "topic created"),
        }
        Ok(())
    }

    async fn metadata(&self, topic: Option<String>) -> Result<Metadata> {
        let fetched = blocking(&self.client(), move |client| {
            Ok(client.client().fetch_metadata(topic.as_deref(), REQUEST_TIMEOUT)?)
        })
        .await;
        fetched.inspect(|_| self.log.clear_connection_fault()).map_err(|error| {
            let cause = self.log.connection_fault().unwrap_or(error.to_string());
            anyhow!(
                "{}: cannot use {}: {cause}",
                Code::BROKER_UNAVAILABLE,
                self.cluster.brokers.as_str()
            )
        })
    }
}

/// None where this client may not read the topic's settings.
async fn max_message_bytes(
    admin: &AdminClient<ClientLog>,
    topic: &str,
    options: &AdminOptions,
) -> Option<u64> {
    let described = admin.describe_configs(&[ResourceSpecifier::Topic(topic)], options).await;
    described.ok()?.pop()?.ok()?.get("max.message.bytes")?.value.as_ref()?.parse().ok()
}
