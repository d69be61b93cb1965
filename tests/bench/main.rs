//! `cargo xtask bench`: each workload on berth, its peers and its limit, in turn.

mod backlog;
mod chart;
mod contenders;
mod measure;
mod table;
mod task;
#[path = "../guests/workload/src/work.rs"]
mod work;
mod workloads;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use backlog::Shape;
use contenders::native::Native;
use workloads::Workload;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Options {
    /// Without one, all of them
    workloads: Vec<Workload>,
    /// Multiplies every backlog and duration
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(i32).range(1..))]
    partitions: i32,
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    /// A payload's size. The envelope adds about 160 bytes
    #[arg(long, default_value_t = 255)]
    payload_bytes: usize,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// TOML for berth.toml, such as "defaults.ordering = 'key'"
    #[arg(long, default_value = "")]
    settings: String,
    /// Only the rows whose name has this text
    #[arg(long, default_value = "", value_name = "TEXT")]
    only: String,
    /// Draw the ratios to the peers into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// One tiny run on the debug build, to see that the benchmark works
    #[arg(long, conflicts_with_all = ["scale", "runs"])]
    smoke: bool,
    /// Be this consumer, of so many events of this topic: each runs as a process of its own
    #[arg(long, hide = true, requires_all = ["topic", "events"])]
    native: Option<Native>,
    #[arg(long, hide = true)]
    topic: Option<String>,
    #[arg(long, hide = true)]
    events: Option<u64>,
}

impl Options {
    pub fn scaled(&self, count: u64) -> u64 {
        ((count as f64 * self.scale) as u64).max(2)
    }

    pub fn shape(&self, events: u64) -> Shape {
        let &Self { partitions, keys, payload_bytes, .. } = self;
        Shape { events: self.scaled(events), partitions, keys, payload_bytes, random_ids: false }
    }
}

fn main() {
    let mut options = Options::parse();
    if let Options { native: Some(native), topic: Some(topic), events: Some(events), .. } = &options
    {
        return native.consume(topic, *events);
    }
    if options.smoke {
        (options.scale, options.runs) = (0.001, 1);
    }
    let all = options.workloads.is_empty().then(Workload::value_variants);
    let workloads = all.unwrap_or(&options.workloads);
    let bars = Vec::from_iter(workloads.iter().flat_map(|workload| workload.run(&options)));
    if let Some(file) = &options.chart {
        std::fs::write(file, chart::draw(&bars)).unwrap();
    }
}
