//! Copies a context's dead letters back to it: copy, await, then commit the progress.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_core::formats::Outbound;
use berth_core::record::{Received, TopicPartition};
use berth_core::replay::{Filter, Finding};
use berth_core::{dead_letter, names};
use tracing::warn;

use super::shelf::{self, LEAVE_TIMEOUT, Left, MAX_SILENCE, Request, Shelf};
use crate::config::Identity;
use crate::kafka::{Acknowledgement, Committed, Consumer, Presence, Producer, Rebalance, Role};

/// A batch ends with the record that passes this, so nothing follows a large one that is refused.
const BATCH_BYTES: usize = 512 << 10;
/// Or after this long, which is about what a replay at a low rate repeats if it is killed.
const BATCH_TIME: Duration = Duration::from_secs(1);
/// Kafka's default `offset.metadata.max.bytes`, less room for one more filter.
const MAX_METADATA_BYTES: usize = 3_600;

/// How often a replay may find that another has joined its group at the same moment.
const MAX_CLASHES: u32 = 10;
const TURN_POLL: Duration = Duration::from_millis(250);

/// How one stay in the group ended.
#[derive(PartialEq)]
enum Stay {
    Done,
    /// Another member got some partitions, whose letters its filter may not take.
    Clashed,
}

/// A record that has been read, and its copy if it has one.
struct Read {
    from: TopicPartition,
    offset: i64,
    finding: Finding,
    copy: Option<Acknowledgement>,
}

pub struct Replay<'a> {
    /// Acknowledged copies, also after an error.
    pub replayed: u64,
    producer: &'a Producer,
    request: &'a Request,
    /// Between two copies, at the least.
    spacing: Duration,
    next_copy_at: Instant,
    batch: Vec<Read>,
    batch_bytes: usize,
    batch_started: Instant,
    /// The partitions whose progress was found to have room for this batch.
    have_room: BTreeSet<TopicPartition>,
    sent: u64,
}

