//! Everything that speaks to Kafka. No type of rdkafka leaves this module.

mod client_log;
mod consumer;
mod dev_broker;
mod dev_room;
mod message;
mod offsets;
mod other_groups;
mod producer;
mod properties;
mod property_catalogue;
mod property_checks;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub use consumer::{Consumer, Rebalance};
pub use dev_broker::DevBroker;
pub use offsets::{Committed, End, Presence};
pub use producer::{Acknowledgement, Producer, PublishError};
pub use properties::Role;
pub use property_checks::check_properties;
pub use topics::TopicSpec;

use crate::config::{Brokers, KafkaSettings, TopicSettings};

/// For one question to a broker. Callers that must have an answer ask again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// How to reach a cluster, and how to create topics there.
pub struct Cluster {
    pub brokers: Brokers,
    pub settings: KafkaSettings,
    pub topics: TopicSettings,
    pub kind: ClusterKind,
}

pub enum ClusterKind {
    Real,
    /// The broker inside `berth dev`, with the groups whose unread records it must not drop.
    InProcess {
        groups: Vec<String>,
    },
}

impl Cluster {
    pub fn is_in_process(&self) -> bool {
        matches!(self.kind, ClusterKind::InProcess { .. })
    }
}

/// Runs one of librdkafka's blocking calls off the async threads.
async fn blocking<S, T>(
    shared: &Arc<S>,
    call: impl FnOnce(&S) -> Result<T> + Send + 'static,
) -> Result<T>
where
    S: Send + Sync + 'static,
    T: Send + 'static,
{
    let shared = shared.clone();
    tokio::task::spawn_blocking(move || call(&shared)).await?
}
