//! Every codec is held to the same properties, on seeded events.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::json;

use super::debezium::Converter;
use super::wow::Bus;
use super::*;

const TRACE: &str = "00-5d1c7e0a93b24f6e8a7c41d2b9e03f58-7a3e19c4d05b6f21-01";
const SECRET: &str = "hunter2";

/// A format, with what an event needs in it.
struct Subject {
    decoder: Decoder,
    at: TopicPartition,
    attributes: Fields,
}

impl Subject {
    fn new(format: Format) -> Self {
        let stream = r#"[{"id":"e","name":"n","revision":"1","bodyType":"T","body":{}}]"#;
        let (event_type, attributes) = match &format {
            Format::Wow(Bus::Command) => ("c.a.command.go", vec![("bodyType", "T")]),
            Format::Wow(Bus::Event) => ("c.a.event.went", vec![("bodyType", "T")]),
            Format::Wow(Bus::State) => ("c.a.state", vec![("body", stream)]),
            Format::CloudEvents(_) => ("a.b", vec![("source", "/desk")]),
            _ => ("a.b", vec![]),
        };
        Self {
            decoder: Decoder {
                topic: "t".into(),
                format,
                types: vec![event_type.parse().unwrap()],
            },
            at: TopicPartition { topic: "t".into(), partition: 3 },
            attributes: attributes.into_iter().collect(),
        }
    }

    fn all() -> Vec<Self> {
        let mut formats = vec![Format::Envelope, Format::Raw];
        formats.extend([Bus::Command, Bus::Event, Bus::State].map(Format::Wow));
        formats.extend([cloudevents::Mode::Binary, cloudevents::Mode::Structured].map(cloud));
        for converter in [Converter::String, Converter::Json, Converter::JsonSchema].map(Some) {
            formats.extend([Some(false), Some(true)].map(|wrapped| {
                Format::Debezium(debezium::Options {
                    type_field: Some("type".into()),
                    wrapped,
                    key_converter: converter,
                    value_converter: converter,
                })
            }));
        }
        formats.into_iter().map(Self::new).collect()
    }

    fn event<'a>(&'a self, payload: &'a [u8]) -> Envelope<'a> {
        Envelope {
            id: "e-1".into(),
            event_type: self.decoder.types[0].stem().into(),
            version: 1,
            occurred_at: "2027-01-02T10:00:00.25Z".into(),
            payload: Some(payload.into()),
            key: Some("k-1".into()),
            traceparent: Some(TRACE.into()),
            ..Envelope::default()
        }
    }

    fn encode(&self, event: &Envelope<'_>) -> Result<Received, Unfit> {
        let outbound = self.decoder.format.encode("t".into(), event, &self.attributes)?;
        Ok(Received { offset: 7, timestamp_ms: outbound.timestamp_ms, record: outbound.record })
    }

    fn decode<'a>(&'a self, received: &'a Received) -> Result<Events<'a>, Poison> {
        self.decoder.decode(received, &self.at)
    }

    fn with(mut self, name: &str, value: &str) -> Self {
        self.attributes.0.insert(name.into(), value.into());
        self
    }

    /// A record of this format, with one edit to its value.
    fn edited(&self, from: &str, to: &str) -> Received {
        let Received { record, .. } = self.encode(&self.event(b"{\"n\":1}")).unwrap();
        let value = str::from_utf8(record.value().unwrap()).unwrap();
        assert!(value.contains(from), "{from} in {value}");
        let value = value.replacen(from, to, 1);
        received(Record::new(record.key(), Some(value.as_bytes()), record.headers()))
    }
}

fn cloud(mode: cloudevents::Mode) -> Format {
    Format::CloudEvents(cloudevents::Options { mode, source: None })
}

fn received(record: Record) -> Received {
    Received { offset: 7, timestamp_ms: Some(1_798_884_000_000), record }
}

fn record(key: &str, value: Option<&str>, headers: &[(&str, &str)]) -> Received {
    let headers = headers.iter().map(|(name, value)| (*name, Some(*value)));
    received(record_with(key, value.map(str::as_bytes), headers))
}

fn any_text(random: &mut SmallRng) -> String {
    const PIECES: [&str; 12] =
        ["a", "\"", "\\", "é", "😀", "\n", "{", "[", " ", "payload", "\u{1}", "7"];
    (0..random.random_range(1..6)).map(|_| *PIECES.choose(random).unwrap()).collect()
}

