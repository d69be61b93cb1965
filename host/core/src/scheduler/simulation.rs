//! A seeded world around the scheduler: a log with gaps, handlers that fail, commits that fail,
//! revocations, skips and changing settings. Then the faults stop, and everything must settle.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use rand::prelude::*;

use super::*;

const WINDOW: WindowPolicy =
    WindowPolicy { records: 32, shared_bytes: 12_000, min_bytes_per_partition: 2_000 };

#[derive(Default)]
struct Log {
    /// Offset, key and size.
    records: Vec<(i64, u8, usize)>,
    /// Past the last record, as after a transaction marker.
    end: i64,
    committed: i64,
    ever_settled: HashSet<usize>,
    owner: Option<Owner>,
}

/// What one assignment has seen. Records are named by their index in the log.
struct Owner {
    id: AssignmentId,
    next: usize,
    unsettled: Vec<usize>,
    paused: bool,
    draining: bool,
}

struct Running {
    job: AssignmentId,
    ordering: Ordering,
    records: VecDeque<(Ticket, usize)>,
    outcomes: Vec<(Ticket, Outcome<usize>)>,
}

struct World {
    random: SmallRng,
    now: Instant,
    faults: bool,
    policy: Policy,
    scheduler: Scheduler<usize>,
    logs: Vec<Log>,
    running: Vec<Running>,
    commit: Option<Commit>,
}

fn random_policy(random: &mut SmallRng) -> Policy {
    Policy {
        ordering: *[Ordering::Partition, Ordering::Key].choose(random).unwrap(),
        concurrency: random.random_range(1..6),
        max_job_records: random.random_range(1..40),
        commit_interval: Duration::from_millis(random.random_range(1..500)),
        max_deferred: *[1, 5, 500].choose(random).unwrap(),
        window: WINDOW,
    }
}

fn random_log(random: &mut SmallRng) -> Log {
    let (mut log, keys) = (Log::default(), random.random_range(1..12));
    for _ in 0..random.random_range(1..150) {
        log.records.push((log.end, random.random_range(0..keys), random.random_range(0..300)));
        log.end += random.random_range(1..4);
    }
    log
}

