//! What a run costs, seen from outside its processes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// In the order of a table's columns. The first that a table has is shown with its spread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Figure {
    P99,
    P50,
    LongestGap,
    Time,
    Rate,
    Megabytes,
    Cpu,
    CoreShare,
    Memory,
    Reloads,
}

impl Figure {
    /// The heading, and the digits after the point.
    pub fn format(self) -> (&'static str, usize) {
        match self {
            Self::P99 => ("p99, ms", 1),
            Self::P50 => ("p50, ms", 1),
            Self::LongestGap => ("longest gap, ms", 0),
            Self::Time => ("ms", 0),
            Self::Rate => ("events/s", 0),
            Self::Megabytes => ("MB/s", 1),
            Self::Cpu => ("CPU per event, µs", 1),
            Self::CoreShare => ("% of a core", 1),
            Self::Reloads => ("reloads", 0),
            Self::Memory => ("peak memory, MiB", 0),
        }
    }
}

pub type Sample = BTreeMap<Figure, f64>;

/// Times some processes together, from now on.
pub struct Stopwatch {
    pids: Vec<u32>,
    started: Instant,
    cpu_before: Duration,
}

impl Stopwatch {
    pub fn start(pids: &[u32]) -> Self {
        Self { pids: pids.to_vec(), started: Instant::now(), cpu_before: cpu_time(pids) }
    }

    pub fn stop(self, events: u64) -> Sample {
        let (elapsed, cpu) = (self.started.elapsed(), cpu_time(&self.pids) - self.cpu_before);
        let costs = [
            (Figure::Cpu, cpu.as_micros() as f64 / events as f64),
            (
                Figure::Memory,
                self.pids.iter().map(|pid| peak_kib(*pid).unwrap()).sum::<f64>() / 1024.0,
            ),
        ];
        let costs = costs.into_iter().filter(|_| !self.pids.is_empty());
        costs.chain([(Figure::Rate, events as f64 / elapsed.as_secs_f64())]).collect()
    }

    /// For a process with few events or none.
    pub fn stop_with_core_share(self) -> Sample {
        let mut sample = self.stop(1);
        let (per_second, cpu_us) = (sample[&Figure::Rate], sample[&Figure::Cpu]);
        sample.retain(|figure, _| *figure == Figure::Memory);
        sample.insert(Figure::CoreShare, cpu_us * per_second / 1e4);
        sample
    }
}

/// Times the processes from the first progress that shows, so that no start-up counts, until it is `enough`.
pub fn drain(pids: &[u32], enough: u64, mut progress: impl FnMut() -> u64) -> Sample {
    const PATIENCE: Duration = Duration::from_secs(120);
    let (mut stopwatch, mut before) = (Stopwatch::start(pids), 0);
    let (mut done, mut moved_at) = (0, Instant::now());
    while done < enough {
        std::thread::sleep(Duration::from_millis(if done == 0 { 5 } else { 25 }));
        let earlier = std::mem::replace(&mut done, progress());
        if earlier == 0 && done <= enough / 2 {
            (stopwatch, before) = (Stopwatch::start(pids), done);
        }
        if done > earlier {
            moved_at = Instant::now();
        }
        assert!(moved_at.elapsed() < PATIENCE, "stuck at {done} of {enough}");
    }
    stopwatch.stop(done - before)
}

pub fn milliseconds(run: impl FnOnce()) -> Sample {
    let started = Instant::now();
    run();
    Sample::from([(Figure::Time, started.elapsed().as_secs_f64() * 1e3)])
}

/// For a sample that has the time of so many events.
pub fn with_rate(mut sample: Sample, events: u64) -> Sample {
    sample.insert(Figure::Rate, events as f64 * 1e3 / sample[&Figure::Time]);
    sample
}

/// In MiB, of a child that has not been waited for.
pub fn peak_until_exit(pid: u32) -> f64 {
    let peaks = std::iter::from_fn(|| peak_kib(pid));
    peaks.inspect(|_| std::thread::sleep(Duration::from_millis(2))).last().unwrap_or(0.0) / 1024.0
}

/// The peak starts again from what the process has now.
pub fn forget_peak(pid: u32) {
    std::fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
}

fn proc_file(pid: u32, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/{name}")).expect("the benchmark needs Linux")
}

/// None once it has ended.
fn peak_kib(pid: u32) -> Option<f64> {
    let status = proc_file(pid, "status");
    status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok()
}

fn cpu_time(pids: &[u32]) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let of = |pid: &u32| {
        let stat = proc_file(*pid, "stat");
        let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        user_and_system.map(|ticks| TICK * ticks.parse::<u32>().unwrap()).sum::<Duration>()
    };
    pids.iter().map(of).sum()
}
