//! `outbox`: events that leave if and only if the current event's transaction commits.

use std::borrow::Cow;
use std::time::Duration;

use berth_core::envelope::Envelope;
use berth_core::failure::Code;
use berth_core::formats::{Fields, Format, Unfit, raw, wow};

use crate::store::{MAX_PAYLOAD_BYTES, NewRow};
use crate::wasm::bindings::berth::handler::outbox::{Draft, Host};
use crate::wasm::bindings::berth::handler::types::Failure;
use crate::wasm::guest::Guest;

const MAX_DELAY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl Host for Guest {
    fn emit(&mut self, draft: Draft) -> Result<String, Failure> {
        self.publish(draft, None)
    }

    fn schedule(&mut self, draft: Draft, delay_ms: u64) -> Result<String, Failure> {
        self.publish(draft, Some(Duration::from_millis(delay_ms)))
    }
}

impl Guest {
    fn publish(&mut self, draft: Draft, delay: Option<Duration>) -> Result<String, Failure> {
        self.transaction()?;
        // From the host, because a guest that was initialised at build time repeats its random numbers.
        let id = uuid::Uuid::now_v7().to_string();
        let row = self.new_row(&id, draft, delay);
        let row = row.map_err(|problem| self.refuse(Code::INVALID_EVENT, &problem.to_string()))?;
        self.transaction()?.emit(row).map_err(|refusal| self.explain(refusal))?;
        Ok(id)
    }

    /// Refuses here what would otherwise become a dead row, while the handler's SQL can still be undone.
    /// Only the broker knows a topic's own size limit.
    fn new_row(
        &self,
        id: &str,
        Draft { event_type, version, payload, key, attributes }: Draft,
        delay: Option<Duration>,
    ) -> Result<NewRow, Unfit> {
        let (routes, cause) = (&self.context.routes, &self.cause);
        if version == 0 {
            return Err(Unfit::field("version", "1 or more"));
        }
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(Unfit::TooLarge);
        }
        if delay.is_some_and(|delay| delay > MAX_DELAY) {
            return Err(Unfit::field("delay", "100 years at most"));
        }
        if key.iter().chain(attributes.iter().map(|(_, value)| value)).any(|it| it.contains('\0')) {
            return Err(Unfit::field("key", "free of NUL, and so must the attributes"));
        }
        let (format, mut attributes) = (routes.format(&event_type), Fields::from_iter(attributes));
        let inherited_key = || {
            let handled = || self.received.as_ref()?.record.key();
            let bytes = cause.key.as_ref().map(String::as_bytes).or_else(handled)?;
            let key = storable(bytes);
            if *format == Format::Raw && key.as_bytes() != bytes {
                attributes.0.insert(raw::KEY_IS_HEX.to_owned(), true.to_string());
            }
            Some(key)
        };
        let routed_key = || routes.key(&event_type, &payload).map(|key| storable(&key));
        let key = key.or_else(routed_key).or_else(inherited_key);

        let tenant_id = attributes.0.remove("tenant-id").or(cause.tenant_id.as_ref().map(storable));
        let inherited = || storable(cause.correlation_id.as_ref().unwrap_or(&cause.id));
        let correlation_id = attributes.0.remove("correlation-id").unwrap_or_else(inherited);
        if let (Format::Wow(_), Some(delay)) = (format, delay) {
            // It is also the record's timestamp, from which retention counts.
            let due = (jiff::Timestamp::now() + delay).as_millisecond();
            attributes.0.entry(wow::CREATE_TIME.to_owned()).or_insert(due.to_string());
        }
        // In a raw record, no payload is a tombstone, which must be asked for.
        let payload = Some(payload).filter(|bytes| !bytes.is_empty() || *format == Format::Raw);
        let trial = Envelope {
            id: id.into(),
            event_type: Cow::Borrowed(&event_type),
            version,
            occurred_at: "1970-01-01T00:00:00Z".into(),
            payload: payload.as_deref().map(Cow::from),
            key: key.as_deref().map(Cow::from),
            ..Envelope::default()
        };
        routes.encode(&trial, &attributes)?;

        let (payload, payload_hex) = match payload.map(String::from_utf8) {
            Some(Ok(text)) if text.contains('\0') => (None, Some(hex::encode(text))),
            Some(Err(not_text)) => (None, Some(hex::encode(not_text.as_bytes()))),
            text => (text.and_then(Result::ok), None),
        };
        Ok(NewRow {
            id: id.to_owned(),
            event_type,
            key,
            payload,
            payload_hex,
            attributes: attributes.to_json(),
            version,
            traceparent: cause.traceparent.as_ref().map(storable),
            correlation_id,
            causation_id: storable(&cause.id),
            tenant_id,
            delay,
        })
    }
}

/// What is inherited may be binary, as a key from Java's `LongSerializer` is, and PostgreSQL's text
/// holds no NUL. Hex keeps such a key's events together.
fn storable(bytes: &(impl AsRef<[u8]> + ?Sized)) -> String {
    let text = str::from_utf8(bytes.as_ref()).ok().filter(|text| !text.contains('\0'));
    text.map_or_else(|| hex::encode(bytes), str::to_owned)
}
