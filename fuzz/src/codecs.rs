//! What a codec writes it reads back, and any record is poison or events that survive a replay.
#![no_main]

use berth_core::dead_letter::{Death, dead_copy, replay_copy};
use berth_core::envelope::Envelope;
use berth_core::formats::cloudevents::{self, Mode};
use berth_core::formats::debezium::{self, Converter};
use berth_core::formats::wow::Bus;
use berth_core::formats::{Decoder, Fields, Format};
use berth_core::record::{Received, Record, TopicPartition};

const STREAM: &str = r#"[{"id":"e","name":"n","revision":"1","bodyType":"T","body":{}}]"#;
/// The first parts an input's fields.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "\u{1f}", "{}", "[]", "null", "true", "1e999", "\"\"", "\\u0000", "\\ud83d", "\\ude00", "😀",
    "\u{feff}", "{\"a\":", "\"id\":", "\"type\":", "\"version\":", "\"payload\":", "\"schema\":",
    "\"eventType\":", "{\"type\":1,\"optional\":1}", "\"data\":", "\"data_base64\":", "\"body\":",
    "\"header\":", "\"state\":", "\"datacontenttype\":", "\"createTime\":", STREAM,
    "id", "type", "source", "time", "traceparent", "content-type", "datacontenttype", "ce_",
    "specversion", "application/", "cloudevents", "+json", "json", "text/plain", "header.",
    "tombstone", "bodyType", "body", "requestId", "createTime", "tags", "tenantid", "x-origin",
    "-timestamp", "x-replay-for", "2027-01-02T10:00:00Z", "9999-12-30T21:59:59.999999999Z",
    "-000001-01-01T00:00:00+02:00", "(0)",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [format, options, edit_at, edit_length, input @ ..] = input else { return };
    let (decoder, mut attributes) = subject(*format, *options);
    let text = berth_fuzz::spell(input, WORDS);
    let mut parts = text.split(|byte| *byte == 0x1f);
    let mut part = || parts.next().filter(|bytes| !bytes.is_empty());
    let mut event = Envelope {
        id: "e-1".into(),
        event_type: decoder.types[0].stem().into(),
        version: 1,
        occurred_at: "2027-01-02T10:00:00.25Z".into(),
        payload: Some(b"{}".into()),
        key: Some("k".into()),
        ..Envelope::default()
    };

    if *edit_at == 0 {
        event.payload = part().map(Into::into);
        let mut field = || part().map(String::from_utf8_lossy);
        event.key = field().or(event.key);
        event.id = field().unwrap_or(event.id);
        event.occurred_at = field().unwrap_or(event.occurred_at);
        (event.traceparent, event.correlation_id, event.tenant_id) = (field(), field(), field());
        while let (Some(name), value) = (field(), field()) {
            attributes.0.insert(name.into(), value.unwrap_or_default().into());
        }
        check_writing(&decoder, &event, &attributes);
    } else {
        // A good record with one edit, because chance alone would never spell a whole one.
        let good = decoder.format.encode("t".into(), &event, &attributes).unwrap().record;
        let mut value = good.value().unwrap().to_vec();
        let start = (usize::from(*edit_at) - 1) * value.len().max(254) / 254;
        let end = start + if *edit_length == 255 { value.len() } else { (*edit_length).into() };
        let range = start.min(value.len())..end.min(value.len());
        value.splice(range, part().unwrap_or_default().iter().copied());
        let key = part().or(good.key());
        let added = Vec::from_iter(std::iter::from_fn(|| Some((part()?, part()))));
        let value = Some(&*value).filter(|bytes| !bytes.is_empty());
        check_reading(&decoder, Record::new(key, value, good.headers().chain(added)));
    }
});

