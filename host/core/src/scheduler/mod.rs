//! Decides which records run, when one is tried again, which partitions pause, and how far
//! offsets may be committed. Inputs are `handle_*`, outputs are `poll_*`, and time is an argument.

mod commits;
mod flow;
mod partition;
#[cfg(test)]
mod simulation;
mod window;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

pub use flow::Flow;
use partition::Partition;
use window::Limit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ordering {
    /// One record of a partition at a time.
    Partition,
    /// One record of a key at a time. Records with no key count as one key.
    Key,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub ordering: Ordering,
    /// Jobs at once, over all partitions.
    pub concurrency: usize,
    pub max_job_records: usize,
    pub commit_interval: Duration,
    /// Settled records of one partition that start a commit at once. With 1, a partition also
    /// waits for that commit.
    pub max_deferred: usize,
    pub window: WindowPolicy,
}

/// How much may be held in memory past the watermarks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowPolicy {
    /// Per partition, from its earliest unsettled record to its latest.
    pub records: usize,
    /// Of unsettled records, divided among the assigned partitions.
    pub shared_bytes: usize,
    pub min_bytes_per_partition: usize,
}

impl Default for WindowPolicy {
    fn default() -> Self {
        Self { records: 65_536, shared_bytes: 16 << 20, min_bytes_per_partition: 1 << 20 }
    }
}

/// One assignment of one partition. Never reused, so work that outlives its assignment matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssignmentId(u64);

/// Names a record that is out with a job.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    sequence: u64,
    lane: u64,
}

impl Ticket {
    /// The record's number within its assignment.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Records of one lane must run in order: after one that does not settle, the rest go back untouched.
    pub fn same_lane(&self, other: &Self) -> bool {
        self.lane == other.lane
    }
}

/// Records of one partition, to run one after another.
pub struct Job<T> {
    pub assignment: AssignmentId,
    pub records: Vec<(Ticket, T)>,
}

/// What became of a record. One that has not settled comes back with it.
pub enum Outcome<T> {
    Settled,
    Untouched(T),
    RetryAt(Instant, T),
    /// Its lane waits for [`Scheduler::handle_release`].
    Held(T),
    /// Its whole partition waits for [`Scheduler::handle_release`].
    Halted(T),
}

/// Some of a job's outcomes. A job that meets a slow call reports the other records early.
pub struct Report<T> {
    pub assignment: AssignmentId,
    pub outcomes: Vec<(Ticket, Outcome<T>)>,
    pub job_finished: bool,
}

/// The next offset to read, for each partition whose watermark moved.
pub type Commit = Vec<(AssignmentId, i64)>;

pub struct Scheduler<T> {
    policy: Policy,
    partitions: BTreeMap<AssignmentId, Partition<T>>,
    /// Round-robin order, so that a busy partition cannot starve the others of jobs.
    turns: VecDeque<AssignmentId>,
    assignments: u64,
    running_jobs: usize,
    timers: BinaryHeap<Reverse<(Instant, AssignmentId, u64)>>,
    key_hasher: foldhash::quality::RandomState,
    commit_in_flight: bool,
    next_interval_commit: Instant,
    no_commit_before: Instant,
}

impl<T> Scheduler<T> {
    pub fn new(policy: Policy, now: Instant) -> Self {
        Self {
            policy,
            partitions: BTreeMap::new(),
            turns: VecDeque::new(),
            assignments: 0,
            running_jobs: 0,
            timers: BinaryHeap::new(),
            key_hasher: Default::default(),
            commit_in_flight: false,
            next_interval_commit: now + policy.commit_interval,
            no_commit_before: now,
        }
    }

    /// A new ordering reaches each partition once none of its records is out.
    pub fn handle_policy(&mut self, policy: Policy, now: Instant) {
        self.policy = policy;
        self.next_interval_commit = self.next_interval_commit.min(now + policy.commit_interval);
        self.share_window();
    }

    pub fn handle_assign(&mut self) -> AssignmentId {
        self.assignments += 1;
        let id = AssignmentId(self.assignments);
        self.partitions.insert(id, Partition::new(self.policy.ordering));
        self.turns.push_back(id);
        self.share_window();
        id
    }

    /// Starts no more jobs for the partition, and commits what it settles without delay.
    pub fn handle_drain(&mut self, id: AssignmentId) {
        if let Some(partition) = self.partitions.get_mut(&id) {
            partition.draining = true;
        }
    }

    /// Forgets the partition, and frees the permits of jobs that it still has out.
    pub fn handle_revoke(&mut self, id: AssignmentId) {
        if let Some(partition) = self.partitions.remove(&id) {
            self.running_jobs -= partition.running_jobs;
            self.turns.retain(|turn| *turn != id);
            self.timers.retain(|Reverse((_, owner, _))| *owner != id);
            self.share_window();
        }
    }

