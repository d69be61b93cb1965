//! Copies a context's dead letters back to their topics: copy, await, then commit the progress.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_core::formats::Outbound;
use berth_core::pattern::TypePattern;
use berth_core::record::{Received, TopicPartition};
use berth_core::replay::Cursor;
use berth_core::routes::Routes;
use berth_core::{dead_letter, names};
use tokio_util::sync::CancellationToken;

use crate::kafka::{Acknowledgement, Committed, Consumer, End, Producer, Rebalance, Role};

/// A batch ends with the record that passes this, so nothing follows a large one that is refused.
const BATCH_BYTES: usize = 512 << 10;
/// Kafka's default `offset.metadata.max.bytes`, less room for one more type.
const MAX_METADATA_BYTES: usize = 3_700;
const POLL: Duration = Duration::from_millis(20);
/// Longer than a crashed replay keeps its place in the group.
const MAX_SILENCE: Duration = Duration::from_secs(45);

pub struct Request {
    pub group: String,
    pub routes: std::sync::Arc<Routes>,
    pub types: Option<TypePattern>,
    pub limit: Option<u64>,
    /// A dead letter older than this ends the replay.
    pub max_age: Option<Duration>,
    pub interrupted: CancellationToken,
}

struct Partition {
    cursor: Cursor,
    /// The next offset to read.
    position: i64,
    /// The end that was seen at the start.
    end: i64,
}

/// A record that has been read, and its copy if it has one.
struct Read {
    from: TopicPartition,
    offset: i64,
    copy: Option<Acknowledgement>,
}

pub struct Replay<'a> {
    /// Acknowledged copies, also after an error.
    pub replayed: u64,
    producer: &'a Producer,
    request: Request,
    ends: BTreeMap<TopicPartition, i64>,
    owned: BTreeMap<TopicPartition, Partition>,
    batch: Vec<Read>,
    batch_bytes: usize,
    sent: u64,
}

impl<'a> Replay<'a> {
    pub fn new(producer: &'a Producer, request: Request) -> Self {
        Self {
            replayed: 0,
            producer,
            request,
            ends: BTreeMap::new(),
            owned: BTreeMap::new(),
            batch: vec![],
            batch_bytes: 0,
            sent: 0,
        }
    }

    /// Blocks its thread. `progress` is told the records to read in all, and how many are left.
    pub async fn run(
        &mut self,
        dead_topics: &BTreeSet<String>,
        progress: impl Fn(u64, u64),
    ) -> Result<()> {
        // Being a member keeps two replays at once from both copying a record.
        let consumer = Consumer::open(
            &self.producer.cluster,
            Role::Replayer,
            &names::replay_group(&self.request.group),
            || (),
        )?;
        let copied = self.copy(&consumer, dead_topics, progress).await;
        let committed = self.checkpoint(&consumer).await;
        consumer.close(Instant::now() + Duration::from_secs(3));
        copied.and(committed)
    }

    async fn copy(
        &mut self,
        consumer: &Consumer,
        dead_topics: &BTreeSet<String>,
        progress: impl Fn(u64, u64),
    ) -> Result<()> {
        let mut all = Vec::new();
        for topic in dead_topics {
            all.extend(consumer.offsets().partitions(topic)?);
        }
        self.ends = all.iter().cloned().zip(consumer.offsets().ends(&all, End::Latest)?).collect();
        let total = unread(&self.look_up(consumer, &all)?);
        if total == 0 {
            return Ok(());
        }
        consumer.subscribe(dead_topics)?;

        let (mut is_assigned, mut last_heard) = (false, Instant::now());
        while Some(self.sent) != self.request.limit && !(is_assigned && unread(&self.owned) == 0) {
            ensure!(
                last_heard.elapsed() < MAX_SILENCE,
                "the brokers sent nothing for {MAX_SILENCE:?}"
            );
            ensure!(
                !self.request.interrupted.is_cancelled(),
                "interrupted; the next replay goes on from here"
            );
            let polled = consumer.poll(POLL)?.map(|fetched| {
                (
                    TopicPartition {
                        topic: fetched.topic().to_owned(),
                        partition: fetched.partition(),
                    },
                    fetched.to_received(),
                )
            });
            let is_idle = polled.is_none();
            if let Some((from, received)) = polled {
                self.take(from, &received).await?;
                last_heard = Instant::now();
            }
            if is_idle || self.batch_bytes >= BATCH_BYTES {
                self.checkpoint(consumer).await?;
                self.skip_gaps(consumer)?;
                progress(total, if is_assigned { unread(&self.owned) } else { total });
            }
            if let Some(rebalance) = consumer.rebalance() {
                self.checkpoint(consumer).await?;
                (self.owned, is_assigned) = match rebalance {
                    Rebalance::Assign(partitions) => (self.look_up(consumer, &partitions)?, true),
                    Rebalance::Revoke(_) | Rebalance::Lose(_) => (BTreeMap::new(), false),
                };
                consumer.answer_rebalance()?;
                last_heard = Instant::now();
            }
        }
        Ok(())
    }

