//! The in-process broker silently drops all but the last 5 MiB of a partition. So a sender
//! measures what is still unread there, waits for room, and is refused if none comes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_core::names;
use berth_core::record::Record;
use rdkafka::producer::Producer as _;
use tokio::sync::Mutex;

use super::{
    Cluster, ClusterKind, Consumer, End, Producer, PublishError, REQUEST_TIMEOUT, Role, blocking,
};

/// The rest of the 5 MiB is for a second sender, and for a batch that is partly read: batches are dropped whole.
const UNREAD_LIMIT_BYTES: usize = 3_000_000;
/// A record may have a batch's header to itself.
const FRAMING_BYTES: usize = 80;

/// Per topic, what may be sent before measuring again, even if it all goes to the fullest partition.
#[derive(Default)]
pub struct DevRoom(Mutex<HashMap<String, usize>>);

impl DevRoom {
    pub async fn reserve(
        &self,
        producer: &Producer,
        topic: &str,
        record: &Record,
    ) -> Result<(), PublishError> {
        let needed = footprint(record);
        if needed > UNREAD_LIMIT_BYTES {
            return Err(PublishError::too_large(
                "the in-process broker takes records of up to 3 MB",
            ));
        }
        let deadline = Instant::now() + producer.cluster.settings.publish_timeout;
        loop {
            {
                let mut rooms = self.0.lock().await;
                let room = rooms.entry(topic.to_owned()).or_default();
                if *room < needed {
                    *room =
                        measure(producer, topic).await.map_err(PublishError::not_acknowledged)?;
                }
                if *room >= needed {
                    *room -= needed;
                    return Ok(());
                }
            }
            if Instant::now() >= deadline {
                return Err(PublishError::not_acknowledged(format!(
                    "the in-process broker keeps 3 MB of unread records per partition, and {topic} has no room; \
                     let them be consumed or replayed, or run `berth dev --brokers`"
                )));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn footprint(record: &Record) -> usize {
    record.size_bytes() + FRAMING_BYTES
}

async fn measure(producer: &Producer, topic: &str) -> Result<usize> {
    let (client, topic) = (producer.client(), topic.to_owned());
    blocking(&producer.cluster, move |cluster| {
        client.flush(REQUEST_TIMEOUT)?;
        Ok(UNREAD_LIMIT_BYTES.saturating_sub(most_unread_bytes(cluster, &topic)?))
    })
    .await
}

fn most_unread_bytes(cluster: &Cluster, topic: &str) -> Result<usize> {
    let open = |group: &str| Consumer::open(cluster, Role::Consumer, group, || ());
    let reader = open("berth.dev")?;
    let partitions = reader.offsets().partitions(topic)?;
    let mut read_up_to: Vec<Option<i64>> = vec![None; partitions.len()];
    for group in possible_readers(cluster, topic) {
        let consumer = open(&group)?;
        for (slowest, committed) in
            read_up_to.iter_mut().zip(consumer.offsets().committed(&partitions)?)
        {
            *slowest =
                slowest.iter().copied().chain(committed.map(|committed| committed.offset)).min();
        }
        consumer.close(Instant::now());
    }
    let starts = reader.offsets().ends(&partitions, End::Earliest)?;
    let ends = reader.offsets().ends(&partitions, End::Latest)?;
    let mut most = 0;
    for (((partition, from), start), end) in
        partitions.into_iter().zip(read_up_to).zip(starts).zip(ends)
    {
        let (mut next, mut unread) = (from.unwrap_or(start), 0);
        reader.read_each(&[(partition, next)])?;
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while next < end {
            ensure!(Instant::now() < deadline, "the in-process broker does not answer");
            if let Some(fetched) = reader.poll(Duration::from_millis(50))? {
                let received = fetched.to_received();
                (next, unread) = (received.offset + 1, unread + footprint(&received.record));
            }
        }
        most = most.max(unread);
    }
    reader.close(Instant::now());
    Ok(most)
}

/// A group that has committed nothing on the topic does not count, so guessing too many is harmless.
fn possible_readers(cluster: &Cluster, topic: &str) -> Vec<String> {
    let owners = topic.match_indices('.').map(|(dot, _)| &topic[..dot]);
    let replays =
        owners.filter(|group| names::source_topic(group, topic).is_some()).map(names::replay_group);
    match &cluster.kind {
        ClusterKind::InProcess { groups } => replays.chain(groups.iter().cloned()).collect(),
        ClusterKind::Real => Vec::new(),
    }
}
