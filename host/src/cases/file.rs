//! A case file: one case, or a list of them, in JSON.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Result, anyhow};
use berth_core::formats::json::even_if_null;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::{Scalar, explain_json};
use crate::event_lines::Line;

pub struct Case<'a> {
    pub name: Option<String>,
    pub given: Given<'a>,
    pub expected: Expected,
}

pub struct Given<'a> {
    pub event: Line<'a>,
    pub attempt: u32,
    pub config: BTreeMap<String, Scalar>,
    pub sql: Vec<String>,
}

pub struct Expected {
    pub effects: Effects,
    pub http: Vec<Exchange>,
}

/// As it is written. A mistyped key is refused, because its check would pass unseen.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a case such as {\"event\": {...}, \"expect\": {...}}")]
struct Written<'a> {
    name: Option<String>,
    #[serde(borrow)]
    event: Line<'a>,
    attempt: Option<NonZeroU32>,
    #[serde(default)]
    config: BTreeMap<String, Scalar>,
    #[serde(default)]
    given: Vec<String>,
    #[serde(default)]
    http: Vec<Exchange>,
    #[serde(default)]
    expect: Effects,
}

/// What is left out is not checked, except for the outcome.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Effects {
    pub outcome: Outcome,
    pub code: Option<String>,
    pub retry_after: Option<Span>,
    pub emits: Option<Vec<Emit>>,
    /// By query.
    pub rows: BTreeMap<String, Vec<Map<String, Value>>>,
    pub prints: Option<Vec<String>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    #[default]
    Ok,
    Retry,
    Reject,
    Wait,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Emit {
    pub r#type: String,
    #[serde(default, deserialize_with = "even_if_null")]
    pub payload: Option<Value>,
    #[serde(default, deserialize_with = "even_if_null")]
    pub key: Option<Option<String>>,
    pub version: Option<u32>,
    /// Left out, the event must leave at once.
    pub delay: Option<Span>,
    pub correlation_id: Option<String>,
    #[serde(default, deserialize_with = "even_if_null")]
    pub tenant_id: Option<Option<String>>,
    pub attributes: Option<BTreeMap<String, String>>,
    /// For a payload that is not text.
    pub payload_base64: Option<String>,
}

/// A duration, spelt one way however it was written.
#[derive(Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Span(String);

impl From<std::time::Duration> for Span {
    fn from(duration: std::time::Duration) -> Self {
        Self(humantime::format_duration(duration).to_string())
    }
}

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        crate::config::parse_duration(&text)
            .map(Self::from)
            .ok_or("expected a duration such as \"90s\"")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    pub request: Request,
    /// Left out, the server is down.
    pub response: Option<Response>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    #[serde(default = "usual_method")]
    pub method: String,
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A string is the text itself, and anything else is JSON.
    #[serde(default, deserialize_with = "even_if_null")]
    pub body: Option<Value>,
}

fn usual_method() -> String {
    "GET".to_owned()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Response {
    pub status: Option<u16>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub body: Option<Value>,
}

pub fn parse<'a>(path: &Path, text: &'a str) -> Result<Vec<Case<'a>>> {
    let json = text.trim_start_matches('\u{feff}');
    let cases = match json.trim_start().starts_with('[') {
        true => serde_json::from_str(json),
        false => serde_json::from_str(json).map(|case| vec![case]),
    };
    let cases: Vec<Written> = cases.map_err(|error| {
        anyhow!("{}:{}:{}: {}", path.display(), error.line(), error.column(), explain_json(&error))
    })?;
    let case = |Written { name, event, attempt, config, given, http, expect }| Case {
        name,
        given: Given { event, attempt: attempt.map_or(1, NonZeroU32::get), config, sql: given },
        expected: Expected { effects: expect, http },
    };
    Ok(cases.into_iter().map(case).collect())
}
