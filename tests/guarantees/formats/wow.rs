use berth_tests::database::Engine;
use berth_tests::kafka;
use berth_tests::site::Site;
use rdkafka::Message;
use serde_json::{Value, json};

use super::{TRACE, json_of, send, text};
use crate::{effect, effects, query, with, with_effects};

on_both_databases!(a_streams_events_run_in_order_and_commit_together_or_not_at_all);

const EVENTS: &str = "wow.library.loan.event";
const COMMANDS: &str = "wow.library-service.loan.command";
const STATES: &str = "wow.library-service.loan.state";
const ROUTES: &str = r#"
    [[routes]]
    types = "library-service.loan.event.*"
    topic = "wow.library.loan.event"
    format = "wow-event"
    [[routes]]
    types = "library-service.loan.command.*"
    format = "wow-command"
    [[routes]]
    types = "library-service.loan.state"
    format = "wow-state"
"#;

fn message(id: &str, own: Value) -> Value {
    let mut message = json!({
        "id": id, "contextName": "library-service", "aggregateName": "loan", "aggregateId": "loan-77",
        "header": {"trace_id": "cmd-1", "local_first": "true", "traceparent": TRACE, "command_operator": "clerk-4"},
        "tenantId": "(0)", "ownerId": null, "requestId": "req-1", "createTime": 1_798_884_000_040_i64,
    });
    message.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    message
}

/// Each event is its id, its name and the probe's script.
fn stream(events: &[(&str, &str, Value)]) -> Value {
    let event = |(id, name, body): &(&str, &str, Value)| json!({"id": id, "name": name, "revision": "0.0.2", "bodyType": "org.example.E", "body": body});
    let body = Value::from_iter(events.iter().map(event));
    message("stream", json!({"commandId": "cmd-1", "version": 4, "body": body}))
}

fn command(id: &str, request: &str, script: Value) -> Value {
    let own = json!({"name": "open_loan", "isCreate": true, "bodyType": "org.example.Open", "body": script});
    with(message(id, own), "requestId", request)
}

fn put(site: &Site, topic: &str, message: Value) {
    send(&site.topic(topic), "loan-77", Some(message.to_string().as_bytes()), &[]);
}

fn a_streams_events_run_in_order_and_commit_together_or_not_at_all(engine: Engine) {
    let site = with_effects(engine, ROUTES);
    // By name, the handler of the later event would be called first.
    site.deploy("a", "deposits v1 library-service.loan.event.deposit_taken");
    site.deploy("a", "loans v1 library-service.loan.event.loan_opened");
    kafka::create_topic(&site.topic(EVENTS), 1, &[]);
    let writes = json!({"steps": [effect()]});
    let sends_its_write = json!({"steps": [effect(), query("select 1", json!([]))]});
    let pair = |id: &str, first: &Value, second: Value| {
        let ids = [1, 2, 3].map(|number| format!("{id}{number}"));
        let unwanted = (&*ids[1], "reminder_sent", json!({}));
        stream(&[
            (&ids[0], "loan_opened", first.clone()),
            unwanted,
            (&ids[2], "deposit_taken", second),
        ])
    };
    let once = with(with(writes.clone(), "act", "retry"), "until_attempt", 2);
    let until_mended = with(with(writes.clone(), "act", "reject"), "unless_config", "mended");
    // They wait together, so that they share a transaction.
    put(&site, EVENTS, pair("a", &writes, writes.clone()));
    put(&site, EVENTS, pair("b", &writes, once.clone()));
    put(&site, EVENTS, pair("a", &writes, writes.clone()));
    put(&site, EVENTS, pair("c", &sends_its_write, once));
    put(&site, EVENTS, pair("d", &sends_its_write, until_mended));
    put(&site, EVENTS, pair("e", &writes, with(writes.clone(), "act", "retry")));
    let host = site.run();
    site.await_committed("a", EVENTS);
    assert_eq!(effects(&site), ["a1", "a3", "b1", "b3", "c1", "c3"]);
    let dead = kafka::await_records(&site.dead_topic("a", EVENTS), 2);
    let told = |name| Vec::from_iter(dead.iter().map(|it| kafka::header(it, name).unwrap()));
    assert_eq!([told("x-handler"), told("x-attempt")], [["deposits"; 2], ["1", "3"]]);

    site.configure(&format!("defaults = {{ sql = true, config.mended = true }}\n{ROUTES}"));
    host.await_line("settings applied");
    site.berth(&format!("dead replay {} --limit 1", site.context("a"))).ok();
    berth_tests::until("the replay", || effects(&site).len() == 8);
    assert_eq!(effects(&site)[6..], ["d1", "d3"]);
    assert_eq!(kafka::ends(&site.topic(EVENTS)), [6], "Wow's groups must not get the replay");
}

