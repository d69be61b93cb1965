//! The wire formats: each is one codec between records and envelopes.

mod attributes;
pub mod cloudevents;
pub mod debezium;
mod envelope;
mod errors;
pub mod json;
pub mod raw;
#[cfg(test)]
mod tests;
pub mod wow;

use std::borrow::Cow;

pub use attributes::{Attributes, Fields};
pub use errors::{Poison, Unfit};

use crate::dead_letter::Origin;
use crate::envelope::{Envelope, Events};
use crate::pattern::TypePattern;
use crate::record::{Received, Record, TopicPartition};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Format {
    #[default]
    Envelope,
    Wow(wow::Bus),
    CloudEvents(cloudevents::Options),
    Debezium(debezium::Options),
    Raw,
}

/// A record to send.
#[derive(Debug)]
pub struct Outbound {
    pub topic: String,
    pub record: Record,
    /// None is the time of sending.
    pub timestamp_ms: Option<i64>,
}

impl Format {
    /// An event with no key takes its id, where the format has no rule of its own.
    pub fn encode(
        &self,
        topic: String,
        event: &Envelope<'_>,
        attributes: &Fields,
    ) -> Result<Outbound, Unfit> {
        for (name, text) in
            [("id", &event.id), ("type", &event.event_type), ("occurredAt", &event.occurred_at)]
        {
            if text.is_empty() {
                return Err(Unfit::Missing(name));
            }
        }
        let (key, mut timestamp_ms) = (event.key.as_deref().unwrap_or(&event.id), None);
        let record = match self {
            Self::Envelope => envelope::encode(event, key, attributes)?,
            Self::Wow(bus) => {
                let (record, created_ms) = wow::encode(*bus, event, attributes)?;
                timestamp_ms = Some(created_ms).filter(|ms| *ms > 0);
                record
            }
            Self::CloudEvents(options) => options.encode(event, key, attributes)?,
            Self::Debezium(options) => options.encode(event, key, attributes)?,
            Self::Raw => raw::encode(event, key, attributes)?,
        };
        Ok(Outbound { topic, record, timestamp_ms })
    }

    /// Whether every reader of this format skips a replay that is meant for another.
    pub fn replays_in_place(&self) -> bool {
        *self == Self::Envelope
    }

    /// Whether both can share a topic.
    pub fn reads_as(&self, other: &Self) -> bool {
        matches!((self, other), (Self::CloudEvents(_), Self::CloudEvents(_))) || self == other
    }
}

/// Reads the records of one topic, and their copies in dead and replay topics.
#[derive(Clone, Debug)]
pub struct Decoder {
    pub topic: String,
    pub format: Format,
    /// Of the routes that lead to the topic.
    pub types: Vec<TypePattern>,
}

/// A record, and what a format may fall back on where the record is silent.
struct Input<'a> {
    record: &'a Record,
    origin: Origin<'a>,
    types: &'a [TypePattern],
}

impl Decoder {
    pub fn decode<'a>(
        &'a self,
        received: &'a Received,
        at: &'a TopicPartition,
    ) -> Result<Events<'a>, Poison> {
        let record = &received.record;
        let input = || Input {
            record,
            origin: Origin::of(received, at, at.topic != self.topic),
            types: &self.types,
        };
        match &self.format {
            Format::Envelope => envelope::decode(record).map(Events::One),
            Format::Wow(bus) => wow::decode(*bus, record, &self.types),
            Format::CloudEvents(_) => cloudevents::decode(&input()).map(Events::One),
            Format::Debezium(options) => options.decode(&input()).map(Events::One),
            Format::Raw => raw::decode(&input()).map(Events::One),
        }
    }

    /// The fields that the envelope has no place for, of a record that decodes.
    pub fn attributes(&self, record: &Record) -> Attributes {
        match &self.format {
            Format::Envelope => Attributes::default(),
            Format::Wow(bus) => wow::attributes(*bus, record),
            Format::CloudEvents(_) => cloudevents::attributes(record).into(),
            Format::Debezium(options) => options.attributes(record).into(),
            Format::Raw => raw::attributes(record).into(),
        }
    }
}

impl<'a> Input<'a> {
    /// For a record that names no type.
    fn route_type(&self) -> Result<Cow<'a, str>, Poison> {
        match self.types {
            [only] => only.exact().map(Cow::Borrowed).ok_or(Poison::NoType),
            _ => Err(Poison::NoType),
        }
    }

    /// For a record that names no time.
    fn time(&self) -> Cow<'a, str> {
        self.origin.timestamp_ms.and_then(time_text).unwrap_or("1970-01-01T00:00:00.000Z".into())
    }
}

fn time_text(ms: i64) -> Option<Cow<'static, str>> {
    const PRINTER: jiff::fmt::temporal::DateTimePrinter =
        jiff::fmt::temporal::DateTimePrinter::new().precision(Some(3));
    Some(PRINTER.timestamp_to_string(&jiff::Timestamp::from_millisecond(ms).ok()?).into())
}

fn time_of(event: &Envelope<'_>) -> Result<jiff::Timestamp, Unfit> {
    event.occurred_at.parse().map_err(|_| Unfit::field("occurredAt", "a time with an offset"))
}

/// A record with those of these headers that have a value.
fn record_with<'h>(
    key: &(impl AsRef<[u8]> + ?Sized),
    value: Option<&[u8]>,
    headers: impl IntoIterator<Item = (&'h str, Option<&'h str>)>,
) -> Record {
    let present = |(name, value): (&'h str, Option<&'h str>)| {
        Some((name.as_bytes(), Some(value?.as_bytes())))
    };
    Record::new(Some(key.as_ref()), value, headers.into_iter().filter_map(present))
}
