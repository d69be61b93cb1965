//! How a handler fails.

use std::error::Error;
use std::fmt::{self, Display};
use std::panic::Location;
use std::time::Duration;

use crate::bindings;
use crate::bindings::berth::handler::types::FailureKind;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// `?` turns any other error into one that is retried, with the code `UNHANDLED`.
///
/// A code goes into logs: up to 64 of `A-Za-z0-9_.:-`. A message is shown only where asked for.
#[derive(Debug)]
#[must_use = "a failure counts only if the handler returns it"]
pub struct Failure(pub(crate) bindings::Failure);

impl Failure {
    /// Spends an attempt.
    pub fn retry(code: &str, message: impl Display) -> Self {
        Self::new(FailureKind::Retry, code, message)
    }

    /// Makes the event a dead letter at once.
    pub fn reject(code: &str, message: impl Display) -> Self {
        Self::new(FailureKind::Reject, code, message)
    }

    /// For a dependency that is down: spends no attempt.
    pub fn wait(code: &str, message: impl Display) -> Self {
        Self::new(FailureKind::Wait, code, message)
    }

    /// Replaces the delay before the next try.
    pub fn after(mut self, delay: Duration) -> Self {
        self.0.retry_after_ms = Some(milliseconds(delay));
        self
    }

    pub fn code(&self) -> &str {
        &self.0.code
    }

    #[track_caller]
    pub(crate) fn unhandled(message: impl Display) -> Self {
        Self::retry("UNHANDLED", format_args!("{message}\n  at {}", Location::caller()))
    }

    fn new(kind: FailureKind, code: &str, message: impl Display) -> Self {
        let (code, message) = (code.to_owned(), message.to_string());
        Self(bindings::Failure { kind, code, message, retry_after_ms: None })
    }
}

pub(crate) fn milliseconds(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}

impl<E: Into<Box<dyn Error>>> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        let error = error.into();
        let causes = std::iter::successors(Some(&*error), |&cause| cause.source());
        Self::unhandled(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
    }
}

impl From<Failure> for bindings::Failure {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.code, self.0.message)
    }
}
