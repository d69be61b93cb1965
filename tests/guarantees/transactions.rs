//! A handler's SQL, its emitted events and its inbox mark commit together, once.

use std::collections::HashSet;

use berth_tests::database::Engine;
use berth_tests::kafka::{self, header};
use berth_tests::site::Site;
use berth_tests::until;
use rdkafka::Message;
use serde_json::{Value, json};

use crate::{
    deaths, doing, effect, effects, event, execute, numbered, plain, query, with, with_effects,
};

on_both_databases![
    a_second_delivery_is_skipped_for_each_handler_that_succeeded,
    a_failed_attempt_leaves_nothing,
    a_failing_event_costs_its_neighbours_no_attempt,
    a_handler_cannot_end_its_transaction,
    values_and_parameters_round_trip,
    requests_past_a_limit_or_malformed_fail_their_event,
    a_deferred_constraint_is_checked_for_each_event,
    emitted_events_carry_the_trace_through_a_chain,
    emits_and_rows_of_one_key_leave_in_order_even_with_a_binary_key,
    old_marks_are_pruned,
    kills_and_duplicates_leave_each_effect_once,
];

fn emit(event_type: &str) -> Value {
    json!({"emit": {"type": event_type, "payload": "{}"}})
}

/// Enough to let jobs grow, so that what follows shares a transaction with some of them.
pub fn neighbours(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Value> {
    numbered(numbers, |_| json!({"steps": [effect()]}))
}

fn a_second_delivery_is_skipped_for_each_handler_that_succeeded(engine: Engine) {
    let site = with_effects(engine, "contexts.b-ID.inbox = false");
    site.deploy("a", "other v1 t");
    site.deploy("b", "no-inbox v1 t");
    let odd_ids = ["quote \" \\ {,}".to_owned(), "nul \0".to_owned(), "long".repeat(2000)];
    let half_fails = event(
        "half",
        json!({"steps": [effect()], "act": "reject", "only_handler": "other", "only_version": "v1"}),
    );
    let events = || neighbours(0..20).chain(odd_ids.iter().map(|id| plain(id)));
    site.publish(events().flat_map(|event| [event.clone(), event]).chain([half_fails]));
    let mut host = site.run();
    site.await_committed("a", "t");
    site.publish(events());
    site.deploy("a", "other v2 t");
    host.await_line("reloaded");
    site.berth(&format!("dead replay {}", site.context("a"))).ok();
    site.await_committed("a", "t");
    site.await_committed("b", "t");
    assert_eq!(host.status(&site.context("a"))["duplicate"], 46);
    host.stop();

    let counts = ["h", "other", "no-inbox"]
        .map(|handler| site.database.count(&format!("effects where handler = '{handler}'")));
    assert_eq!((counts, site.database.count("berth_inbox")), ([21, 21, 61], 2 * 24));
}

fn a_failed_attempt_leaves_nothing(engine: Engine) {
    let site = with_effects(engine, "defaults.timeout = '1s'\ndefaults.retry.max_attempts = 2");
    let sent = [effect(), emit("out"), query("select 1", json!([]))];
    let unsent = [effect(), emit("out")];
    let mut events = vec![];
    for (kind, steps) in [("sent", &sent[..]), ("unsent", &unsent)] {
        for act in ["retry", "reject", "panic", "hang"] {
            events.push(event(&format!("{kind} {act}"), json!({"steps": steps, "act": act})));
        }
    }
    events.push(doing(
        "swallowed",
        [effect(), emit("out"), query("select * from missing", json!([])), effect()],
    ));
    events.push(event("heals", json!({"steps": sent, "act": "panic", "until_attempt": 2})));
    site.publish(events);
    let mut host = site.run();
    site.await_committed("a", "t");
    host.stop();

    assert!(deaths(&site, 9)[8].starts_with("swallowed SQL_42"));
    assert_eq!(site.database.column("select id || attempt from effects"), ["heals2"]);
    assert_eq!(site.database.column("select event_id from berth_inbox"), ["heals"]);
    let emitted = kafka::await_records(&site.topic("out"), 1).remove(0);
    assert_eq!(json!(header(&emitted, "x-event-id")), host.await_handled("heals").results[1]);
}

fn a_failing_event_costs_its_neighbours_no_attempt(engine: Engine) {
    let site = with_effects(engine, "defaults.retry.max_attempts = 1");
    site.database.execute("create table once (n integer primary key); insert into once values (1)");
    let script = |number| match number {
        300 => json!({"steps": [effect(), execute("insert into once values (1)", json!([]))]}),
        400 => json!({"steps": [effect(), query("insert into once values (1)", json!([]))]}),
        500 => json!({"steps": [effect(), query("select 1", json!([]))], "act": "panic"}),
        600 => json!({"steps": [effect()], "act": "reject"}),
        _ => json!({"steps": [effect()]}),
    };
    site.publish(numbered(0..700, script));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(
        deaths(&site, 4),
        ["300 SQL_23505", "400 SQL_23505", "500 TRAP", "600 PROBE_REJECT"]
    );
    let expected = (0..700)
        .filter(|number| ![300, 400, 500, 600].contains(number))
        .map(|number| number.to_string());
    assert_eq!(effects(&site), Vec::from_iter(expected));
    if engine == Engine::Postgres {
        assert!(
            site.database.count("(select distinct xmin::text from effects) as transactions") < 200
        );
    }
}

fn a_handler_cannot_end_its_transaction(engine: Engine) {
    let site = with_effects(engine, "defaults.retry.max_attempts = 1");
    let spellings = [
        "COMMIT",
        "  cOmMiT transaction;",
        "END",
        ";commit",
        "/* select */ commit",
        "-- select\ncommit",
        "/* /* */ commit -- */ select 1 from missing",
        "select 1; commit",
        "rollback",
        "savepoint s",
        "prepare transaction 'x'",
        "do $$ begin commit; end $$",
        "call commits()",
    ];
    if engine == Engine::Postgres {
        site.database.execute("create procedure commits() language plpgsql as 'begin commit; end'");
    }
    // If the commit went through, the effect would outlive the rejection.
    let attempt =
        |sql| event(sql, json!({"steps": [effect(), query(sql, json!([]))], "act": "reject"}));
    site.publish(spellings.map(attempt));
    let _host = site.run();
    for death in deaths(&site, spellings.len()) {
        assert!(death.ends_with(" STATEMENT_REFUSED") || death.contains(" SQL_"), "{death}");
    }
    assert_eq!((effects(&site), site.database.count("berth_inbox")), (vec![], 0));
}

fn values_and_parameters_round_trip(engine: Engine) {
    let site = with_effects(engine, "");
    let blob = if engine == Engine::Postgres { "bytea" } else { "blob" };
    site.database.execute(&format!(
        "create table kinds (i bigint, r double precision, t text, b {blob}, n text)"
    ));
    let text = "Grüße '; drop table kinds; --";
    site.publish([doing(
        "1",
        [
            execute(
                "insert into kinds (n, b, t, r, i) values ($5, $4, $3, $2, $1)",
                json!([i64::MIN, 0.1, text, [0, 255], null]),
            ),
            query("select * from kinds where i = $1 or i = $1", json!([i64::MIN])),
            query("update kinds set n = 'x'", json!([])),
        ],
    )]);
    let results = site.run().await_handled("1").results;
    assert_eq!(
        results[1],
        json!({"columns": ["i", "r", "t", "b", "n"], "rows": [[i64::MIN, 0.1, text, [0, 255], null]], "affected": 1})
    );
    assert_eq!(results[2]["affected"], 1);
}

fn requests_past_a_limit_or_malformed_fail_their_event(engine: Engine) {
    let site = with_effects(engine, "defaults.retry.max_attempts = 1\ndefaults.timeout = '60s'");
    let endless =
        "with recursive n(i) as (select 1 union all select i + 1 from n) select i, $1 from n";
    let cases = [
        (
            "emits without end",
            json!({"repeat": [70, {"emit": {"type": "out", "payload": format!("\"{}\"", "x".repeat(1_000_000))}}]}),
            "LIMIT_EXCEEDED",
        ),
        ("rows without end", query(endless, json!(["x".repeat(10_000)])), "SQL_54000"),
        ("too few parameters", execute("select $1, $2", json!([1])), "SQL_"),
        ("too many parameters", execute("select 1", json!([1])), "SQL_"),
        ("not JSON", json!({"emit": {"type": "out", "payload": "{"}}), "INVALID_EVENT"),
        (
            "too large to relay",
            json!({"emit": {"type": "out", "payload": "1", "padding": 33 << 20}}),
            "INVALID_EVENT",
        ),
        ("no topic", emit("a b"), "INVALID_EVENT"),
        (
            "odd attribute",
            json!({"emit": {"type": "out", "attributes": [["tenant", "a"]]}}),
            "INVALID_EVENT",
        ),
    ];
    site.publish(cases.iter().map(|(id, step, _)| doing(id, [effect(), step.clone()])));
    let host = site.run();
    for ((id, _, code), death) in cases.iter().zip(deaths(&site, cases.len())) {
        assert!(death.starts_with(&format!("{id} {code}")), "{death}");
    }
    assert_eq!(
        (effects(&site), site.database.count("berth_outbox"), host.lines_with("in the way")),
        (vec![], 0, vec![])
    );
}

fn a_deferred_constraint_is_checked_for_each_event(engine: Engine) {
    let site = with_effects(engine, "defaults.retry.max_attempts = 1");
    site.database.execute("create table parents (id integer primary key); create table children (parent integer references parents deferrable initially deferred)");
    // In one transaction, the second would mend the first.
    let pair = [("orphan", "children"), ("parent", "parents")].map(|(id, table)| {
        doing(id, [execute(&format!("insert into {table} values (1)"), json!([]))])
    });
    site.publish(neighbours(0..40).chain(pair).chain(neighbours(40..50)));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(
        (deaths(&site, 1), site.database.count("parents"), effects(&site).len()),
        (vec!["orphan SQL_23503".to_owned()], 1, 50)
    );
}

fn emitted_events_carry_the_trace_through_a_chain(engine: Engine) {
    let site = Site::on(
        engine,
        "defaults.config.describe = true\nroutes = [{ types = 'third', key = '/own' }]",
    );
    site.deploy("a", "h v1 first third");
    site.deploy("b", "h v1 second later");
    let host = site.run();
    let third = json!({"emit": {"type": "third", "payload": "{\"own\": 7}", "attributes": [["tenant-id", "south"]]}});
    let later = json!({"emit": {"type": "later", "key": "given", "delay_ms": 1500}});
    let second = json!({"emit": {"type": "second", "payload": json!({"steps": [third, later]}).to_string()}});
    site.database.execute(&format!(
        "insert into berth_outbox (id, type, key, payload, traceparent, correlation_id, tenant_id) values ('root', 'first', 'k', '{}', '00-1-2-01', 'req', 'north')",
        json!({"steps": [second]})
    ));
    let emitted = |seen: &berth_tests::host::Seen, step: usize| {
        host.await_handled(seen.results[step].as_str().unwrap())
    };
    let first = host.await_handled("root");
    let second = emitted(&first, 0);
    let (third, later) = (emitted(&second, 0), emitted(&second, 1));
    for (seen, cause, key, tenant) in [
        (&second, &first, "k", "north"),
        (&third, &second, "7", "south"),
        (&later, &second, "given", "north"),
    ] {
        let fields = ["traceparent", "correlationId", "causationId", "tenantId"]
            .map(|name| seen.description[name].as_str().unwrap());
        assert_eq!(
            (fields, seen.key.as_deref()),
            (["00-1-2-01", "req", &cause.id, tenant], Some(key))
        );
    }
    assert!(later.at_us - second.at_us >= 1_490_000);
}

fn emits_and_rows_of_one_key_leave_in_order_even_with_a_binary_key(engine: Engine) {
    let site = with_effects(engine, "");
    site.publish(neighbours(0..40));
    let values = Vec::from_iter((0..10).map(|number| {
        let insert = execute(
            "insert into berth_outbox (type, key, payload) values ('out', '002a', $1)",
            json!([number.to_string()]),
        );
        let emit = json!({"emit": {"type": "out", "payload": number.to_string()}});
        crate::envelope(
            &format!("nul \0 {number}"),
            json!({"steps": [if number % 2 == 0 { emit } else { insert }]}),
        )
    }));
    let topic = site.topic("t");
    kafka::send(values.iter().map(|value| crate::raw(&topic, value).key(b"\0\x2a")));
    let _host = site.run();
    for (number, record) in kafka::await_records(&site.topic("out"), 10).iter().enumerate() {
        assert!(
            record.key() == Some(b"002a")
                && record
                    .payload()
                    .unwrap()
                    .windows(11)
                    .any(|bytes| bytes == format!("\"payload\":{number}").as_bytes())
        );
    }
}

fn old_marks_are_pruned(engine: Engine) {
    let site = Site::on(engine, "");
    site.create_tables();
    site.database.execute(
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < 5000) \
         insert into berth_inbox (event_id, context, handler, created_at) select cast(i as text), 'a', 'h', '2020-01-01 00:00:00' from n; \
         insert into berth_inbox (event_id, context, handler) values ('new', 'a', 'h')",
    );
    let _host = site.run();
    until("the pruning", || site.database.count("berth_inbox") == 1);
    assert_eq!(site.database.column("select event_id from berth_inbox"), ["new"]);
}