fn owned(logs: &mut [Log], id: AssignmentId) -> Option<&mut Log> {
    logs.iter_mut().find(|log| log.owner.as_ref().is_some_and(|owner| owner.id == id))
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut random, now) = (SmallRng::seed_from_u64(seed), Instant::now());
        let policy = random_policy(&mut random);
        let logs = (0..random.random_range(1..5)).map(|_| random_log(&mut random)).collect();
        let scheduler = Scheduler::new(policy, now);
        Self { random, now, faults: true, policy, scheduler, logs, running: vec![], commit: None }
    }

    fn fault(&mut self, chance: f64) -> bool {
        self.faults && self.random.random_bool(chance)
    }

    fn step(&mut self) {
        self.now += Duration::from_millis(self.random.random_range(0..20));
        if self.scheduler.poll_timeout().is_some_and(|due| due <= self.now) {
            self.scheduler.handle_timeout(self.now);
        }
        let log = self.random.random_range(0..self.logs.len());
        match self.random.random_range(0..12) {
            0 => self.rebalance(log),
            1 => self.commit(),
            2 => self.start_jobs(),
            3 if self.fault(0.05) => {
                self.policy = random_policy(&mut self.random);
                self.scheduler.handle_policy(self.policy, self.now);
            }
            3 if self.fault(0.5) => self.hasten(log),
            3 => self.scheduler.handle_release(),
            4..8 => self.fetch(log),
            _ => self.work(),
        }
    }

    /// As a skip does, but of any record: it may be queued, or out with a job.
    fn hasten(&mut self, index: usize) {
        let Log { owner: Some(owner), records, .. } = &self.logs[index] else { return };
        if let Some(&record) = owner.unsettled.choose(&mut self.random) {
            self.scheduler.handle_haste(owner.id, records[record].0, |found| *found == record);
        }
    }

    fn rebalance(&mut self, index: usize) {
        let (revoke, lose) = (self.fault(0.1), self.fault(0.05));
        let log = &mut self.logs[index];
        let Some(owner) = &mut log.owner else {
            let next = log.records.partition_point(|record| record.0 < log.committed);
            let id = self.scheduler.handle_assign();
            log.owner = Some(Owner { id, next, unsettled: vec![], paused: false, draining: false });
            return;
        };
        let drained = !self.scheduler.is_running(owner.id) && self.scheduler.is_committed(owner.id);
        if lose || (owner.draining && drained) {
            self.scheduler.handle_revoke(owner.id);
            log.owner = None;
        } else if revoke {
            owner.draining = true;
            self.scheduler.handle_drain(owner.id);
        }
    }

    fn fetch(&mut self, index: usize) {
        while let Some((id, flow)) = self.scheduler.poll_flow(self.now) {
            let owner = owned(&mut self.logs, id).unwrap().owner.as_mut().unwrap();
            assert_eq!(owner.paused, flow == Flow::Resume, "pauses and resumes alternate");
            owner.paused = !owner.paused;
        }
        let log = &mut self.logs[index];
        let Some(owner) =
            log.owner.as_mut().filter(|owner| !owner.paused && self.scheduler.wants_records())
        else {
            return;
        };
        let Some(&(offset, key, size_bytes)) = log.records.get(owner.next) else {
            return self.scheduler.handle_position(owner.id, log.end);
        };
        let distance = owner.next - owner.unsettled.first().unwrap_or(&owner.next);
        let bytes: usize = owner.unsettled.iter().map(|&index| log.records[index].2).sum();
        assert!(distance < WINDOW.records && bytes < WINDOW.shared_bytes, "the window is bounded");
        self.scheduler.handle_record(
            owner.id,
            Arrival { offset, key: Some(&[key]), size_bytes },
            owner.next,
        );
        owner.unsettled.push(owner.next);
        owner.next += 1;
    }

    fn start_jobs(&mut self) {
        while let Some(job) = self.scheduler.poll_job() {
            let log = owned(&mut self.logs, job.assignment).unwrap();
            let owner = log.owner.as_ref().unwrap();
            assert!(!owner.draining && !job.records.is_empty());
            if self.policy.max_deferred == 1 {
                assert_eq!(
                    (job.records.len(), log.committed),
                    (1, log.records[owner.unsettled[0]].0)
                );
            }
            self.running.push(Running {
                job: job.assignment,
                ordering: self.policy.ordering,
                records: job.records.into(),
                outcomes: vec![],
            });
            let live =
                self.running.iter().filter(|running| owned(&mut self.logs, running.job).is_some());
            assert!(live.count() <= self.policy.concurrency);
        }
    }

    /// Runs one record of one job, which may belong to an assignment that is long gone.
    fn work(&mut self) {
        if self.running.is_empty() {
            return;
        }
        let mut running = self.running.swap_remove(self.random.random_range(0..self.running.len()));
        let (ticket, index) = running.records.pop_front().unwrap();
        let untouched = |(ticket, index)| (ticket, Outcome::Untouched(index));
        if self.fault(0.1) {
            running.outcomes.extend(running.records.drain(..).map(untouched));
            let outcomes = std::mem::take(&mut running.outcomes);
            self.scheduler.handle_report(Report {
                assignment: running.job,
                outcomes,
                job_finished: false,
            });
        }
        let outcome = match self.random.random_range(0..30) {
            0..4 if self.faults => Outcome::RetryAt(
                self.now + Duration::from_millis(self.random.random_range(0..900)),
                index,
            ),
            4 if self.faults => Outcome::Held(index),
            5 if self.faults => Outcome::Halted(index),
            _ => Outcome::Settled,
        };
        let settled = matches!(outcome, Outcome::Settled);
        if let Some(log) = owned(&mut self.logs, running.job) {
            let unsettled = &mut log.owner.as_mut().unwrap().unsettled;
            let same_lane = |other: usize| {
                running.ordering == Ordering::Partition
                    || log.records[other].1 == log.records[index].1
            };
            assert_eq!(
                unsettled.iter().find(|&&other| same_lane(other)),
                Some(&index),
                "a lane runs in order, once"
            );
            if settled {
                unsettled.retain(|&other| other != index);
                log.ever_settled.insert(index);
            }
        }
        running.outcomes.push((ticket, outcome));
        while let Some(later) =
            running.records.pop_front_if(|later| !settled && later.0.same_lane(&ticket))
        {
            running.outcomes.push(untouched(later));
        }
        if running.records.is_empty() {
            self.scheduler.handle_report(Report {
                assignment: running.job,
                outcomes: running.outcomes,
                job_finished: true,
            });
        } else {
            self.running.push(running);
        }
    }

    fn commit(&mut self) {
        let Some(commit) = self.commit.take() else {
            self.commit = self.scheduler.poll_commit(self.now);
            for &(id, offset) in self.commit.iter().flatten() {
                let log = owned(&mut self.logs, id).expect("only an owner commits");
                let passed = log.records.partition_point(|record| record.0 < offset);
                assert!(
                    (0..passed).all(|index| log.ever_settled.contains(&index)),
                    "a commit passed unsettled work"
                );
                assert!(offset >= log.committed, "a commit went back");
            }
            return;
        };
        let succeeded = !self.fault(0.3);
        for (id, offset) in commit {
            if let Some(log) = owned(&mut self.logs, id).filter(|_| succeeded) {
                log.committed = offset;
            }
        }
        self.scheduler.handle_commit_result(succeeded, self.now);
    }
}

