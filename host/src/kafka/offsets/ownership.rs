//! Who is in a group and owns which partition, as the coordinator of a classic group has it written down.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_core::record::TopicPartition;
use bytes::Buf;
use rdkafka::consumer::Consumer as _;

use super::{Offsets, REQUEST_TIMEOUT};

#[derive(PartialEq)]
pub enum Presence {
    /// Nobody has ever joined the group, or Kafka has forgotten it.
    Unknown,
    Idle,
    /// It has members, or some that are joining.
    Busy,
}

impl Offsets {
    pub fn presence(&self, group: &str) -> Result<Presence> {
        let answer = self.0.fetch_group_list(Some(group), REQUEST_TIMEOUT)?;
        Ok(match answer.groups().first().map(|group| group.state()) {
            Some("Empty") => Presence::Idle,
            Some("Stable" | "PreparingRebalance" | "CompletingRebalance") => Presence::Busy,
            _ => Presence::Unknown,
        })
    }

    /// Whether every partition of these topics has an owner, or is about to get one.
    pub fn all_are_owned(&self, group: &str, topics: &BTreeSet<String>) -> Result<bool> {
        let answer = self.0.fetch_group_list(Some(group), REQUEST_TIMEOUT)?;
        let group = answer.groups().first().context("no such group")?;
        if group.state() != "Stable" {
            return Ok(true);
        }
        let mut owned = BTreeSet::new();
        for assignment in group.members().iter().filter_map(|member| member.assignment()) {
            owned.extend(partitions_in(assignment).unwrap_or_default());
        }
        for topic in topics {
            if !self.partitions(topic)?.iter().all(|partition| owned.contains(partition)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Every version of the consumer protocol's assignment begins with this list.
fn partitions_in(mut assignment: &[u8]) -> Option<Vec<TopicPartition>> {
    let (_version, mut partitions) = (assignment.try_get_i16().ok()?, Vec::new());
    for _ in 0..assignment.try_get_i32().ok()? {
        let length = assignment.try_get_u16().ok()?;
        let topic = str::from_utf8(assignment.split_off(..usize::from(length))?).ok()?;
        for _ in 0..assignment.try_get_i32().ok()? {
            let partition = assignment.try_get_i32().ok()?;
            partitions.push(TopicPartition { topic: topic.to_owned(), partition });
        }
    }
    Some(partitions)
}