fn kills_and_duplicates_leave_each_effect_once(engine: Engine) {
    let (count, kills) = if engine == Engine::Postgres { (100_000, 10) } else { (10_000, 3) };
    let site =
        with_effects(engine, "topics.partitions = 6\nkafka.consumer.'group.instance.id' = 'only'");
    let script = |number: usize| {
        let mut steps =
            vec![effect(), json!({"emit": {"type": "out", "payload": number.to_string()}})];
        steps.extend(number.is_multiple_of(50).then(|| query("select 1", json!([]))));
        let act = if number.is_multiple_of(500) { "panic" } else { "" };
        json!({"steps": steps, "is_quiet": true, "act": act, "until_attempt": 2})
    };
    let with_duplicates = (0..count)
        .flat_map(|number| [Some(number), (number % 10 == 9).then(|| number - 7)])
        .flatten();
    site.publish(with_duplicates.map(|number| {
        with(event(&number.to_string(), script(number)), "key", format!("key-{}", number % 997))
    }));

    for kill in 1..=kills {
        let mut host = site.start();
        let progress = || {
            site.database.column("select coalesce(max(place), 0) from effects")[0]
                .parse::<usize>()
                .unwrap()
        };
        let before = progress();
        until("more work", || progress() > before + count / (kills + 4));
        host.kill();
        assert!(site.database.count("effects") < count, "kill {kill} came too late");
    }
    let mut host = site.start();
    site.await_committed("a", "t");
    until("an empty outbox", || site.database.count("berth_outbox") == 0);
    host.stop();

    let database = &site.database;
    assert_eq!(
        [
            database.count("effects"),
            database.count("(select distinct id from effects) as ids"),
            database.count("berth_inbox")
        ],
        [count; 3]
    );
    let steps = "(select cast(id as integer) - lag(cast(id as integer)) over (partition by key order by place) as step from effects) as steps";
    assert_eq!(database.count(&format!("{steps} where step <> 997")), 0);
    assert_eq!(database.count("effects where cast(id as integer) % 500 = 0 and attempt = 1"), 0);

    // One event id for each number: an id from a failed attempt would be a second.
    let (mut ids, mut next_of_key) = (HashSet::new(), Vec::from_iter(0..997));
    for record in kafka::read(&site.topic("out"))
        .iter()
        .filter(|record| ids.insert(header(record, "x-event-id")))
    {
        let number = serde_json::from_slice::<Value>(record.payload().unwrap()).unwrap()["payload"]
            .as_u64()
            .unwrap() as usize;
        assert_eq!(std::mem::replace(&mut next_of_key[number % 997], number + 997), number);
    }
    assert_eq!((ids.len(), kafka::ends(&site.dead_topic("a", "t"))), (count, vec![0; 6]));
}

#[test]
fn repeats_deep_in_a_backlog_have_no_effect_and_do_not_fail() {
    for act in ["", "retry"] {
        let site = with_effects(Engine::Postgres, "defaults.retry.delay = '1h'");
        let events = |numbers, act| {
            numbered(numbers, move |_| json!({"steps": [effect()], "act": act, "is_quiet": true}))
        };
        site.publish(events(0..2000, "").chain(events(5..6, act)).chain(events(2000..2500, "")));
        let _host = site.run();
        site.await_committed("a", "t");
        assert_eq!(effects(&site), Vec::from_iter((0..2500).map(|number| number.to_string())));
    }
}
