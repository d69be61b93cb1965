//! Events that share a session, a transaction or a statement cannot tell.

use berth_tests::site::Site;
use serde_json::json;

use super::with_effects;
use crate::transactions::neighbours;
use crate::{deaths, doing, effect, effects, execute, numbered, query};

fn transactions(site: &Site) -> usize {
    site.database.count("(select distinct xmin::text from effects) as transactions")
}

/// Each way of leaving state is followed by an event that looks for it.
pub fn assert_no_state_reaches_the_next_event(site: &Site, setters: &[&str]) {
    let look = "insert into effects (id, key) values ($1, concat(current_setting('app.tenant', true), to_regclass('pg_temp.scratch'), \
                (select string_agg('lock', '') from pg_locks where pid = pg_backend_pid() and objid = 42)))";
    // The words in that statement would keep it from sharing, so it hides in a function.
    site.database.execute(&format!("create function look(text) returns void language plpgsql as $$ begin execute reverse($x${}$x$) using $1; end $$", String::from_iter(look.chars().rev())));
    let pair = |sql: &&str| {
        [
            doing(sql, [execute(sql, json!([])), execute("select look('own')", json!([]))]),
            doing(&format!("after {sql}"), [execute("select look('next')", json!([]))]),
        ]
    };
    site.publish(neighbours(0..40).chain(setters.iter().flat_map(pair)));
    let _host = site.run();
    site.await_committed("a", "t");
    let counts = ["id = 'own' and key <> ''", "id = 'next' and key = ''"]
        .map(|condition| site.database.count(&format!("effects where {condition}")));
    assert_eq!(counts, [setters.len(); 2]);
}

pub const SETTERS: [&str; 6] = [
    "select set_config('app.tenant', 'north', true)",
    "select set_config('app.tenant', 'north', false)",
    "SET LOCAL app.tenant = 'north'",
    "set app.tenant = 'north'",
    "create temp table scratch (n int)",
    "select pg_advisory_lock(42)",
];

#[test]
fn session_state_never_reaches_the_next_event() {
    // One host each, because the first would end all sharing for a while.
    for setter in SETTERS {
        assert_no_state_reaches_the_next_event(&with_effects(""), &[setter]);
    }
}

#[test]
fn state_that_a_function_or_a_trigger_sets_never_reaches_the_next_event() {
    for setter in ["select enter()", "insert into visits values (1)"] {
        let site = with_effects("");
        site.database.execute(
            "create function set_tenant() returns void language plpgsql as $$ begin /* why */ set local app.tenant = 'north'; end $$; \
             create function enter() returns void language sql as 'select set_tenant()'; \
             create function on_visit() returns trigger language plpgsql as $$ begin perform enter(); return new; end $$; \
             create table visits (n int) partition by list (n); create table first_ones partition of visits default; \
             create trigger visit before insert on first_ones for each row execute function on_visit()",
        );
        assert_no_state_reaches_the_next_event(&site, &[setter]);
    }
}

#[test]
fn batch_1_shares_no_transaction() {
    let site = with_effects("defaults.batch = 1");
    site.publish(neighbours(0..50));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(transactions(&site), 50);
}

#[test]
fn an_event_that_reads_row_versions_shares_no_transaction() {
    let site = with_effects("");
    let versions = || query("select xmin::text from effects limit 1", json!([]));
    site.publish((0..50).map(|id| doing(&id.to_string(), [effect(), versions()])));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(transactions(&site), 50);
}

#[test]
fn events_that_fight_over_rows_take_turns_and_spend_no_attempt() {
    let site = with_effects("topics.partitions = 6\ndefaults.retry.max_attempts = 1");
    site.database
        .execute("create table counters as select id, 0 as total from generate_series(0, 9) as id");
    let count = |number: usize| {
        query("update counters set total = total + 1 where id = $1", json!([number * 7 % 10]))
    };
    site.publish(numbered(
        0..3000,
        |number| json!({"steps": [count(number), effect()], "is_quiet": true}),
    ));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(
        (site.database.column("select sum(total) from counters"), effects(&site).len()),
        (vec!["3000".to_owned()], 3000)
    );
    assert!(transactions(&site) < 1000);
}

/// How many statements wrote the table's rows.
fn statements(site: &Site, table: &str) -> usize {
    site.database
        .count(&format!("(select distinct xmin::text, cmin::text from {table}) as statements"))
}

#[test]
fn merged_inserts_keep_their_order_and_a_bad_row_fails_only_its_event() {
    let site = with_effects("defaults.retry.max_attempts = 1");
    site.database.execute("alter table effects add check (id <> '1500')");
    site.publish(numbered(0..1600, |_| json!({"steps": [effect()], "is_quiet": true})));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(deaths(&site, 1), ["1500 SQL_23514"]);
    let expected = (0..1600).filter(|number| *number != 1500).map(|number| number.to_string());
    assert_eq!(effects(&site), Vec::from_iter(expected));
    assert!(statements(&site, "effects") < 1400);
}

#[test]
fn inserts_that_could_tell_are_not_merged() {
    let functions = "create function rows_before() returns bigint stable language sql as 'select count(*) from effects'; \
        create function nothing() returns trigger language plpgsql as 'begin return null; end'";
    for change in [
        "create trigger after_each after insert on effects execute function nothing()",
        "alter table effects add before bigint default rows_before()",
        "alter table effects add check (rows_before() >= 0)",
        "alter table effects add unique (place), add parent bigint references effects (place)",
        "create table copies (id text); create rule copy as on insert to effects do also insert into copies values (new.id)",
        "alter table effects add at timestamptz default statement_timestamp()",
        "create domain counted as bigint default rows_before(); alter table effects add before counted",
        "alter table effects enable row level security",
    ] {
        let site = with_effects("");
        site.database.execute(&format!("{functions}; {change}"));
        site.publish(numbered(0..200, |_| json!({"steps": [effect()], "is_quiet": true})));
        let _host = site.run();
        site.await_committed("a", "t");
        assert_eq!(statements(&site, "effects"), 200, "{change}");
        assert!(transactions(&site) < 200);
    }
}