    /// Takes a record, also past the limit. Returns whether its partition has room for more.
    pub fn handle_record(&mut self, id: AssignmentId, arrival: Arrival<'_>, record: T) -> bool {
        let Some(partition) = self.partitions.get_mut(&id) else { return true };
        let key_hash = self.key_hasher.hash_one(arrival.key);
        partition.window.push(arrival.offset, key_hash, arrival.size_bytes, record);
        partition.flow.is_paused() || !partition.window.fills(8)
    }

    /// The consumer has read up to `next_offset`: past the last record, where transaction markers follow it.
    pub fn handle_position(&mut self, id: AssignmentId, next_offset: i64) {
        if let Some(partition) = self.partitions.get_mut(&id) {
            partition.window.advance_end(next_offset);
        }
    }

    pub fn handle_report(&mut self, report: Report<T>) {
        let id = report.assignment;
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        if report.job_finished {
            partition.running_jobs -= 1;
            self.running_jobs -= 1;
        }
        partition.resize_jobs(&report.outcomes, &self.policy);
        for (ticket, outcome) in report.outcomes {
            if let Outcome::RetryAt(due, _) = outcome {
                self.timers.push(Reverse((due, id, ticket.sequence)));
            }
            partition.window.take_back(ticket, outcome);
        }
    }

    /// Lets held and halted records run again, because handlers or settings changed.
    pub fn handle_release(&mut self) {
        for partition in self.partitions.values_mut() {
            partition.window.release_held();
        }
    }

    /// If `choose` takes the resting record at this offset, its delay, hold or halt ends, and it
    /// runs even while another record halts the partition. Returns its [`Ticket::sequence`].
    pub fn handle_haste(
        &mut self,
        id: AssignmentId,
        offset: i64,
        choose: impl FnOnce(&mut T) -> bool,
    ) -> Option<u64> {
        let window = &mut self.partitions.get_mut(&id)?.window;
        let (sequence, record) = window.resting_at(offset)?;
        choose(record).then(|| {
            self.timers.retain(|Reverse((_, owner, delayed))| (*owner, *delayed) != (id, sequence));
            window.hasten(sequence);
            sequence
        })
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&Reverse((due, id, sequence))) = self.timers.peek()
            && due <= now
        {
            self.timers.pop();
            if let Some(partition) = self.partitions.get_mut(&id) {
                partition.window.wake(sequence);
            }
        }
    }

    pub fn poll_job(&mut self) -> Option<Job<T>> {
        if self.running_jobs >= self.policy.concurrency {
            return None;
        }
        for _ in 0..self.turns.len() {
            let assignment = self.turns[0];
            self.turns.rotate_left(1);
            if let Some(records) = self.partitions.get_mut(&assignment)?.start_job(&self.policy) {
                self.running_jobs += 1;
                return Some(Job { assignment, records });
            }
        }
        None
    }

    /// A partition to pause or resume. Call until there is none, then ask [`Self::wants_records`].
    pub fn poll_flow(&mut self, now: Instant) -> Option<(AssignmentId, Flow)> {
        self.partitions
            .iter_mut()
            .find_map(|(id, partition)| Some((*id, partition.poll_flow(now)?)))
    }

    /// False for a moment while a full partition makes room.
    pub fn wants_records(&self) -> bool {
        self.partitions.values().all(|partition| partition.flow.patience_ends().is_none())
    }

    /// When to call again if nothing else happens.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let retry = self.timers.peek().map(|Reverse((due, ..))| *due);
        let patience =
            self.partitions.values().filter_map(|partition| partition.flow.patience_ends());
        patience.chain(retry).chain(self.next_commit()).min()
    }

    pub fn is_running(&self, id: AssignmentId) -> bool {
        self.partitions.get(&id).is_some_and(|partition| partition.running_jobs > 0)
    }

    pub fn is_paused(&self, id: AssignmentId) -> bool {
        self.partitions.get(&id).is_some_and(|partition| partition.flow.is_paused())
    }

    /// The next offset to read, as this assignment last committed it.
    pub fn committed(&self, id: AssignmentId) -> Option<i64> {
        self.partitions.get(&id)?.committed_offset()
    }

    /// How many of the partition's records are out with jobs.
    pub fn in_flight(&self, id: AssignmentId) -> usize {
        self.partitions.get(&id).map_or(0, |partition| partition.window.out())
    }

    /// The partition's records that are in memory and not out with a job, earliest first.
    #[cfg(test)]
    pub fn resting(&self, id: AssignmentId) -> impl Iterator<Item = &T> {
        self.partitions.get(&id).into_iter().flat_map(|partition| partition.window.resting())
    }

    fn share_window(&mut self) {
        let policy = self.policy.window;
        let share = policy.shared_bytes / self.partitions.len().max(1);
        let limit =
            Limit { records: policy.records, bytes: share.max(policy.min_bytes_per_partition) };
        for partition in self.partitions.values_mut() {
            partition.window.limit = limit;
        }
    }
}

/// What the scheduler needs to know of a record.
pub struct Arrival<'a> {
    pub offset: i64,
    pub key: Option<&'a [u8]>,
    pub size_bytes: usize,
}
