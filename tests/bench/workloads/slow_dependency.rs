//! Each event waits 5 ms for an HTTP server, on one partition.

use std::cell::LazyCell;

use berth_tests::web::Web;

use super::Bars;
use crate::Options;
use crate::backlog::{Backlog, Shape};
use crate::contenders::berth::Berth;
use crate::contenders::spring::Spring;
use crate::measure::Figure::Rate;
use crate::measure::Sample;
use crate::table::{Table, Target, row, tuned};
use crate::task::Task;
use crate::work::{Checker, Work};

const LATENCY_MS: u64 = 5;
const CONCURRENCY: u64 = 64;

const BERTH: &[&str] = &["concurrency = 128", "concurrency = 256", "concurrency = 512"];
const PEER: &[&str] = &[
    "threads=256 buffer=0",
    "threads=64 buffer=10000",
    "threads=128 buffer=10000",
    "threads=256 buffer=10000",
];

pub fn run(options: &Options) -> Bars {
    const LIMIT: &str = "64 ÷ latency";
    let backlog = Backlog::fill(Shape { partitions: 1, keys: 1_000, ..options.shape(100_000) });
    let jvm = LazyCell::new(|| Spring::for_parallel_consumer(&backlog.site));
    let berth = |work, concurrency: &str| {
        checked(Task::new(&backlog, work), |task, origin, url| {
            let settings = format!(
                "defaults = {{ ordering = 'key', {concurrency}, http = ['{origin}'], config.url = '{url}' }}"
            );
            Berth::new(task, options).with(&settings).drain()
        })
    };
    let peer = |work, settings: &str| {
        checked(Task::new(&backlog, work), |task, _, url| {
            jvm.drain(task, &format!("listener=parallel concurrency=1 {settings} url={url}"))
        })
    };
    let with_inbox = ["berth", "Parallel Consumer"];
    let without = ["berth, no inbox", "Parallel Consumer, no inbox"];
    let rows = [
        row("berth at 64", || berth(Work::Call, &format!("concurrency = {CONCURRENCY}"))),
        row(LIMIT, || Sample::from([(Rate, (CONCURRENCY * 1_000 / LATENCY_MS) as f64)])),
        tuned(with_inbox[0], BERTH, |it| berth(Work::Call, it)),
        tuned(with_inbox[1], PEER, |it| peer(Work::Call, it)),
        tuned(without[0], BERTH, |it| berth(Work::CallWithNoInbox, it)),
        tuned(without[1], PEER, |it| peer(Work::CallWithNoInbox, it)),
    ];
    let table = Table::measure(&format!("Slow dependency: {}", backlog.shape), options, rows);
    table.compare(["berth at 64", LIMIT], Rate, Target::AtLeast(0.8));
    vec![
        table.bar("Slow dependency: Parallel Consumer", with_inbox, Rate, Target::AtLeast(2.0)),
        table.bar("Slow dependency, no inbox: the same", without, Rate, Target::AtLeast(2.0)),
    ]
}

/// The server must have been asked once for each event, and for each key's in order.
fn checked(task: Task<'_>, run: impl FnOnce(Task<'_>, &str, &str) -> Sample) -> Sample {
    let (web, backlog, mut checker) = (Web::start(), task.backlog, Checker::default());
    let url = format!("{}/sleep/{LATENCY_MS}?", web.origin);
    let sample = run(Task { web: Some(&web), ..task }, &web.origin, &url);
    assert_eq!(web.paths().len() as u64, backlog.shape.events);
    for path in web.paths() {
        let sequence: u64 = path.split_once('?').unwrap().1.parse().unwrap();
        checker.check_next((sequence % backlog.shape.keys) as usize, sequence).unwrap();
    }
    sample
}
