//! The workloads in which each event writes to the database.

use berth_tests::kafka;
use berth_tests::site::Site;

use crate::backlog::Backlog;
use crate::measure::{self, Sample};
use crate::sql_only::{self, Work};
use crate::table::Table;
use crate::{Options, work};

/// Every run starts on new tables.
pub fn reset(site: &Site) {
    site.database.execute("drop schema public cascade; create schema public");
    site.create_tables();
    site.database.execute(
        "create table invoices (place bigserial primary key, customer bigint, sequence bigint, cents bigint); \
         create table counters (id bigint primary key, total bigint); \
         insert into counters select generate_series(0, 9), 0; checkpoint",
    );
}

pub fn inserts(options: &Options) {
    let backlog = Backlog::fill(options.events.unwrap_or(500_000), options);
    let (site, events) = (&backlog.site, backlog.events as usize);
    let checked = |run: &dyn Fn() -> Sample| {
        reset(site);
        let sample = run();
        let steps = "(select sequence - lag(sequence) over (partition by customer order by place) as step from invoices) as steps";
        let counts =
            ["invoices", "berth_inbox", &format!("{steps} where step <= 0"), "berth_outbox"]
                .map(|from| site.database.count(from));
        assert_eq!(counts, [events, events, 0, 0]);
        sample
    };
    let berth = |workload| {
        checked(&|| measure::berth(&backlog, workload, "sql = true", &options.settings, 0))
    };
    let emitting = || {
        let (topic, sample) = (site.topic(work::EMITTED_TYPE), berth("transactional-emit"));
        assert_eq!(kafka::ends(&topic).iter().sum::<i64>(), events as i64);
        kafka::delete_topic(&topic);
        sample
    };
    let table = Table::measure(
        &format!("Transactional: {backlog}"),
        options.runs,
        [
            ("berth", &|| berth("transactional")),
            ("SQL alone", &|| checked(&|| sql_only::groups(&backlog, Work::Insert))),
            ("berth, one emit", &emitting),
            ("SQL alone, one emit", &|| {
                checked(&|| sql_only::groups(&backlog, Work::InsertAndEmit))
            }),
        ],
    );
    table.compare(0, 1, Some(0.6));
    table.compare(2, 3, Some(0.6));
}

pub fn hot_rows(options: &Options) {
    let backlog = Backlog::fill(options.events.unwrap_or(100_000), options);
    let (site, events) = (&backlog.site, backlog.events as i64);
    let failing = (1..=events).filter(|sequence| work::fails(*sequence)).count() as i64;
    let checked = |expected: i64, run: &dyn Fn() -> Sample| {
        reset(site);
        let sample = run();
        assert_eq!(site.database.column("select sum(total) from counters"), [expected.to_string()]);
        sample
    };
    let berth = |workload, dead: i64| {
        checked(events - dead, &|| {
            measure::berth(
                &backlog,
                workload,
                "sql = true, retry.max_attempts = 1",
                &options.settings,
                dead as u64,
            )
        })
    };
    let table = Table::measure(
        &format!("Hot rows: {backlog}"),
        options.runs,
        [
            ("berth", &|| berth("hot-rows", 0)),
            ("berth, 1% failing", &|| berth("hot-rows-failing", failing)),
            ("SQL alone", &|| checked(events, &|| sql_only::groups(&backlog, Work::Count))),
        ],
    );
    table.compare(0, 2, None);
    table.compare(1, 2, None);
}
