//! berth against itself, with much more of one thing.

use std::cell::LazyCell;
use std::time::Duration;

use super::{Bars, relay};
use crate::Options;
use crate::backlog::{Backlog, Shape};
use crate::contenders::berth::Berth;
use crate::measure::{Figure, Sample, Stopwatch};
use crate::table::{Row, Table, Target, row};
use crate::task::{EARLIER, Task};
use crate::work::Work;

/// No more than half again the time per event.
const STEADY: Target = Target::AtLeast(1.0 / 1.5);

pub fn run(options: &Options) -> Bars {
    const BY_KEY: &str = "defaults.ordering = 'key'";
    let base = options.shape(200_000);
    let insert = |name, shape, settings| draining(name, shape, Work::Insert, settings, options);
    let relayed = |name, rows| {
        let backlog = LazyCell::new(move || Backlog::empty(options.shape(rows)));
        row(name, move || relay::berth(&backlog, options))
    };
    let with_inbox = |name, marks, random_ids| {
        let backlog =
            LazyCell::new(move || with_marks(Shape { random_ids, ..base }, options.scaled(marks)));
        row(name, move || Berth::new(Task::new(&backlog, Work::Insert), options).drain())
    };
    let many_keys = Shape { keys: 1_000_000, ..options.shape(1_000_000) };
    let pairs = [
        [
            insert("200,000 events", base, ""),
            insert("2 million events", options.shape(2_000_000), ""),
        ],
        [
            insert("10,000 keys, by key", base, BY_KEY),
            insert("a million keys, by key", many_keys, BY_KEY),
        ],
        [
            with_inbox("a million marks", 1_000_000, false),
            with_inbox("10 million marks", 10_000_000, false),
        ],
        [
            with_inbox("a million marks, random ids", 1_000_000, true),
            with_inbox("10 million marks, random ids", 10_000_000, true),
        ],
        [relayed("500,000 outbox rows", 500_000), relayed("5 million outbox rows", 5_000_000)],
    ];
    let names = pairs.each_ref().map(|[less, more]| [more.name.clone(), less.name.clone()]);
    let table = Table::measure("Growth", options, Vec::from_iter(pairs.into_iter().flatten()));
    for [more, less] in &names {
        table.compare([more, less], Figure::Rate, STEADY);
    }
    drop(table);

    let rows = [("1 idle context", 1), ("50 idle contexts", 50)];
    let rows = rows.map(|(name, contexts)| row(name, move || idle(contexts, options)));
    let table = Table::measure("Idle", options, rows);
    table.check("50 idle contexts", Figure::CoreShare, Target::AtMost(2.0));
    Vec::new()
}

pub fn payloads(options: &Options) -> Bars {
    const SIZES: [(usize, u64); 4] =
        [(100, 300_000), (4_000, 100_000), (40_000, 20_000), (900_000, 1_000)];
    let shape = |(payload_bytes, events)| Shape { payload_bytes, ..options.shape(events) };
    let name = |kind: &str, bytes: usize| format!("{kind}, {bytes} bytes");
    let consumed = SIZES.map(|size| {
        let backlog = LazyCell::new(move || Backlog::fill(shape(size)));
        row(&name("transactional", size.0), move || {
            with_bytes(Berth::new(Task::new(&backlog, Work::Insert), options).drain(), size.0)
        })
    });
    let relayed = SIZES.map(|(bytes, events)| {
        let backlog = LazyCell::new(move || Backlog::empty(shape((bytes, events / 2))));
        row(&name("relay", bytes), move || with_bytes(relay::berth(&backlog, options), bytes))
    });
    let table =
        Table::measure("Payloads", options, Vec::from_iter(consumed.into_iter().chain(relayed)));
    for kind in ["transactional", "relay"] {
        for pair in SIZES.windows(2) {
            table.compare(
                [&name(kind, pair[1].0), &name(kind, pair[0].0)],
                Figure::Megabytes,
                STEADY,
            );
        }
    }
    Vec::new()
}

/// berth on a backlog of its own, which is filled when it first runs.
pub fn draining<'a>(
    name: &str,
    shape: Shape,
    work: Work,
    settings: &'a str,
    options: &'a Options,
) -> Row<'a> {
    let backlog = LazyCell::new(move || Backlog::fill(shape));
    row(name, move || Berth::new(Task::new(&backlog, work), options).with(settings).drain())
}

fn with_bytes(mut sample: Sample, payload_bytes: usize) -> Sample {
    sample.insert(Figure::Megabytes, sample[&Figure::Rate] * payload_bytes as f64 / 1e6);
    sample
}

fn with_marks(shape: Shape, marks: u64) -> Backlog {
    let backlog = Backlog::fill(shape);
    backlog.site.database.execute(&format!(
        "alter table berth_inbox drop constraint berth_inbox_mark; \
         insert into berth_inbox select gen_random_uuid(), '{EARLIER}', 'handler' from generate_series(1, {marks}); \
         alter table berth_inbox add constraint berth_inbox_mark primary key (event_id, context, handler)"
    ));
    backlog
}

fn idle(contexts: u64, options: &Options) -> Sample {
    let backlog = Backlog::empty(Shape { events: 0, ..options.shape(0) });
    let task = Task { copies: contexts, ..Task::new(&backlog, Work::Insert) };
    let berth = Berth { contexts, ..Berth::new(task, options) };
    berth.deploy();
    let mut host = backlog.site.run();
    let stopwatch = Stopwatch::start(&[host.pid()]);
    std::thread::sleep(Duration::from_millis(options.scaled(15_000)));
    let sample = stopwatch.stop_with_core_share();
    berth.finish(&mut host);
    sample
}
