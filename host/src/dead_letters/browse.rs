//! Reads a context's dead letters, outside the replay's group and with no change to its progress.

use std::mem::ManuallyDrop;
use std::ops::ControlFlow;
use std::time::Instant;

use anyhow::{Result, ensure};
use berth_core::dead_letter::Letter;
use berth_core::names;
use berth_core::record::{Received, TopicPartition};
use berth_core::replay::Finding;

use super::shelf::{self, Left, MAX_SILENCE, Request, Shelf};
use crate::kafka::{Cluster, Consumer, End, Role};

/// A dead letter that the filter takes.
pub struct Found<'a> {
    /// In the dead topic.
    pub at: &'a TopicPartition,
    pub received: &'a Received,
    pub letter: Letter<'a>,
    pub is_replayed: bool,
}

/// Blocks its thread. Each partition's letters come oldest first. `progress` is told the records to
/// read in all, and how many are left.
pub fn browse(
    cluster: &Cluster,
    request: &Request,
    with_replayed: bool,
    progress: impl Fn(u64, u64),
    mut visit: impl FnMut(Found<'_>) -> Result<ControlFlow<()>>,
) -> Result<Left> {
    let group = names::replay_group(&request.context.group);
    // Closing it would only delay the command's end: it is no member that must leave.
    let consumer = ManuallyDrop::new(Consumer::open(cluster, Role::Replayer, &group, || ())?);
    let mut shelf = Shelf::open(request, &consumer)?;
    if with_replayed {
        let all = Vec::from_iter(shelf.partitions.keys().cloned());
        let earliest = consumer.offsets().ends(&all, End::Earliest)?;
        shelf.partitions.values_mut().zip(earliest).for_each(|(it, offset)| it.position = offset);
    }
    let unread = shelf.partitions.iter().filter(|(_, it)| it.position < it.end);
    consumer.read_each(&Vec::from_iter(unread.map(|(at, it)| (at.clone(), it.position))))?;

    let (total, mut found, mut last_heard) = (shelf.total, 0, Instant::now());
    while let left @ 1.. = shelf.unread()
        && Some(found) != request.limit
    {
        ensure!(last_heard.elapsed() < MAX_SILENCE, "the brokers sent nothing for {MAX_SILENCE:?}");
        ensure!(!request.interrupted.is_cancelled(), "interrupted");
        progress(total, left);
        let Some((at, received)) = shelf::poll(&consumer)? else {
            shelf.skip_gaps(&consumer)?;
            continue;
        };
        if let Some((letter, finding)) = shelf.take(&at, &received)?
            && let is_replayed = finding == Finding::Replayed
            && (finding == Finding::Wanted
                || (is_replayed && with_replayed && request.filter.matches(&letter)))
        {
            found += 1;
            if visit(Found { at: &at, received: &received, letter, is_replayed })?.is_break() {
                break;
            }
        }
        last_heard = Instant::now();
    }
    Ok(shelf.left)
}
