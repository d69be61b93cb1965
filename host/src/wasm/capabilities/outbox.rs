//! `outbox`: events that leave if and only if the current event's transaction commits.

use std::time::Duration;

use berth_core::envelope::Envelope;
use berth_core::failure::Code;
use berth_core::record::Record;
use berth_core::routes::Routes;
use serde_json::value::RawValue;

use crate::store::NewRow;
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
        let (received, context) = (self.received.clone(), self.context.clone());
        let cause = received.as_ref().and_then(|received| {
            Some((Envelope::decode(&received.record).ok()?, &received.record))
        });
        // From the host, because a guest that was initialised at build time repeats its random numbers.
        let id = uuid::Uuid::now_v7().to_string();
        let row = cause.as_ref().ok_or("no event is being handled".to_owned()).and_then(
            |(envelope, record)| new_row(&id, draft, delay, (envelope, record), &context.routes),
        );
        let row = row.map_err(|problem| self.refuse(Code::INVALID_EVENT, &problem))?;
        self.transaction()?.emit(row).map_err(|refusal| self.explain(refusal))?;
        Ok(id)
    }
}

/// Refuses here what would otherwise become a dead row, while the handler's SQL can still be undone.
fn new_row(
    id: &str,
    Draft { event_type, version, payload, key, attributes }: Draft,
    delay: Option<Duration>,
    (cause, record): (&Envelope<'_>, &Record),
    routes: &Routes,
) -> Result<NewRow, String> {
    routes.topic(&event_type).map_err(|error| format!("`event-type`: {error}"))?;
    if event_type.is_empty() || version == 0 {
        return Err("`event-type` must not be empty, and `version` starts at 1".to_owned());
    }
    if delay.is_some_and(|delay| delay > MAX_DELAY) {
        return Err("the delay is longer than 100 years".to_owned());
    }
    let payload = Some(String::from_utf8(payload).map_err(|_| "`payload` is not UTF-8")?)
        .filter(|json| !json.is_empty());
    let json = payload.as_deref().map(serde_json::from_str::<&RawValue>).transpose();
    let json = json.map_err(|error| format!("`payload` is not JSON: {error}"))?;
    if key.iter().chain(attributes.iter().map(|(_, value)| value)).any(|it| it.contains('\0')) {
        return Err("a key or an attribute cannot hold a NUL".to_owned());
    }
    let key = key
        .or_else(|| routes.key(&event_type, json).map(|key| storable(&*key)))
        .or_else(|| record.key().map(storable));

    let mut row = NewRow {
        id: id.to_owned(),
        event_type,
        key,
        payload,
        version,
        traceparent: cause.traceparent_in(record).map(storable),
        correlation_id: storable(cause.correlation_id.as_deref().unwrap_or(&cause.id)),
        causation_id: storable(&*cause.id),
        tenant_id: cause.tenant_id.as_deref().map(storable),
        delay,
    };
    for (name, value) in attributes {
        match name.as_str() {
            "tenant-id" => row.tenant_id = Some(value),
            "correlation-id" => row.correlation_id = value,
            _ => {
                return Err(format!(
                    "the attributes of an envelope are `tenant-id` and `correlation-id`, not {name:?}"
                ));
            }
        }
    }
    Ok(row)
}

/// What is inherited may be binary, as a key from Java's `LongSerializer` is, and PostgreSQL's text
/// holds no NUL. Hex keeps such a key's events together.
fn storable(bytes: &(impl AsRef<[u8]> + ?Sized)) -> String {
    let text = str::from_utf8(bytes.as_ref()).ok().filter(|text| !text.contains('\0'));
    text.map_or_else(|| hex::encode(bytes), str::to_owned)
}
