//! Keeps Kafka from forgetting which dead letters have been replayed.
//!
//! A group's offsets expire some days after its last member left, and a commit does not put that off.
//! Dead letters never expire, so a host joins each idle replay group now and then, and leaves at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_core::names;
use tracing::debug;

use super::shelf::{self, LEAVE_TIMEOUT, MAX_SILENCE};
use crate::kafka::{Cluster, Consumer, Presence, Producer, Role};

/// Soon, for hosts that never run for long.
const FIRST_VISIT: Duration = Duration::from_secs(10);
const VISIT_INTERVAL: Duration = Duration::from_secs(3600);

/// `groups` gives those of the contexts that run at the moment.
pub async fn keep_progress(producer: Arc<Producer>, groups: impl Fn() -> Vec<String>) {
    if producer.cluster.is_in_process() {
        return;
    }
    tokio::time::sleep(FIRST_VISIT).await;
    loop {
        if let Err(error) = visit_all(&producer, groups()).await {
            debug!(error = format!("{error:#}"), "cannot visit the replay groups");
        }
        tokio::time::sleep(VISIT_INTERVAL).await;
    }
}

async fn visit_all(producer: &Producer, groups: Vec<String>) -> Result<()> {
    let (topics, cluster) = (producer.list_leaders().await?, producer.cluster.clone());
    tokio::task::spawn_blocking(move || {
        let Some(first) = groups.first() else { return Ok(()) };
        let asker = Consumer::open(&cluster, Role::Replayer, &names::replay_group(first), || ())?;
        for group in &groups {
            let replays = names::replay_group(group);
            let visited = asker.offsets().presence(&replays).and_then(|presence| match presence {
                // All of them: while a group has members, the offsets of other topics expire.
                Presence::Idle => visit(&cluster, &replays, &super::dead_topics(group, &topics)),
                Presence::Unknown | Presence::Busy => Ok(()),
            });
            if let Err(error) = visited {
                debug!(group = replays, error = format!("{error:#}"), "cannot visit this group");
            }
        }
        asker.close(Instant::now() + LEAVE_TIMEOUT);
        Ok(())
    })
    .await?
}

fn visit(cluster: &Cluster, group: &str, dead_topics: &BTreeSet<String>) -> Result<()> {
    ensure!(!dead_topics.is_empty(), "it has no dead topic");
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
