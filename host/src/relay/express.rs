//! Many rows of one key in one round trip, where a key's rows cannot land with a gap among them.
//!
//! A broker takes a producer's batch only right after the one before it. That needs three things:
//! the rows share a partition; the broker knows the producer there, which the key's first row sees
//! to; and the client never gives up on a record and goes on, which a gapless one does not. At any
//! trouble the client is closed, and the rows that are left go in waves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::HashSet;
use tracing::debug;

use super::lanes::Lane;
use super::outgoing::Outgoing;
use super::sender::time_batch;
use crate::kafka::{Acknowledgement, Cluster, Producer, Role, TopicSpec};

/// With fewer rows of each key, waves are as quick.
const MIN_RUN: usize = 8;
const PATIENCE: Duration = Duration::from_secs(1);
/// For a new client to connect to a topic's leaders, which it asks one partition at a time.
const WARM_UP: Duration = Duration::from_millis(250);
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

    /// Sends each hot lane's leading rows, as far as they are free and have one topic. Takes out those
    /// that were acknowledged, and returns their sequences. Others may have landed too, but none past a gap.
    pub async fn send(
        &mut self,
        lanes: &mut [Lane],
        is_free: impl Fn(&Outgoing) -> bool,
    ) -> Vec<i64> {
        let mut sent = Vec::new();
        if Instant::now() < self.rests_until || self.cluster.is_in_process() {
            return sent;
        }
        let runs = Vec::from_iter(lanes.iter().filter_map(|lane| long_run(lane, &is_free)));
        let firsts = Vec::from_iter(runs.iter().map(|run| run[0]));
        let others = Vec::from_iter(runs.iter().flat_map(|run| &run[1..]).copied());
        for step in [firsts, others].iter().filter(|step| !step.is_empty()) {
            let started = Instant::now();
            let result = self.send_step(step, &mut sent).await;
            time_batch(started);
            if let Err(error) = result {
                debug!(error = format!("{error:#}"), "hot keys go one row at a time for a while");
                self.rests_until = Instant::now() + REST;
                let line = self.line.take();
                tokio::task::spawn_blocking(move || drop(line));
                break;
            }
        }
        if !sent.is_empty() {
            let gone = HashSet::from_iter(sent.iter().copied());
            lanes.iter_mut().for_each(|lane| lane.retain(|row| !gone.contains(&row.sequence)));
        }
        sent
    }

    async fn send_step(&mut self, rows: &[&Outgoing], sent: &mut Vec<i64>) -> Result<()> {
        let (producer, topics) = match &mut self.line {
            Some(line) => line,
            none => none
                .insert((Producer::open(self.cluster.clone(), Role::Gapless)?, HashSet::default())),
        };
        for topic in rows.iter().filter_map(|row| row.topic()) {
            if !topics.contains(topic) {
                let spec = TopicSpec::events(topic);
                let ensured = producer.ensure_topic_with(&spec, WARM_UP);
                tokio::time::timeout(PATIENCE, ensured).await.context("no answer")??;
                topics.insert(topic.to_owned());
            }
        }
        let mut on_their_way: Vec<Acknowledgement> = Vec::with_capacity(rows.len());
        let exchange = async {
            for row in rows {
                let content = row.content.as_ref().ok().context("a dead row")?;
                on_their_way.push(row.send(content, producer).await?);
            }
            for acknowledgement in &mut on_their_way {
                acknowledgement.arrival().await;
            }
            Ok(())
        };
        let mut result =
            tokio::time::timeout(PATIENCE, exchange).await.context("no answer").flatten();
        for (row, mut acknowledgement) in rows.iter().zip(on_their_way) {
            if acknowledgement.has_arrived() {
                let answer = producer.acknowledged(acknowledgement).await;
                result = result.and(answer.map(|()| sent.push(row.sequence)).map_err(Into::into));
            }
        }
        result
    }
}

fn long_run(lane: &Lane, is_free: impl Fn(&Outgoing) -> bool) -> Option<Vec<&Outgoing>> {
    let topic = lane.front().filter(|_| lane.len() >= MIN_RUN)?.topic();
    let run = Vec::from_iter(lane.iter().take_while(|row| row.topic() == topic && is_free(row)));
    (run.len() >= MIN_RUN).then_some(run)
}
