//! Statements, values, rows and errors, the same for both databases.

use std::fmt;
use std::sync::Arc;

/// Per query. Far above what a handler's memory would hold comfortably.
pub const MAX_RESULT_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Boolean(bool),
    Integer(i64),
    Real(f64),
    Text(String),
    Blob(Vec<u8>),
}

impl Value {
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Blob(bytes) => bytes.len(),
                _ => 0,
            }
    }

    /// SQLite lets any column hold any kind of value.
    pub fn into_text(self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Boolean(value) => Some(value.to_string()),
            Self::Integer(value) => Some(value.to_string()),
            Self::Real(value) => Some(value.to_string()),
            Self::Text(text) => Some(text),
            Self::Blob(bytes) => Some(String::from_utf8(bytes).unwrap_or_default()),
        }
    }

    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(*value),
            _ => None,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<std::time::Duration> for Value {
    fn from(duration: std::time::Duration) -> Self {
        Self::Real(duration.as_secs_f64())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    Berth,
    Handler,
    /// A migration: any number of statements, with no parameters.
    Script,
}

pub struct Statement {
    pub sql: Arc<str>,
    pub params: Vec<Value>,
    pub author: Author,
    pub wants_rows: bool,
}

impl Statement {
    pub fn new(sql: impl Into<Arc<str>>, params: impl Into<Vec<Value>>) -> Self {
        Self { sql: sql.into(), params: params.into(), author: Author::Berth, wants_rows: false }
    }

    pub fn query(sql: impl Into<Arc<str>>, params: impl Into<Vec<Value>>) -> Self {
        Self { wants_rows: true, ..Self::new(sql, params) }
    }

    pub fn of_handler(sql: Arc<str>, params: Vec<Value>, wants_rows: bool) -> Self {
        Self { sql, params, author: Author::Handler, wants_rows }
    }
}

#[derive(Default)]
pub struct Rows {
    pub columns: Vec<String>,
    pub values: Vec<Vec<Value>>,
    pub affected: u64,
    size_bytes: usize,
}

impl Rows {
    pub(super) fn push(&mut self, row: Vec<Value>) -> Result<(), SqlError> {
        self.size_bytes += size_of_val(&row) + row.iter().map(Value::size_bytes).sum::<usize>();
        self.values.push(row);
        if self.size_bytes > MAX_RESULT_BYTES { Err(SqlError::result_too_large()) } else { Ok(()) }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// For berth's own queries, which know their number of columns.
    pub(super) fn tuples<const N: usize>(self) -> impl Iterator<Item = [Value; N]> {
        self.values.into_iter().map(|row| row.try_into().expect("the columns that the query names"))
    }

    pub(super) fn texts<const N: usize>(self) -> impl Iterator<Item = [String; N]> {
        self.tuples().map(|row| row.map(|value| value.into_text().unwrap_or_default()))
    }

    pub(super) fn integers(self) -> impl Iterator<Item = i64> {
        self.tuples().filter_map(|[value]| value.integer())
    }
}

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
}

impl SqlError {
    pub(super) fn new(state: &str, message: impl ToString) -> Self {
        Self {
            state: state.to_owned(),
            message: message.to_string(),
            index: None,
            origin: Origin::Statement,
            keeps_session: false,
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

    pub fn is_too_large(&self) -> bool {
        self.state == "54000"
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
            _ if self.origin == Origin::OwnTable && self.state.starts_with("42") => {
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
        if is_about_names || self.class() != ErrorClass::Statement {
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
