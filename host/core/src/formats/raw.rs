//! `raw`: the value is the payload, whatever its bytes.

use super::attributes::HEADER;
use super::{Fields, Input, Poison, Unfit, record_with};
use crate::envelope::Envelope;
use crate::record::Record;

const TOMBSTONE: &str = "tombstone";
/// The attribute that says that the key is the hex of its bytes.
pub const KEY_IS_HEX: &str = "keyIsHex";

pub(super) fn decode<'a>(input: &Input<'a>) -> Result<Envelope<'a>, Poison> {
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
        traceparent: record.traceparent().map(Into::into),
        ..Envelope::default()
    })
}

pub fn attributes(record: &Record) -> Fields {
    let headers = record.text_headers().map(|(name, value)| (format!("{HEADER}{name}"), value));
    headers.chain(record.value().is_none().then(|| (TOMBSTONE.to_owned(), "true"))).collect()
}

pub fn encode(event: &Envelope<'_>, key: &str, attributes: &Fields) -> Result<Record, Unfit> {
    attributes.refuse_unknown(|name| {
        [TOMBSTONE, KEY_IS_HEX].contains(&name) || name.starts_with(HEADER)
    })?;
    let value = match attributes.flag(TOMBSTONE)? {
        false => event.payload.as_deref(),
        true if event.payload_bytes().is_empty() => None,
        true => return Err(Unfit::field("payload", "empty in a tombstone")),
    };
    let own = [("x-event-id", Some(&*event.id)), ("traceparent", event.traceparent.as_deref())];
    let own = own.into_iter().filter(|(name, _)| attributes.headers().all(|(it, _)| it != *name));
    let given = attributes.headers().map(|(name, value)| (name, Some(value)));
    let bytes = attributes.flag(KEY_IS_HEX)?.then(|| hex::decode(key)).transpose();
    let bytes = bytes.map_err(|_| Unfit::field("key", "hex"))?;
    Ok(record_with(bytes.as_deref().unwrap_or(key.as_bytes()), value, own.chain(given)))
}
