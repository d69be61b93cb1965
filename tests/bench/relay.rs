//! The relay workload: an outbox full of rows, drained to Kafka.

use berth_tests::database::{RUNTIME, postgres_client};
use berth_tests::site::Site;
use berth_tests::{kafka, until};
use rdkafka::Message;

use crate::backlog::payload;
use crate::measure::{Sample, Stopwatch, await_empty_outbox};
use crate::table::Table;
use crate::transactional::reset;
use crate::work::{Checker, EVENT_TYPE, Order};
use crate::{Options, sql_only};

pub fn drain(options: &Options) {
    let (site, rows) = (Site::new(""), options.events.unwrap_or(500_000));
    site.configure_over("", &options.settings);
    let fill = |rows: u64, keys: u64| {
        reset(&site);
        let client = postgres_client(&site.database.url);
        for sequences in Vec::from_iter(1..=rows).chunks(10_000) {
            let payloads = Vec::from_iter(
                sequences.iter().map(|sequence| payload(*sequence, keys, options.padding)),
            );
            let insert = "insert into berth_outbox (type, key, payload) select $1, 'customer-' || (text::json ->> 'customer'), text from unnest($2::text[]) as text";
            RUNTIME.block_on(client.execute(insert, &[&EVENT_TYPE, &payloads])).unwrap();
        }
        site.database.execute("checkpoint");
    };
    let relayed = |rows: u64, keys: u64, snapshot: &str| {
        fill(rows, keys);
        let bystander = site.database.another_connection();
        bystander.execute(snapshot);
        berth(&site, rows, options.partitions)
    };
    let limit = || {
        fill(rows, options.keys);
        let (client, stopwatch) =
            (postgres_client(&site.database.url), Stopwatch::start(std::process::id()));
        assert_eq!(RUNTIME.block_on(sql_only::drain(&client)) as u64, rows);
        Sample { peak_mib: 0.0, ..stopwatch.stop(rows) }
    };
    let table = Table::measure(
        &format!("Relay: {rows} rows, {} partitions, {} keys", options.partitions, options.keys),
        options.runs,
        [
            ("berth", &|| relayed(rows, options.keys, "")),
            ("berth, behind an old snapshot", &|| {
                relayed(rows, options.keys, "begin isolation level repeatable read; select 1")
            }),
            ("berth, ten keys, a tenth of the rows", &|| relayed(rows / 10, 10, "")),
            ("select and delete alone", &limit),
        ],
    );
    table.compare(0, 3, Some(0.5));
    table.compare(2, 3, None);
}

/// From the start of the process until the last row is deleted.
fn berth(site: &Site, rows: u64, partitions: i32) -> Sample {
    let topic = site.topic(EVENT_TYPE);
    until("the last run's topic to go", || kafka::partition_count(&topic) == 0);
    kafka::create_topic(&topic, partitions, &[]);
    let mut host = site.start();
    let stopwatch = Stopwatch::start(host.pid());
    await_empty_outbox(site);
    let sample = stopwatch.stop(rows);
    host.stop();

    let mut checker = Checker::default();
    for record in kafka::await_records(&topic, rows as usize) {
        let envelope: crate::peers::Envelope =
            serde_json::from_slice(record.payload().unwrap()).unwrap();
        checker.check(&Order::parse(envelope.payload.get().as_bytes()).unwrap()).unwrap();
    }
    kafka::delete_topic(&topic);
    sample
}
