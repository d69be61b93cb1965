//! The hosts' memory, threads and file descriptors, once a second.

use std::fs;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::round::Round;

const SPANS: usize = 6;

/// Resident MiB, threads and descriptors.
type Usage = [usize; 3];

/// Prints a table when the faults end: the first host over time, and then the peaks of the others.
pub fn watch(round: &Round) {
    let (mut first, mut others) = (Vec::new(), Vec::new());
    while round.pause(Duration::from_secs(1)) {
        let mut now = round.replicas.iter().map(|one| usage(one.pid.load(Ordering::Relaxed)));
        first.extend(now.next().flatten());
        others.extend(now.flatten());
    }
    let span = first.len().div_ceil(SPANS).max(1);
    let mut table =
        format!("{:28}{:>12}{:>12}{:>12}\n", "median / peak", "MiB", "threads", "files");
    for (index, samples) in first.chunks(span).enumerate() {
        table += &row(&format!("host 0, from second {}", index * span), samples);
    }
    println!("{table}{}", row("the other hosts", &others));
}

fn row(name: &str, samples: &[Usage]) -> String {
    let cell = |column: usize| {
        let mut values = Vec::from_iter(samples.iter().map(|usage| usage[column]));
        values.sort_unstable();
        let (median, peak) = (values.get(values.len() / 2)?, values.last()?);
        Some(format!("{:>12}", format!("{median} / {peak}")))
    };
    format!("{name:28}{}\n", String::from_iter((0..3).filter_map(cell)))
}

/// None for a host that has ended.
fn usage(pid: u32) -> Option<Usage> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let field = |name| status.split_once(name)?.1.split_whitespace().next()?.parse::<usize>().ok();
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count();
    Some([field("VmRSS:")? / 1024, field("Threads:")?, descriptors])
}
