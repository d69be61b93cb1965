//! Locks, broken connections, and a database or a replica that stops answering.

use std::time::{Duration, Instant};

use berth_tests::host::Signal;
use berth_tests::proxy::Proxy;
use berth_tests::{kafka, until};
use serde_json::json;

use super::with_effects;
use crate::outbox::await_drained;
use crate::transactions::neighbours;
use crate::{deaths, doing, effect, effects, event, execute, numbered, plain, query, with};

#[test]
fn a_locked_table_and_a_read_only_database_bury_nothing() {
    let site = with_effects("defaults.timeout = '2s'\ndefaults.retry.max_attempts = 1");
    let (host, other) = (site.run(), site.database.another_connection());
    other.execute("begin; lock table effects");
    site.publish(neighbours(0..5));
    host.await_lines("SQL_55P03", 10);
    other.execute("commit");
    site.await_committed("a", "t");

    let set_read_only = |value: &str| {
        let others =
            "pg_stat_activity where datname = current_database() and application_name = 'berth'";
        site.database.execute(&format!(
            "alter database \"{}\" set default_transaction_read_only = {value}",
            site.id
        ));
        site.database.execute(&format!("select pg_terminate_backend(pid) from {others}"));
    };
    set_read_only("on");
    site.publish(neighbours(5..10));
    host.await_lines("code=SQL_25006", 3);
    set_read_only("off");
    site.await_committed("a", "t");
    assert_eq!(effects(&site).len(), 10);
}

#[test]
fn a_locked_table_buries_nothing_while_events_for_others_commit() {
    let site = with_effects("defaults.timeout = '3s'\ndefaults.retry.max_attempts = 1");
    site.deploy("a", "other v1 u");
    let (host, migration) = (site.run(), site.database.another_connection());
    migration.execute("begin; lock table effects");
    site.publish([doing("waits", [effect()])]);
    for tries in 1..=8 {
        host.await_lines("with no attempt spent", tries);
        site.publish([with(plain(&tries.to_string()), "type", "u")]);
        site.await_committed("a", "u");
    }
    migration.execute("commit");
    site.await_committed("a", "t");
    assert_eq!(effects(&site), ["waits"]);
}

#[test]
fn an_inbox_that_takes_no_rows_buries_nothing() {
    let site = with_effects("defaults.retry.max_attempts = 1");
    let host = site.run();
    // As before transaction ids wrap around, and as from a corrupt index.
    for (number, state) in ["54000", "XX002"].into_iter().enumerate() {
        site.database.execute(&format!(
            "create or replace function refuse() returns trigger language plpgsql as $$begin raise sqlstate '{state}'; end$$;
             create trigger refuse before insert on berth_inbox execute function refuse()"
        ));
        site.publish([doing(state, [effect()])]);
        host.await_lines(&format!("code=SQL_{state}"), 2);
        site.database.execute("drop trigger refuse on berth_inbox");
        site.await_committed("a", "t");
        assert_eq!(effects(&site).len(), number + 1);
    }
}

#[test]
fn an_event_that_alone_keeps_breaking_its_connection_or_running_long_dies() {
    let site = with_effects("defaults.retry.max_attempts = 1\ndefaults.timeout = '1s'");
    let bad = [
        ("kills", "select pg_terminate_backend(pg_backend_pid())"),
        ("slow", "select pg_sleep(60)"),
    ];
    site.publish(
        neighbours(0..20)
            .chain(bad.map(|(id, sql)| doing(id, [execute(sql, json!([]))])))
            .chain(neighbours(20..30)),
    );
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(
        (deaths(&site, 2).join(", "), effects(&site).len()),
        ("kills SQL_57P01, slow SQL_57014".to_owned(), 30)
    );
}

