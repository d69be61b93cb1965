//! `envelope`, which is also ddd-ts-kit's: one JSON object, with six of its fields repeated as headers.

use serde::Deserialize;

use super::json::{self, Field, Writer, even_if_null, required, text};
use super::{Fields, Poison, Unfit, record_with};
use crate::envelope::Envelope;
use crate::record::Record;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Value<'a> {
    id: Field<'a>,
    r#type: Field<'a>,
    version: Field<'a>,
    occurred_at: Field<'a>,
    #[serde(deserialize_with = "even_if_null")]
    payload: Field<'a>,
    traceparent: Field<'a>,
    correlation_id: Field<'a>,
    causation_id: Field<'a>,
    tenant_id: Field<'a>,
}

pub fn decode(record: &Record) -> Result<Envelope<'_>, Poison> {
    let value: Value = json::object(json::document(record.value())?)?;
    Ok(Envelope {
        id: required(value.id, "id")?,
        event_type: required(value.r#type, "type")?,
        version: json::version(value.version)?,
        occurred_at: required(value.occurred_at, "occurredAt")?,
        payload: value.payload.map(json::bytes),
        key: record.key_text().map(Into::into),
        traceparent: text(value.traceparent).or_else(|| record.traceparent().map(Into::into)),
        correlation_id: text(value.correlation_id),
        causation_id: text(value.causation_id),
        tenant_id: text(value.tenant_id),
        ..Envelope::default()
    })
}

pub fn encode(event: &Envelope<'_>, key: &str, attributes: &Fields) -> Result<Record, Unfit> {
    attributes.refuse_unknown(|_| false)?;
    let value = Writer::new(event.payload_bytes().len())
        .put("id", &event.id)
        .put("type", &event.event_type)
        .put("version", event.version)
        .put("occurredAt", &event.occurred_at)
        .put_some("payload", event.payload.as_deref().map(json::embeddable).transpose()?)
        .put_some("traceparent", event.traceparent.as_ref())
        .put_some("correlationId", event.correlation_id.as_ref())
        .put_some("causationId", event.causation_id.as_ref())
        .put_some("tenantId", event.tenant_id.as_ref())
        .finish();
    let version = event.version.to_string();
    let headers = [
        ("x-event-id", Some(&*event.id)),
        ("x-event-type", Some(&*event.event_type)),
        ("x-event-version", Some(&*version)),
        ("traceparent", event.traceparent.as_deref()),
        ("x-correlation-id", event.correlation_id.as_deref()),
        ("x-tenant-id", event.tenant_id.as_deref()),
    ];
    Ok(record_with(key, Some(&value), headers))
}
