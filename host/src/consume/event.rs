//! What passes between a session and the tasks around it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use berth_core::record::TopicPartition;
use berth_core::scheduler::Report;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::ledger::Tally;
use super::meters::Deliveries;
use super::progress::Pending;
use super::status::Status;
use crate::plugins::Plan;

pub(super) enum Event {
    /// The consumer has something to poll.
    Wake,
    /// An operator has paused, resumed or skipped something.
    Steered,
    Plan(Arc<Plan>),
    Subscribe(BTreeSet<String>),
    /// The client has heard of these topics.
    Introduced(BTreeSet<String>),
    Report {
        report: Report<Pending>,
        tally: Tally,
        plan: Arc<Plan>,
    },
    Anchored(Result<()>),
    /// The assignment on offer was made for other topics or fewer partitions.
    Outdated,
    /// The topics that were found anchored.
    Probed(BTreeSet<String>),
    /// The topics that the login may not read.
    Denied(Result<BTreeSet<String>>),
    Committed(Result<()>),
    Status(oneshot::Sender<Status>),
    Stop(Instant),
}

/// One assignment of a partition, as its jobs see it.
#[derive(Clone)]
pub(super) struct Assignment {
    pub partition: Arc<TopicPartition>,
    /// Jobs end with their time slice, or sooner.
    pub drain: CancellationToken,
    /// Jobs end now, in mid-call.
    pub fence: CancellationToken,
    pub deliveries: Arc<Deliveries>,
}