    fn look_up(
        &self,
        consumer: &Consumer,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Partition>> {
        let offsets = consumer.offsets();
        let starts = offsets
            .committed(partitions)?
            .into_iter()
            .zip(offsets.ends(partitions, End::Earliest)?);
        let partition = |(at, (committed, earliest)): (
            &TopicPartition,
            (Option<Committed>, i64),
        )| {
            let Committed { offset, metadata } = committed.unwrap_or_default();
            let cursor = Cursor::new(offset.max(earliest), &metadata);
            let has_room =
                self.request.types.is_none() || cursor.metadata().len() < MAX_METADATA_BYTES;
            ensure!(
                has_room,
                "too many types have been replayed apart from the rest; replay once without --type"
            );
            Ok((
                at.clone(),
                Partition {
                    position: cursor.offset,
                    cursor,
                    end: self.ends.get(at).copied().unwrap_or(0),
                },
            ))
        };
        partitions.iter().zip(starts).map(partition).collect()
    }

    async fn take(&mut self, from: TopicPartition, received: &Received) -> Result<()> {
        let Received { offset, timestamp_ms, record } = received;
        let Some(partition) = self.owned.get_mut(&from) else { return Ok(()) };
        partition.position = offset + 1;
        if *offset >= partition.end {
            return Ok(());
        }
        let topic =
            names::source_topic(&self.request.group, &from.topic).context("not a dead topic")?;
        // `a.b.c.dead` belongs to the group `a` or to `a.b`. The header tells which.
        let Request { group, routes, .. } = &self.request;
        let is_ours = dead_letter::source_topic(record)
            .is_none_or(|source| routes.source_of(group, source) == topic);
        let decoder = routes.decoder(topic);
        let events = decoder.decode(received, &from).ok();
        let event_type =
            &Vec::from_iter(events.iter().flat_map(|it| it.iter()).map(|it| &*it.event_type));
        let mut copy = None;
        if is_ours && partition.cursor.wants(self.request.types.as_ref(), *offset, event_type) {
            let age_ms = timestamp_ms.map_or(0, |died_ms| {
                jiff::Timestamp::now().as_millisecond().saturating_sub(died_ms)
            });
            if let Some(max_age) = self
                .request
                .max_age
                .filter(|max_age| i128::from(age_ms) > max_age.as_millis() as i128)
            {
                bail!(
                    "{from}/{offset} is older than `inbox_retention` ({}), so it may have been handled or replayed already; --force replays it",
                    humantime::format_duration(max_age)
                );
            }
            let sent = self
                .producer
                .send(&Outbound {
                    topic: routes.replay_topic(group, topic).unwrap_or(topic.to_owned()),
                    record: dead_letter::replay_copy(record, group),
                    timestamp_ms: None,
                })
                .await;
            copy = Some(sent.with_context(|| format!("cannot copy {from}/{offset}"))?);
            self.sent += 1;
        }
        self.batch_bytes += record.size_bytes();
        self.batch.push(Read { from: from.clone(), offset: *offset, copy });
        Ok(())
    }

    /// Commits each partition's progress up to its first copy that was not acknowledged.
    async fn checkpoint(&mut self, consumer: &Consumer) -> Result<()> {
        let (mut moved, mut failed, mut result) = (BTreeSet::new(), BTreeSet::new(), Ok(()));
        self.batch_bytes = 0;
        for Read { from, offset, copy } in std::mem::take(&mut self.batch) {
            if let Some(acknowledgement) = copy {
                let answer = self.producer.acknowledged(acknowledgement).await;
                self.replayed += u64::from(answer.is_ok());
                failed.extend(answer.is_err().then(|| from.clone()));
                result = result.and(answer.with_context(|| format!("cannot copy {from}/{offset}")));
            }
            if let Some(partition) = self.owned.get_mut(&from).filter(|_| !failed.contains(&from)) {
                partition.cursor.advance(self.request.types.as_ref(), offset + 1);
                moved.insert(from);
            }
        }
        if !moved.is_empty() {
            let progress = moved.into_iter().map(|at| {
                let cursor = &self.owned[&at].cursor;
                (at, Committed { offset: cursor.offset, metadata: cursor.metadata() })
            });
            consumer
                .offsets()
                .commit(progress)
                .context("cannot save the progress, so the next replay repeats the last copies")?;
        }
        result
    }

    /// A partition may end in transaction markers, which are never delivered.
    fn skip_gaps(&mut self, consumer: &Consumer) -> Result<()> {
        for (at, position) in consumer.positions()? {
            if let Some(partition) = self.owned.get_mut(&at) {
                partition.position = partition.position.max(position);
            }
        }
        Ok(())
    }
}

fn unread(partitions: &BTreeMap<TopicPartition, Partition>) -> u64 {
    partitions.values().map(|partition| (partition.end - partition.position).max(0) as u64).sum()
}
