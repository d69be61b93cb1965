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

pub fn run(options: &Options) -> Bars {
    const LIMIT: &str = "concurrency ÷ latency";
    let shape = |events| Shape { partitions: 1, keys: 1_000, ..options.shape(events) };
    let (full, small) = (Backlog::fill(shape(60_000)), LazyCell::new(|| Backlog::fill(shape(600))));
    let spring = LazyCell::new(|| Spring::start(&small.site));
    let berth = |web: &Web, url: &str| {
        let settings = format!(
            "defaults = {{ ordering = 'key', concurrency = {CONCURRENCY}, http = ['{}'], config.url = '{url}' }}",
            web.origin
        );
        Berth::new(Task::new(&full, Work::Call), options).with(&settings).drain()
    };
    let peer = |settings: &str| {
        checked(&small, |_, url| {
            spring.drain(Task::new(&small, Work::Call), &format!("{settings} url={url}"))
        })
    };
    let rows = [
        row("berth", || checked(&full, berth)),
        tuned("Spring", &["listener=batched concurrency=1 max.poll.records=50"], peer),
        row(LIMIT, || Sample::from([(Rate, (CONCURRENCY * 1_000 / LATENCY_MS) as f64)])),
    ];
    let table = Table::measure(&format!("Slow dependency: {}", full.shape), options, rows);
    table.compare(["berth", "Spring"], Rate, Target::None);
    table.compare(["berth", LIMIT], Rate, Target::AtLeast(0.8));
    Vec::new()
}

/// The server must have been asked once for each event, and for each key's in order.
fn checked(backlog: &Backlog, run: impl FnOnce(&Web, &str) -> Sample) -> Sample {
    let (web, mut checker) = (Web::start(), Checker::default());
    let sample = run(&web, &format!("{}/sleep/{LATENCY_MS}?", web.origin));
    assert_eq!(web.paths().len() as u64, backlog.shape.events);
    for path in web.paths() {
        let sequence: u64 = path.split_once('?').unwrap().1.parse().unwrap();
        checker.check_next((sequence % backlog.shape.keys) as usize, sequence).unwrap();
    }
    sample
}
