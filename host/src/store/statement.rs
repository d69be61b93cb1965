//! Statements, values and rows, the same for both databases.

use std::sync::Arc;

use super::SqlError;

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

    pub(super) fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::Blob(bytes) => Some(bytes),
            other => other.into_text().map(String::into_bytes),
        }
    }

    pub(super) fn count(&self) -> Option<u32> {
        self.integer()?.try_into().ok()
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
