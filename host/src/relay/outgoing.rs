//! An outbox row as a record, or the reason why it can never be one.

use std::borrow::Cow;

use berth_core::envelope::Envelope;
use berth_core::failure::Code;
use berth_core::record::Record;
use berth_core::routes::Routes;
use serde_json::value::RawValue;

use crate::store::{OutboxRow, indexable};

pub struct Outgoing {
    pub sequence: i64,
    pub attempts: u32,
    pub is_retry: bool,
    /// Stands for its key.
    pub lane: String,
    pub id: String,
    /// The topic and the record.
    pub content: Result<(String, Record), Code>,
}

impl Outgoing {
    pub fn new(row: OutboxRow, routes: &Routes) -> Self {
        let payload = row.payload.as_deref().map(serde_json::from_str::<&RawValue>).transpose();
        let routed_key = || routes.key(&row.event_type, *payload.as_ref().ok()?);
        let key =
            row.key.as_deref().map(Cow::from).or_else(routed_key).unwrap_or(Cow::Borrowed(&row.id));
        let content = || {
            if row.is_too_large {
                return Err(Code::TOO_LARGE);
            }
            let is_whole =
                !row.id.is_empty() && !row.event_type.is_empty() && !row.occurred_at.is_empty();
            let envelope = Envelope {
                id: Cow::Borrowed(&row.id),
                event_type: Cow::Borrowed(&row.event_type),
                version: row.version.filter(|_| is_whole).ok_or(Code::INVALID_ROW)?,
                occurred_at: Cow::Borrowed(&row.occurred_at),
                payload: *payload.as_ref().map_err(|_| Code::INVALID_JSON)?,
                traceparent: row.traceparent.as_deref().map(Cow::from),
                correlation_id: row.correlation_id.as_deref().map(Cow::from),
                causation_id: row.causation_id.as_deref().map(Cow::from),
                tenant_id: row.tenant_id.as_deref().map(Cow::from),
            };
            Ok((
                routes.topic(&row.event_type).map_err(|_| Code::INVALID_TOPIC)?,
                envelope.encode(&key),
            ))
        };
        let (content, own_lane) = (content(), indexable(&key).into_owned());
        // A mended row stays in the lane that it blocks, even if its key has changed.
        let (is_retry, lane) = (row.lane.is_some(), row.lane.unwrap_or(own_lane));
        Self { sequence: row.sequence, attempts: row.attempts, is_retry, lane, id: row.id, content }
    }

    pub fn topic(&self) -> Option<&str> {
        self.content.as_ref().ok().map(|(topic, _)| topic.as_str())
    }
}
