//! An outbox full of rows, drained to Kafka.

use std::cell::LazyCell;

use berth_tests::database::{RUNTIME, postgres_client};
use berth_tests::site::Site;

use super::Bars;
use crate::Options;
use crate::backlog::{Backlog, Shape};
use crate::contenders::berth::is_outbox_empty;
use crate::contenders::debezium::{self, Debezium};
use crate::contenders::sql_only;
use crate::measure::Figure::Rate;
use crate::measure::{self, Sample, Stopwatch};
use crate::table::{Table, Target, row, tuned};
use crate::task::{records_in, verify_orders};
use crate::work::EVENT_TYPE;

pub fn run(options: &Options) -> Bars {
    const LIMIT: &str = "select and delete alone";
    const TEN_KEYS: &str = "berth, ten keys";
    let backlog = Backlog::empty(options.shape(500_000));
    let few_keys = LazyCell::new(|| Backlog::empty(Shape { keys: 10, ..backlog.shape }));
    let worker = LazyCell::new(Debezium::start);
    let rows = [
        row("berth", || berth(&backlog, options)),
        tuned("Debezium", debezium::THROUGHPUT, |it| debezium(&backlog, &worker, it)),
        row(LIMIT, || select_and_delete(&backlog)),
        row("berth, behind an old snapshot", || {
            fill(&backlog);
            let bystander = backlog.site.database.another_connection();
            bystander.execute("begin isolation level repeatable read; select 1");
            relay(&backlog, options)
        }),
        row(TEN_KEYS, || berth(&few_keys, options)),
        row("berth, behind a slow key", || behind_a_slow_key(&backlog, options)),
    ];
    let table = Table::measure(&format!("Relay: {}", backlog.shape), options, rows);
    let bar = table.bar("Relay: Debezium", ["berth", "Debezium"], Rate, Target::AtLeast(2.0));
    table.compare(["berth", LIMIT], Rate, Target::AtLeast(0.5));
    table.compare([TEN_KEYS, "berth"], Rate, Target::None);
    vec![bar]
}

pub fn berth(backlog: &Backlog, options: &Options) -> Sample {
    fill(backlog);
    relay(backlog, options)
}

/// Until the last row is deleted.
fn relay(Backlog { site, shape, topic, .. }: &Backlog, options: &Options) -> Sample {
    site.configure_layers(&[&options.settings]);
    let mut host = site.start();
    let sample = measure::drain(&[host.pid()], shape.events, || {
        let sent = records_in(topic);
        sent - u64::from(sent == shape.events && !is_outbox_empty(site))
    });
    host.stop();
    verify_orders(topic, shape.events);
    sample
}

/// One key's rows come first, and change topic each time. Until the other keys' have been sent.
fn behind_a_slow_key(backlog: &Backlog, options: &Options) -> Sample {
    let Backlog { site, shape, topic, .. } = backlog;
    empty(backlog);
    site.database.execute(&format!(
        "insert into berth_outbox (type, key) select 'slow-' || n % 2, 'slow' from generate_series(1, {}) as n",
        shape.events / 25
    ));
    insert_rows(site, *shape);
    site.configure_layers(&[&options.settings]);
    let mut host = site.start();
    // From the host's start, so that the wait for their first row counts.
    let sample = measure::drain(&[host.pid()], shape.events, || records_in(topic).max(1));
    host.stop();
    verify_orders(topic, shape.events);
    sample
}

fn debezium(backlog: &Backlog, worker: &Debezium, settings: &str) -> Sample {
    let connector = worker.prepare(backlog);
    fill(backlog);
    let (pid, Backlog { shape, topic, .. }) = (connector.start(settings), backlog);
    let sample = measure::drain(&[pid], shape.events, || records_in(topic));
    verify_orders(topic, shape.events);
    sample
}

fn select_and_delete(backlog: &Backlog) -> Sample {
    fill(backlog);
    let (client, stopwatch) = (postgres_client(&backlog.site.database.url), Stopwatch::start(&[]));
    assert_eq!(RUNTIME.block_on(sql_only::drain(&client)) as u64, backlog.shape.events);
    stopwatch.stop(backlog.shape.events)
}

fn empty(backlog: &Backlog) {
    backlog.renew(&backlog.topic);
    backlog.site.database.execute("truncate berth_outbox");
}

fn fill(backlog: &Backlog) {
    empty(backlog);
    insert_rows(&backlog.site, backlog.shape);
}

pub fn insert_rows(site: &Site, shape: Shape) {
    const INSERT: &str = "insert into berth_outbox (type, key, payload) \
        select $1, key, payload from unnest($2::text[], $3::text[]) as orders(key, payload)";
    let client = postgres_client(&site.database.url);
    for part in Vec::from_iter(1..=shape.events).chunks((2_500_000 / shape.payload_bytes).max(1)) {
        let keys = Vec::from_iter(part.iter().map(|sequence| shape.key(*sequence)));
        let payloads = Vec::from_iter(part.iter().map(|sequence| shape.payload(*sequence)));
        RUNTIME.block_on(client.execute(INSERT, &[&EVENT_TYPE, &keys, &payloads])).unwrap();
    }
    site.database.execute("checkpoint");
}