/// With spacing and numbers that a parser would not give back.
fn any_json(random: &mut SmallRng, depth: u32, is_object: bool) -> String {
    const SCALARS: [&str; 6] =
        ["12345678901234567890123", "0.10", "-1E400", "null", "true", "\"\\u00e9\""];
    let count = random.random_range(0..4);
    match if is_object { 0 } else { random.random_range(2 * u32::from(depth == 0)..4) } {
        0 => {
            let member = |_| {
                let other = any_text(random);
                let name = *["schema", "payload", "eventType", &other].choose(random).unwrap();
                format!("{} : {}", json!(name), any_json(random, depth - 1, false))
            };
            format!("{{{}}}", Vec::from_iter((0..count).map(member)).join(", "))
        }
        1 => {
            let items = (0..count).map(|_| any_json(random, depth - 1, false));
            format!("[ {}]", Vec::from_iter(items).join(","))
        }
        2 => json!(any_text(random)).to_string(),
        _ => SCALARS.choose(random).unwrap().to_string(),
    }
}

#[test]
fn what_is_written_is_read_back_with_its_payload_byte_for_byte() {
    let mut random = SmallRng::seed_from_u64(1);
    for subject in Subject::all() {
        let format = &subject.decoder.format;
        for _ in 0..500 {
            let payload = any_json(&mut random, 3, matches!(format, Format::Wow(_)));
            let [id, key, correlation, tenant] = [(); 4].map(|()| any_text(&mut random));
            let event = Envelope {
                id: format!("i{id}").into(),
                key: Some(key.into()),
                correlation_id: Some(correlation.into()),
                causation_id: Some("cause".into()),
                tenant_id: Some(tenant.into()),
                ..subject.event(payload.as_bytes())
            };
            let written = subject.encode(&event).unwrap();
            let read = &subject.decode(&written).unwrap()[0];
            assert_eq!(
                (
                    str::from_utf8(read.payload_bytes()),
                    &read.event_type,
                    &read.key,
                    &read.traceparent
                ),
                (Ok(&*payload), &event.event_type, &event.key, &event.traceparent),
                "{format:?}"
            );
            assert_eq!(read.id, if *format == Format::Raw { "t/3/7" } else { &event.id });
            if !matches!(format, Format::Raw | Format::Debezium(_)) {
                assert_eq!(time_of(read), time_of(&event));
                assert_eq!(
                    (&read.correlation_id, &read.causation_id, &read.tenant_id),
                    (&event.correlation_id, &event.causation_id, &event.tenant_id)
                );
            }
        }
    }
}

#[test]
fn any_bytes_travel_in_the_formats_that_carry_them() {
    let mut random = SmallRng::seed_from_u64(2);
    let avro = |mode| Subject::new(cloud(mode)).with("datacontenttype", "application/avro");
    let modes = [cloudevents::Mode::Binary, cloudevents::Mode::Structured];
    for subject in modes.map(avro).into_iter().chain([Subject::new(Format::Raw)]) {
        for length in 0..200 {
            let payload = Vec::from_iter((0..length).map(|_| random.random::<u8>()));
            let written = subject.encode(&subject.event(&payload)).unwrap();
            assert_eq!(subject.decode(&written).unwrap()[0].payload.as_deref(), Some(&*payload));
        }
    }
}