/// A format, with the attributes that its events need.
fn subject(format: u8, options: u8) -> (Decoder, Fields) {
    let converter = |bits: u8| {
        [None, Some(Converter::String), Some(Converter::Json), Some(Converter::JsonSchema)]
            [usize::from(bits & 3)]
    };
    let (format, event_type, attribute) = match format % 7 {
        0 => (Format::Envelope, "a.b", None),
        1 => (Format::Raw, "a.b", None),
        2 => (Format::Wow(Bus::Command), "c.a.command.go", Some(("bodyType", "T"))),
        3 => (Format::Wow(Bus::Event), "c.a.event.went", Some(("bodyType", "T"))),
        4 => (Format::Wow(Bus::State), "c.a.state", Some(("body", STREAM))),
        5 => {
            let mode = if options & 1 == 0 { Mode::Binary } else { Mode::Structured };
            let options = cloudevents::Options { mode, source: Some("/desk".into()) };
            (Format::CloudEvents(options), "a.b", None)
        }
        _ => {
            let options = debezium::Options {
                type_field: Some("type".into()),
                wrapped: [None, Some(false), Some(true)][usize::from(options >> 4) % 3],
                key_converter: converter(options),
                value_converter: converter(options >> 2),
            };
            (Format::Debezium(options), "a.b", None)
        }
    };
    let types = vec![event_type.parse().unwrap()];
    (Decoder { topic: "t".into(), format, types }, attribute.into_iter().collect())
}

fn at(topic: &str) -> TopicPartition {
    TopicPartition { topic: topic.into(), partition: 0 }
}

fn received(offset: i64, record: Record) -> Received {
    Received { offset, timestamp_ms: Some(1_798_884_000_000 + offset), record }
}

fn check_writing(decoder: &Decoder, event: &Envelope<'_>, attributes: &Fields) {
    let Ok(written) = decoder.format.encode("t".into(), event, attributes) else { return };
    let (written, source) = (received(1, written.record), at("t"));
    let case = || format!("{:?}\n{event:?}\n{attributes:?}", decoder.format);
    let read = decoder.decode(&written, &source);
    let read = read.unwrap_or_else(|cause| panic!("wrote poison: {cause}\n{}", case()));
    let [read] = &*read else { panic!("not one event: {}", case()) };
    assert_eq!(read.event_type, event.event_type, "{}", case());
    assert!(decoder.format == Format::Raw || read.id == event.id, "id {}: {}", read.id, case());

    // What a Debezium route leaves unset is guessed from each record's shape.
    let (knows_key, knows_value) = match &decoder.format {
        Format::Debezium(it) => {
            (it.key_converter.is_some(), it.value_converter.is_some() && it.wrapped.is_some())
        }
        _ => (true, true),
    };
    assert!(!knows_key || read.key == event.key, "key {:?}: {}", read.key, case());
    // A payload inside JSON loses the spaces around it.
    let (got, given) = (read.payload_bytes(), event.payload_bytes());
    assert!(!knows_value || got == given || got == given.trim_ascii(), "{got:?}: {}", case());
    check_reading(decoder, written.record.clone());
}

fn check_reading(decoder: &Decoder, record: Record) {
    let (original, source) = (received(1, record), at("t"));
    let case = || format!("{:?}\n{:?}", decoder.format, original.record);
    let dead = dead_copy(&original, &source, decoder.format.replays_in_place(), &Death::Poison);
    let replayed = received(9, replay_copy(&received(5, dead), "g"));
    let replays = at(if decoder.format.replays_in_place() { "t" } else { "g.t.replay" });
    let (events, again) = (decoder.decode(&original, &source), decoder.decode(&replayed, &replays));
    assert_eq!(events.as_deref(), again.as_deref(), "{}", case());

    let Ok(events) = events else { return };
    decoder.attributes(&original.record);
    assert!(!events.is_empty());
    for (index, event) in events.iter().enumerate() {
        assert!(![&event.id, &event.event_type, &event.occurred_at].contains(&&"".into()));
        assert!(events[..index].iter().all(|other| other.identity() != event.identity()));
        if let Some(payload) = &event.payload
            && !matches!(decoder.format, Format::Raw | Format::CloudEvents(_))
        {
            let json = serde_json::from_slice::<serde::de::IgnoredAny>(payload);
            assert!(json.is_ok(), "the payload is not JSON: {}", case());
        }
    }
}
