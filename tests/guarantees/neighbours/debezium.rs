//! Debezium's outbox event router and berth, one after the other on the same table.

use berth_tests::debezium::Worker;
use berth_tests::kafka;
use berth_tests::site::Site;
use berth_tests::until;
use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use serde_json::Value;

use Placement::{Envelope, Header, Nowhere};

const TABLE: &str = "create table outboxevent (
    id uuid primary key, aggregatetype varchar(255) not null, aggregateid varchar(255) not null,
    type varchar(255) not null, payload jsonb, place bigserial)";

/// Each row's key and payload.
const ROWS: [(&str, Option<&str>); 7] = [
    ("A-1", Some(r#"{"total": 12, "lines": [{"sku": "x", "gift": true}]}"#)),
    ("A-1", None),
    ("é/订🚢\"\\\t\u{1f}", Some(r#"{"note": "é/订🚢\"\\\t\u001f"}"#)),
    ("17", Some("[1, 2]")),
    ("", Some(r#""text""#)),
    ("A-2", Some(r#"{"payload": "own", "schema": "own"}"#)),
    ("A-3", Some(r#"{"long": 9007199254740993}"#)),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Placement {
    Nowhere,
    Header,
    Envelope,
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    /// Of the key and the value, by berth's name.
    converter: &'static str,
    /// Of the `type` column.
    placement: Placement,
    is_expanded: bool,
}

impl Shape {
    fn for_debezium(self) -> String {
        let class = match self.converter {
            "string" => "org.apache.kafka.connect.storage.StringConverter",
            _ => "org.apache.kafka.connect.json.JsonConverter",
        };
        let has_schema = self.converter == "json-schema";
        let converter =
            |part| format!("{part}.converter={class} {part}.converter.schemas.enable={has_schema}");
        let placement = match self.placement {
            Nowhere => "",
            Header => "transforms.outbox.table.fields.additional.placement=type:header",
            Envelope => {
                "transforms.outbox.table.fields.additional.placement=type:envelope:eventType"
            }
        };
        let expansion = format!("transforms.outbox.table.expand.json.payload={}", self.is_expanded);
        [&converter("key"), &converter("value"), &expansion, placement].join(" ")
    }

    /// With a placement it names no converter, and berth tells them from the records.
    fn route(self) -> String {
        let types = match self.placement {
            Nowhere => &format!("types = 'order.changed'\nvalue_converter = '{}'", self.converter),
            Header => "types = 'order.*'",
            Envelope => "types = 'order.*'\ntype_field = 'eventType'\nwrapped = true",
        };
        format!(
            "topics.prefix = ''\ndefaults.config.describe = ''\n\
             [[routes]]\nformat = 'debezium'\ntopic = 'outbox.event.Order-ID'\n{types}\n"
        )
    }

    fn outbox(self) -> String {
        let placement = match self.placement {
            Nowhere => "",
            Header => "type_field = 'type'",
            Envelope => "type_field = 'eventType'\nwrapped = true",
        };
        format!(
            "[[outboxes]]\ntable = 'outboxevent'\nshape = 'debezium'\norder_by = 'place'\n\
             key_converter = '{0}'\nvalue_converter = '{0}'\n{placement}",
            self.converter
        )
    }
}

#[test]
fn debezium_feeds_a_handler_in_every_shape_and_berth_drains_its_table_alike() {
    let worker = Worker::start();
    let check = |converter, placement, is_expanded| {
        let shape = Shape { converter, placement, is_expanded };
        eprintln!("{shape:?}");
        let site = Site::new(&shape.route());
        let sent = send_with_debezium(&site, &worker, shape);
        assert_handled(&site, shape);
        // berth never parses a payload to write it again.
        if !is_expanded {
            site.configure(&[shape.route(), shape.outbox()].concat());
            assert_drained_as(&site, &sent);
        }
    };
    // What else StringConverter writes is not JSON.
    check("string", Nowhere, false);
    check("string", Header, false);
    for converter in ["json", "json-schema"] {
        check(converter, Nowhere, false);
        check(converter, Envelope, false);
        check(converter, Header, true);
        check(converter, Envelope, true);
    }
}

fn topic(site: &Site) -> String {
    format!("outbox.event.Order-{}", site.id)
}

fn send_with_debezium(site: &Site, worker: &Worker, shape: Shape) -> Vec<OwnedMessage> {
    kafka::create_topic(&topic(site), 5, &[]);
    site.database.execute(TABLE);
    let connector = worker.prepare(&site.database, "outboxevent", &site.id);
    for ((key, payload), verb) in ROWS.into_iter().zip(["placed", "paid"].into_iter().cycle()) {
        let payload = payload.map_or("null".into(), |json| format!("'{json}'"));
        site.database.execute(&format!(
            "insert into outboxevent values (gen_random_uuid(), 'Order-{}', '{key}', 'order.{verb}', {payload})",
            site.id
        ));
    }
    connector.start(&shape.for_debezium());
    kafka::await_records(&topic(site), ROWS.len())
}

fn assert_handled(site: &Site, shape: Shape) {
    site.deploy(
        "a",
        if shape.placement == Nowhere { "h v1 order.changed" } else { "h v1 order.*" },
    );
    let mut host = site.run();
    for row in site
        .database
        .column("select json_build_array(id, aggregateid, type, payload::text) from outboxevent")
    {
        let (id, key, event_type, payload): (String, String, String, Option<String>) =
            serde_json::from_str(&row).unwrap();
        let seen = host.await_handled(&id);
        assert_eq!(seen.key, Some(key));
        let event_type = if shape.placement == Nowhere { "order.changed" } else { &event_type };
        assert_eq!(seen.description["type"], event_type);
        let given = seen.description["payload"].as_str().unwrap();
        match payload {
            Some(payload) if shape.is_expanded => assert_eq!(json(given), json(&payload)),
            // Unless the route says otherwise, this could be StringConverter's, for JSON's null.
            None if (shape.converter, shape.placement) == ("json", Header) => {
                assert_eq!(given, "null")
            }
            payload => assert_eq!(given, payload.unwrap_or_default()),
        }
    }
    host.stop();
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Debezium left the rows, so berth sends them again, and its inbox knows them.
fn assert_drained_as(site: &Site, by_debezium: &[OwnedMessage]) {
    let mut host = site.run();
    let mut by_berth = kafka::await_records(&topic(site), 2 * ROWS.len());
    let place = |record: &OwnedMessage| (record.partition(), record.offset());
    by_berth.retain(|record| by_debezium.iter().all(|other| place(other) != place(record)));

    // The name of an envelope's schema is made of the connector's own settings.
    let schema_name = format!(r#","name":"{0}.public.outboxevent.Order-{0}.Value""#, site.id);
    let describe = |records: &[OwnedMessage]| {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut described = Vec::from_iter(records.iter().map(|record| {
            let mut headers = kafka::headers(record);
            headers.retain(|header| !header.starts_with("__debezium.context."));
            let value = record.payload().map(|value| text(value).replace(&schema_name, ""));
            (record.key().map(text), record.offset(), record.partition(), value, headers)
        }));
        described.sort();
        Vec::from_iter(
            described
                .into_iter()
                .map(|(key, _, partition, value, headers)| (key, partition, value, headers)),
        )
    };
    assert_eq!(describe(&by_berth), describe(by_debezium));

    let group = kafka::Group::new(&site.context("a"));
    until("lag 0", || {
        group
            .committed(&topic(site))
            .iter()
            .zip(kafka::ends(&topic(site)))
            .all(|(at, end)| *at.max(&0) == end)
    });
    until("an empty table", || site.database.count("outboxevent") == 0);
    host.stop();
    assert!(host.calls().is_empty());
}
