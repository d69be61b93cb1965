//! How a call of a handler fails.

use std::fmt;
use std::time::Duration;

/// The only part of a failure that may reach logs and headers: 1 to 64 of `A-Za-z0-9_.:-`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code(std::borrow::Cow<'static, str>);

impl Code {
    pub const POISON_MESSAGE: Self = Self::own("POISON_MESSAGE");
    pub const TRAP: Self = Self::own("TRAP");
    pub const TIMEOUT: Self = Self::own("TIMEOUT");
    pub const MEMORY_LIMIT: Self = Self::own("MEMORY_LIMIT");
    pub const NOT_GRANTED: Self = Self::own("NOT_GRANTED");
    pub const INVALID_CODE: Self = Self::own("INVALID_CODE");
    pub const STATEMENT_REFUSED: Self = Self::own("STATEMENT_REFUSED");
    pub const LIMIT_EXCEEDED: Self = Self::own("LIMIT_EXCEEDED");
    pub const HTTP_FAILED: Self = Self::own("HTTP_FAILED");
    pub const INVALID_EVENT: Self = Self::own("INVALID_EVENT");
    pub const INVALID_JSON: Self = Self::own("INVALID_JSON");
    pub const INVALID_TOPIC: Self = Self::own("INVALID_TOPIC");
    pub const INVALID_ROW: Self = Self::own("INVALID_ROW");
    pub const TOO_LARGE: Self = Self::own("TOO_LARGE");
    pub const TOPIC_UNAVAILABLE: Self = Self::own("TOPIC_UNAVAILABLE");
    pub const NO_INSTANCE: Self = Self::own("NO_INSTANCE");
    pub const HANDLER_MISSING: Self = Self::own("HANDLER_MISSING");
    pub const PUBLISH_NOT_ACKNOWLEDGED: Self = Self::own("PUBLISH_NOT_ACKNOWLEDGED");
    pub const BROKER_UNAVAILABLE: Self = Self::own("BROKER_UNAVAILABLE");
    pub const EVENT_BUS_CLOSED: Self = Self::own("EVENT_BUS_CLOSED");

    const fn own(code: &'static str) -> Self {
        Self(std::borrow::Cow::Borrowed(code))
    }

    /// A guest's code. Anything that looks like prose may quote the payload, and is dropped.
    pub fn from_guest(code: String) -> Self {
        if is_identifier(&code) { Self(code.into()) } else { Self::INVALID_CODE }
    }

    pub fn from_sql_state(state: &str) -> Self {
        Self::from_guest(format!("SQL_{state}"))
    }

    /// Whether it is one of the constants above.
    pub fn is_own(&self) -> bool {
        matches!(self.0, std::borrow::Cow::Borrowed(_))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether a guest's code or name is safe in a log line, a header and a metric label.
pub fn is_identifier(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte);
    (1..=64).contains(&text.len()) && text.bytes().all(allowed)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// Spends an attempt.
    Retry,
    /// Fails for good at once.
    Reject,
    /// Spends no attempt until `max_wait`.
    Wait,
}

/// Text that may quote a payload. It has no `Debug` or `Display`, so it cannot be logged by accident.
#[derive(Default)]
pub struct Sensitive(String);

impl Sensitive {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub fn reveal_if(&self, allowed: bool) -> Option<&str> {
        (allowed && !self.0.is_empty()).then_some(&self.0)
    }
}

pub struct Failure {
    pub kind: FailureKind,
    pub code: Code,
    pub retry_after: Option<Duration>,
    pub message: Sensitive,
    /// What the call wrote to its standard error.
    pub stderr: Sensitive,
    /// For a trap: its kind, and the guest's function names.
    pub backtrace: Option<String>,
}

impl Failure {
    pub fn new(kind: FailureKind, code: Code, message: String) -> Self {
        Self {
            kind,
            code,
            retry_after: None,
            message: Sensitive(message),
            stderr: Sensitive::default(),
            backtrace: None,
        }
    }
}