impl<'a> Replay<'a> {
    pub fn new(producer: &'a Producer, request: &'a Request, rate: Option<NonZeroU32>) -> Self {
        Self {
            replayed: 0,
            producer,
            request,
            spacing: rate.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.get()),
            next_copy_at: Instant::now(),
            batch: vec![],
            batch_bytes: 0,
            batch_started: Instant::now(),
            have_room: BTreeSet::new(),
            sent: 0,
        }
    }

    /// Blocks its thread. `progress` is told the records to read in all, and how many are left.
    pub async fn run(&mut self, progress: impl Fn(u64, u64)) -> Result<Left> {
        // Being a member keeps two replays at once from both copying a record.
        let (cluster, group) =
            (&self.producer.cluster, names::replay_group(&self.request.context.group));
        let mut shelf = None;
        for _ in 0..MAX_CLASHES {
            let consumer = Consumer::open(cluster, Role::Replayer, &group, || ())?;
            let stay = async {
                let shelf = match &mut shelf {
                    Some(shelf) => shelf,
                    none => none.insert(Shelf::open(self.request, &consumer)?),
                };
                if shelf.total == 0 {
                    return Ok(Stay::Done);
                }
                self.await_turn(&consumer, &group)?;
                let stay = self.copy(&consumer, shelf, &progress).await;
                let saved = self.checkpoint(&consumer, shelf).await;
                stay.and_then(|stay| saved.map(|()| stay))
            };
            let stay = stay.await;
            consumer.close(Instant::now() + LEAVE_TIMEOUT);
            if stay? == Stay::Done {
                return Ok(shelf.map(|shelf| shelf.left).unwrap_or_default());
            }
            // So that the two do not come back within one rebalance.
            std::thread::sleep(Duration::from_millis(
                uuid::Uuid::now_v7().as_u128() as u64 % 6_000,
            ));
        }
        bail!("another member of the group {group} keeps taking some of its partitions")
    }

    /// If Kafka does not tell, it goes ahead: a clash shows in the assignment.
    fn await_turn(&self, consumer: &Consumer, group: &str) -> Result<()> {
        let mut has_told = false;
        while !self.producer.cluster.is_in_process()
            && consumer.offsets().presence(group).is_ok_and(|it| it == Presence::Busy)
        {
            if !std::mem::replace(&mut has_told, true) {
                warn!(group, "waiting for another replay to end");
            }
            self.ensure_wanted()?;
            std::thread::sleep(TURN_POLL);
        }
        Ok(())
    }

    fn ensure_wanted(&self) -> Result<()> {
        ensure!(
            !self.request.interrupted.is_cancelled(),
            "interrupted; the next replay goes on from here"
        );
        Ok(())
    }

    async fn copy(
        &mut self,
        consumer: &Consumer,
        shelf: &mut Shelf<'_>,
        progress: impl Fn(u64, u64),
    ) -> Result<Stay> {
        consumer.subscribe(&self.request.dead_topics)?;
        let (total, mut is_assigned, mut last_heard) = (shelf.total, false, Instant::now());
        while Some(self.sent) != self.request.limit && !(is_assigned && shelf.unread() == 0) {
            ensure!(
                last_heard.elapsed() < MAX_SILENCE,
                "the brokers sent nothing for {MAX_SILENCE:?}"
            );
            self.ensure_wanted()?;
            let polled = shelf::poll(consumer)?;
            let is_idle = polled.is_none();
            if let Some((from, received)) = polled {
                self.take(shelf, from, &received).await?;
                last_heard = Instant::now();
            }
            if is_idle
                || self.batch_bytes >= BATCH_BYTES
                || last_heard > self.batch_started + BATCH_TIME
            {
                self.checkpoint(consumer, shelf).await?;
                shelf.skip_gaps(consumer)?;
                progress(total, if is_assigned { shelf.unread() } else { total });
            }
            if let Some(rebalance) = consumer.rebalance() {
                self.checkpoint(consumer, shelf).await?;
                is_assigned = matches!(rebalance, Rebalance::Assign(_));
                match rebalance {
                    Rebalance::Assign(some) if !shelf.is_within(&some) => return Ok(Stay::Clashed),
                    Rebalance::Assign(partitions) => shelf.hold(consumer, &partitions)?,
                    Rebalance::Revoke(_) | Rebalance::Lose(_) => shelf.partitions.clear(),
                }
                consumer.answer_rebalance()?;
                last_heard = Instant::now();
            }
        }
        Ok(Stay::Done)
    }

    async fn take(
        &mut self,
        shelf: &mut Shelf<'_>,
        from: TopicPartition,
        received: &Received,
    ) -> Result<()> {
        let Some((_, finding)) = shelf.take(&from, received)? else { return Ok(()) };
        let (Received { offset, record, .. }, mut copy) = (received, None);
        if finding == Finding::Wanted {
            let (partition, filter) = (&shelf.partitions[&from], &self.request.filter);
            // A batch adds one mark to the progress, or one offset, as a letter asked for by id ends it.
            if *filter != Filter::default() && self.have_room.insert(from.clone()) {
                ensure!(
                    partition.cursor.metadata().len() < MAX_METADATA_BYTES,
                    "too many dead letters have been replayed apart from the rest; replay once with no filter"
                );
            }
            if !filter.ids.is_empty() {
                self.batch_bytes = BATCH_BYTES;
            }
            self.pace();
            let (Identity { group, routes, .. }, source) =
                (&*self.request.context, &partition.decoder.topic);
            let outbound = Outbound {
                topic: routes.replay_destination(group, source),
                record: dead_letter::replay_copy(received, group),
                timestamp_ms: None,
            };
            let sent = self.producer.send(&outbound).await;
            copy = Some(sent.with_context(|| format!("cannot copy {from}/{offset}"))?);
            self.sent += 1;
        }
        self.batch_bytes += record.size_bytes();
        self.batch.push(Read { from, offset: *offset, finding, copy });
        Ok(())
    }

    fn pace(&mut self) {
        /// Timers are coarser than a high rate's spacing, so this much of a delay is made up for.
        const SLACK: Duration = Duration::from_millis(20);
        if !self.spacing.is_zero() {
            std::thread::sleep(self.next_copy_at.saturating_duration_since(Instant::now()));
            self.next_copy_at = self.next_copy_at.max(Instant::now() - SLACK) + self.spacing;
        }
    }

    /// Commits each partition's progress up to its first copy that was not acknowledged.
    async fn checkpoint(&mut self, consumer: &Consumer, shelf: &mut Shelf<'_>) -> Result<()> {
        let (mut moved, mut failed, mut result) = (BTreeSet::new(), BTreeSet::new(), Ok(()));
        for Read { from, offset, finding, copy } in std::mem::take(&mut self.batch) {
            if let Some(acknowledgement) = copy {
                let answer = self.producer.acknowledged(acknowledgement).await;
                self.replayed += u64::from(answer.is_ok());
                failed.extend(answer.is_err().then(|| from.clone()));
                result = result.and(answer.with_context(|| format!("cannot copy {from}/{offset}")));
            }
            if let Some(partition) =
                shelf.partitions.get_mut(&from).filter(|_| !failed.contains(&from))
            {
                partition.cursor.advance(&self.request.filter, offset, finding);
                moved.extend((finding != Finding::Left).then_some(from));
            }
        }
        if !moved.is_empty() {
            let progress = moved.into_iter().map(|at| {
                let cursor = &shelf.partitions[&at].cursor;
                (at, Committed { offset: cursor.offset, metadata: cursor.metadata() })
            });
            consumer
                .offsets()
                .commit(progress)
                .context("cannot save the progress, so the next replay repeats the last copies")?;
        }
        (self.batch_bytes, self.batch_started) = (0, Instant::now());
        self.have_room.clear();
        result
    }
}
