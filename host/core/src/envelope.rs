//! The `envelope` wire format: one JSON object, with six of its fields repeated as headers.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::record::Record;

/// One event. It borrows from its record, and the payload is never parsed into values.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope<'a> {
    pub id: Cow<'a, str>,
    #[serde(rename = "type")]
    pub event_type: Cow<'a, str>,
    pub version: u32,
    pub occurred_at: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causation_id: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<Cow<'a, str>>,
}

/// Why a record is not an envelope. None of these quotes the record, so they may be logged.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Poison {
    #[error("the record has no value")]
    Tombstone,
    #[error("the value is not UTF-8")]
    NotUtf8,
    #[error("the value is not a JSON object")]
    NotAnObject,
    #[error("the value is not valid JSON at line {line}, column {column}")]
    Syntax { line: usize, column: usize },
    #[error("the value has one of the envelope's fields twice")]
    RepeatedField,
    #[error("`{0}` must be a non-empty string")]
    Text(&'static str),
    #[error("`version` must be a whole JSON number from 0 to 4294967295")]
    Version,
}

/// Raw fields, so that a wrong type is told in our words: serde's would quote the value.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Fields<'a> {
    id: Option<&'a RawValue>,
    r#type: Option<&'a RawValue>,
    version: Option<&'a RawValue>,
    occurred_at: Option<&'a RawValue>,
    #[serde(deserialize_with = "even_if_null")]
    payload: Option<&'a RawValue>,
    traceparent: Option<&'a RawValue>,
    correlation_id: Option<&'a RawValue>,
    causation_id: Option<&'a RawValue>,
    tenant_id: Option<&'a RawValue>,
}

/// For a payload field: `null` is a payload, and only a missing field is none.
pub fn even_if_null<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    json: D,
) -> Result<Option<T>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

impl<'a> Envelope<'a> {
    pub fn decode(record: &'a Record) -> Result<Self, Poison> {
        let value = record.value().ok_or(Poison::Tombstone)?;
        let json = str::from_utf8(value).map_err(|_| Poison::NotUtf8)?;
        // serde would also fill a struct from an array.
        if !json.trim_ascii_start().starts_with('{') {
            return Err(Poison::NotAnObject);
        }
        let fields: Fields = serde_json::from_str(json).map_err(|error| {
            if error.is_data() {
                Poison::RepeatedField
            } else {
                Poison::Syntax { line: error.line(), column: error.column() }
            }
        })?;
        let required =
            |field, name| text(field).filter(|text| !text.is_empty()).ok_or(Poison::Text(name));
        Ok(Self {
            id: required(fields.id, "id")?,
            event_type: required(fields.r#type, "type")?,
            version: version(fields.version).ok_or(Poison::Version)?,
            occurred_at: required(fields.occurred_at, "occurredAt")?,
            payload: fields.payload,
            traceparent: text(fields.traceparent),
            correlation_id: text(fields.correlation_id),
            causation_id: text(fields.causation_id),
            tenant_id: text(fields.tenant_id),
        })
    }

    pub fn encode(&self, key: &str) -> Record {
        let value = serde_json::to_vec(self).expect("strings and raw JSON always serialise");
        let version = self.version.to_string();
        let headers = [
            ("x-event-id", Some(&*self.id)),
            ("x-event-type", Some(&*self.event_type)),
            ("x-event-version", Some(&*version)),
            ("traceparent", self.traceparent.as_deref()),
            ("x-correlation-id", self.correlation_id.as_deref()),
            ("x-tenant-id", self.tenant_id.as_deref()),
        ];
        let headers = headers
            .into_iter()
            .filter_map(|(name, value)| Some((name.as_bytes(), Some(value?.as_bytes()))));
        Record::new(Some(key.as_bytes()), Some(&value), headers)
    }

    /// Empty where the event has no payload.
    pub fn payload_bytes(&self) -> &'a [u8] {
        self.payload.map_or(&[], |json| json.get().as_bytes())
    }

    pub fn id_for_logs(&self) -> &str {
        id_for_logs(&self.id)
    }

