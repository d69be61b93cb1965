//! Many rows of one key in one round trip, where a key's rows cannot land with a gap among them.
//!
//! A broker takes a producer's batch only right after the one before it. That needs three things:
//! the rows share a partition; the broker knows the producer there, which the key's first row sees
//! to; and the client never gives up on a record and goes on, which a gapless one does not. At any
//! trouble the client is closed, and the rows that are left go in waves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use tracing::debug;

use super::outgoing::Outgoing;
use crate::kafka::{Cluster, Producer, Role, TopicSpec};

/// With fewer rows of each key, waves are as quick.
const MIN_RUN: usize = 8;
const PATIENCE: Duration = Duration::from_secs(2);
const REST: Duration = Duration::from_secs(10);

pub struct Express {
    cluster: Arc<Cluster>,
    /// Opened on first use, with the topics that it has met.
    line: Option<(Producer, HashSet<String>)>,
    rests_until: Instant,
}

impl Express {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, line: None, rests_until: Instant::now() }
    }

    /// Sends each lane's leading rows, as far as they are `free` and have one topic. Returns the
    /// sequences of those that were acknowledged. Others may have landed too, but none past a gap.
    pub async fn send(
        &mut self,
        rows: &[Outgoing],
        is_free: impl Fn(&Outgoing) -> bool,
    ) -> Vec<i64> {
        let mut sent = Vec::new();
        if Instant::now() < self.rests_until || self.cluster.is_in_process() {
            return sent;
        }
        let Some(steps) = steps(rows, is_free) else { return sent };
        let result = tokio::time::timeout(PATIENCE, self.send_steps(steps, &mut sent)).await;
        if let Err(error) = result.context("no answer").flatten() {
            debug!(error = format!("{error:#}"), "hot keys go one row at a time for a while");
            self.rests_until = Instant::now() + REST;
            let line = self.line.take();
            tokio::task::spawn_blocking(move || drop(line));
        }
        sent
    }

    async fn send_steps(&mut self, steps: [Vec<&Outgoing>; 2], sent: &mut Vec<i64>) -> Result<()> {
        let (producer, topics) = match &mut self.line {
            Some(line) => line,
            none => none
                .insert((Producer::open(self.cluster.clone(), Role::Gapless)?, HashSet::default())),
        };
        for step in steps {
            let mut on_their_way = Vec::with_capacity(step.len());
            for row in step {
                let (topic, record) = row.content.as_ref().ok().context("a dead row")?;
                if !topics.contains(topic) {
                    producer.ensure_topic(&TopicSpec::events(topic)).await?;
                    topics.insert(topic.clone());
                }
                on_their_way.push((row.sequence, producer.send(topic, record).await?));
            }
            for (sequence, acknowledgement) in on_their_way {
                producer.acknowledged(acknowledgement).await?;
                sent.push(sequence);
            }
        }
        Ok(())
    }
}

/// Each lane's first row, and then the rest of its run. None if no run is long.
fn steps(rows: &[Outgoing], is_free: impl Fn(&Outgoing) -> bool) -> Option<[Vec<&Outgoing>; 2]> {
    // Per lane: its run's topic, or none once the run has ended, and its length.
    let mut runs: HashMap<&str, (Option<&str>, usize)> = HashMap::default();
    let mut steps = [Vec::new(), Vec::new()];
    for row in rows {
        let own = row.topic().filter(|_| is_free(row));
        let (topic, length) = runs.entry(&row.lane).or_insert((own, 0));
        *topic = topic.filter(|topic| own == Some(topic));
        if topic.is_some() {
            steps[usize::from(*length > 0)].push(row);
            *length += 1;
        }
    }
    runs.values().any(|(_, length)| *length >= MIN_RUN).then_some(steps)
}
