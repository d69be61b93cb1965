//! The relay, and `berth outbox`.

use std::collections::{HashMap, HashSet};

use berth_tests::database::Engine;
use berth_tests::host::{Host, Signal};
use berth_tests::kafka::{self, header};
use berth_tests::proxy::{LIST_OFFSETS, Proxy, Tripwire, is_request};
use berth_tests::site::Site;
use berth_tests::until;
use rdkafka::Message;
use serde_json::{Value, json};

use crate::dead_letters::noise;

on_both_databases![
    a_plain_insert_is_published_unchanged_with_no_plugins,
    a_dead_row_holds_back_only_its_key,
    a_scheduled_row_joins_its_key_when_it_is_due,
    a_scheduled_row_is_pending_and_ages_from_when_it_is_due,
    a_broker_outage_makes_no_row_dead,
    other_keys_pass_one_that_changes_topic_with_every_row,
    two_hosts_lose_nothing_when_the_owner_is_killed_or_frozen,
];

const OWNER: &str = "this host relays";

/// A site with berth's tables, and no plugins folder.
fn relaying(engine: Engine, settings: &str) -> Site {
    let site = Site::on(engine, settings);
    std::fs::remove_dir(site.path("plugins")).unwrap();
    site.create_tables();
    site
}

fn row(id: &str, event_type: &str, key: &str, payload: &str) -> String {
    format!(
        "insert into berth_outbox (id, type, key, payload) values ('{id}', '{event_type}', '{key}', '{payload}');"
    )
}

/// Rows whose payloads are their numbers.
pub fn numbered_rows(numbers: std::ops::Range<usize>, keys: usize) -> String {
    format!(
        "with recursive n(i) as (select {} union all select i + 1 from n where i + 1 < {}) \
         insert into berth_outbox (type, key, payload) select 't', 'key-' || (i % {keys}), cast(i as text) from n order by n.i",
        numbers.start, numbers.end
    )
}

pub fn await_drained(site: &Site) {
    until("an empty outbox", || site.database.count("berth_outbox") == 0);
}

#[track_caller]
pub fn assert_first_copies_in_key_order(site: &Site, count: usize) {
    let (mut ids, mut last_of_key) = (HashSet::new(), HashMap::new());
    let records = kafka::read(&site.topic("t"));
    for record in records.iter().filter(|record| ids.insert(header(record, "x-event-id"))) {
        let number =
            serde_json::from_slice::<Value>(record.payload().unwrap()).unwrap()["payload"].as_u64();
        assert!(last_of_key.insert(record.key(), number).flatten() < number);
    }
    assert_eq!(ids.len(), count);
}

fn published(site: &Site, count: usize) -> Vec<String> {
    kafka::await_records(&site.topic("t"), count)
        .iter()
        .map(|record| header(record, "x-event-id").unwrap())
        .collect()
}

fn stats(site: &Site) -> Value {
    let report: Value = serde_json::from_str(&site.berth("outbox stats --json").ok()).unwrap();
    report.as_object().unwrap().values().next().unwrap().clone()
}

