//! One run of berth, and what any run costs.

use std::time::{Duration, Instant};

use berth_tests::kafka::{self, Group};
use berth_tests::site::Site;
use serde::{Deserialize, Serialize};

use crate::backlog::Backlog;

/// The default `max_deferred`. Fewer than this may wait a whole interval for their commit.
const DEFERRED_PER_PARTITION: i64 = 500;

#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub events_per_second: f64,
    pub cpu_us_per_event: f64,
    pub peak_mib: f64,
}

/// Times a process from now on.
pub struct Stopwatch {
    pid: u32,
    started: Instant,
    cpu_before: Duration,
}

impl Stopwatch {
    pub fn start(pid: u32) -> Self {
        Self { pid, started: Instant::now(), cpu_before: cpu_time(pid) }
    }

    pub fn stop(self, events: u64) -> Sample {
        let elapsed = self.started.elapsed();
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid))
            .expect("the benchmark needs Linux");
        let peak_kib: f64 = status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        Sample {
            events_per_second: events as f64 / elapsed.as_secs_f64(),
            cpu_us_per_event: (cpu_time(self.pid) - self.cpu_before).as_micros() as f64
                / events as f64,
            peak_mib: peak_kib / 1024.0,
        }
    }
}

fn cpu_time(pid: u32) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let stat =
        std::fs::read_to_string(format!("/proc/{pid}/stat")).expect("the benchmark needs Linux");
    let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    user_and_system.map(|ticks| TICK * ticks.parse::<u32>().unwrap()).sum()
}

/// `context` holds its keys as TOML, and `dead` is how many events are meant to fail.
///
/// Timed from the starting offsets' commit, by what the broker has as committed: berth is not asked.
pub fn berth(
    backlog: &Backlog,
    workload: &str,
    context: &str,
    settings: &str,
    dead: u64,
) -> Sample {
    let Backlog { site, topic, events, .. } = backlog;
    let name = format!("g{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_millis());
    site.configure_over(&format!("topics.partitions = {}\ncontexts.bench-ID = {{ group = '{name}-ID', config.workload = '{workload}', {context} }}", backlog.partitions), settings);
    site.put(site.plugin("bench", "workload"), berth_tests::guest("workload"));
    // Fills the compile cache, so that the compiler's memory is not counted.
    site.berth("check").ok();

    let (group, partitions) =
        (Group::new(&site.context(&name)), kafka::every_partition(topic, rdkafka::Offset::Invalid));
    let await_committed = |enough: i64, interval: Duration| {
        let deadline = Instant::now() + Duration::from_secs(600);
        loop {
            let committed: i64 = group.committed_in(partitions.clone()).iter().sum();
            if committed >= enough {
                return committed as u64;
            }
            assert!(Instant::now() < deadline, "berth did not finish");
            std::thread::sleep(interval);
        }
    };
    let mut host = site.start();
    let before = await_committed(0, Duration::from_millis(2));
    let stopwatch = Stopwatch::start(host.pid());
    let tail = (DEFERRED_PER_PARTITION * partitions.count() as i64).min(*events as i64 / 2);
    let committed = await_committed(*events as i64 - tail, Duration::from_millis(20));
    // A relay that lags behind has work left, which counts.
    await_empty_outbox(site);
    let sample = stopwatch.stop(committed - before);

    await_committed(*events as i64, Duration::from_millis(20));
    await_empty_outbox(site);
    host.stop();
    let stopped = host.await_line(" stopped ");
    assert!(
        stopped.ends_with(&format!("handled={} duplicate=0 skipped=0 dead={dead}", events - dead)),
        "{stopped}"
    );
    kafka::delete_topic(&site.dead_topic(&name, crate::work::EVENT_TYPE));
    sample
}

/// By the index from its end: counting the rows would load the database that is being timed.
pub fn await_empty_outbox(site: &Site) {
    let last_row = "select sequence from berth_outbox order by sequence desc limit 1";
    berth_tests::until("an empty outbox", || site.database.column(last_row).is_empty());
}
