//! The partitions of a context's dead topics, as one reading of them sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_core::dead_letter::Letter;
use berth_core::formats::Decoder;
use berth_core::names;
use berth_core::record::{Received, TopicPartition};
use berth_core::replay::{Cursor, Filter, Finding};
use tokio_util::sync::CancellationToken;

use crate::config::Identity;
use crate::kafka::{Committed, Consumer, End};

const POLL: Duration = Duration::from_millis(20);
/// Longer than a crashed replay keeps its place in the group.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(45);
pub(super) const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_NAMES_SEEN: usize = 50;

pub struct Request {
    pub context: Arc<Identity>,
    pub dead_topics: BTreeSet<String>,
    pub filter: Filter,
    pub limit: Option<u64>,
    /// A letter that is wanted and older than this ends the reading.
    pub max_age: Option<Duration>,
    pub interrupted: CancellationToken,
}

/// The types and codes of the letters that the filter left, for someone who mistyped theirs.
#[derive(Default)]
pub struct Left {
    pub types: BTreeSet<String>,
    pub codes: BTreeSet<String>,
}

pub(super) struct Partition {
    pub cursor: Cursor,
    /// Of the topic that its letters came from.
    pub decoder: Decoder,
    /// The next offset to read.
    pub position: i64,
    /// The end that was seen at the start.
    pub end: i64,
}

pub(super) struct Shelf<'a> {
    request: &'a Request,
    ends: BTreeMap<TopicPartition, i64>,
    /// Those that are being read.
    pub partitions: BTreeMap<TopicPartition, Partition>,
    pub left: Left,
    /// The records that there were to read at the start.
    pub total: u64,
}

impl<'a> Shelf<'a> {
    /// With every partition, each from its first letter that waits.
    pub fn open(request: &'a Request, consumer: &Consumer) -> Result<Self> {
        Self::look_up(request, consumer).map_err(|error| consumer.explain(error))
    }

    fn look_up(request: &'a Request, consumer: &Consumer) -> Result<Self> {
        let mut all = Vec::new();
        for topic in &request.dead_topics {
            all.extend(consumer.offsets().partitions(topic)?);
        }
        let ends = all.iter().cloned().zip(consumer.offsets().ends(&all, End::Latest)?).collect();
        let mut shelf =
            Self { request, ends, partitions: BTreeMap::new(), left: Left::default(), total: 0 };
        shelf.hold(consumer, &all)?;
        Ok(Self { total: shelf.unread(), ..shelf })
    }

    pub fn is_within(&self, partitions: &[TopicPartition]) -> bool {
        self.ends.keys().all(|at| partitions.contains(at))
    }

    /// These partitions alone, as their progress stands now.
    pub fn hold(&mut self, consumer: &Consumer, partitions: &[TopicPartition]) -> Result<()> {
        let (offsets, context) = (consumer.offsets(), &self.request.context);
        let starts = offsets.committed(partitions)?.into_iter();
        let starts = starts.zip(offsets.ends(partitions, End::Earliest)?);
        self.partitions.clear();
        for (at, (committed, earliest)) in partitions.iter().zip(starts) {
            let Committed { offset, metadata } = committed.unwrap_or_default();
            let source =
                names::source_topic(&context.group, &at.topic).context("not a dead topic")?;
            let partition = Partition {
                cursor: Cursor::new(offset.max(earliest), &metadata),
                decoder: context.routes.decoder(source),
                position: offset.max(earliest),
                end: self.ends.get(at).copied().unwrap_or(0),
            };
            self.partitions.insert(at.clone(), partition);
        }
        Ok(())
    }

    /// None for a record that came after the start, or is another group's.
    pub fn take<'r>(
        &'r mut self,
        at: &'r TopicPartition,
        received: &'r Received,
    ) -> Result<Option<(Letter<'r>, Finding)>> {
        let Some(partition) = self.partitions.get_mut(at) else { return Ok(None) };
        partition.position = received.offset + 1;
        if received.offset >= partition.end {
            return Ok(None);
        }
        let Request { context, filter, max_age, .. } = self.request;
        let letter = Letter::read(received, at, &partition.decoder);
        if !letter.is_from(&partition.decoder.topic, &context.group) {
            return Ok(None);
        }
        let finding = partition.cursor.judge(filter, received.offset, &letter);
        if finding == Finding::Left {
            letter.types().for_each(|name| note(&mut self.left.types, name));
            letter.code.into_iter().for_each(|code| note(&mut self.left.codes, code));
        }
        if let (Finding::Wanted, Some(max_age), Some(died_ms)) =
            (finding, max_age, letter.first_died_ms)
            && i128::from(jiff::Timestamp::now().as_millisecond()) - i128::from(died_ms)
                > max_age.as_millis() as i128
        {
            bail!(
                "{at}/{} is older than `inbox_retention` ({}), so it may have been handled or replayed already; --since leaves it out, and --force replays it",
                received.offset,
                humantime::format_duration(*max_age)
            );
        }
        Ok(Some((letter, finding)))
    }

    /// A partition may end in transaction markers, which are never delivered.
    pub fn skip_gaps(&mut self, consumer: &Consumer) -> Result<()> {
        for (at, position) in consumer.positions()? {
            if let Some(partition) = self.partitions.get_mut(&at) {
                partition.position = partition.position.max(position);
            }
        }
        Ok(())
    }

    pub fn unread(&self) -> u64 {
        self.partitions.values().map(|it| (it.end - it.position).max(0) as u64).sum()
    }
}

/// The next record, if one comes within [`POLL`].
pub(super) fn poll(consumer: &Consumer) -> Result<Option<(TopicPartition, Received)>> {
    Ok(consumer.poll(POLL)?.map(|fetched| (fetched.at(), fetched.to_received())))
}

fn note(names: &mut BTreeSet<String>, name: &str) {
    if names.len() < MAX_NAMES_SEEN && !names.contains(name) {
        names.insert(name.to_owned());
    }
}