#[test]
fn a_database_outage_of_a_minute_buries_nothing() {
    let (site, proxy) = (with_effects(""), Proxy::to_database());
    let url = site.database.url_through(&proxy.address);
    site.configure(&format!("database.url = '{url}'\ndefaults.sql = true\ntopics.partitions = 3\ndefaults.retry.max_attempts = 1"));
    site.publish(numbered(0..3000, |_| json!({"steps": [effect(), {"emit": {"type": "out"}}, query("select 1", json!([]))], "is_quiet": true})));
    proxy.cut();
    let mut host = site.start();
    host.await_line("the database cannot be used");
    proxy.mend();
    until("work", || effects(&site).len() > 200);

    proxy.cut();
    let cut_at = Instant::now();
    until("unreadiness", || !host.is_ready());
    until("a minute", || cut_at.elapsed() > Duration::from_secs(60));
    assert!(effects(&site).len() < 3000);
    proxy.mend();
    site.await_committed("a", "t");
    await_drained(&site);
    host.await_ready();
    proxy.cut();
    host.stop();
    assert_eq!((effects(&site).len(), kafka::ends(&site.dead_topic("a", "t"))), (3000, vec![0; 3]));
}

#[test]
fn a_database_that_stops_answering_costs_no_attempt() {
    let (site, proxy) = (with_effects(""), Proxy::to_database());
    let url = site.database.url_through(&proxy.address);
    site.configure(&format!("database.url = '{url}'\ndefaults = {{ sql = true, inbox = false, timeout = '1s', retry.max_attempts = 1 }}"));
    let host = site.run();
    let stall = proxy.stall();
    site.publish([doing("1", [effect(), query("select 1", json!([]))])]);
    host.await_line("with no attempt spent");
    drop(stall);
    site.await_committed("a", "t");
    assert_eq!(effects(&site), ["1"]);
}

#[test]
fn a_frozen_replica_does_not_keep_its_mark_from_the_new_owner() {
    let site = with_effects("defaults.timeout = '8s'\ndefaults.retry.max_attempts = 1");
    let mut frozen = site.run();
    site.publish([event(
        "1",
        json!({"steps": [effect(), query("select 1", json!([]))], "sleep_ms": 4000}),
    )]);
    let open = "pg_stat_activity where datname = current_database() and state = 'idle in transaction' and query = 'select 1'";
    until("its open transaction", || site.database.count(open) == 1);
    frozen.signal(Signal::STOP);
    let _heir = site.run();
    site.await_committed("a", "t");
    frozen.signal(Signal::CONT);
    frozen.await_line("partitions lost");
    frozen.stop();
    assert_eq!(
        (effects(&site), kafka::ends(&site.dead_topic("a", "t"))),
        (vec!["1".to_owned()], vec![0])
    );
}

#[test]
fn two_slow_contexts_leave_a_third_its_connection() {
    let site = with_effects(
        "defaults.ordering = 'key'\ndefaults.timeout = '10m'\ndatabase.max_connections = 8",
    );
    site.deploy("b", "h v1 t");
    site.deploy("c", "h v1 u");
    let host = site.run();
    site.publish(numbered(
        0..16,
        |_| json!({"steps": [query("select 1", json!([]))], "sleep_ms": 500_000}),
    ));
    let open =
        "pg_stat_activity where datname = current_database() and state = 'idle in transaction'";
    until("all the connections that they may have", || site.database.count(open) >= 7);
    site.publish([with(doing("third", [effect()]), "type", "u")]);
    until("its effect", || effects(&site) == ["third"]);
    assert_eq!(host.handled_ids(), ["third"]);
}

#[test]
fn a_database_that_the_settings_stop_naming_does_not_keep_the_host_unready() {
    let site = with_effects("");
    let host = site.run();
    let mistyped = site.database.url.replace(&site.id, "no-such-one");
    site.configure(&format!("contexts.a-ID.database = '{mistyped}'"));
    until("the fault", || host.get("/readyz").1.contains("no-such-one"));
    site.configure("");
    host.await_ready();
}
