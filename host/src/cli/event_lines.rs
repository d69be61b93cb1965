//! The input of `berth publish`: one JSON object per line, each turned into a record.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_core::envelope::{Envelope, even_if_null};
use berth_core::record::Record;
use berth_core::routes::{Routes, key_at};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::config::explain_serde;

const MAX_LINE_BYTES: u64 = 64 << 20;

/// Unknown fields are refused: a mistyped `payload` would otherwise go out as an empty event.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Line<'a> {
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

pub struct Outgoing {
    pub line: u64,
    pub topic: String,
    pub record: Record,
    /// Its route names a key that its payload lacks, so its id is the key.
    pub lacks_key: bool,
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

    fn read(&mut self) -> Result<Option<Outgoing>> {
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
            let json = self.buffer.trim_start_matches('\u{feff}').trim_end();
            match json.trim_start().chars().next() {
                None if length == 0 => return Ok(None),
                None => {}
                Some('{') => return self.convert(json).map(Some),
                Some(_) => bail!(
                    "expected one JSON object on each line; `jq -c '.[]'` makes that of an array"
                ),
            }
        }
    }

    fn convert(&self, json: &str) -> Result<Outgoing> {
        let line: Line = serde_json::from_str(json).map_err(|error| {
            let text = error.to_string();
            let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
            let hint = if error.is_eof() {
                "; each event must be whole on one line, as `jq -c .` writes it"
            } else {
                ""
            };
            anyhow!("column {}: {}{hint}", error.column(), explain_serde(cause))
        })?;
        ensure!(!line.r#type.is_empty(), "`type` is empty");
        ensure!(line.id.as_deref() != Some(""), "`id` is empty");
        ensure!(line.version != Some(0), "`version` starts at 1");
        let occurred_at = match line.occurred_at {
            Some(text) if text.parse::<jiff::Timestamp>().is_ok() => text,
            Some(_) => {
                bail!("`occurredAt` must be a time with an offset, such as 2027-01-02T10:00:00Z")
            }
            None => format!("{:.3}", jiff::Timestamp::now()),
        };
        let own_key = line
            .key
            .map(|key| key_at("", key).context("`key` must be a string or a number"))
            .transpose()?;
        let pointer = self.routes.key_pointer(&line.r#type);
        let key = own_key.or_else(|| key_at(pointer?, line.payload?));
        let envelope = Envelope {
            id: line.id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string()).into(),
            event_type: line.r#type,
            version: line.version.unwrap_or(1),
            occurred_at: occurred_at.into(),
            payload: line.payload,
            traceparent: line.traceparent.map(Cow::Owned),
            correlation_id: line.correlation_id.map(Cow::Owned),
            causation_id: line.causation_id.map(Cow::Owned),
            tenant_id: line.tenant_id.map(Cow::Owned),
        };
        Ok(Outgoing {
            line: self.line,
            topic: self
                .routes
                .topic(&envelope.event_type)
                .context("`type` has no route, so it is also the topic")?,
            record: envelope.encode(key.as_deref().unwrap_or(&envelope.id)),
            lacks_key: pointer.is_some() && key.is_none(),
        })
    }
}

impl<R: BufRead> Iterator for EventLines<'_, R> {
    type Item = Result<Outgoing>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().with_context(|| format!("{}:{}", self.name, self.line)).transpose()
    }
}
