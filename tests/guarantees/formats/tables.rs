use std::collections::BTreeMap;

use berth_tests::database::KIT_OUTBOX;
use berth_tests::site::Site;
use berth_tests::{kafka, until};
use rdkafka::Message;
use serde_json::json;

use super::{json_of, text};

const KIT: &str = r#"
    routes = [{ types = "t.*", key = "/loanId" }]
    outboxes = [{ table = "outbox", shape = "ddd-ts-kit" }]
"#;

fn kit_site(settings: &str) -> Site {
    let site = Site::new(&format!("{settings}\n{KIT}"));
    site.database.execute(KIT_OUTBOX);
    site
}

fn marks(site: &Site) -> Vec<String> {
    site.database.column(
        "select concat_ws(' ', id, status, least(attempts, 1), last_error_code, (published_at is not null)::text) from outbox order by sequence",
    )
}

/// Each key's first copies, in the order of arrival.
fn by_key(topic: &str, id_header: &str) -> BTreeMap<String, Vec<String>> {
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    for record in kafka::read(topic) {
        let (lane, id) = (
            lanes.entry(text(record.key()).to_owned()).or_default(),
            kafka::header(&record, id_header).unwrap(),
        );
        if !lane.contains(&id) {
            lane.push(id);
        }
    }
    lanes
}

#[test]
fn the_kits_rows_are_sent_and_marked_as_it_would_and_a_keys_order_outlives_a_restart() {
    let site = kit_site("topics.create = false");
    kafka::create_topic(&site.topic("t.ready"), 1, &[]);
    site.database.execute(
        r#"insert into outbox (id, type, payload, correlation_id, status) values
           ('old', 't.ready', '{}', null, 'published'),
           ('a1', 't.late', '{"loanId": "a"}', null, 'pending'),
           ('a2', 't.ready', '{"loanId": "a"}', null, 'pending'),
           ('b1', 'not a topic', '{}', null, 'pending'),
           ('c1', 't.ready', null, 'req-33', 'pending')"#,
    );
    let mut host = site.run();
    let waiting = [
        "old published 0 false",
        "a1 pending 1 TOPIC_UNAVAILABLE false",
        "a2 pending 0 OUTBOX_HELD_FOR_ORDER false",
        "b1 dead 1 INVALID_TOPIC false",
        "c1 published 1 true",
    ];
    until("the marks", || marks(&site) == waiting);
    let sent = kafka::await_records(&site.topic("t.ready"), 1).remove(0);
    assert_eq!(
        (text(sent.key()), text(sent.payload())),
        (
            "c1",
            r#"{"id":"c1","type":"t.ready","version":1,"occurredAt":"2027-01-02T12:00:00.250+02:00","payload":null,"correlationId":"req-33"}"#
        )
    );
    assert!(
        site.berth("outbox stats")
            .ok()
            .contains("table outbox: 1 pending (1 held), 0 scheduled, 1 failed, 1 dead")
    );

    host.stop();
    site.database.execute(
        r#"update outbox set next_attempt_at = now() + interval '1 hour' where id = 'a1';
           alter table outbox add tenant_id text;
           insert into outbox (id, type, payload, tenant_id) values ('a3', 't.ready', '{"loanId": "a"}', null), ('d1', 't.ready', '{}', 'north')"#,
    );
    let _host = site.run();
    assert_eq!(json_of(&kafka::await_records(&site.topic("t.ready"), 2)[1])["tenantId"], "north");
    kafka::create_topic(&site.topic("t.late"), 1, &[]);
    site.database.execute("update outbox set next_attempt_at = now() where id = 'a1'");
    until("the rest", || site.database.count("outbox where status = 'pending'") == 0);
    assert_eq!(by_key(&site.topic("t.ready"), "x-event-id")["a"], ["a2", "a3"]);
    assert_eq!(marks(&site)[1..3], ["a1 published 1 true", "a2 published 1 true"]);
}

