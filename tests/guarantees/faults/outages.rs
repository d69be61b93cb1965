//! Kafka and the database gone together, and records that a producer cannot get in.

use berth_tests::database::Engine;
use berth_tests::kafka::{self, header};
use berth_tests::proxy::Proxy;
use berth_tests::site::{Site, lines};
use berth_tests::until;
use serde_json::{Value, json};

use crate::dead_letters::noise;
use crate::outbox::{assert_first_copies_in_key_order, await_drained, numbered_rows};
use crate::{acting, effect, effects, event, numbered, one_handler, plain, with_effects};

/// With it, librdkafka takes any refused record for a fatal error.
const FATAL_REFUSALS: &str = "kafka.producer.'enable.gapless.guarantee' = true";
const REOPENED: &str = "the producer failed for good";

/// The proxies are to Kafka and to the database.
fn behind_proxies() -> (Site, [Proxy; 2]) {
    let (site, proxies) =
        (with_effects(Engine::Postgres, ""), [Proxy::start(), Proxy::to_database()]);
    site.configure(&format!(
        "kafka.brokers = '{}'\ndatabase.url = '{}'\ndefaults = {{ sql = true, retry.max_attempts = 1 }}",
        proxies[0].address,
        site.database.url_through(&proxies[1].address)
    ));
    (site, proxies)
}

fn publish_directly(site: &Site, count: usize) {
    let script = json!({"steps": [effect(), {"emit": {"type": "out"}}], "sleep_ms": 10});
    let input = lines(numbered(0..count, |_| script.clone()));
    site.berth_with_input(&format!("publish --brokers {}", kafka::brokers()), &input).ok();
}

#[track_caller]
fn assert_each_took_effect_once(site: &Site, count: usize) {
    site.await_committed("a", "t");
    await_drained(site);
    assert_eq!(effects(site), Vec::from_iter((0..count).map(|number| number.to_string())));
    let emitted = kafka::read(&site.topic("out"));
    let ids = emitted.iter().map(|record| header(record, "x-event-id"));
    assert_eq!(std::collections::HashSet::<_>::from_iter(ids).len(), count);
}

#[test]
fn a_start_with_both_down_names_each_and_goes_on_whichever_returns_first() {
    for first in 0..2 {
        let (site, proxies) = behind_proxies();
        publish_directly(&site, 20);
        proxies.iter().for_each(Proxy::cut);
        let host = site.start();
        let faults = || {
            let status: Value = serde_json::from_str(&host.get("/readyz").1).unwrap();
            [!status["kafka_fault"].is_null(), status["database_faults"] != json!({})]
        };
        until("both faults", || faults() == [true, true]);
        proxies[first].mend();
        until("one fault", || faults() == [first != 0, first != 1]);
        assert_eq!((host.get("/healthz").0, host.is_ready(), host.calls().len()), (200, false, 0));
        proxies[1 - first].mend();
        host.await_ready();
        assert_each_took_effect_once(&site, 20);
    }
}

/// `fail` takes both away, until what it returns is dropped and the proxies are mended.
fn a_stop_ends_cleanly_and_loses_nothing(fail: impl Fn(&Proxy) -> Box<dyn Guard + '_>) {
    let (site, proxies) = behind_proxies();
    let mut host = site.run();
    publish_directly(&site, 400);
    until("work", || effects(&site).len() > 10);
    let failures = proxies.each_ref().map(fail);
    host.stop();
    assert!(host.lines_with("did not stop in time").is_empty() && effects(&site).len() < 400);

    proxies.iter().for_each(Proxy::cut);
    drop(failures);
    proxies.iter().for_each(Proxy::mend);
    let _next = site.run();
    assert_each_took_effect_once(&site, 400);
}

trait Guard {}
impl<T> Guard for T {}

#[test]
fn a_stop_with_both_gone() {
    a_stop_ends_cleanly_and_loses_nothing(|proxy| {
        proxy.cut();
        Box::new(())
    });
}

#[test]
fn a_stop_with_both_silent() {
    a_stop_ends_cleanly_and_loses_nothing(|proxy| Box::new(proxy.stall()));
}

#[test]
fn after_a_fatal_producer_error_dead_letters_go_through_a_new_producer() {
    let site = one_handler(FATAL_REFUSALS);
    let dead_topic = site.dead_topic("a", "t");
    kafka::create_topic(&dead_topic, 1, &[("max.message.bytes", "2000")]);
    let host = site.run();
    let large = event("large", json!({"act": "reject", "padding": noise(20_000)}));
    site.publish([large, acting("small", "reject"), plain("behind")]);
    host.await_lines(REOPENED, 2);
    assert_eq!(site.committed("a", "t"), [0]);

    kafka::set_topic_setting(&dead_topic, "max.message.bytes", "1000000");
    host.await_handled("behind");
    assert_eq!(crate::deaths(&site, 2), ["large PROBE_REJECT", "small PROBE_REJECT"]);
}

#[test]
fn after_a_fatal_producer_error_outbox_rows_stay_and_keep_their_order() {
    let site = Site::new(FATAL_REFUSALS);
    site.create_tables();
    kafka::create_topic(&site.topic("small"), 1, &[("max.message.bytes", "2000")]);
    site.database.execute(&format!(
        "{}; insert into berth_outbox (type, key, payload) values ('small', 'large', '\"{}\"'); {}",
        numbered_rows(0..100, 50),
        "x".repeat(20_000),
        numbered_rows(100..300, 50)
    ));
    let host = site.run();
    host.await_line(REOPENED);
    until("the other rows", || site.database.column("select key from berth_outbox") == ["large"]);
    assert_first_copies_in_key_order(&site, 300);
}

/// The broker refuses a whole batch for one timestamp, and Wow's records carry their event's.
#[test]
fn a_row_with_a_refused_timestamp_holds_back_no_other_key() {
    let site = Site::new(
        "routes = [{ types = 'c.a.event.*', topic = 't', format = 'wow-event' }]
         kafka.producer.'linger.ms' = 300",
    );
    site.create_tables();
    kafka::create_topic(&site.topic("t"), 1, &[("message.timestamp.after.max.ms", "3600000")]);
    site.database.execute(
        "insert into berth_outbox (type, key, payload, attributes, occurred_at)
         select 'c.a.event.went', n, '{}', '{\"bodyType\": \"T\"}', now() + (n = 5)::int * interval '1 day'
         from generate_series(1, 20) as n",
    );
    let host = site.run();
    until("the other rows", || site.database.column("select key from berth_outbox") == ["5"]);
    assert!(host.await_line("an outbox row failed").contains("InvalidTimestamp"));
    kafka::await_records(&site.topic("t"), 19);
}
