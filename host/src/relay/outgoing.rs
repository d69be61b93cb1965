//! An outbox row as a record, or the reason why it can never be one.

use std::borrow::Cow;

use berth_core::envelope::{Envelope, id_for_logs};
use berth_core::failure::Code;
use berth_core::formats::{Fields, Outbound, Unfit};
use berth_core::routes::Routes;
use parking_lot::Mutex;

use crate::kafka::{Acknowledgement, Producer, PublishError};
use crate::store::{OutboxRow, indexable};
use crate::telemetry::traces::Span;

pub struct Outgoing {
    pub sequence: i64,
    pub attempts: u32,
    pub is_retry: bool,
    /// Stands for its key.
    pub lane: String,
    pub id: String,
    pub content: Result<Outbound, Unfit>,
    /// It ends when the relay is done with the row.
    span: Option<Mutex<Box<Span>>>,
}

impl Outgoing {
    /// For the topic, and in the format, of its type's route.
    pub fn routed(mut row: OutboxRow, routes: &Routes) -> Self {
        if row.key.is_none() {
            row.key = routes.key(&row.event_type, row.payload.as_deref().unwrap_or_default());
        }
        Self::new(row, |event, attributes| routes.encode(event, attributes))
    }

    pub fn new(
        mut row: OutboxRow,
        encode: impl FnOnce(&Envelope<'_>, &Fields) -> Result<Outbound, Unfit>,
    ) -> Self {
        let span = Span::send(row.traceparent.as_deref(), id_for_logs(&row.id));
        if let Some(span) = &span {
            row.traceparent = Some(span.traceparent.clone());
        }
        let content = contents(&row).and_then(|(event, attributes)| encode(&event, &attributes));
        let own_lane = indexable(row.key.as_deref().unwrap_or(&row.id)).into_owned();
        // A mended row stays in the lane that it blocks, even if its key has changed.
        let (is_retry, lane) = (row.lane.is_some(), row.lane.unwrap_or(own_lane));
        Self {
            sequence: row.sequence,
            attempts: row.attempts,
            is_retry,
            lane,
            id: row.id,
            content,
            span: span.map(Mutex::new),
        }
    }

    /// `content` is its own.
    pub async fn send(
        &self,
        content: &Outbound,
        producer: &Producer,
    ) -> Result<Acknowledgement, PublishError> {
        self.span.iter().for_each(|span| span.lock().sending(&content.topic));
        producer.send(content).await
    }

    pub fn note_failure(&self, code: &Code) {
        self.span.iter().for_each(|span| span.lock().fail(code));
    }

    pub fn topic(&self) -> Option<&str> {
        self.content.as_ref().ok().map(|content| content.topic.as_str())
    }
}

fn contents(row: &OutboxRow) -> Result<(Envelope<'_>, Fields), Unfit> {
    if row.is_too_large {
        return Err(Unfit::TooLarge);
    }
    let event = Envelope {
        id: Cow::Borrowed(&row.id),
        event_type: Cow::Borrowed(&row.event_type),
        version: row.version.ok_or_else(|| Unfit::field("version", "from 0 to 4294967295"))?,
        occurred_at: Cow::Borrowed(&row.occurred_at),
        payload: row.payload.as_deref().map(Cow::from),
        key: row.key.as_deref().map(Cow::from),
        traceparent: row.traceparent.as_deref().map(Cow::from),
        correlation_id: row.correlation_id.as_deref().map(Cow::from),
        causation_id: row.causation_id.as_deref().map(Cow::from),
        tenant_id: row.tenant_id.as_deref().map(Cow::from),
        ..Envelope::default()
    };
    let attributes = row.attributes.as_deref().map_or(Some(Fields::default()), Fields::from_json);
    Ok((event, attributes.ok_or_else(|| Unfit::field("attributes", "a JSON object"))?))
}
