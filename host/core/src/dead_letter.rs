//! The headers of a dead letter and of its replay.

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

/// The record with this death's headers in place of an earlier one's, so that they never pile up.
pub fn dead_copy(received: &Received, from: &TopicPartition, death: &Death) -> Record {
    let record = &received.record;
    let source = format!("{from}/{}", received.offset);
    let timestamp = received.timestamp_ms.map(|ms| ms.to_string());
    let last = death.last_attempt();
    let attempt = last.map(|last| last.attempt.to_string());
    record.with_headers(&[
        ("x-dead-reason", Some(death.reason().as_bytes())),
        ("x-error-code", Some(death.code().as_str().as_bytes())),
        ("x-attempt", attempt.as_deref().map(str::as_bytes)),
        (SOURCE, Some(source.as_bytes())),
        (ORIGIN, record.header(ORIGIN).or(Some(source.as_bytes()))),
        (
            ORIGIN_TIMESTAMP,
            record.header(ORIGIN_TIMESTAMP).or(timestamp.as_deref().map(str::as_bytes)),
        ),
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
