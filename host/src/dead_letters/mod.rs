//! Copies records into a context's dead topics, reads them there, and copies them back.

mod browse;
mod replay;
mod shelf;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use berth_core::dead_letter::{Death, dead_copy};
use berth_core::formats::Outbound;
use berth_core::names;
use berth_core::record::{Received, TopicPartition};
use tokio::sync::Semaphore;
use tracing::debug;

pub use browse::{Found, browse};
pub use replay::Replay;
pub use shelf::{Left, Request};
pub use upkeep::keep_progress;

use crate::config::Identity;
use crate::kafka::{Producer, PublishError, TopicSpec};
use crate::telemetry::metrics::METRICS;

/// In an outage, each look for a dead topic blocks a thread for seconds.
static MENDING: Semaphore = Semaphore::const_new(4);

/// The group's, among the cluster's topics.
pub fn dead_topics<T>(group: &str, topics: &BTreeMap<String, T>) -> BTreeSet<String> {
    let is_dead = |topic: &&String| {
        names::source_topic(group, topic).is_some_and(|it| topics.contains_key(it))
    };
    topics.keys().filter(is_dead).cloned().collect()
}

/// Resolves once the dead letter is acknowledged. It need not be polled to get there.
pub type Burial = Pin<Box<dyn Future<Output = Result<(), PublishError>> + Send + Sync>>;

/// The dead letter's partition follows from its key, and its timestamp is the present, so that no
/// retention counts from the original's age.
pub fn bury(
    producer: Arc<Producer>,
    context: &Identity,
    from: &TopicPartition,
    received: &Received,
    death: &Death,
) -> Burial {
    let topic = TopicSpec::dead(&context.group, context.source_of(&from.topic));
    let replays = context.routes.replay_topic(&context.group, context.source_of(&from.topic));
    let record = dead_copy(received, from, replays.is_none_or(|it| it == from.topic), death);
    let copy = Outbound { topic: topic.name.clone(), record, timestamp_ms: None };
    let task = tokio::spawn(async move {
        let started = Instant::now();
        let result = async { producer.acknowledged(producer.send(&copy).await?).await }.await;
        METRICS.publish_duration_seconds.of(["dead-letter"]).observe(started.elapsed());
        // It may have been deleted: then the next try finds it again.
        if result.is_err()
            && let Ok(_turn) = MENDING.try_acquire()
            && let Err(error) = producer.ensure_topic(&topic).await
        {
            debug!(error = format!("{error:#}"), "no dead topic");
        }
        result
    });
    Box::pin(async { task.await.unwrap_or_else(|_| Err(PublishError::closed())) })
}