#[test]
fn a_streams_calls_share_no_session_state_and_each_owns_its_sql_errors() {
    let site = with_effects(Engine::Postgres, ROUTES);
    site.deploy("a", "loans v1 library-service.loan.event.loan_opened");
    site.deploy("a", "notes v1 library-service.loan.event.noted");
    let _host = site.run();
    let running = |sql: &str| json!({"steps": [crate::execute(sql, json!([]))]});
    let scratch = running("create temp table scratch (number integer) on commit drop");
    let sets = running("select set_config('app.tenant', 'north', true)");
    let reads = running(
        "insert into effects (id) values ('in ' || coalesce(current_setting('app.tenant', true), ''))",
    );
    let events = [
        ("1", "noted", scratch.clone()),
        ("2", "noted", scratch),
        ("3", "loan_opened", sets),
        ("4", "noted", reads),
    ];
    put(&site, EVENTS, stream(&events));
    put(
        &site,
        EVENTS,
        stream(&[("5", "loan_opened", running("select 1 / 0")), ("6", "noted", json!({}))]),
    );
    let dead = kafka::await_records(&site.dead_topic("a", EVENTS), 1).remove(0);
    assert_eq!(
        ["x-handler", "x-error-code"].map(|it| kafka::header(&dead, it).unwrap()),
        ["loans", "SQL_22012"]
    );
    assert_eq!(effects(&site), ["in "]);
}

#[test]
fn each_bus_is_read_with_its_trace_and_its_other_fields() {
    let names =
        "id requestId header.command_operator revision sequence isLast isCreate deleted ownerId";
    let site = Site::new(&format!("defaults.config.describe = '{names}'\n{ROUTES}"));
    site.deploy("a", "h v1 library-service.loan.event.* library-service.loan.command.* library-service.loan.state");
    let host = site.run();
    let two =
        stream(&[("e1", "loan_opened", json!({"days": 21})), ("e2", "deposit_taken", json!({}))]);
    put(&site, EVENTS, with(two.clone(), "tenantId", "north"));
    put(&site, STATES, with(with(two, "state", json!({"cents": 500})), "deleted", false));
    put(&site, COMMANDS, command("c1", "req-1", json!({})));

    let first = host.await_handled("e1");
    assert_eq!(first.key.as_deref(), Some("loan-77"));
    let expected = json!({
        "type": "library-service.loan.event.loan_opened", "version": 4, "occurredAt": "2027-01-02T10:00:00.040Z",
        "payload": "{\"days\":21}", "traceparent": TRACE, "correlationId": "cmd-1", "tenantId": "north",
        "attributes": {
            "id": "stream", "requestId": "req-1", "header.command_operator": "clerk-4",
            "revision": "0.0.2", "sequence": "1", "isLast": "false",
        },
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&first.description[field], value);
    }
    assert_eq!(host.await_handled("e2").description["attributes"]["isLast"], "true");
    let state = host.await_handled("stream").description;
    assert_eq!([&state["payload"], &state["attributes"]["deleted"]], ["{\"cents\":500}", "false"]);
    let command = host.await_handled("c1").description;
    assert_eq!(command["type"], "library-service.loan.command.open_loan");
    assert_eq!(
        [&command["tenantId"], &command["attributes"]["isCreate"]],
        [&json!(null), &json!("true")]
    );
}

#[test]
fn a_command_is_applied_once_for_its_request_and_a_resend_reaches_only_its_processor() {
    let site = Site::new(ROUTES);
    site.deploy("a", "h v1 library-service.loan.command.* library-service.loan.event.*");
    let host = site.run();
    for (id, request) in [("c1", "req-1"), ("c2", "req-1"), ("c3", "req-2")] {
        put(&site, COMMANDS, command(id, request, json!({})));
    }
    site.await_committed("a", COMMANDS);
    for (id, processor) in [("e1", "OtherProjector"), ("e2", "h")] {
        let resent = stream(&[(id, "loan_opened", json!({}))]);
        put(&site, EVENTS, with(resent, "header", json!({"compensate.processor": processor})));
    }
    host.await_handled("e2");
    assert_eq!(host.handled_ids(), ["c1", "c3", "e2"]);
}

