use serde_json::json;

use super::*;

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
