//! Why a record cannot be read, or an event written. None quotes a payload, so they may be logged.

use super::json::MAX_DEPTH;
use crate::failure::Code;
use crate::names::InvalidName;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Poison {
    #[error("the record has no value")]
    Tombstone,
    #[error("the value is not UTF-8")]
    NotUtf8,
    #[error("the value is not a JSON object")]
    NotAnObject,
    #[error("the value is not valid JSON at line {line}, column {column}")]
    Syntax { line: usize, column: usize },
    #[error("the value nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the value has a field twice, or an object or a list in the wrong place")]
    Shape,
    #[error("`{0}` must be a non-empty string")]
    Text(&'static str),
    /// The field, and what it must be.
    #[error("`{0}` must be {1}")]
    Field(&'static str, &'static str),
    #[error("the record has no type in its route's `type_field`, and its topic has more than one")]
    NoType,
    #[error("the key is not the record's `aggregateId`")]
    ForeignKey,
    #[error("no route leads the record's `contextName` and `aggregateName` to this topic")]
    ForeignTopic,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("its topic, which is its `type` unless a route gives one: {0}")]
    Topic(#[from] InvalidName),
    #[error("`payload` is not JSON: {0}")]
    Json(String),
    #[error("`{0}` is missing")]
    Missing(&'static str),
    /// The field, and what it must be.
    #[error("`{0}` must be {1}")]
    Field(String, &'static str),
    #[error("the type's format has no attribute {0:?}")]
    UnknownAttribute(String),
    #[error("it is too large")]
    TooLarge,
}

impl Unfit {
    pub fn field(name: &str, must_be: &'static str) -> Self {
        Self::Field(name.to_owned(), must_be)
    }

    pub fn code(&self) -> Code {
        match self {
            Self::Topic(_) => Code::INVALID_TOPIC,
            Self::Json(_) => Code::INVALID_JSON,
            Self::TooLarge => Code::TOO_LARGE,
            Self::Missing(_) | Self::Field(..) | Self::UnknownAttribute(_) => Code::INVALID_ROW,
        }
    }
}
