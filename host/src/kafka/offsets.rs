//! A group's offsets. Every call blocks, and a commit has no timeout: keep them off the polling thread.

mod ownership;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use berth_core::record::TopicPartition;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

pub use ownership::Presence;

use super::REQUEST_TIMEOUT;
use super::client_log::denial_to_reader;
use super::consumer::Client;

pub struct Offsets(pub(super) Arc<Client>);

#[derive(Clone, Default)]
pub struct Committed {
    pub offset: i64,
    pub metadata: String,
}

impl Committed {
    pub fn at(offset: i64) -> Self {
        Self { offset, metadata: String::new() }
    }
}

#[derive(Clone, Copy)]
pub enum End {
    Earliest,
    Latest,
}

impl Offsets {
    pub fn commit(
        &self,
        offsets: impl IntoIterator<Item = (TopicPartition, Committed)>,
    ) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (at, committed) in offsets {
            let mut entry = list.add_partition(&at.topic, at.partition);
            entry.set_offset(Offset::Offset(committed.offset))?;
            if !committed.metadata.is_empty() {
                entry.set_metadata(committed.metadata);
            }
        }
        self.0.commit(&list, CommitMode::Sync).map_err(explain)
    }

    /// In the order of `partitions`.
    pub fn committed(&self, partitions: &[TopicPartition]) -> Result<Vec<Option<Committed>>> {
        ask(
            partitions,
            Offset::Invalid,
            |list| self.0.committed_offsets(list, REQUEST_TIMEOUT),
            |entry| {
                Ok(match entry.offset() {
                    Offset::Offset(offset) => {
                        Some(Committed { offset, metadata: entry.metadata().to_owned() })
                    }
                    _ => None,
                })
            },
        )
    }

    /// In the order of `partitions`.
    pub fn ends(&self, partitions: &[TopicPartition], end: End) -> Result<Vec<i64>> {
        let end = match end {
            End::Earliest => Offset::Beginning,
            End::Latest => Offset::End,
        };
        ask(
            partitions,
            end,
            |list| self.0.offsets_for_times(list, REQUEST_TIMEOUT),
            |entry| match entry.offset() {
                Offset::Offset(offset) => Ok(offset),
                _ => bail!("the broker gave no offset for {}", topic_partition(entry)),
            },
        )
    }

    pub fn partitions(&self, topic: &str) -> Result<Vec<TopicPartition>> {
        let metadata = self.0.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
        let ids = metadata
            .topics()
            .iter()
            .flat_map(|topic| topic.partitions())
            .map(|partition| partition.id());
        Ok(ids.map(|partition| TopicPartition { topic: topic.to_owned(), partition }).collect())
    }

    /// For each topic that is new to the group, commits the ends of all its partitions at once. So a
    /// partition with no commit later on was added since, and is read from its beginning.
    pub fn anchor_at_latest(&self, topics: &BTreeSet<String>) -> Result<()> {
        for topic in topics {
            let all = self.partitions(topic)?;
            ensure!(!all.is_empty(), "the topic {topic} has no partitions");
            let is_new = || Ok::<_, anyhow::Error>(self.without_commit(&all)?.len() == all.len());
            if is_new()? {
                let ends = self.ends(&all, End::Latest)?;
                // If another member anchors after this check, these ends are from before its readiness.
                if is_new()? {
                    self.commit(all.into_iter().zip(ends.into_iter().map(Committed::at)))?;
                }
            }
        }
        Ok(())
    }

    /// Commits the beginning of each of these partitions that has no commit.
    pub fn anchor_at_earliest(&self, partitions: &[TopicPartition]) -> Result<()> {
        self.commit_beginnings(&self.without_commit(partitions)?)
    }

    pub fn commit_beginnings(&self, partitions: &[TopicPartition]) -> Result<()> {
        if partitions.is_empty() {
            return Ok(());
        }
        let beginnings = self.ends(partitions, End::Earliest)?;
        self.commit(partitions.iter().cloned().zip(beginnings.into_iter().map(Committed::at)))
    }

    /// Those of `topics` that the login may not read. A commit needs the same ACL as a fetch, and the
    /// broker checks that first, so one to a partition that cannot exist asks and changes nothing.
    pub fn unreadable(&self, topics: BTreeSet<String>) -> Result<BTreeSet<String>> {
        let mut denied = BTreeSet::new();
        for topic in topics {
            let nowhere = TopicPartition { topic, partition: i32::MAX };
            let list = partition_list([&nowhere], Offset::Offset(0))?;
            let Err(error) = self.0.commit(&list, CommitMode::Sync) else { continue };
            match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::TopicAuthorizationFailed) => denied.extend([nowhere.topic]),
                Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                _ => bail!(error),
            }
        }
        Ok(denied)
    }

    #[allow(unsafe_code)]
    pub fn is_member(&self) -> bool {
        use rdkafka::bindings::{
            rd_kafka_consumer_group_metadata as read,
            rd_kafka_consumer_group_metadata_destroy as destroy,
            rd_kafka_consumer_group_metadata_generation_id as generation,
        };
        // SAFETY: the handle lives as long as `self`. The metadata is ours: checked, read and freed once.
        unsafe {
            let metadata = read(self.0.client().native_ptr());
            if metadata.is_null() {
                return false;
            }
            let generation = generation(metadata);
            destroy(metadata);
            generation > 0
        }
    }

    fn without_commit(&self, partitions: &[TopicPartition]) -> Result<Vec<TopicPartition>> {
        let committed = partitions.iter().zip(self.committed(partitions)?);
        Ok(committed
            .filter(|(_, committed)| committed.is_none())
            .map(|(at, _)| at.clone())
            .collect())
    }
}

fn ask<T>(
    partitions: &[TopicPartition],
    offset: Offset,
    request: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
    read: impl Fn(&TopicPartitionListElem<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let answer = request(partition_list(partitions, offset)?).map_err(explain)?;
    let read = |at: &TopicPartition| {
        let entry = answer
            .find_partition(&at.topic, at.partition)
            .with_context(|| format!("no answer for {at}"))?;
        entry.error().map_err(explain).with_context(|| at.to_string())?;
        read(&entry)
    };
    partitions.iter().map(read).collect()
}

fn explain(error: KafkaError) -> Error {
    denial_to_reader(&error).map_or(error.into(), Error::msg)
}

pub(super) fn partition_list<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
    offset: Offset,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for at in partitions {
        list.add_partition(&at.topic, at.partition).set_offset(offset)?;
    }
    Ok(list)
}

pub(super) fn topic_partition(entry: &TopicPartitionListElem<'_>) -> TopicPartition {
    TopicPartition { topic: entry.topic().to_owned(), partition: entry.partition() }
}