#[test]
fn never_commits_past_unsettled_work_and_always_converges() {
    for seed in 0..400 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..3_000).for_each(|_| world.step());
        world.faults = false;
        let converged = (0..100_000).any(|_| {
            world.step();
            world.logs.iter().all(|log| log.committed == log.end)
        });
        assert!(converged);
        assert!(world.logs.iter().all(|log| log.ever_settled.len() == log.records.len()));
    }
}

fn keyed_scheduler(now: Instant) -> (Scheduler<i64>, AssignmentId) {
    let policy = Policy {
        ordering: Ordering::Key,
        concurrency: 4,
        max_job_records: 8,
        commit_interval: Duration::from_secs(1),
        max_deferred: 10,
        window: WINDOW,
    };
    let mut scheduler = Scheduler::new(policy, now);
    let id = scheduler.handle_assign();
    (scheduler, id)
}

/// Offers a record with a key of its own, and runs what is ready. Offset 0 fails until `due`.
fn offer(scheduler: &mut Scheduler<i64>, id: AssignmentId, offset: i64, due: Option<Instant>) {
    scheduler.handle_record(
        id,
        Arrival { offset, key: Some(&offset.to_le_bytes()), size_bytes: 1 },
        offset,
    );
    while let Some(job) = scheduler.poll_job() {
        let outcome = |offset| {
            due.filter(|_| offset == 0)
                .map_or(Outcome::Settled, |due| Outcome::RetryAt(due, offset))
        };
        let outcomes =
            job.records.into_iter().map(|(ticket, offset)| (ticket, outcome(offset))).collect();
        scheduler.handle_report(Report { assignment: id, outcomes, job_finished: true });
    }
}

#[test]
fn a_failing_key_pauses_its_partition_only_once_the_window_is_full() {
    let now = Instant::now();
    let due = now + Duration::from_secs(60);
    let (mut scheduler, id) = keyed_scheduler(now);
    for offset in 0..WINDOW.records as i64 {
        assert_eq!(scheduler.poll_flow(now), None);
        offer(&mut scheduler, id, offset, Some(due));
    }
    assert_eq!(scheduler.poll_flow(now), Some((id, Flow::Pause)));
    assert!(scheduler.wants_records());
    assert_eq!(scheduler.resting(id).collect::<Vec<_>>(), [&0]);

    scheduler.handle_timeout(due);
    offer(&mut scheduler, id, 99, None);
    assert_eq!(scheduler.poll_flow(due), Some((id, Flow::Resume)));
    assert_eq!(scheduler.poll_commit(due), Some(vec![(id, 100)]));
}

#[test]
fn commits_go_out_each_interval_and_at_once_past_max_deferred() {
    let now = Instant::now();
    let (mut scheduler, id) = keyed_scheduler(now);
    (0..9).for_each(|offset| offer(&mut scheduler, id, offset, None));
    assert_eq!(scheduler.poll_commit(now), None);
    assert_eq!(scheduler.poll_timeout(), Some(now + Duration::from_secs(1)));
    offer(&mut scheduler, id, 9, None);
    assert_eq!(scheduler.poll_commit(now), Some(vec![(id, 10)]));
    scheduler.handle_commit_result(true, now);
    assert_eq!(scheduler.poll_timeout(), None);
}
