//! What Kafka knows of each context: its lag, and its dead letters. It needs no host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_core::names;
use berth_core::record::TopicPartition;
use berth_core::replay::Cursor;

use super::census::{Census, Unreplayed};
use crate::config::Identity;
use crate::kafka::{Cluster, Committed, Consumer, End, Role};

/// For each topic, whether each of its partitions has a leader.
pub type Leaders = BTreeMap<String, Vec<bool>>;

pub struct Interest {
    pub context: Arc<Identity>,
    /// None if its database does not tell. Then those that it has dead topics for stand in.
    pub topics: Option<BTreeSet<String>>,
}

#[derive(Default)]
pub struct Backlog {
    pub topics: BTreeSet<String>,
    /// None if they could not be read.
    pub positions: Option<BTreeMap<TopicPartition, Position>>,
    /// By the topic that they came from, and by code. No code is for those that were not read.
    pub dead: Option<BTreeMap<String, BTreeMap<Option<String>, u64>>>,
    pub dead_example: Option<String>,
    pub missing_topics: Vec<String>,
    pub leaderless: Vec<TopicPartition>,
    pub topic_fault: Option<String>,
    pub group_fault: Option<String>,
}

pub struct Position {
    pub earliest: i64,
    pub committed: Option<i64>,
    pub end: i64,
    pub lag: u64,
}

/// Keeps its connections, and what it has read of dead topics, from one look to the next.
pub struct Inspector {
    cluster: Arc<Cluster>,
    /// It joins no group, and commits nothing.
    consumer: Option<Consumer>,
    census: Census,
}

impl Inspector {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, consumer: None, census: Census::default() }
    }

    /// It blocks. The backlogs are in the order of `interests`.
    pub fn look(&mut self, leaders: &Leaders, interests: &[Interest]) -> Vec<Backlog> {
        let (mut backlogs, mut groups) = (Vec::new(), Vec::new());
        for Interest { context, topics } in interests {
            let (backlog, live, dead) = sort_out(leaders, context, topics.as_ref());
            backlogs.push(backlog);
            groups.extend([
                (context.group.clone(), live),
                (names::replay_group(&context.group), dead),
            ]);
        }
        if let Err(error) = self.measure(interests, &groups, &mut backlogs) {
            // A new client has no stale idea of the leaders.
            self.close();
            backlogs
                .iter_mut()
                .for_each(|backlog| backlog.topic_fault = Some(format!("{error:#}")));
        }
        backlogs
    }

    /// `groups` has each context's own group and then its replay group.
    fn measure(
        &mut self,
        interests: &[Interest],
        groups: &[(String, Vec<TopicPartition>)],
        backlogs: &mut [Backlog],
    ) -> Result<()> {
        // A name that berth's role is allowed to use.
        let Some((own_name, _)) = groups.get(1) else { return Ok(()) };
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            none => none.insert(Consumer::open(&self.cluster, Role::Replayer, own_name, || ())?),
        };
        let offsets = consumer.offsets();
        let all = BTreeSet::from_iter(groups.iter().flat_map(|(_, partitions)| partitions));
        let all = Vec::from_iter(all.into_iter().cloned());
        let bounds =
            |end| offsets.ends(&all, end).map(|found| BTreeMap::from_iter(all.iter().zip(found)));
        // In this order, a commit that moves meanwhile still lies between the two ends.
        let earliest = bounds(End::Earliest)?;
        let mut commits = offsets.committed_by(groups).into_iter();
        let latest = bounds(End::Latest)?;

        let mut unreplayed = Vec::new();
        for ((interest, backlog), pair) in
            interests.iter().zip(&mut *backlogs).zip(groups.chunks(2))
        {
            let [live, dead] = [&pair[0], &pair[1]].map(|(group, partitions)| {
                let refused = |error: &_| backlog.group_fault = Some(format!("{group}: {error:#}"));
                Some((partitions, commits.next()?.inspect_err(refused).ok()?))
            });
            backlog.positions = live.map(|(partitions, commits)| {
                let position = |at: &TopicPartition| {
                    let (earliest, end) = (earliest[at], latest[at]);
                    let committed = commits.get(at).map(|committed| committed.offset);
                    let is_new = !commits.keys().any(|other| other.topic == at.topic);
                    let start = match committed {
                        None if is_new && interest.context.settings.starts_at_latest() => end,
                        // The consumer starts over from an offset that the topic does not have.
                        _ => committed
                            .filter(|offset| (earliest..=end).contains(offset))
                            .unwrap_or(earliest),
                    };
                    (
                        at.clone(),
                        Position { earliest, committed, end, lag: (end - start).max(0) as u64 },
                    )
                };
                partitions.iter().map(position).collect()
            });
            backlog.dead = dead.as_ref().map(|_| BTreeMap::new());
            for (partitions, commits) in dead.iter() {
                unreplayed.extend(partitions.iter().map(|at| {
                    let Committed { offset, metadata } =
                        commits.get(at).cloned().unwrap_or_default();
                    let cursor = Cursor::new(offset.max(earliest[at]), &metadata);
                    Unreplayed {
                        context: interest.context.clone(),
                        at: at.clone(),
                        cursor,
                        end: latest[at],
                    }
                }));
            }
        }

        self.census.update(consumer, unreplayed)?;
        for (interest, backlog) in interests.iter().zip(backlogs) {
            backlog.dead = backlog.dead.take().map(|_| self.census.of(&interest.context.name));
            backlog.dead_example = self.census.example(&interest.context.name);
        }
        Ok(())
    }

    fn close(&mut self) {
        if let Some(consumer) = self.consumer.take() {
            std::thread::spawn(|| consumer.close(Instant::now() + Duration::from_secs(1)));
        }
    }
}

impl Drop for Inspector {
    fn drop(&mut self) {
        self.close();
    }
}

/// What the list of topics alone shows, and the partitions to ask about: the context's, and its dead ones.
fn sort_out(
    leaders: &Leaders,
    context: &Identity,
    topics: Option<&BTreeSet<String>>,
) -> (Backlog, Vec<TopicPartition>, Vec<TopicPartition>) {
    let group = &context.group;
    // From the cluster, so that dead letters count also where no handler reads their topic today.
    let sources = leaders.keys().filter_map(|topic| names::source_topic(group, topic));
    let sources =
        BTreeSet::from_iter(sources.filter(|it| leaders.contains_key(*it)).map(str::to_owned));
    let guessed = || {
        let replays = sources.iter().filter_map(|topic| context.routes.replay_topic(group, topic));
        replays.chain(sources.iter().cloned()).collect()
    };
    let mut backlog =
        Backlog { topics: topics.cloned().unwrap_or_else(guessed), ..Backlog::default() };
    let dead_topic = |topic: &String| names::dead_topic(group, context.source_of(topic));
    let dead_topics = BTreeSet::from_iter(sources.union(&backlog.topics).map(dead_topic));

    let [live, dead] = [backlog.topics.clone(), dead_topics].map(|topics| {
        let mut led = Vec::new();
        for topic in topics {
            for (partition, is_led) in (0..).zip(leaders.get(&topic).into_iter().flatten()) {
                let list = if *is_led { &mut led } else { &mut backlog.leaderless };
                list.push(TopicPartition { topic: topic.clone(), partition });
            }
            if !leaders.contains_key(&topic) {
                backlog.missing_topics.push(topic);
            }
        }
        led
    });
    (backlog, live, dead)
}
