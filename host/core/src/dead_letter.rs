//! The headers of a dead letter and of its replay.

use std::borrow::Cow;

use crate::failure::Code;
use crate::record::{Received, Record, TopicPartition};

const SOURCE: &str = "x-source";
const ORIGIN: &str = "x-origin";
const ORIGIN_TIMESTAMP: &str = "x-origin-timestamp";
const REPLAY_FOR: &str = "x-replay-for";

/// Why a record is a dead letter.
#[derive(Clone)]
pub enum Death {
    Poison,
    MaxAttempts(LastAttempt),
    Rejected(LastAttempt),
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
        }
    }

    pub fn last_attempt(&self) -> Option<&LastAttempt> {
        match self {
            Self::Poison => None,
            Self::MaxAttempts(last) | Self::Rejected(last) => Some(last),
        }
    }

    pub fn code(&self) -> Code {
        self.last_attempt().map_or(Code::POISON_MESSAGE, |last| last.code.clone())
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
        self.recorded.map_or_else(|| format!("{}/{}", self.at, self.offset).into(), Cow::Borrowed)
    }
}

/// The record with this death's headers in place of an earlier one's, so that they never pile up.
pub fn dead_copy(received: &Received, from: &TopicPartition, death: &Death) -> Record {
    let record = &received.record;
    let source = format!("{from}/{}", received.offset);
    let origin = Origin::of(received, from, replay_target(record).is_some());
    let timestamp = origin.timestamp_ms.map(|ms| ms.to_string());
    let last = death.last_attempt();
    let attempt = last.map(|last| last.attempt.to_string());
    record.with_headers(&[
        ("x-dead-reason", Some(death.reason().as_bytes())),
        ("x-error-code", Some(death.code().as_str().as_bytes())),
        ("x-attempt", attempt.as_deref().map(str::as_bytes)),
        (SOURCE, Some(source.as_bytes())),
        (ORIGIN, Some(origin.place().as_bytes())),
        (ORIGIN_TIMESTAMP, timestamp.as_deref().map(str::as_bytes)),
        ("x-handler", last.map(|last| last.handler.as_bytes())),
        ("x-plugin-digest", last.map(|last| last.plugin_digest.as_bytes())),
    ])
}

/// The topic that a dead letter came from.
pub fn source_topic(dead: &Record) -> Option<&str> {
    dead.header_text(SOURCE)?.split('/').next()
}

pub fn replay_copy(dead: &Record, group: &str) -> Record {
    dead.with_headers(&[(REPLAY_FOR, Some(group.as_bytes()))])
}

/// The one group that a replayed record is meant for.
pub fn replay_target(record: &Record) -> Option<&[u8]> {
    record.header(REPLAY_FOR)
}
