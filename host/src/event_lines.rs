//! The input of `berth publish`: one JSON object per line, each turned into a record.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, ensure};
use berth_core::envelope::{Envelope, even_if_null};
use berth_core::record::Record;
use berth_core::routes::{Routes, key_at};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::config::explain_json;

const MAX_LINE_BYTES: u64 = 64 << 20;

/// Unknown fields are refused: a mistyped `payload` would otherwise go out as an empty event.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Line<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    payload: Option<&'a RawValue>,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    id: Option<String>,
    version: Option<u32>,
    occurred_at: Option<String>,
    traceparent: Option<String>,
    correlation_id: Option<String>,
    causation_id: Option<String>,
    tenant_id: Option<String>,
}

/// A line that has passed every check.
pub struct Event<'a> {
    pub line: u64,
    pub topic: String,
    fields: Line<'a>,
    own_key: Option<Cow<'a, str>>,
    routes: &'a Routes,
}

pub struct EventLines<'a, R> {
    input: R,
    name: &'a str,
    routes: &'a Routes,
    line: u64,
    buffer: String,
}

impl<'a, R: BufRead> EventLines<'a, R> {
    pub fn new(input: R, name: &'a str, routes: &'a Routes) -> Self {
        Self { input, name, routes, line: 0, buffer: String::new() }
    }

    pub fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        let found = self.read_line();
        let event = found.and_then(|found| found.then(|| self.parse()).transpose());
        event.with_context(|| format!("{}:{}", self.name, self.line))
    }

    /// Moves to the next line that is not blank. Returns false at the end.
    fn read_line(&mut self) -> Result<bool> {
        loop {
            self.line += 1;
            self.buffer.clear();
            let length =
                self.input.by_ref().take(MAX_LINE_BYTES + 1).read_line(&mut self.buffer)?;
            ensure!(
                length as u64 <= MAX_LINE_BYTES,
                "the line is longer than {} MiB",
                MAX_LINE_BYTES >> 20
            );
            if length == 0 || !self.json().is_empty() {
                return Ok(length > 0);
            }
        }
    }

    fn json(&self) -> &str {
        self.buffer.trim_start_matches('\u{feff}').trim_end()
    }

    fn parse(&self) -> Result<Event<'_>> {
        ensure!(
            self.json().trim_start().starts_with('{'),
            "expected one JSON object on each line; `jq -c '.[]'` makes that of an array"
        );
        let fields: Line = serde_json::from_str(self.json()).map_err(|error| {
            let hint = if error.is_eof() {
                "; each event must be whole on one line, as `jq -c .` writes it"
            } else {
                ""
            };
            anyhow!("column {}: {}{hint}", error.column(), explain_json(&error))
        })?;
        Event::check(fields, self.line, self.routes)
    }
}

impl<'a> Event<'a> {
    pub fn check(fields: Line<'a>, line: u64, routes: &'a Routes) -> Result<Self> {
        ensure!(!fields.r#type.is_empty(), "`type` is empty");
        ensure!(fields.id.as_deref() != Some(""), "`id` is empty");
        ensure!(fields.version != Some(0), "`version` starts at 1");
        ensure!(
            fields.occurred_at.as_ref().is_none_or(|time| time.parse::<jiff::Timestamp>().is_ok()),
            "`occurredAt` must be a time with an offset, such as 2027-01-02T10:00:00Z"
        );
        let own_key =
            fields.key.map(|key| key_at("", key).context("`key` must be a string or a number"));
        let topic =
            routes.topic(&fields.r#type).context("`type` has no route, so it is also the topic")?;
        Ok(Self { line, topic, own_key: own_key.transpose()?, routes, fields })
    }

    /// Also tells whether the route names a key that the payload lacks, so that the id stands in.
    pub fn to_record(&self) -> (Record, bool) {
        let Self { fields, own_key, routes, .. } = self;
        let key = own_key.clone().or_else(|| routes.key(&fields.r#type, fields.payload));
        let envelope = Envelope {
            id: fields
                .id
                .as_deref()
                .map(Cow::from)
                .unwrap_or_else(|| uuid::Uuid::now_v7().to_string().into()),
            event_type: Cow::Borrowed(&fields.r#type),
            version: fields.version.unwrap_or(1),
            occurred_at: fields
                .occurred_at
                .as_deref()
                .map(Cow::from)
                .unwrap_or_else(|| format!("{:.3}", jiff::Timestamp::now()).into()),
            payload: fields.payload,
            traceparent: fields.traceparent.as_deref().map(Cow::from),
            correlation_id: fields.correlation_id.as_deref().map(Cow::from),
            causation_id: fields.causation_id.as_deref().map(Cow::from),
            tenant_id: fields.tenant_id.as_deref().map(Cow::from),
        };
        (
            envelope.encode(key.as_deref().unwrap_or(&envelope.id)),
            key.is_none() && routes.key_pointer(&fields.r#type).is_some(),
        )
    }
}
