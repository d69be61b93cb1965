//! From an application's commit to its handler's commit, by the times that PostgreSQL keeps of both.

use std::cell::LazyCell;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use berth_tests::database::{RUNTIME, postgres_client};
use berth_tests::until;

use super::Bars;
use crate::Options;
use crate::backlog::{Backlog, Shape};
use crate::contenders::berth::Berth;
use crate::contenders::debezium::Debezium;
use crate::contenders::spring::Spring;
use crate::measure::{Figure, Sample, Stopwatch};
use crate::table::{Table, Target, row, tuned};
use crate::task::Task;
use crate::work::{EVENT_TYPE, Work};

const PEER: &str = "Debezium and Spring";
/// Debezium's settings, then Spring's.
const SETTINGS: &[&str] = &[
    "poll.interval.ms=5 producer.override.linger.ms=0; listener=batched concurrency=2",
    "poll.interval.ms=1 producer.override.linger.ms=0; listener=per-record concurrency=6",
    "poll.interval.ms=1 producer.override.linger.ms=0; listener=batched concurrency=1",
    "poll.interval.ms=1 producer.override.linger.ms=0; listener=batched concurrency=2",
];
/// The application's connections.
const WRITERS: u64 = 4;

pub fn run(options: &Options) -> Bars {
    let debezium = LazyCell::new(Debezium::start);
    let table = |per_second: u64, seconds: u64| {
        // They open every connection and warm every path, and do not count.
        let primers = options.scaled(4_000);
        let events = primers + options.scaled(per_second * seconds);
        let backlog = Backlog::empty(Shape { events, ..options.shape(0) });
        let task = Task::new(&backlog, Work::Insert);
        let spring = LazyCell::new(|| warm_peers(&backlog, &debezium, options));
        let berth = || {
            let berth = Berth::new(task, options);
            berth.deploy();
            let mut host = backlog.site.run();
            let sample = measure(&backlog, &[host.pid()], primers, per_second);
            berth.finish(&mut host);
            sample
        };
        let peers = |settings: &str| {
            let (for_debezium, for_spring) = settings.split_once("; ").unwrap();
            let connector = debezium.prepare(&backlog);
            let (pid, listener) = (connector.start(for_debezium), spring.listen(task, for_spring));
            let sample = measure(&backlog, &[pid, listener.pid], primers, per_second);
            listener.finish();
            sample
        };
        let anew = |run: &dyn Fn() -> Sample| {
            backlog.renew(&backlog.topic);
            task.checked(run)
        };
        let rows = [
            row("berth", || anew(&berth)),
            tuned(PEER, &SETTINGS[if per_second > 1 { 0 } else { 3 }..], |it| {
                LazyCell::force(&spring);
                anew(&|| peers(it))
            }),
        ];
        let title = format!("Latency at {per_second}/s");
        let table = Table::measure(&format!("{title}: {} events", events - primers), options, rows);
        table.bar(
            &format!("{title}, p99: {PEER}"),
            ["berth", PEER],
            Figure::P99,
            Target::AtMost(0.5),
        )
    };
    vec![table(1_000, 6), table(1, 15)]
}

/// A slow stream alone would take minutes to get the JVMs' code compiled.
fn warm_peers(backlog: &Backlog, debezium: &Debezium, options: &Options) -> Spring {
    let (spring, shape) = (Spring::start(&backlog.site), options.shape(300_000));
    let (for_debezium, for_spring) = SETTINGS[0].split_once("; ").unwrap();
    let connector = debezium.prepare(backlog);
    backlog.renew(&backlog.topic);
    backlog.site.database.execute("truncate invoices");
    super::relay::insert_rows(&backlog.site, shape);
    connector.start(for_debezium);
    let listener = spring.listen(Task::new(backlog, Work::Insert), for_spring);
    until("the warm-up", || backlog.site.database.count("invoices") as u64 == shape.events);
    listener.stop();
    spring
}

fn measure(backlog: &Backlog, pids: &[u32], primers: u64, per_second: u64) -> Sample {
    place_orders(backlog, 1..=primers, 2_000);
    let stopwatch = Stopwatch::start(pids);
    place_orders(backlog, primers + 1..=backlog.shape.events, per_second);
    let mut sample = stopwatch.stop_with_core_share();
    for (figure, share) in [(Figure::P50, 0.5), (Figure::P99, 0.99)] {
        let query = format!(
            "select 1000 * extract(epoch from percentile_disc({share}) within group \
             (order by pg_xact_commit_timestamp(invoices.xmin) - pg_xact_commit_timestamp(orders.xmin))) \
             from orders join invoices using (sequence) where sequence > {primers}"
        );
        sample.insert(figure, backlog.site.database.column(&query)[0].parse().unwrap());
    }
    sample
}

/// Each order and its event in a transaction of their own. Returns when all are invoiced.
fn place_orders(backlog: &Backlog, sequences: RangeInclusive<u64>, per_second: u64) {
    const PLACE: &str = "with placed as (insert into orders values ($1)) \
        insert into berth_outbox (type, key, payload) values ($2, $3, $4)";
    /// Steps of the golden ratio fall evenly over an interval, and in step with no poll.
    const SCATTER: f64 = 0.618_033_988_75;
    let Backlog { site, shape, .. } = backlog;
    let started = Instant::now() + Duration::from_millis(200);
    let write = |writer: u64| {
        let client = postgres_client(&site.database.url);
        let place = RUNTIME.block_on(client.prepare(PLACE)).unwrap();
        for sequence in sequences.clone().filter(|it| it % shape.keys % WRITERS == writer) {
            let turn = (sequence - sequences.start()) as f64 + (sequence as f64 * SCATTER).fract();
            let due = started + Duration::from_secs_f64(turn / per_second as f64);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let (number, key, payload) =
                (sequence as i64, shape.key(sequence), shape.payload(sequence));
            RUNTIME
                .block_on(client.execute(&place, &[&number, &EVENT_TYPE, &key, &payload]))
                .unwrap();
        }
    };
    std::thread::scope(|scope| (0..WRITERS).for_each(|it| drop(scope.spawn(move || write(it)))));
    until("the invoices", || site.database.count("invoices") as u64 == *sequences.end());
}
