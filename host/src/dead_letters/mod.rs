//! Copies records into a context's dead topics, and back.

mod replay;

use berth_core::dead_letter::{Death, dead_copy};
use berth_core::record::{Received, TopicPartition};
use tracing::debug;

pub use replay::{Replay, Request};

use crate::kafka::{Producer, PublishError, TopicSpec};

/// Returns once the dead letter is acknowledged. Its partition follows from its key, and its
/// timestamp is the present, so that no retention counts from the original's age.
pub async fn bury(
    producer: &Producer,
    group: &str,
    from: &TopicPartition,
    received: &Received,
    death: &Death,
) -> Result<(), PublishError> {
    let topic = TopicSpec::dead(group, &from.topic);
    let result = match producer.send(&topic.name, &dead_copy(received, from, death)).await {
        Ok(acknowledgement) => producer.acknowledged(acknowledgement).await,
        Err(error) => Err(error),
    };
    // It may have been deleted: then the next try finds it again.
    if result.is_err()
        && let Err(error) = producer.ensure_topic(&topic).await
    {
        debug!(error = format!("{error:#}"), "no dead topic");
    }
    result
}
