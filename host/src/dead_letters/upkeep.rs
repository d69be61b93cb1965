//! Keeps Kafka from forgetting which dead letters have been replayed.
//!
//! A group's offsets expire some days after its last member left, and a commit does not put that off.
//! Dead letters never expire, so a host joins each idle replay group now and then, and leaves at once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_core::names;
use berth_core::retry::Backoff;
use tracing::warn;

use super::shelf::{self, LEAVE_TIMEOUT, MAX_SILENCE};
use crate::kafka::{Cluster, Consumer, Presence, Producer, Role};

/// Between two looks for groups that are due. Short, for hosts that never run for long.
const TICK: Duration = Duration::from_secs(30);
const VISIT_INTERVAL: Duration = Duration::from_secs(3600);
const RETRY: Backoff = Backoff { initial: TICK, max: VISIT_INTERVAL };

/// `groups` gives those of the contexts that run at the moment.
pub async fn keep_progress(producer: Arc<Producer>, groups: impl Fn() -> Vec<String>) {
    // Each group's next visit, and how many have failed in a row.
    let mut schedule = HashMap::<String, (Instant, u32)>::new();
    while !producer.cluster.is_in_process() {
        tokio::time::sleep(TICK).await;
        let mut due = groups();
        due.retain(|group| schedule.get(group).is_none_or(|(next, _)| *next <= Instant::now()));
        // An outage of Kafka is reported elsewhere.
        for (group, visited) in visit_all(&producer, due).await.unwrap_or_default() {
            let failures = schedule.get(&group).map_or(0, |(_, failures)| *failures);
            let (delay, failures) = match visited {
                Ok(()) => (VISIT_INTERVAL, 0),
                Err(error) => {
                    warn!(
                        group = names::replay_group(&group),
                        error = format!("{error:#}"),
                        "cannot keep this group's progress from expiring"
                    );
                    (RETRY.delay(failures), failures + 1)
                }
            };
            schedule.insert(group, (Instant::now() + delay, failures));
        }
    }
}

async fn visit_all(producer: &Producer, groups: Vec<String>) -> Result<Vec<(String, Result<()>)>> {
    let Some(first) = groups.first().map(|group| names::replay_group(group)) else {
        return Ok(Vec::new());
    };
    let (topics, cluster) = (producer.list_leaders().await?, producer.cluster.clone());
    tokio::task::spawn_blocking(move || {
        let asker = Consumer::open(&cluster, Role::Replayer, &first, || ())?;
        let keep = |group: &str| {
            let replays = names::replay_group(group);
            match asker.offsets().presence(&replays)? {
                // All of them: while a group has members, the offsets of other topics expire.
                Presence::Idle => visit(&cluster, &replays, &super::dead_topics(group, &topics)),
                Presence::Unknown | Presence::Busy => Ok(()),
            }
        };
        let results = Vec::from_iter(groups.iter().map(|group| (group.clone(), keep(group))));
        asker.close(Instant::now() + LEAVE_TIMEOUT);
        Ok(results)
    })
    .await?
}

fn visit(cluster: &Cluster, group: &str, dead_topics: &BTreeSet<String>) -> Result<()> {
    if dead_topics.is_empty() {
        return Ok(());
    }
    let (member, started) =
        (Consumer::open(cluster, Role::Replayer, group, || ())?, Instant::now());
    let joined = member.subscribe(dead_topics).and_then(|()| {
        while member.rebalance().is_none() {
            ensure!(started.elapsed() < MAX_SILENCE, "it gave no assignment");
            shelf::poll(&member)?;
        }
        Ok(())
    });
    member.close(Instant::now() + LEAVE_TIMEOUT);
    joined
}
