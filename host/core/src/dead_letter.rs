//! The headers of a dead letter and of its replay.

use std::borrow::Cow;

use crate::envelope::{Envelope, Events};
use crate::failure::Code;
use crate::formats::{Decoder, Poison};
use crate::names;
use crate::record::{Received, Record, TopicPartition};

const REASON: &str = "x-dead-reason";
const CODE: &str = "x-error-code";
const ATTEMPT: &str = "x-attempt";
const HANDLER: &str = "x-handler";
const SOURCE: &str = "x-source";
const ORIGIN: &str = "x-origin";
const ORIGIN_TIMESTAMP: &str = "x-origin-timestamp";
const FIRST_DEATH: &str = "x-first-death";
const REPLAY_FOR: &str = "x-replay-for";

/// Why a record is a dead letter.
#[derive(Clone)]
pub enum Death {
    Poison,
    MaxAttempts(LastAttempt),
    Rejected(LastAttempt),
    /// By an operator, while it was stuck on this code.
    Skipped(Code, Option<LastAttempt>),
}

#[derive(Clone)]
pub struct LastAttempt {
    pub code: Code,
    pub attempt: u32,
    pub handler: String,
    pub plugin_digest: String,
}

impl Death {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Poison => "poison",
            Self::MaxAttempts(_) => "max-attempts",
            Self::Rejected(_) => "rejected",
            Self::Skipped(..) => "skipped",
        }
    }

    pub fn last_attempt(&self) -> Option<&LastAttempt> {
        match self {
            Self::Poison => None,
            Self::MaxAttempts(last) | Self::Rejected(last) => Some(last),
            Self::Skipped(_, last) => last.as_ref(),
        }
    }

    pub fn code(&self) -> Code {
        match self {
            Self::Poison => Code::POISON_MESSAGE,
            Self::MaxAttempts(last) | Self::Rejected(last) => last.code.clone(),
            Self::Skipped(code, _) => code.clone(),
        }
    }
}

/// Where and when a record was first written.
pub struct Origin<'a> {
    pub timestamp_ms: Option<i64>,
    recorded: Option<&'a str>,
    at: &'a TopicPartition,
    offset: i64,
}

impl<'a> Origin<'a> {
    /// Only a copy's headers count: another system may use their names for something else.
    pub fn of(received: &'a Received, at: &'a TopicPartition, is_copy: bool) -> Self {
        let header = |name| is_copy.then(|| received.record.header_text(name)).flatten();
        let recorded_ms = header(ORIGIN_TIMESTAMP).and_then(|ms| ms.parse().ok());
        let timestamp_ms = recorded_ms.or(received.timestamp_ms);
        Self { timestamp_ms, recorded: header(ORIGIN), at, offset: received.offset }
    }

    /// `<topic>/<partition>/<offset>`
    pub fn place(&self) -> Cow<'a, str> {
        self.recorded.map_or_else(|| self.at.place(self.offset).into(), Cow::Borrowed)
    }
}

/// The record with this death's headers in place of an earlier one's, so that they never pile up.
/// Only where its topic `takes_replays` is a recorded origin the record's own.
pub fn dead_copy(
    received: &Received,
    from: &TopicPartition,
    takes_replays: bool,
    death: &Death,
) -> Record {
    let record = &received.record;
    let source = from.place(received.offset);
    let origin = Origin::of(received, from, takes_replays && replay_target(record).is_some());
    let timestamp = origin.timestamp_ms.map(|ms| ms.to_string());
    let last = death.last_attempt();
    let attempt = last.map(|last| last.attempt.to_string());
    record.with_headers(&[
        (REASON, Some(death.reason().as_bytes())),
        (CODE, Some(death.code().as_str().as_bytes())),
        (ATTEMPT, attempt.as_deref().map(str::as_bytes)),
        (SOURCE, Some(source.as_bytes())),
        (ORIGIN, Some(origin.place().as_bytes())),
        (ORIGIN_TIMESTAMP, timestamp.as_deref().map(str::as_bytes)),
        (HANDLER, last.map(|last| last.handler.as_bytes())),
        ("x-plugin-digest", last.map(|last| last.plugin_digest.as_bytes())),
    ])
}

/// A dead letter as it is read back. Another system may have written it, so any header may be missing.
#[derive(Default)]
pub struct Letter<'a> {
    pub died_ms: Option<i64>,
    /// The inbox has the marks of its other handlers from about then.
    pub first_died_ms: Option<i64>,
    pub reason: Option<&'a str>,
    pub code: Option<&'a str>,
    pub attempt: Option<u32>,
    pub handler: Option<&'a str>,
    pub source: Option<&'a str>,
    pub origin: Option<&'a str>,
    pub events: Option<Events<'a>>,
    /// Why it has no events.
    pub poison: Option<Poison>,
}

impl<'a> Letter<'a> {
    pub fn read(received: &'a Received, at: &'a TopicPartition, decoder: &'a Decoder) -> Self {
        let mut letter = Self {
            died_ms: received.timestamp_ms,
            first_died_ms: received.timestamp_ms,
            ..Self::default()
        };
        for (name, value) in received.record.text_headers() {
            match name {
                REASON => letter.reason = Some(value),
                CODE => letter.code = Some(value),
                ATTEMPT => letter.attempt = value.parse().ok(),
                HANDLER => letter.handler = Some(value),
                SOURCE => letter.source = Some(value),
                ORIGIN => letter.origin = Some(value),
                FIRST_DEATH => letter.first_died_ms = value.parse().ok().or(letter.died_ms),
                _ => {}
            }
        }
        match decoder.decode(received, at) {
            Ok(events) => letter.events = Some(events),
            Err(cause) => letter.poison = Some(cause),
        }
        letter
    }

    pub fn events(&self) -> &[Envelope<'a>] {
        self.events.as_deref().unwrap_or_default()
    }

    pub fn types(&self) -> impl Iterator<Item = &str> {
        self.events().iter().map(|event| &*event.event_type)
    }

    /// `a.b.c.dead` belongs to the group `a` or to `a.b`. The source tells which.
    pub fn is_from(&self, topic: &str, group: &str) -> bool {
        let source = self.source.and_then(|source| source.split('/').next());
        source.is_none_or(|it| it == topic || names::replayed_topic(group, it) == Some(topic))
    }
}

pub fn replay_copy(Received { record, timestamp_ms, .. }: &Received, group: &str) -> Record {
    let died = timestamp_ms.map(|ms| ms.to_string());
    let first_death = record.header(FIRST_DEATH).or(died.as_deref().map(str::as_bytes));
    record.with_headers(&[(FIRST_DEATH, first_death), (REPLAY_FOR, Some(group.as_bytes()))])
}

/// The one group that a replayed record is meant for.
pub fn replay_target(record: &Record) -> Option<&[u8]> {
    record.header(REPLAY_FOR)
}
