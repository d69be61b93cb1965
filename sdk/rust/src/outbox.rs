//! Events that leave if and only if the current event's transaction commits.

use std::time::Duration;

use serde::Serialize;

use crate::bindings::berth::handler::outbox;
use crate::{Failure, Result};

/// Returns the new event's id. Its key is its route's, or else the current event's.
pub fn emit(event_type: &str, payload: &impl Serialize) -> Result<String> {
    Draft::new(event_type, payload)?.emit()
}

/// Like [`emit`], but the event leaves after the delay.
pub fn schedule(event_type: &str, payload: &impl Serialize, delay: Duration) -> Result<String> {
    Draft::new(event_type, payload)?.schedule(delay)
}

/// An event with more than a type and a payload.
#[must_use = "a draft leaves only by `emit` or `schedule`"]
pub struct Draft(outbox::Draft);

impl Draft {
    pub fn new(event_type: &str, payload: &impl Serialize) -> Result<Self> {
        Ok(Self::of_bytes(event_type, serde_json::to_vec(payload)?))
    }

    /// With a payload that is sent as it is, for a format that carries any bytes.
    pub fn of_bytes(event_type: &str, payload: impl Into<Vec<u8>>) -> Self {
        let (event_type, payload) = (event_type.to_owned(), payload.into());
        Self(outbox::Draft { event_type, version: 1, payload, key: None, attributes: vec![] })
    }

    pub fn key(self, key: impl Into<String>) -> Self {
        Self(outbox::Draft { key: Some(key.into()), ..self.0 })
    }

    pub fn version(self, version: u32) -> Self {
        Self(outbox::Draft { version, ..self.0 })
    }

    /// A field of the type's format, or `tenant-id` or `correlation-id` in place of the current event's.
    pub fn attribute(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.attributes.push((name.to_owned(), value.into()));
        self
    }

    pub fn emit(self) -> Result<String> {
        outbox::emit(&self.0).map_err(Failure)
    }

    pub fn schedule(self, delay: Duration) -> Result<String> {
        let delay_ms = delay.as_millis().try_into().unwrap_or(u64::MAX);
        outbox::schedule(&self.0, delay_ms).map_err(Failure)
    }
}
