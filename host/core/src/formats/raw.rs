//! `raw`: the value is the payload, whatever its bytes.

use super::attributes::HEADER;
use super::{Fields, Input, Poison, Unfit, record_with, trace_header};
use crate::envelope::Envelope;
use crate::record::Record;

const TOMBSTONE: &str = "tombstone";

pub fn decode<'a>(input: &Input<'a>) -> Result<Envelope<'a>, Poison> {
    let (record, id, time) = (input.record, input.origin.place(), input.time());
    Ok(Envelope {
        // A topic that is made anew has the same offsets again.
        inbox_key: Some([&*id, "@", &*time].concat().into()),
        id,
        event_type: input.route_type()?,
        version: 1,
        occurred_at: time,
        payload: record.value().map(Into::into),
        key: record.key_text().map(Into::into),
        traceparent: trace_header(record),
        ..Envelope::default()
    })
}

pub fn attributes(record: &Record) -> Fields {
    let headers = record.text_headers().map(|(name, value)| (format!("{HEADER}{name}"), value));
    headers.chain(record.value().is_none().then(|| (TOMBSTONE.to_owned(), "true"))).collect()
}

pub fn encode(event: &Envelope<'_>, key: &str, attributes: &Fields) -> Result<Record, Unfit> {
    attributes.refuse_unknown(|name| name == TOMBSTONE || name.starts_with(HEADER))?;
    let value = match attributes.flag(TOMBSTONE)? {
        false => event.payload.as_deref(),
        true if event.payload_bytes().is_empty() => None,
        true => return Err(Unfit::field("payload", "empty in a tombstone")),
    };
    let own = [("x-event-id", Some(&*event.id)), ("traceparent", event.traceparent.as_deref())];
    let own = own.into_iter().filter(|(name, _)| attributes.headers().all(|(it, _)| it != *name));
    let given = attributes.headers().map(|(name, value)| (name, Some(value)));
    Ok(record_with(key, value, own.chain(given)))
}
