//! The input of `berth publish`: one JSON object per line, each turned into a record.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_core::envelope::Envelope;
use berth_core::formats::json::even_if_null;
use berth_core::formats::{Fields, Outbound};
use berth_core::routes::{Routes, key_at};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::config::explain_json;

const MAX_LINE_BYTES: u64 = 64 << 20;
const CHECKED_BATCH_BYTES: usize = 1 << 20;

/// Unknown fields are refused: a mistyped `payload` would otherwise go out as an empty event.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Line<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    payload: Option<&'a RawValue>,
    payload_base64: Option<String>,
    #[serde(borrow)]
    attributes: Option<&'a RawValue>,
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
pub struct Event {
    pub line: u64,
    pub outbound: Outbound,
    /// Its route names a key that the payload lacks, so the id stands in.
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

    pub fn next_event(&mut self) -> Result<Option<Event>> {
        let found = self.read_line();
        let parse = || Event::parse(self.json(), self.line, self.routes);
        let event = found.and_then(|found| found.then(parse).transpose());
        event.with_context(|| format!("{}:{}", self.name, self.line))
    }

    /// Fails as `next_event` would at the first bad line, but uses every core.
    pub fn check_all(mut self) -> Result<()> {
        let (name, routes) = (self.name, self.routes);
        let place = |line: u64| format!("{name}:{line}");
        loop {
            let (mut batch, mut bytes, mut found) = (Vec::new(), 0, self.read_line());
            while let Ok(true) = found {
                batch.push((self.line, self.json().to_owned()));
                bytes += self.buffer.len();
                if bytes >= CHECKED_BATCH_BYTES {
                    break;
                }
                found = self.read_line();
            }
            let fault = batch.par_iter().find_map_first(|(line, json)| {
                Event::parse(json, *line, routes).with_context(|| place(*line)).err()
            });
            fault.map_or(Ok(()), Err)?;
            if !found.with_context(|| place(self.line))? {
                return Ok(());
            }
        }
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
}

impl Event {
    fn parse(json: &str, line: u64, routes: &Routes) -> Result<Self> {
        ensure!(
            json.trim_start().starts_with('{'),
            "expected one JSON object on each line; `jq -c '.[]'` makes that of an array"
        );
        let fields: Line = serde_json::from_str(json).map_err(|error| {
            let hint = if error.is_eof() {
                "; each event must be whole on one line, as `jq -c .` writes it"
            } else {
                ""
            };
            anyhow!("column {}: {}{hint}", error.column(), explain_json(&error))
        })?;
        Self::check(fields, line, routes)
    }

    pub fn check(fields: Line<'_>, line: u64, routes: &Routes) -> Result<Self> {
        ensure!(!fields.r#type.is_empty(), "`type` is empty");
        ensure!(fields.id.as_deref() != Some(""), "`id` is empty");
        ensure!(fields.version != Some(0), "`version` starts at 1");
        ensure!(
            fields.occurred_at.as_ref().is_none_or(|time| time.parse::<jiff::Timestamp>().is_ok()),
            "`occurredAt` must be a time with an offset, such as 2027-01-02T10:00:00Z"
        );
        let own_key =
            fields.key.map(|key| key_at("", key).context("`key` must be a string or a number"));
        let payload = match (fields.payload, fields.payload_base64) {
            (json, None) => json.map(|json| Cow::from(json.get().as_bytes())),
            (None, Some(text)) => {
                Some(BASE64_STANDARD.decode(text).context("`payloadBase64` is not Base64")?.into())
            }
            _ => bail!("an event has `payload` or `payloadBase64`, not both"),
        };
        let attributes =
            fields.attributes.map_or(Some(Fields::default()), |it| Fields::from_json(it.get()));
        let routed_key = || Some(routes.key(&fields.r#type, payload.as_deref()?)?.into());
        let key = own_key.transpose()?.or_else(routed_key);
        let lacks_key = key.is_none() && routes.key_pointer(&fields.r#type).is_some();
        let now = || format!("{:.3}", jiff::Timestamp::now());
        let event = Envelope {
            id: fields.id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string()).into(),
            event_type: fields.r#type,
            version: fields.version.unwrap_or(1),
            occurred_at: fields.occurred_at.unwrap_or_else(now).into(),
            payload,
            key,
            traceparent: fields.traceparent.map(Cow::from),
            correlation_id: fields.correlation_id.map(Cow::from),
            causation_id: fields.causation_id.map(Cow::from),
            tenant_id: fields.tenant_id.map(Cow::from),
            ..Envelope::default()
        };
        let outbound =
            routes.encode(&event, &attributes.context("`attributes` must be an object")?)?;
        Ok(Self { line, outbound, lacks_key })
    }
}