#[test]
fn a_damaged_record_is_an_event_or_poison_whose_cause_quotes_nothing() {
    let mut random = SmallRng::seed_from_u64(3);
    let guessing = Subject::new(Format::Debezium(debezium::Options::default()));
    for subject in Subject::all() {
        let payload = format!(r#"{{"{SECRET}": ["{SECRET}", 1.5]}}"#);
        let Received { record, .. } = subject.encode(&subject.event(payload.as_bytes())).unwrap();
        for round in 0..3_000 {
            let mut value = record.value().unwrap().to_vec();
            for _ in 0..random.random_range(1..4) {
                *value.choose_mut(&mut random).unwrap() =
                    *b"\"\\{}[],:0e-\xff ".choose(&mut random).unwrap();
            }
            if round % 10 == 0 {
                value = Vec::from_iter((0..round % 50).map(|_| random.random::<u8>()));
            }
            let damaged = received(Record::new(record.key(), Some(&value), record.headers()));
            for reader in [&subject, &guessing] {
                match reader.decode(&damaged) {
                    Ok(_) => drop(reader.decoder.attributes(&damaged.record)),
                    Err(cause) => assert!(!cause.to_string().contains(SECRET)),
                }
            }
        }
    }
}

#[test]
fn deep_nesting_is_poison_and_is_never_written() {
    let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let wide = json!({"a": vec![json!({"b": "[\"[{"}); 2_000]}).to_string();
    for subject in Subject::all().into_iter().filter(|it| it.decoder.format != Format::Raw) {
        for fine in [&nested(496), &wide] {
            subject.decode(&subject.encode(&subject.event(fine.as_bytes())).unwrap()).unwrap();
        }
        let refusal = subject.encode(&subject.event(nested(497).as_bytes())).err().unwrap();
        assert!(refusal.to_string().contains("nests deeper"));
        let deep = subject.edited(":1}", &format!(":{}{}}}", "[".repeat(9_999), "]".repeat(9_999)));
        assert_eq!(subject.decode(&deep).unwrap_err(), Poison::TooDeep);
    }
}

#[test]
fn an_envelope_has_six_headers_and_accepts_ordinary_variation() {
    const FULL: &str = r#"{"id":"e-1","type":"a.b.c","version":2,"occurredAt":"2027-01-02T12:00:00.250+02:00","payload":{"n": 12345678901234567890.10, "z":null},"traceparent":"00-1-2-01","correlationId":"req \"é\"","tenantId":"north"}"#;
    let subject = Subject::new(Format::Envelope);
    let again = |value| subject.encode(&subject.decode(&record("k", Some(value), &[])).unwrap()[0]);
    let full = again(FULL).unwrap().record;
    assert_eq!((full.value(), full.headers().count()), (Some(FULL.as_bytes()), 6));
    assert_eq!(full.header_text("x-event-version"), Some("2"));
    assert_eq!(full.header_text("x-correlation-id"), Some("req \"é\""));

    let odd = "\u{feff} {\"x\":[1],\"version\":2.0,\"occurredAt\":\"t\",\"tenantId\":7,\"correlationId\":null,\"type\":\"t\",\"id\":\"i\"} ";
    let plain = again(odd).unwrap().record;
    assert_eq!(plain.value().unwrap(), br#"{"id":"i","type":"t","version":2,"occurredAt":"t"}"#);
    assert_eq!(plain.headers().count(), 3);
}

#[test]
fn poison_names_its_cause() {
    let event = r#"{"id":"e-1","name":"went","revision":"0.0.1","bodyType":"T","body":{"n":1}}"#;
    let (structured, twice) = (cloud(cloudevents::Mode::Structured), format!("{event},{event}"));
    let [command, stream, state] = [Bus::Command, Bus::Event, Bus::State].map(Format::Wow);
    let cases = [
        (&Format::Envelope, "\"version\":1", "\"version\":\"1\"", "`version` must be"),
        (&Format::Envelope, "\"version\":1", "\"version\":2.5", "`version` must be"),
        (&Format::Envelope, "\"version\":1", "\"version\":-1", "`version` must be"),
        (&Format::Envelope, "\"e-1\"", "\"\"", "`id` must be a non-empty string"),
        (&Format::Envelope, "\"a.b\"", "5", "`type` must be"),
        (&Format::Envelope, "traceparent", "id", "a field twice"),
        (&Format::Envelope, "{", "[", "not a JSON object"),
        (&Format::Envelope, ":", "", "not valid JSON at line 1, column 6"),
        (&command, "k-1", "k-2", "the key is not"),
        (&command, "\"aggregateName\":\"a\"", "\"aggregateName\":\"b\"", "no route leads"),
        (&command, "isCreate", "other", "`isCreate` must be there"),
        (&command, "requestId", "other", "`requestId` must be there"),
        (&command, "\"header\"", "\"other\"", "`header` must be there"),
        (&command, "\"createTime\":", "\"createTime\":99999", "`createTime` must be"),
        (&stream, event, "", "one or more events"),
        (&stream, event, &twice, "different for each event"),
        (&stream, "revision", "other", "`body[].revision`"),
        (&state, "{\"n\":1}", "[]", "`state` must be an object"),
        (&structured, "\"1.0\"", "\"0.3\"", "`specversion`"),
        (&structured, "\"source\"", "\"other\"", "`source`"),
        (&structured, "\"data\":{\"n\":1}", "\"data_base64\":\"*\"", "must be Base64"),
    ];
    for (format, from, to, expected) in cases {
        let subject = Subject::new(format.clone());
        let cause = subject.decode(&subject.edited(from, to)).unwrap_err().to_string();
        assert!(cause.contains(expected), "{to}: {cause}");
    }
}

#[test]
fn an_event_that_lacks_what_its_format_needs_is_refused_by_the_field() {
    let refusal = |subject: Subject, change: fn(&mut Envelope<'_>)| {
        let mut event = subject.event(b"{}");
        change(&mut event);
        subject.encode(&event).err().unwrap().to_string()
    };
    let bare = |format| Subject { attributes: Fields::default(), ..Subject::new(format) };
    let wow = |bus| Subject::new(Format::Wow(bus));
    let untyped = r#"[{"id":"e","name":"n","revision":"1","body":{}}]"#;
    let cases = [
        (refusal(wow(Bus::State).with("body", untyped), |_| ()), "bodyType"),
        (refusal(bare(Format::Wow(Bus::Command)), |_| ()), "`bodyType` is missing"),
        (refusal(bare(Format::Wow(Bus::Event)), |_| ()), "`bodyType` is missing"),
        (refusal(bare(Format::Wow(Bus::State)), |_| ()), "`body` is missing"),
        (refusal(bare(cloud(cloudevents::Mode::Binary)), |_| ()), "`source` is missing"),
        (refusal(wow(Bus::State).with("body", "[]"), |_| ()), "`body` must be"),
        (refusal(wow(Bus::Event), |event| event.key = None), "`key` must be set"),
        (refusal(wow(Bus::Event), |event| event.payload = Some(b"1".into())), "`payload` must be"),
        (refusal(wow(Bus::Command).with("isCreate", "yes"), |_| ()), "`isCreate` must be"),
        (refusal(wow(Bus::Command).with("header.local_first", "true"), |_| ()), "local_first"),
        (refusal(wow(Bus::Command).with("bodytype", "T"), |_| ()), "no attribute \"bodytype\""),
        (refusal(Subject::new(Format::Raw).with("tombstone", "true"), |_| ()), "`payload` must be"),
    ];
    for (said, expected) in cases {
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_wow_command_has_wows_order_of_fields_and_is_known_by_its_request() {
    let subject =
        Subject::new(Format::Wow(Bus::Command)).with("requestId", "r").with("isCreate", "true");
    let written = subject.encode(&subject.event(b"{}")).unwrap();
    let expected = format!(
        r#"{{"id":"e-1","contextName":"c","aggregateName":"a","name":"go","header":{{"traceparent":"{TRACE}"}},"tenantId":"(0)","aggregateId":"k-1","ownerId":"","spaceId":"","requestId":"r","isCreate":true,"isVoid":false,"allowCreate":false,"bodyType":"T","body":{{}},"createTime":1798884000250}}"#
    );
    assert_eq!(str::from_utf8(written.record.value().unwrap()), Ok(&*expected));
    assert_eq!(
        (written.timestamp_ms, written.record.headers().count()),
        (Some(1_798_884_000_250), 0)
    );

    let identity =
        |from, to| subject.decode(&subject.edited(from, to)).unwrap()[0].identity().to_owned();
    assert_eq!(identity("e-1", "e-2"), identity("\"go\"", "\"stop\""));
    assert_ne!(identity("e-1", "e-2"), identity("\"r\"", "\"s\""));
}

#[test]
fn an_id_that_looks_quoted_is_read_back_from_debeziums_header() {
    let subject = Subject::new(Format::Debezium(debezium::Options::default()));
    for id in ["\"\"", "\"e-1\"", r#"{"schema":null,"payload":1}"#] {
        let written = subject.encode(&Envelope { id: id.into(), ..subject.event(b"{}") }).unwrap();
        assert_eq!(subject.decode(&written).unwrap()[0].id, id);
    }
}

#[test]
fn debeziums_shapes_are_told_apart_with_no_settings() {
    const PAYLOAD: &str = r#"{"days": 21}"#;
    let subject = Subject::new(Format::Debezium(debezium::Options::default()));
    let schema =
        |json: &str| format!(r#"{{"schema":{{"type":"x","optional":true}},"payload":{json}}}"#);
    let beside = |json: &str| format!(r#"{{"payload":{json},"eventType":"Opened"}}"#);
    let read = |key: &str, value: &str| {
        let received = record(key, Some(value), &[("id", "\"e-1\"")]);
        let event = &subject.decode(&received).unwrap()[0];
        assert_eq!((&*event.id, event.key.as_deref()), ("e-1", Some("k")));
        String::from_utf8(event.payload_bytes().to_vec()).unwrap()
    };
    for inner in [PAYLOAD, &json!(PAYLOAD).to_string()] {
        for value in [inner.to_owned(), schema(inner), beside(inner), schema(&beside(inner))] {
            for key in ["k", "\"k\"", &schema("\"k\"")] {
                assert_eq!(read(key, &value), PAYLOAD, "{value}");
            }
        }
    }
    for own in [r#"{"schema":{"v":2},"payload":1}"#, r#"{"payload":1,"type":"x"}"#, "\"text\""] {
        assert_eq!(read("k", own), own);
    }
    assert_eq!(read("k", &schema("null")), "");
}

#[test]
fn json_converter_escapes_and_nulls_are_written_as_connect_writes_them() {
    let converter = Some(Converter::Json);
    let subject = Subject::new(Format::Debezium(debezium::Options {
        key_converter: converter,
        value_converter: converter,
        ..Default::default()
    }));
    let event =
        Envelope { key: Some("é/🚢\t\u{1f}".into()), payload: None, ..subject.event(b"") };
    let written = subject.encode(&event).unwrap();
    assert_eq!(written.record.key_text(), Some(r#""é/\uD83D\uDEA2\t\u001F""#));
    assert_eq!(written.record.value(), Some(&b"null"[..]));
    assert_eq!(subject.decode(&written).unwrap()[0].payload, None);
}

#[test]
fn debeziums_type_is_in_a_header_or_beside_the_payload_and_never_in_both() {
    for wrapped in [false, true] {
        let (type_field, wrapped) = (Some("type".into()), Some(wrapped));
        let options = debezium::Options { type_field, wrapped, ..Default::default() };
        let subject = Subject::new(Format::Debezium(options));
        let Received { record, .. } = subject.encode(&subject.event(b"{}")).unwrap();
        assert_eq!(Some(record.header_text("type").is_none()), wrapped);
    }
}

#[test]
fn no_cloud_event_is_written_that_the_java_sdk_fails_on() {
    let write = |name, value| {
        let subject = Subject::new(cloud(cloudevents::Mode::Structured)).with(name, value);
        let written = subject.encode(&subject.event(b"{}")).map_err(|cause| cause.to_string())?;
        assert_eq!(subject.decode(&written).unwrap()[0].payload_bytes(), b"{}");
        Ok::<_, String>(String::from_utf8_lossy(written.record.value().unwrap()).into_owned())
    };
    for media in ["application/json;charset=utf-8", "text/json", "application/ld+json"] {
        assert!(write("datacontenttype", media).unwrap().contains(r#""data":{}"#), "{media}");
    }
    for media in ["application/vnd.a+json", "Application/JSON", "application/json ;a=b"] {
        assert!(write("datacontenttype", media).unwrap().contains("data_base64"), "{media}");
    }
    for name in ["source", "dataschema"] {
        for uri in ["billing", "é%20", "urn:a:b", "//h/p:1?q=[1]#f", "http://[::1]:80/a"] {
            write(name, uri).unwrap();
        }
        for other in ["a b", "a|b", "a%zz", "a%2", "a[1]", "a#b#c", ":a", "a:", "1a:b"] {
            assert!(write(name, other).unwrap_err().contains(name), "{other}");
        }
    }
}

#[test]
fn a_cloud_event_is_read_whatever_the_case_and_charset_of_its_content_type() {
    let subject = Subject::new(cloud(cloudevents::Mode::Binary));
    let value = r#"{"data":"a,b","time":null,"datacontenttype":"text/csv","type":"t","n":7,"source":"/s","id":"1","specversion":"1.0"}"#;
    for media in ["application/cloudevents+json", "Application/CloudEvents+JSON ; charset=utf-8"] {
        let received = record("k", Some(value), &[("Content-Type", media)]);
        let event = &subject.decode(&received).unwrap()[0];
        assert_eq!(
            (event.payload_bytes(), &*event.occurred_at),
            (&b"a,b"[..], "2027-01-02T10:00:00.000Z")
        );
        assert_eq!(subject.decoder.attributes(&received.record).get(0, "n"), Some("7"));
    }
    let batch = record("k", Some("[]"), &[("content-type", "application/cloudevents-batch+json")]);
    assert!(subject.decode(&batch).is_err());

    let mut identities = BTreeMap::new();
    for (source, id) in [("/a", "1"), ("/b", "1"), ("/a:1", "2"), ("/a", "1:2")] {
        let headers =
            [("ce_specversion", "1.0"), ("ce_type", "t"), ("ce_source", source), ("ce_id", id)];
        let identity =
            subject.decode(&record("k", None, &headers)).unwrap()[0].identity().to_owned();
        assert_eq!(identities.insert(identity, id), None);
    }
}

#[test]
fn a_raw_record_is_known_by_its_origin_only_where_it_is_a_copy() {
    let subject = Subject::new(Format::Raw);
    let copy = record("k", None, &[("x-origin", "t/0/1"), ("x-origin-timestamp", "5")]);
    assert_eq!(subject.decode(&copy).unwrap()[0].identity(), "t/3/7@2027-01-02T10:00:00.000Z");
    let replays = TopicPartition { topic: "g.t.replay".into(), partition: 0 };
    let event = &subject.decoder.decode(&copy, &replays).unwrap()[0];
    assert_eq!(event.identity(), "t/0/1@1970-01-01T00:00:00.005Z");
}

#[test]
fn debeziums_usual_type_field_counts_unless_the_route_names_the_whole_topic() {
    let format = Format::Debezium(debezium::Options {
        type_field: Some("type".into()),
        ..Default::default()
    });
    let in_header = record("k", Some("{}"), &[("id", "1"), ("eventType", "LoanClosed")]);
    let beside = record("k", Some(r#"{"payload":{},"eventType":"LoanClosed"}"#), &[("id", "1")]);
    for (route, expected) in
        [("LoanOpened", "LoanClosed"), ("Loan*", "LoanClosed"), ("a.loan", "a.loan")]
    {
        let mut subject = Subject::new(format.clone());
        subject.decoder.types = vec![route.parse().unwrap()];
        for received in [&in_header, &beside] {
            assert_eq!(subject.decode(received).unwrap()[0].event_type, expected);
        }
    }
}

#[test]
fn a_stream_whose_events_would_each_copy_a_large_header_is_poison() {
    let subject = Subject::new(Format::Wow(Bus::Event));
    let events =
        (0..1_000).map(|id| format!(r#"{{"id":"{id}","name":"n","revision":"1","body":{{}}}},"#));
    let Received { record, .. } =
        subject.edited("\"body\":[", &format!("\"body\":[{}", String::from_iter(events)));
    let with_trace = |trace: &str| {
        let value = str::from_utf8(record.value().unwrap()).unwrap().replace(TRACE, trace);
        subject
            .decode(&received(Record::new(record.key(), Some(value.as_bytes()), [])))
            .map(|it| it.len())
    };
    assert_eq!(with_trace(&"x".repeat(100_000)), Ok(1_001));
    assert!(with_trace(&"\\n".repeat(50_000)).is_err());
}

#[test]
fn a_cloud_events_extension_may_be_a_number() {
    let subject = Subject::new(cloud(cloudevents::Mode::Structured));
    let received = subject.edited("{", "{\"tenantid\":42,");
    assert_eq!(subject.decode(&received).unwrap()[0].tenant_id.as_deref(), Some("42"));
}

#[test]
fn a_raw_record_with_a_forwarded_replays_headers_keeps_its_identity_through_its_own_death() {
    use crate::dead_letter::{Death, dead_copy};
    let subject = Subject::new(Format::Raw);
    let forwarded = record("k", None, &[("x-origin", "other/0/1"), ("x-replay-for", "g")]);
    let dead = received(dead_copy(&forwarded, &subject.at, false, &Death::Poison));
    let dead_topic = TopicPartition { topic: "g.t.dead".into(), partition: 0 };
    assert_eq!(
        subject.decoder.decode(&dead, &dead_topic).unwrap()[0].identity(),
        subject.decode(&forwarded).unwrap()[0].identity()
    );
}
