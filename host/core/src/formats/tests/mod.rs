//! What the codecs' tests share: each format, with an event that fits it.

mod every_format;
mod in_cloudevents;
mod in_debezium;
mod in_envelope;
mod in_raw;
mod in_wow;

use super::debezium::Converter;
use super::wow::Bus;
use super::*;

const TRACE: &str = "00-5d1c7e0a93b24f6e8a7c41d2b9e03f58-7a3e19c4d05b6f21-01";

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
