//! What a consumer does with each event: how its progress shows, and how its result is checked.

use std::time::Duration;

use berth_tests::kafka::{self, Group};
use berth_tests::web::Web;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::backlog::Backlog;
use crate::measure::{self, Sample};
use crate::work::{self, Checker, Order, Work};

/// berth's default `max_deferred`. Fewer than this may wait a whole interval for their commit.
const DEFERRED_PER_PARTITION: u64 = 500;
/// The context of marks that stay from run to run.
pub const EARLIER: &str = "earlier";

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub backlog: &'a Backlog,
    pub work: Work,
    /// How many handlers apply each event, over all contexts.
    pub copies: u64,
    /// The server that it calls.
    pub web: Option<&'a Web>,
}

impl<'a> Task<'a> {
    pub fn new(backlog: &'a Backlog, work: Work) -> Self {
        Self { backlog, work, copies: 1, web: None }
    }

    /// How many events are meant to fail.
    pub fn failing(&self) -> u64 {
        let events = self.backlog.shape.events;
        match self.work {
            Work::CountOrFail => (1..=events as i64).filter(|it| work::fails(*it)).count() as u64,
            Work::Reject => events,
            _ => 0,
        }
    }

    /// Runs on empty tables, and checks what is in them afterwards.
    pub fn checked(&self, run: impl FnOnce() -> Sample) -> Sample {
        self.clear();
        let sample = run();
        self.verify();
        sample
    }

    /// Times processes that consume as `group`, until their work is done.
    pub fn time(&self, pids: &[u32], group: &str) -> Sample {
        let Backlog { site, shape, topic, emitted_topic } = self.backlog;
        let number = |query: &str| site.database.column(query)[0].parse().unwrap_or(0);
        let applied = (shape.events - self.failing()) * self.copies;
        match self.work {
            Work::Stateless | Work::Reject => {
                let (group, all) =
                    (Group::new(group), kafka::every_partition(topic, Offset::Invalid));
                let committed =
                    || group.committed_in(all.clone()).iter().map(|it| *it.max(&0) as u64).sum();
                let tail = (DEFERRED_PER_PARTITION * all.count() as u64).min(shape.events / 10);
                let sample = measure::drain(pids, shape.events - tail, committed);
                berth_tests::until("the last commit", || committed() == shape.events);
                sample
            }
            Work::Count | Work::CountOrFail => {
                measure::drain(pids, applied, || number("select sum(total) from counters"))
            }
            Work::Insert | Work::ReadAndInsert => {
                measure::drain(pids, applied, || number("select max(place) from invoices"))
            }
            Work::Call | Work::CallWithNoInbox => {
                let sample = measure::drain(pids, applied, || self.web.unwrap().count() as u64);
                let marks = if self.work == Work::Call { applied } else { 0 };
                berth_tests::until("the last mark", || {
                    site.database.count("berth_inbox") as u64 == marks
                });
                sample
            }
            Work::InsertAndEmit => measure::drain(pids, applied, || records_in(emitted_topic)),
        }
    }

    fn clear(&self) {
        let (backlog, database) = (self.backlog, &self.backlog.site.database);
        if database
            .count(&format!("(select from berth_inbox where context = '{EARLIER}' limit 1) as one"))
            == 0
        {
            database.execute("truncate berth_inbox");
        } else {
            database.execute(&format!("delete from berth_inbox where context <> '{EARLIER}'"));
            database.execute("vacuum berth_inbox");
        }
        if self.work == Work::ReadAndInsert {
            database.execute("create index if not exists latest on invoices (customer, place)");
        }
        database.execute(
            "truncate orders, invoices, counters, berth_outbox, berth_subscriptions restart identity; \
             insert into counters select generate_series(0, 9), 0; checkpoint",
        );
        if self.work == Work::InsertAndEmit {
            backlog.renew(&backlog.emitted_topic);
        }
    }

    fn verify(&self) {
        let (database, events) = (&self.backlog.site.database, self.backlog.shape.events);
        let applied = (events - self.failing()) * self.copies;
        let numbers = |query: &str| database.column(query).remove(0);
        match self.work {
            Work::Stateless | Work::Reject | Work::CallWithNoInbox => return,
            Work::Call => {}
            Work::Count | Work::CountOrFail => {
                assert_eq!(numbers("select sum(total) from counters"), applied.to_string());
            }
            Work::Insert | Work::InsertAndEmit | Work::ReadAndInsert => {
                // With no gap in `place`, it was a true measure of progress.
                let rows = "select concat_ws(' ', count(*), max(place)) from invoices";
                assert_eq!(numbers(rows), format!("{applied} {applied}"));
                let order = "select concat_ws(' ', count(*), count(*) filter (where step <= 0)) from \
                    (select sequence - lag(sequence) over (partition by customer order by min(place)) as step \
                    from invoices group by customer, sequence) as steps";
                assert_eq!(numbers(order), format!("{events} 0"));
            }
        }
        assert_eq!(
            database.count(&format!("berth_inbox where context <> '{EARLIER}'")) as u64,
            applied
        );
    }
}

pub fn records_in(topic: &str) -> u64 {
    kafka::ends(topic).iter().sum::<i64>() as u64
}

/// Asserts that the topic has this many orders, each key's in order, in envelopes or bare.
pub fn verify_orders(topic: &str, count: u64) {
    #[derive(Deserialize)]
    struct Wrapped<'a> {
        #[serde(borrow)]
        payload: Option<&'a RawValue>,
    }
    assert_eq!(records_in(topic), count);
    let properties =
        [("group.id", "reader"), ("enable.auto.commit", "false"), ("fetch.queue.backoff.ms", "2")];
    let reader: BaseConsumer = kafka::client(&properties).create().unwrap();
    reader.assign(&kafka::every_partition(topic, Offset::Beginning)).unwrap();
    let mut checker = Checker::default();
    for _ in 0..count {
        let record = reader.poll(Duration::from_secs(30)).unwrap().unwrap();
        let value = record.payload().unwrap();
        let Wrapped { payload } = serde_json::from_slice(value).unwrap();
        let order = Order::parse(payload.map_or(value, |json| json.get().as_bytes()));
        checker.check(&order.unwrap()).unwrap();
    }
}