#[test]
fn two_hosts_drain_the_kits_table_in_key_order_through_a_crash() {
    let site = kit_site("");
    site.database.execute(
        "insert into outbox (id, type, payload) select n, 't.x', jsonb_build_object('loanId', n % 100) from generate_series(0, 19999) n",
    );
    let mut first = site.start();
    until("the first rows", || site.database.count("outbox where status = 'published'") > 0);
    let _second = site.start();
    first.kill();
    until("every row", || site.database.count("outbox where status = 'pending'") == 0);
    let lanes = by_key(&site.topic("t.x"), "x-event-id");
    for key in 0..100 {
        assert_eq!(
            lanes[&key.to_string()],
            Vec::from_iter((key..20_000).step_by(100).map(|n| n.to_string()))
        );
    }
}

#[test]
fn debeziums_table_is_drained_in_the_order_of_its_transactions_and_a_bad_row_holds_only_its_key() {
    let site = Site::new("outboxes = [{ table = 'shop.outboxevent', shape = 'debezium' }]");
    let host = site.run();
    host.await_line("cannot drain this outbox table");
    let id = |number: u32| format!("00000000-0000-0000-0000-{number:012}");
    let insert = |number, aggregate_type: &str, key: &str| {
        format!(
            "insert into shop.outboxevent values ('{}', '{aggregate_type}', '{key}', 'Opened', '{{\"n\": {number}}}');",
            id(number)
        )
    };
    let table = "create schema shop; create table shop.outboxevent (id uuid primary key, aggregatetype varchar(255) not null,
                 aggregateid varchar(255) not null, type varchar(255) not null, payload jsonb);";
    site.database.execute(
        &[
            table,
            &insert(99, "Loan", "gone"),
            &insert(9, "not a topic", "a"),
            &insert(8, "Loan", "a"),
        ]
        .concat(),
    );
    kafka::await_records(&site.topic("outbox.event.Loan"), 1);
    until("the delete", || site.database.count("shop.outboxevent") == 2);
    // The later row of the key then lies first in the table.
    site.database.execute("vacuum shop.outboxevent");
    site.database.execute(&[insert(7, "Loan", "a"), insert(6, "Loan", "b")].concat());
    let sent = kafka::await_records(&site.topic("outbox.event.Loan"), 2).remove(1);
    assert_eq!((text(sent.key()), json_of(&sent)), ("b", json!({"n": 6})));
    assert_eq!(kafka::headers(&sent), [format!("id={}", id(6))]);
    assert!(host.await_line("an outbox row is dead").contains(&id(9)));
    let stats = || site.berth("outbox stats").ok();
    until("the counts", || {
        stats().contains("outboxevent: 2 pending (2 held), 0 scheduled, 0 failed, 1 dead")
    });
    assert!(stats().contains(&format!("{} Opened dead INVALID_TOPIC", id(9))));

    site.database.execute(&format!("delete from shop.outboxevent where id = '{}'", id(9)));
    until("the rest", || site.database.count("shop.outboxevent") == 0);
    assert_eq!(by_key(&site.topic("outbox.event.Loan"), "id")["a"], [id(8), id(7)]);
}

#[test]
fn a_row_that_cannot_be_marked_is_sent_once_and_stops_its_table() {
    let site = kit_site("");
    site.database.execute(
        "create function keep() returns trigger language plpgsql as 'begin return null; end';
         create trigger keep before update on outbox for each row execute function keep();
         insert into outbox (id, type) values ('1', 't.x')",
    );
    let host = site.run();
    host.await_line("stay as they are");
    let is_shown = || site.berth("status").stdout.contains("table outbox cannot be drained");
    let is_failing =
        |line: &str| line.starts_with("berth_outbox_drain_failing") && line.ends_with(" 1");
    until("the problem", || is_shown() && host.get("/metrics").1.lines().any(is_failing));

    site.database.execute("drop trigger keep on outbox");
    until("its end", || !is_shown());
    assert_eq!(kafka::ends(&site.topic("t.x")), [1]);
}
