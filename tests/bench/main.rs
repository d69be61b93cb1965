//! `cargo xtask bench`: each workload on berth, its peers and its limit, in turn.

mod backlog;
mod measure;
mod peers;
mod relay;
mod sql_only;
mod table;
mod transactional;
#[path = "../guests/workload/src/work.rs"]
mod work;

use clap::{Parser, ValueEnum};

use backlog::Backlog;
use peers::Peer;
use table::Table;

/// The commit-per-record peer is slow, and steady: it reads only this many.
const COMMITTED_RECORDS: u64 = 10_000;

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    Stateless,
    Transactional,
    HotRows,
    Relay,
}

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Options {
    /// Without one, all of them
    workload: Option<Workload>,
    /// The backlog. Each workload has a default of its own
    #[arg(long, value_parser = clap::value_parser!(u64).range(2_000..))]
    events: Option<u64>,
    #[arg(long, default_value_t = 6)]
    partitions: i32,
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    /// Added to each payload; without it a record's value has about 400 bytes
    #[arg(long, default_value_t = 0)]
    padding: usize,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// TOML for berth.toml, such as "defaults.ordering = 'key'"
    #[arg(long, default_value = "")]
    settings: String,
    /// Be this peer, on this topic: each runs as a process of its own
    #[arg(long, hide = true, requires_all = ["topic", "events"])]
    peer: Option<Peer>,
    #[arg(long, hide = true)]
    topic: Option<String>,
}

fn main() {
    let options = Options::parse();
    if let Options { peer: Some(peer), topic: Some(topic), events: Some(events), .. } = &options {
        return peer.consume(topic, *events);
    }
    for workload in
        options.workload.as_ref().map_or(Workload::value_variants(), std::slice::from_ref)
    {
        match workload {
            Workload::Stateless => stateless(&options),
            Workload::Transactional => transactional::inserts(&options),
            Workload::HotRows => transactional::hot_rows(&options),
            Workload::Relay => relay::drain(&options),
        }
    }
}

fn stateless(options: &Options) {
    let events = options.events.unwrap_or(3_000_000);
    let (full, tenth) = (Backlog::fill(events, options), Backlog::fill(events / 10, options));
    let berth =
        |backlog| measure::berth(backlog, "stateless", "inbox = false", &options.settings, 0);
    let table = Table::measure(
        &format!("Stateless: {full}"),
        options.runs,
        [
            ("berth", &|| berth(&full)),
            ("berth, a tenth of the backlog", &|| berth(&tenth)),
            ("bare rdkafka loop", &|| Peer::Bare.measure(&full, events)),
            ("commit per record", &|| {
                Peer::CommitEach.measure(&full, events.min(COMMITTED_RECORDS))
            }),
        ],
    );
    table.compare(0, 3, Some(20.0));
    table.compare(0, 2, Some(0.5));
}
