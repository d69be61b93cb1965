//! What went wrong in a database, and whose fault that is.

use std::fmt;

use super::statement::MAX_RESULT_BYTES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorClass {
    /// The connection failed or ended.
    Disconnected,
    /// The database answers, and cannot do the work: it is full, read-only or out of resources.
    Unable,
    /// Another transaction was in the way.
    Conflict,
    /// The statement's own.
    Statement,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The database was not reached at all.
    Connecting,
    /// A mark or an emitted event: another host's run of the event was in the way, or a grant is missing.
    OwnTable,
    /// The call's time ran out while it waited for an answer.
    Unanswered,
    Statement,
}

/// Its message may quote a payload, so `Display` shows it only for kinds of error that cannot.
#[derive(Clone)]
pub struct SqlError {
    pub state: String,
    pub message: String,
    /// Which statement of those that were sent together.
    pub(super) index: Option<usize>,
    pub origin: Origin,
    /// PostgreSQL itself said that the session goes on.
    pub(super) keeps_session: bool,
    /// The database's answer in a transaction of events, where a function may raise any text under any code.
    pub(super) is_about_events: bool,
}

impl SqlError {
    pub(super) fn new(state: &str, message: impl ToString) -> Self {
        Self {
            state: state.to_owned(),
            message: message.to_string(),
            index: None,
            origin: Origin::Statement,
            keeps_session: false,
            is_about_events: false,
        }
    }

    pub(super) fn disconnected(cause: impl ToString) -> Self {
        Self::new("08006", cause)
    }

    pub(super) fn result_too_large() -> Self {
        Self::new("54000", format!("the result is larger than {} MiB", MAX_RESULT_BYTES >> 20))
    }

    pub fn revealed(&self) -> String {
        format!("SQL_{}: {}", self.state, self.message)
    }

    pub fn text(&self, reveal_errors: bool) -> String {
        if reveal_errors { self.revealed() } else { self.to_string() }
    }

    pub fn is_too_large(&self) -> bool {
        self.state == "54000"
    }

    pub fn is_lock_timeout(&self) -> bool {
        self.state == "55P03"
    }

    pub fn class(&self) -> ErrorClass {
        match self.state.as_str() {
            _ if matches!(self.origin, Origin::Connecting | Origin::Unanswered) => {
                ErrorClass::Disconnected
            }
            // A limit on one statement, such as `temp_file_limit`.
            "53400" => ErrorClass::Statement,
            // Too few parameters, or a blob too short for its type. A pooler's outages have this code too.
            "08P01" if self.keeps_session => ErrorClass::Statement,
            state if state.starts_with("08") || state.starts_with("57P0") || state == "25P03" => {
                ErrorClass::Disconnected
            }
            state if state.starts_with("53") || state.starts_with("58") || state == "25006" => {
                ErrorClass::Unable
            }
            "40001" | "40P01" | "55P03" => ErrorClass::Conflict,
            // A missing grant, the stop before transaction ids wrap around, or corruption.
            state
                if self.origin == Origin::OwnTable
                    && ["42", "54", "XX"].iter().any(|class| state.starts_with(class)) =>
            {
                ErrorClass::Unable
            }
            _ => ErrorClass::Statement,
        }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SQL_{}", self.state)?;
        let is_about_names = ["0A", "42", "55"].iter().any(|class| self.state.starts_with(class));
        if !self.is_about_events && (is_about_names || self.class() != ErrorClass::Statement) {
            write!(f, ": {}", self.message)
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SqlError {}

impl From<std::io::Error> for SqlError {
    fn from(error: std::io::Error) -> Self {
        Self::disconnected(error)
    }
}