fn a_plain_insert_is_published_unchanged_with_no_plugins(engine: Engine) {
    let site = relaying(engine, "routes = [{ types = 't', key = '/z' }]");
    let _host = site.run();
    let payload = r#"{"z": 12345678901234567890123, "a": [1.10, "é"]}"#;
    for values in [
        format!("('t', 'k', '{payload}')"),
        format!("('t', null, '{payload}')"),
        "('t', null, null)".to_owned(),
    ] {
        site.database
            .execute(&format!("insert into berth_outbox (type, key, payload) values {values}"));
        await_drained(&site);
    }
    let records = kafka::await_records(&site.topic("t"), 3);
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().to_vec()).unwrap();
    let ids = Vec::from_iter(records.iter().map(|record| header(record, "x-event-id").unwrap()));
    assert_eq!(
        Vec::from_iter(records.iter().map(|record| text(record.key()))),
        ["k", "12345678901234567890123", &ids[2]]
    );
    assert!(
        ids.is_sorted() && ids.iter().all(|id| id.len() == 36 && &id[14..15] == "7"),
        "{ids:?}"
    );
    let value = text(records[0].payload());
    assert!(
        value.starts_with(&format!(
            r#"{{"id":"{}","type":"t","version":1,"occurredAt":"20"#,
            ids[0]
        ))
    );
    assert!(
        value.ends_with(&format!(r#"Z","payload":{payload}}}"#))
            && !text(records[2].payload()).contains("payload")
    );
}

fn a_dead_row_holds_back_only_its_key(engine: Engine) {
    let site = relaying(engine, "");
    kafka::create_topic(&site.topic("t"), 1, &[("max.message.bytes", "100000")]);
    let bad = [
        ("json", "t", "{".to_owned()),
        ("topic", "a b", "1".to_owned()),
        ("size", "t", format!("\"{}\"", noise(200_000).replace('\'', ""))),
    ];
    let rows = bad.iter().map(|(key, event_type, payload)| {
        row(key, event_type, key, payload) + &row(&format!("{key} 2"), "t", key, "2")
    });
    site.database.execute(&(String::from_iter(rows) + &row("free", "t", "free", "1")));
    let host = site.run();
    until("three dead rows", || stats(&site)["dead"] == 3);
    site.database.execute(&(row("json 3", "t", "json", "3") + &row("free 2", "t", "free", "2")));
    until("the held rows", || stats(&site)["held"] == 4);
    assert_eq!(published(&site, 2), ["free", "free 2"]);
    let stuck = stats(&site)["stuck"].take();
    assert_eq!(
        [0, 1, 2].map(|index| stuck[index]["code"].clone()),
        ["INVALID_JSON", "INVALID_TOPIC", "TOO_LARGE"]
    );

    site.database.execute("update berth_outbox set payload = '1' where id = 'json'");
    assert_eq!(site.berth("outbox retry json").ok(), "1 row will be tried again\n");
    assert_eq!(published(&site, 5)[2..], ["json", "json 2", "json 3"]);
    site.berth("outbox discard free").fails_with("not every id");
    assert_eq!(site.berth("outbox discard --all").ok(), "discarded 2 rows\n");
    await_drained(&site);
    assert_eq!((published(&site, 7).len(), host.lines_with("is dead").len()), (7, 3));
}

fn a_scheduled_row_joins_its_key_when_it_is_due(engine: Engine) {
    let site = relaying(engine, "");
    site.database.execute("insert into berth_outbox (id, type, key, due_at) values ('second', 't', 'k', '2999-01-01'), ('first', 't', 'k', '2999-01-01')");
    site.database.execute(&row("now", "t", "k", "1"));
    let mut host = site.run();
    assert_eq!(
        (published(&site, 1), stats(&site)["scheduled"].take()),
        (vec!["now".to_owned()], json!(2))
    );
    host.stop();
    site.database.execute(&row("before they were due", "t", "k", "1"));
    site.database.execute("update berth_outbox set due_at = '2020-01-02T01:00:00+02:00' where id = 'first'; update berth_outbox set due_at = '2020-01-02' where id = 'second'");
    let _host = site.run();
    assert_eq!(published(&site, 4), ["now", "before they were due", "first", "second"]);
}

fn a_scheduled_row_is_pending_and_ages_from_when_it_is_due(engine: Engine) {
    let site = relaying(engine, "topics.create = false");
    let an_hour_ago = match engine {
        Engine::Postgres => "now() - interval '1 hour'",
        Engine::Sqlite => "strftime('%Y-%m-%dT%H:%M:%S+02:00', 'now', '+1 hour')",
    };
    site.database.execute(&format!(
        "insert into berth_outbox (type, occurred_at, due_at) \
         values ('t', '2020-01-01', {an_hour_ago}), ('t', '2020-01-01', '2999-01-01')"
    ));
    let counts_and_hours = |status: &str| {
        let stats = stats(&site);
        json!([
            stats[status],
            stats["scheduled"],
            stats["oldest_seconds"].as_i64().map(|it| it / 3600)
        ])
    };
    assert_eq!(counts_and_hours("pending"), json!([1, 1, 1]));
    until("the problem", || site.berth("status").stdout.contains("has 1 row, the oldest from 1"));
    let _host = site.run();
    until("its failure", || stats(&site)["failed"] == 1);
    assert_eq!(counts_and_hours("failed"), json!([1, 1, 1]));
}

fn a_broker_outage_makes_no_row_dead(engine: Engine) {
    let proxy = Proxy::start();
    let site = relaying(
        engine,
        &format!(
            "topics.partitions = 3\nkafka.publish_timeout = '3s'\nkafka.brokers = '{}'",
            proxy.address
        ),
    );
    site.database.execute(&numbered_rows(0..1_000, 5));
    let host = site.run();
    await_drained(&site);
    // So that rows are on their way when the connections go.
    let stall = proxy.stall();
    site.database.execute(&numbered_rows(1_000..10_000, 5));
    until("failed rows", || stats(&site)["failed"] != 0);
    proxy.cut();
    drop(stall);
    host.await_line("Kafka does not answer");
    site.database.execute(&numbered_rows(10_000..11_000, 5));
    assert_eq!(stats(&site)["dead"], 0);
    proxy.mend();
    await_drained(&site);
    assert_first_copies_in_key_order(&site, 11_000);
    assert!(host.lines_with("is dead").is_empty());
}

fn two_hosts_lose_nothing_when_the_owner_is_killed_or_frozen(engine: Engine) {
    let site = relaying(engine, "topics.partitions = 3");
    let mut sent = 0;
    let mut catch_mid_round = || {
        let before: i64 = kafka::ends(&site.topic("t")).iter().sum();
        site.database.execute(&numbered_rows(sent..sent + 10_000, 7));
        sent += 10_000;
        until("some rows", || kafka::ends(&site.topic("t")).iter().sum::<i64>() > before + 500);
    };
    let start_owner = |host: Host| Some(host).inspect(|host| drop(host.await_line(OWNER))).unwrap();
    let (mut first, second) = (start_owner(site.run()), site.run());
    catch_mid_round();
    assert!(second.lines_with(OWNER).is_empty());
    first.kill();
    second.await_line(OWNER);
    await_drained(&site);

    // A process that is frozen while it writes would lock all of a SQLite file.
    let third = site.run();
    catch_mid_round();
    if engine == Engine::Postgres {
        second.signal(Signal::STOP);
        third.await_line(OWNER);
        second.signal(Signal::CONT);
        second.await_line("another host relays");
    }
    await_drained(&site);
    assert_first_copies_in_key_order(&site, 20_000);
}

#[test]
fn a_row_that_commits_late_is_sent_and_before_its_keys_next() {
    let site = relaying(Engine::Postgres, "");
    let (_host, slow) = (site.run(), site.database.another_connection());
    slow.execute("begin; insert into berth_outbox (type, key, payload) values ('t', 'late', '1')");
    site.database.execute(&numbered_rows(0..30_000, 30_000));
    await_drained(&site);
    slow.execute("commit; insert into berth_outbox (type, key, payload) values ('t', 'late', '2')");
    await_drained(&site);
    assert_first_copies_in_key_order(&site, 30_002);
    assert_eq!(site.database.count("pg_trigger where tgrelid = 'berth_outbox'::regclass"), 0);
}

#[test]
fn rows_that_are_restored_below_the_sent_ones_are_found() {
    let site = relaying(Engine::Postgres, "");
    let (_host, snapshot) = (site.run(), site.database.another_connection());
    snapshot.execute("begin isolation level repeatable read; select count(*) from berth_outbox");
    site.database.execute(&numbered_rows(0..30_000, 30_000));
    await_drained(&site);
    site.database.execute("alter sequence berth_outbox_sequence_seq restart; insert into berth_outbox (type, payload) values ('t', '0')");
    await_drained(&site);
    assert_first_copies_in_key_order(&site, 30_001);
}

#[test]
fn a_row_waits_for_a_topic_that_berth_may_not_create() {
    let site = relaying(Engine::Postgres, "topics.create = false");
    site.database.execute(&(row("1", "t", "k", "1") + &row("2", "t", "k", "2")));
    let _host = site.run();
    until("a failed row", || stats(&site)["stuck"][0]["code"] == "TOPIC_UNAVAILABLE");
    site.berth("outbox discard 1").fails_with("not every id");
    kafka::create_topic(&site.topic("t"), 1, &[]);
    assert_eq!(published(&site, 2), ["1", "2"]);
}

#[test]
fn large_rows_are_read_a_few_at_a_time() {
    let site = relaying(Engine::Postgres, "");
    site.database.execute("insert into berth_outbox (type, payload) select 't', '\"' || repeat('x', 900000) || '\"' from generate_series(1, 90)");
    site.database.execute("insert into berth_outbox (type, payload) values ('t', '\"' || repeat('x', 70000000) || '\"')");
    let _host = site.run();
    until("the last row", || stats(&site)["stuck"][0]["code"] == "TOO_LARGE");
    assert_eq!((kafka::ends(&site.topic("t")), site.database.count("berth_outbox")), (vec![90], 1));
}

#[test]
fn a_scheduled_row_that_is_deleted_as_it_comes_due_is_not_sent() {
    let site = relaying(Engine::Postgres, "");
    site.database
        .execute("insert into berth_outbox (id, type, due_at) values ('cancelled', 't', now())");
    let application = site.database.another_connection();
    application.execute("begin; delete from berth_outbox");
    let _host = site.run();
    until("the relay's move", || {
        site.database.count(
            "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'",
        ) == 1
    });
    application.execute("commit");
    site.database.execute(&row("after", "t", "k", "1"));
    await_drained(&site);
    assert_eq!(published(&site, 1), ["after"]);
}

#[test]
fn a_dead_row_holds_its_key_all_through_a_long_backlog() {
    let site = relaying(Engine::Postgres, "");
    site.database.execute(&numbered_rows(0..20_000, 500));
    site.database.execute("update berth_outbox set payload = '{' where payload = '9000'");
    let _host = site.run();
    until("the other keys", || site.database.count("berth_outbox") == 22);
    assert_eq!(site.database.count("berth_outbox where key = 'key-0'"), 22);
    site.database.execute("update berth_outbox set payload = '9000' where payload = '{'");
    site.berth("outbox retry --all").ok();
    await_drained(&site);
    assert_first_copies_in_key_order(&site, 20_000);
}

#[test]
fn a_row_of_a_refused_first_batch_is_sent_again() {
    let site = Site::new(crate::BATCHES_OF_ONE);
    let proxy = Proxy::refusing_first_batches(&site.topic("t"));
    site.create_tables();
    site.database.execute("insert into berth_outbox (type, key) values ('t', 'a'), ('t', 'b')");
    let _host = site.spawn(&format!("run --brokers {}", proxy.address));
    until("an empty outbox", || site.database.count("berth_outbox") == 0);
    assert_eq!(kafka::ends(&site.topic("t")), [2]);
}

/// One key with 1,500 rows of type `t`, one that is too large for that topic, and 500 of this type.
fn assert_a_refused_row_stops_its_hot_key(later_type: &str) -> (Site, Host) {
    let site = relaying(Engine::Postgres, "kafka.producer.'batch.num.messages' = 40");
    kafka::create_topic(&site.topic("t"), 1, &[("max.message.bytes", "20000")]);
    let large = row("large", "t", "key-0", &json!(noise(30_000)).to_string());
    let later = numbered_rows(1500..2000, 1).replace("'t'", &format!("'{later_type}'"));
    // So that the relay knows that topic.
    let first = row("first", "u", "other", "0");
    site.database.execute(&format!("{first} {}; {large} {later}", numbered_rows(0..1500, 1)));
    let host = site.run();
    until("the dead row", || stats(&site)["stuck"][0]["code"] == "TOO_LARGE");
    assert_first_copies_in_key_order(&site, 1500);
    assert_eq!(kafka::ends(&site.topic("u")), [1]);
    // They were on their way together.
    host.await_line("gap-less");
    site.berth("outbox discard large").ok();
    await_drained(&site);
    (site, host)
}

#[test]
fn no_row_of_a_hot_key_passes_one_that_is_refused() {
    let (site, _host) = assert_a_refused_row_stops_its_hot_key("t");
    assert_first_copies_in_key_order(&site, 2000);
}

#[test]
fn no_row_of_a_hot_key_passes_one_that_another_topic_refuses() {
    let (site, _host) = assert_a_refused_row_stops_its_hot_key("u");
    assert_eq!(kafka::ends(&site.topic("u")), [501]);
}

#[test]
fn a_hot_key_keeps_its_order_when_a_first_batch_is_refused() {
    let site = relaying(
        Engine::Postgres,
        "kafka.producer = { 'batch.num.messages' = 2, 'linger.ms' = 2 }",
    );
    let proxy = Proxy::refusing_first_batches(&site.topic("t"));
    site.database.execute(&numbered_rows(0..300, 1));
    let _host = site.spawn(&format!("run --brokers {}", proxy.address));
    await_drained(&site);
    assert_first_copies_in_key_order(&site, 300);
}

const BUSY_ROWS: usize = 2_600;

/// A key that changes topic with every row, then the row `quiet`. However quick the machine, a
/// round trip takes this long.
fn behind_a_slow_key(engine: Engine, round_trip_ms: u32) -> (Site, Host) {
    let site = relaying(engine, &format!("kafka.producer.'linger.ms' = {round_trip_ms}"));
    let alternate = "case when i % 2 = 0 then 't' else 'u' end";
    site.database.execute(&numbered_rows(0..BUSY_ROWS, 1).replace("'t'", alternate));
    site.database.execute(&row("quiet", "t", "other", "0"));
    let host = site.run();
    (site, host)
}

#[test]
fn other_keys_pass_a_slow_one_when_round_trips_are_long() {
    let (site, _host) = behind_a_slow_key(Engine::Postgres, 300);
    until("the quiet row", || site.database.count("berth_outbox where id = 'quiet'") == 0);
    // Without passing, it would not be read before 600 rows had left.
    assert!(site.database.count("berth_outbox") > BUSY_ROWS - 400);
}

/// Else a partition with no leader would stop every key for seconds, each time that a row of it fails.
#[test]
fn after_a_failure_the_relay_does_not_wait_for_every_leader_again() {
    let proxy = Proxy::start();
    let site = relaying(Engine::Postgres, &format!("kafka.brokers = '{}'", proxy.address));
    site.database.execute(&row("1", "t", "k", "1"));
    let _host = site.run();
    await_drained(&site);
    proxy.set_tripwire(Some(Tripwire { request: |it| is_request(it, LIST_OFFSETS), answer: None }));
    let stall = proxy.stall();
    site.database.execute(&row("2", "t", "k", "2"));
    until("a failed row", || stats(&site)["failed"] == 1);
    drop(stall);
    site.database.execute(&row("3", "t", "k", "3"));
    await_drained(&site);
    assert!(proxy.has_tripwire());
}

fn other_keys_pass_one_that_changes_topic_with_every_row(engine: Engine) {
    let (site, _host) = behind_a_slow_key(engine, 2);
    await_drained(&site);
    assert_first_copies_in_key_order(&site, BUSY_ROWS / 2 + 1);
    assert_eq!(kafka::read(&site.topic("u")).len(), BUSY_ROWS / 2);
    // Without passing, it would not be read before 600 rows had left, 300 of them to this topic.
    let place = published(&site, BUSY_ROWS / 2 + 1).iter().position(|id| id == "quiet").unwrap();
    assert!(place < 200, "{place}");
}
