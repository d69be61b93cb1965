//! One context, put together from its replicas' reports and its backlog.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_core::record::TopicPartition;

use super::backlog::{Backlog, Interest};
use super::overview::{
    Context, Emitted, Handler, Partition, Replica, Standing, Stuck, Topic, seconds_since,
};
use super::report::{ContextReport, Sighting};
use crate::config::Identity;
use crate::consume::{PartitionStatus, State, StuckRecord};
use crate::store::{Steering, Subscriptions};

/// What a context's database holds of it.
pub struct Facts<'a> {
    pub identity: Arc<Identity>,
    /// Whether that database answered.
    pub is_known: bool,
    pub replicas: Vec<(&'a Sighting, &'a ContextReport)>,
    pub recorded: Option<&'a Subscriptions>,
    pub steering: Arc<Steering>,
}

impl Facts<'_> {
    /// Running replicas know best: this command's settings may not be theirs.
    pub fn interest(&self) -> Interest {
        let mut topics =
            BTreeSet::from_iter(self.reports().flat_map(|report| report.topics.clone()));
        let (routes, group) = (&self.identity.routes, self.group());
        if topics.is_empty() {
            let types = self.recorded.into_iter().flat_map(|recorded| recorded.values()).flatten();
            topics.extend(types.flat_map(|types| routes.topics(types)).flatten());
            topics.extend(Vec::from_iter(
                topics.iter().filter_map(|topic| routes.replay_topic(&group, topic)),
            ));
        }
        Interest {
            context: Arc::new(Identity { group, ..(*self.identity).clone() }),
            topics: Some(topics).filter(|topics| self.is_known || !topics.is_empty()),
        }
    }

    pub fn describe(&self, backlog: &Backlog) -> Context {
        let dead = backlog.dead.iter().flat_map(BTreeMap::values).flatten();
        let mut dead_codes = BTreeMap::new();
        for (code, count) in dead.clone().filter_map(|(code, count)| Some((code.clone()?, count))) {
            *dead_codes.entry(code).or_default() += count;
        }
        let replica = |(sighting, report): &(&Sighting, &ContextReport)| Replica {
            host: sighting.report.name.clone(),
            state: report.status.state,
            partitions: report.status.partitions.len(),
        };
        let emitted = |event_type: &String| Emitted {
            event_type: event_type.clone(),
            topic: self.identity.routes.topic(event_type).ok(),
        };
        let emits = BTreeSet::from_iter(self.reports().flat_map(|report| &report.emits));
        Context {
            name: self.identity.name.clone(),
            group: self.group(),
            state: self.standing(),
            paused_seconds: self.steering.paused_at.map(seconds_since),
            replicas: self.replicas.iter().map(replica).collect(),
            per_second: self
                .reports()
                .filter_map(|report| report.per_second)
                .fold(0.0, |a, b| a + b),
            lag: backlog.positions.as_ref().map(|all| all.values().map(|it| it.lag).sum()),
            dead: backlog.dead.as_ref().map(|_| dead.map(|(_, count)| count).sum()),
            dead_codes,
            stuck_count: self.owned().values().map(|(_, partition)| partition.stuck_count).sum(),
            stuck: self.stuck(),
            topics: self.topics(backlog),
            handlers: self.handlers(),
            emits: emits.into_iter().map(emitted).collect(),
        }
    }

    fn reports(&self) -> impl Iterator<Item = &ContextReport> {
        self.replicas.iter().map(|(_, report)| *report)
    }

    fn group(&self) -> String {
        self.reports()
            .find_map(|report| report.group.clone())
            .unwrap_or(self.identity.group.clone())
    }

    fn standing(&self) -> Standing {
        let is_had = |state: &State| self.reports().any(|report| report.status.state == *state);
        match [State::Ready, State::Starting, State::Blocked, State::Stopping]
            .into_iter()
            .find(is_had)
        {
            _ if !self.is_known => Standing::Unknown,
            None => Standing::Down,
            Some(State::Ready) if self.steering.paused_at.is_some() => Standing::Paused,
            Some(state) => Standing::Running(state),
        }
    }

    /// Two reports may claim a partition that has just moved. The later one is right.
    fn owned(&self) -> BTreeMap<TopicPartition, (&Sighting, &PartitionStatus)> {
        let mut replicas = self.replicas.clone();
        replicas.sort_by_key(|(sighting, _)| Reverse(sighting.age_seconds));
        let mut owned = BTreeMap::new();
        for (sighting, report) in replicas {
            for status in &report.status.partitions {
                let at =
                    TopicPartition { topic: status.topic.clone(), partition: status.partition };
                owned.insert(at, (sighting, status));
            }
        }
        owned
    }

    fn stuck(&self) -> Vec<Stuck> {
        let mut all = Vec::new();
        for (at, (sighting, status)) in self.owned() {
            all.extend(status.stuck.iter().map(|record| Stuck {
                topic: at.topic.clone(),
                partition: at.partition,
                record: StuckRecord {
                    seconds: record.seconds + sighting.age_seconds,
                    ..record.clone()
                },
                host: sighting.report.name.clone(),
                window_is_full: status.paused,
                skip_is_pending: self.steering.skips.iter().any(|skip| {
                    (&skip.at, skip.offset, &skip.fingerprint)
                        == (&at, record.offset, &record.fingerprint)
                }),
            }));
        }
        all.sort_by_key(|stuck| Reverse(stuck.record.seconds));
        all
    }

    fn topics(&self, backlog: &Backlog) -> Vec<Topic> {
        let owned = self.owned();
        let dead_of = |name: &String| {
            Some(backlog.dead.as_ref()?.get(name).map_or(0, |by_code| by_code.values().sum()))
        };
        let topic = |name: &String| {
            let positions = backlog.positions.iter().flatten().filter(|(at, _)| at.topic == *name);
            let partitions = Vec::from_iter(positions.map(|(at, position)| Partition {
                partition: at.partition,
                committed: position.committed,
                end: position.end,
                lag: position.lag,
                host: owned.get(at).map(|(sighting, _)| sighting.report.name.clone()),
            }));
            let lag = backlog.positions.as_ref().map(|_| partitions.iter().map(|it| it.lag).sum());
            Topic { name: name.clone(), lag, dead: dead_of(name), partitions }
        };
        let left_behind =
            backlog.dead.iter().flat_map(BTreeMap::keys).filter(|name| dead_of(name) > Some(0));
        BTreeSet::from_iter(backlog.topics.iter().chain(left_behind))
            .into_iter()
            .map(topic)
            .collect()
    }

    fn handlers(&self) -> Vec<Handler> {
        let mut handlers = BTreeMap::<&String, Handler>::new();
        for (name, types) in self.recorded.into_iter().flatten() {
            handlers.entry(name).or_default().types =
                types.iter().map(ToString::to_string).collect();
        }
        for (sighting, report) in &self.replicas {
            for (name, digest) in &report.handlers {
                let digests = &mut handlers.entry(name).or_default().digests;
                digests.entry(digest.clone()).or_default().push(sighting.report.name.clone());
            }
            for problem in &report.problems {
                if let Some(name) = &problem.handler {
                    handlers.entry(name).or_default().load_error = Some(problem.cause.clone());
                }
            }
        }
        handlers
            .into_iter()
            .map(|(name, handler)| Handler { name: name.clone(), ..handler })
            .collect()
    }
}
