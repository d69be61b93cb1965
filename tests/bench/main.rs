//! `cargo xtask bench`: the stateless workload, on berth and its peers in turn.

mod backlog;
mod measure;
mod peers;
#[path = "../guests/stateless/src/work.rs"]
mod work;

use clap::Parser;

use backlog::Backlog;
use measure::Sample;
use peers::Peer;

/// The commit-per-record peer is slow, and steady: it reads only this many.
const COMMITTED_RECORDS: u64 = 10_000;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    #[arg(value_parser = ["stateless"], default_value = "stateless")]
    workload: String,
    /// The backlog. berth also runs on a tenth of it, to show how memory grows
    #[arg(long, default_value_t = 3_000_000, value_parser = clap::value_parser!(u64).range(5_000..))]
    events: u64,
    #[arg(long, default_value_t = 6)]
    partitions: i32,
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    /// Added to each payload; without it a record's value has about 400 bytes
    #[arg(long, default_value_t = 0)]
    padding: usize,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// TOML for berth.toml, such as "defaults.ordering = 'key'"
    #[arg(long, default_value = "")]
    settings: String,
    /// Be this peer, on this topic: each runs as a process of its own
    #[arg(long, hide = true, requires = "topic")]
    peer: Option<Peer>,
    #[arg(long, hide = true)]
    topic: Option<String>,
}

fn main() {
    let options = Options::parse();
    if let Some((peer, topic)) = options.peer.zip(options.topic.as_deref()) {
        return peer.consume(topic, options.events);
    }
    let fill = |events| Backlog::fill(events, options.partitions, options.keys, options.padding);
    let (full, tenth) = (fill(options.events), fill(options.events / 10));
    let contenders: [(&str, &dyn Fn() -> Sample); 4] = [
        ("berth", &|| measure::berth(&full, &options.settings)),
        ("berth, a tenth of the backlog", &|| measure::berth(&tenth, &options.settings)),
        ("bare rdkafka loop", &|| Peer::Bare.measure(&full, full.events)),
        ("commit per record", &|| {
            Peer::CommitEach.measure(&full, full.events.min(COMMITTED_RECORDS))
        }),
    ];
    let mut samples = contenders.map(|_| Vec::new());
    for run in 1..=options.runs {
        eprintln!("run {run} of {}", options.runs);
        for ((_, measure), samples) in contenders.iter().zip(&mut samples) {
            samples.push(measure());
        }
    }

    println!(
        "{}: {} events of {} bytes, {} partitions, {} keys, median of {} runs\n",
        options.workload,
        full.events,
        full.value_bytes,
        options.partitions,
        options.keys,
        options.runs
    );
    println!(
        "| | events/s | lowest | highest | CPU per event | peak memory |\n| --- | --: | --: | --: | --: | --: |"
    );
    for ((name, _), samples) in contenders.iter().zip(&samples) {
        let [lowest, rate, highest] = spread(samples, |sample| sample.events_per_second);
        let (cpu, memory) = (
            spread(samples, |sample| sample.cpu_us_per_event)[1],
            spread(samples, |sample| sample.peak_mib)[1],
        );
        println!(
            "| {name} | {rate:.0} | {lowest:.0} | {highest:.0} | {cpu:.1} µs | {memory:.0} MiB |"
        );
    }
    let [berth, _, bare, commit_each] =
        samples.each_ref().map(|samples| spread(samples, |sample| sample.events_per_second)[1]);
    let [memory, tenth_memory, ..] =
        samples.each_ref().map(|samples| spread(samples, |sample| sample.peak_mib)[1]);
    println!("\nberth against a commit per record: {:.1}x (target 20x)", berth / commit_each);
    println!("berth against the bare loop: {:.2}x (target 0.5x)", berth / bare);
    println!("berth's memory on a 10x backlog: {:.2}x", memory / tenth_memory);
}

/// The lowest, the median and the highest.
fn spread(samples: &[Sample], figure: impl Fn(&Sample) -> f64) -> [f64; 3] {
    let mut figures = Vec::from_iter(samples.iter().map(figure));
    figures.sort_by(f64::total_cmp);
    [figures[0], figures[figures.len() / 2], figures[figures.len() - 1]]
}