    /// Only what has the shape of one, so that it is safe to log.
    pub fn trace_id<'r>(&'r self, record: &'r Record) -> Option<&'r str> {
        let id = self.traceparent_in(record)?.split('-').nth(1);
        id.filter(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    /// Instrumented producers set only the header, so it stands in for a missing field.
    pub fn traceparent_in<'r>(&'r self, record: &'r Record) -> Option<&'r str> {
        self.traceparent.as_deref().or_else(|| record.header_text("traceparent"))
    }
}

pub fn id_for_logs(id: &str) -> &str {
    &id[..id.floor_char_boundary(200)]
}

fn text(field: Option<&RawValue>) -> Option<Cow<'_, str>> {
    let json = field?.get();
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') {
        serde_json::from_str::<String>(json).ok().map(Cow::Owned)
    } else {
        Some(inner.into())
    }
}

/// JavaScript has one number type, so `2.0` is version 2.
fn version(field: Option<&RawValue>) -> Option<u32> {
    let number: f64 = field?.get().parse().ok()?;
    let whole = number as u32;
    (f64::from(whole) == number).then_some(whole)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const FULL: &str = r#"{"id":"e-1","type":"a.b.c","version":2,"occurredAt":"2027-01-02T12:00:00.250+02:00","payload":{"n": 12345678901234567890.10, "z":null},"traceparent":"00-1-2-01","correlationId":"req \"é\"","tenantId":"north"}"#;

    fn record(value: impl AsRef<[u8]>) -> Record {
        Record::new(None, Some(value.as_ref()), [])
    }

    #[test]
    fn a_full_envelope_round_trips_byte_for_byte_with_six_headers() {
        let encoded = Envelope::decode(&record(FULL)).unwrap().encode("k");
        assert_eq!(encoded.value().unwrap(), FULL.as_bytes());
        assert_eq!(encoded.headers().count(), 6);
        assert_eq!(encoded.header_text("x-event-version"), Some("2"));
        assert_eq!(encoded.header_text("x-correlation-id"), Some("req \"é\""));
    }

    #[test]
    fn ordinary_variation_is_accepted() {
        let odd = record(
            r#" {"x":[1],"version":2.0,"occurredAt":"t","tenantId":7,"correlationId":null,"type":"t","id":"i"} "#,
        );
        let envelope = Envelope::decode(&odd).unwrap();
        assert_eq!((envelope.version, envelope.payload_bytes()), (2, &b""[..]));
        assert_eq!(envelope.encode("k").headers().count(), 3);

        let null = record(r#"{"id":"i","type":"t","version":1,"occurredAt":"t","payload":null}"#);
        assert_eq!(Envelope::decode(&null).unwrap().payload_bytes(), b"null");
    }

    #[test]
    fn poison_names_its_cause() {
        let cases = [
            (FULL.replace("\"version\":2", "\"version\":\"2\""), Poison::Version),
            (FULL.replace("\"version\":2", "\"version\":2.5"), Poison::Version),
            (FULL.replace("\"version\":2", "\"version\":-1"), Poison::Version),
            (FULL.replace("\"e-1\"", "\"\""), Poison::Text("id")),
            (FULL.replace("\"a.b.c\"", "5"), Poison::Text("type")),
            (FULL.replace("tenantId", "id"), Poison::RepeatedField),
            (r#"["i","t",1,"t"]"#.into(), Poison::NotAnObject),
            (r#"{"id":"#.into(), Poison::Syntax { line: 1, column: 6 }),
        ];
        for (value, cause) in cases {
            assert_eq!(Envelope::decode(&record(&value)).unwrap_err(), cause, "{value}");
        }
    }

    #[test]
    fn a_damaged_record_is_poison_or_survives_a_round_trip() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let mut value = FULL.as_bytes().to_vec();
            for _ in 0..random.random_range(1..4) {
                *value.choose_mut(&mut random).unwrap() =
                    *b"\"\\{}[],:0e-\xff ".choose(&mut random).unwrap();
            }
            if let Ok(envelope) = Envelope::decode(&record(value)) {
                let encoded = envelope.encode("k");
                assert!(Envelope::decode(&encoded).unwrap().encode("k") == encoded);
            }
        }
    }
}
