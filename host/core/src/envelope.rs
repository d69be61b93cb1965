//! One event, whichever wire format carries it.

use std::borrow::Cow;

/// It borrows from its record, and the payload is never parsed into values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Envelope<'a> {
    pub id: Cow<'a, str>,
    pub event_type: Cow<'a, str>,
    pub version: u32,
    pub occurred_at: Cow<'a, str>,
    pub payload: Option<Cow<'a, [u8]>>,
    /// None where absent or not text.
    pub key: Option<Cow<'a, str>>,
    pub traceparent: Option<Cow<'a, str>>,
    pub correlation_id: Option<Cow<'a, str>>,
    pub causation_id: Option<Cow<'a, str>>,
    pub tenant_id: Option<Cow<'a, str>>,
    /// What a repeat has in common with it, where that is not the id.
    pub inbox_key: Option<Box<str>>,
    /// The one handler that it is meant for.
    pub addressee: Option<Box<str>>,
    /// Among the events of its record, from 0.
    pub position: u32,
}

impl Envelope<'_> {
    /// What the inbox knows it by.
    pub fn identity(&self) -> &str {
        self.inbox_key.as_deref().unwrap_or(&self.id)
    }

    /// Empty where the event has no payload.
    pub fn payload_bytes(&self) -> &[u8] {
        self.payload.as_deref().unwrap_or_default()
    }

    pub fn id_for_logs(&self) -> &str {
        id_for_logs(&self.id)
    }
}

/// Only what has the shape of one, so that it is safe to log.
pub fn trace_id(traceparent: &str) -> Option<&str> {
    let id = traceparent.split('-').nth(1);
    id.filter(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub fn id_for_logs(id: &str) -> &str {
    &id[..id.floor_char_boundary(200)]
}

/// The events of one record, in order. Nearly every record has one, which costs no allocation.
#[derive(Debug)]
#[allow(clippy::large_enum_variant)]
pub enum Events<'a> {
    One(Envelope<'a>),
    Stream(Vec<Envelope<'a>>),
}

impl<'a> Events<'a> {
    /// None if no event is left.
    pub fn filter(self, keep: impl Fn(&Envelope<'a>) -> bool) -> Option<Self> {
        match self {
            Self::One(ref event) => keep(event).then_some(self),
            Self::Stream(mut events) => {
                events.retain(keep);
                (!events.is_empty()).then_some(Self::Stream(events))
            }
        }
    }
}

impl<'a> std::ops::Deref for Events<'a> {
    type Target = [Envelope<'a>];

    fn deref(&self) -> &Self::Target {
        match self {
            Self::One(event) => std::slice::from_ref(event),
            Self::Stream(events) => events,
        }
    }
}