#[test]
fn a_wrong_key_or_topic_halts_or_is_skipped_under_a_dispatchers_group() {
    let site = Site::new("");
    let group = format!("library-{}.CommandDispatcher", site.id);
    let settings = |on_poison: &str| {
        site.configure(&format!(
            "contexts.a-ID = {{ group = '{group}', on_poison = '{on_poison}' }}\n{ROUTES}"
        ));
    };
    settings("halt");
    site.deploy("a", "h v1 library-service.loan.command.open_loan");
    let host = site.run();
    put(&site, COMMANDS, with(command("c0", "r0", json!({})), "name", "close_loan"));
    put(&site, COMMANDS, with(command("c1", "r1", json!({})), "aggregateId", "loan-78"));
    put(&site, COMMANDS, with(command("c2", "r2", json!({})), "aggregateName", "book"));
    put(&site, COMMANDS, command("c3", "r3", json!({})));
    assert_eq!(host.await_stuck(&site.context("a"), "halted")["offset"], 1);
    host.await_line("the key is not the record's `aggregateId`");

    settings("skip");
    host.await_handled("c3");
    host.await_line("no route leads");
    let committed = || kafka::Group::new(&group).committed(&site.topic(COMMANDS));
    berth_tests::until("the commit", || committed() == [4]);
    assert_eq!(host.handled_ids(), ["c3"]);
}

#[test]
fn handlers_the_outbox_and_publish_write_each_bus() {
    let site = Site::new(ROUTES);
    site.deploy("a", "h v1 library-service.loan.event.loan_opened");
    let host = site.run();
    let emit = |attributes: Value| {
        let draft = json!({"type": "library-service.loan.command.remind", "payload": "{\"n\": 12345678901234567890}", "attributes": attributes});
        json!({"steps": [{"emit": draft}]})
    };
    put(
        &site,
        EVENTS,
        stream(&[("e1", "loan_opened", emit(json!([["bodyType", "org.example.Remind"]])))]),
    );
    let sent = kafka::await_records(&site.topic(COMMANDS), 1).remove(0);
    let value = json_of(&sent);
    assert_eq!((text(sent.key()), kafka::headers(&sent)), ("loan-77", vec![]));
    assert_eq!(sent.timestamp().to_millis(), value["createTime"].as_i64());
    assert!(
        text(sent.payload())
            .contains(r#""bodyType":"org.example.Remind","body":{"n": 12345678901234567890}"#)
    );
    assert_eq!(
        value["header"],
        json!({"trace_id": "cmd-1", "traceparent": TRACE, "upstream_id": "e1"})
    );
    assert_eq!(value["requestId"], value["id"]);

    site.configure(&format!("defaults.reveal_errors = true\n{ROUTES}"));
    host.await_line("settings applied");
    put(&site, EVENTS, stream(&[("e2", "loan_opened", emit(json!([])))]));
    assert!(host.await_line("`bodyType` is missing").contains("INVALID_EVENT"));

    site.database.execute(
        r#"insert into berth_outbox (id, type, key, version, payload, attributes) values
           ('e3', 'library-service.loan.event.closed', 'loan-9', 5, '{}', '{"bodyType": "C", "revision": "2"}'),
           ('e4', 'library-service.loan.event.closed', null, 5, '{}', '{"bodyType": "C"}')"#,
    );
    let value = json_of(&kafka::await_records(&site.topic(EVENTS), 3)[2]);
    assert_eq!(
        value["body"],
        json!([{"id": "e3", "name": "closed", "revision": "2", "bodyType": "C", "body": {}}])
    );
    assert_eq!([&value["version"], &value["aggregateId"]], [&json!(5), &json!("loan-9")]);
    assert!(host.await_line("an outbox row is dead").contains("`key` must be set"));

    let state = json!({"type": "library-service.loan.state", "key": "loan-9", "payload": {"open": false}, "occurredAt": "2027-01-02T12:00:00+02:00"});
    site.berth_with_input("publish", &state.to_string()).fails_with("stdin:1: `body` is missing");
    site.publish([with(state, "attributes", json!({"body": value["body"], "deleted": true}))]);
    let sent = kafka::await_records(&site.topic(STATES), 1).remove(0);
    assert_eq!(sent.timestamp().to_millis(), Some(1_798_884_000_000));
    assert_eq!(
        [&json_of(&sent)["state"], &json_of(&sent)["deleted"]],
        [&json!({"open": false}), &json!(true)]
    );
}
