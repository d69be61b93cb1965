//! `debezium`: what its outbox event router writes, through any of Kafka Connect's text converters.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};
use serde_json::value::RawValue;

use super::json::{self, Members};
use super::{Fields, Input, Poison, Unfit, record_with};
use crate::envelope::Envelope;
use crate::record::Record;

const PAYLOAD: &str = "payload";
const TYPE: &str = "type";
/// The name that Debezium's manual gives the type when it places it beside the payload.
const USUAL_TYPE_FIELD: &str = "eventType";
/// Byte for byte as Connect writes it, because a key's bytes decide its partition.
const KEY_SCHEMA: &str = r#""type":"string","optional":false"#;
const PAYLOAD_SCHEMA: &str =
    r#""type":"string","optional":true,"name":"io.debezium.data.Json","version":1"#;

/// What is left unset is told from each record's shape, and written in the plainest one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The header, or the field beside the payload, that has the type.
    pub type_field: Option<String>,
    /// Whether the value has fields beside the payload.
    pub wrapped: Option<bool>,
    pub key_converter: Option<Converter>,
    pub value_converter: Option<Converter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Converter {
    String,
    Json,
    JsonSchema,
}

impl Options {
    pub(super) fn decode<'a>(&self, input: &Input<'a>) -> Result<Envelope<'a>, Poison> {
        let record = input.record;
        let header = |name| record.header_text(name).map(|text| unconvert(text, None));
        let (payload, beside) = self.unwrap(record)?;
        let placed = |name| {
            let named = header(name).or_else(|| json::text(member(&beside, name)));
            named.filter(|text| !text.is_empty())
        };
        // A route with one dotted type, on a topic whose own have no dots, names the whole topic.
        let is_of_route = |placed: &Cow<'_, str>| {
            placed.contains('.') || !input.route_type().is_ok_and(|only| only.contains('.'))
        };
        let placed_type = match self.type_field.as_deref() {
            None | Some(TYPE) => {
                placed(TYPE).or_else(|| placed(USUAL_TYPE_FIELD).filter(is_of_route))
            }
            Some(name) => placed(name),
        };
        Ok(Envelope {
            id: header("id").filter(|id| !id.is_empty()).ok_or(Poison::Text("id"))?,
            event_type: placed_type.map_or_else(|| input.route_type(), Ok)?,
            version: 1,
            occurred_at: input.time(),
            payload: payload.map(json::into_bytes),
            key: record.key_text().map(|key| unconvert(key, self.key_converter)),
            traceparent: record.traceparent().map(Into::into),
            ..Envelope::default()
        })
    }

    pub(super) fn attributes(&self, record: &Record) -> Fields {
        let (_, beside) = self.unwrap(record).unwrap_or_default();
        let beside = beside.into_iter().filter(|(name, it)| name != PAYLOAD && it.get() != "null");
        let headers = record.text_headers().map(|(name, value)| (name.into(), value.into()));
        headers.chain(beside.map(|(name, value)| (name, json::plain(value)))).collect()
    }

    /// The payload, and the members of the object that the router put it in, if it did.
    fn unwrap<'a>(
        &self,
        record: &'a Record,
    ) -> Result<(Option<Cow<'a, str>>, Members<'a>), Poison> {
        let Some(value) = record.value().filter(|value| !value.is_empty()) else {
            return Ok(Default::default());
        };
        let (mut value, converter) =
            (json::document(Some(value))?.trim_ascii(), self.value_converter);
        let mut members = members_if_object(value)?;
        let mut may_be_quoted = converter != Some(Converter::String);
        match beside_schema(&members)
            .filter(|_| converter.is_none_or(|it| it == Converter::JsonSchema))
        {
            Some(inner) if inner.get() == "null" => return Ok(Default::default()),
            Some(inner) => (value, members) = (inner.get(), members_if_object(inner.get())?),
            None if converter == Some(Converter::JsonSchema) => {
                return Err(Poison::Field("schema", "beside `payload`, and nothing else"));
            }
            None if converter == Some(Converter::Json) && value == "null" => {
                return Ok(Default::default());
            }
            None => {}
        }

        // Not for `type`: many payloads of their own have just that and a `payload`.
        let type_field =
            self.type_field.as_deref().filter(|name| *name != TYPE).unwrap_or(USUAL_TYPE_FIELD);
        let is_usual = || members.len() == 2 && member(&members, type_field).is_some();
        let wrapped = member(&members, PAYLOAD).filter(|_| self.wrapped.unwrap_or_else(is_usual));
        match wrapped {
            Some(inner) if inner.get() == "null" => return Ok((None, members)),
            Some(inner) => (value, may_be_quoted) = (inner.get(), true),
            None if self.wrapped == Some(true) => return Err(Poison::Field(PAYLOAD, "there")),
            None => members.clear(),
        }

        // A payload that is not expanded is JSON inside a string.
        if value.starts_with('"') {
            match json::parse::<Cow<'a, str>>(value) {
                Ok(text) if may_be_quoted && json::parse::<&RawValue>(&text).is_ok() => {
                    json::check_depth(text.as_bytes())?;
                    return Ok((Some(text), members));
                }
                Ok(_) => {}
                // Half of a surrogate pair is JSON, though it is not text.
                Err(_) => json::parse::<&RawValue>(value).map(drop)?,
            }
        }
        Ok((Some(value.into()), members))
    }

    /// Attributes become headers.
    pub(super) fn encode(
        &self,
        event: &Envelope<'_>,
        key: &str,
        attributes: &Fields,
    ) -> Result<Record, Unfit> {
        let type_field = self.type_field.as_deref();
        attributes
            .refuse_unknown(|name| !["", "id"].contains(&name) && Some(name) != type_field)?;
        let payload = event.payload.as_deref().map(json::embeddable).transpose()?;
        let (payload, converter) = (payload.map(RawValue::get), self.value_converter);
        let value = if self.wrapped == Some(true) {
            let name = type_field.unwrap_or(USUAL_TYPE_FIELD);
            let (name, event_type) = (quote(Some(name)), quote(Some(&event.event_type)));
            let object = format!(r#"{{"payload":{},{name}:{event_type}}}"#, quote(payload));
            let schema = format!(
                r#""type":"struct","fields":[{{{PAYLOAD_SCHEMA},"field":"payload"}},{{{KEY_SCHEMA},"field":{name}}}],"optional":false"#
            );
            Some(with_schema(object, converter, &schema))
        } else {
            convert(payload, converter, PAYLOAD_SCHEMA)
        };
        let (id, event_type) = (as_header(&event.id), as_header(&event.event_type));
        let own = [("id", Some(&*id)), ("traceparent", event.traceparent.as_deref())];
        let type_header = type_field.filter(|_| self.wrapped != Some(true));
        let placed_type = type_header.map(|name| (name, Some(&*event_type)));
        let given = attributes.0.iter().map(|(name, value)| (&**name, Some(&**value)));
        Ok(record_with(
            &convert(Some(key), self.key_converter, KEY_SCHEMA).unwrap_or_default(),
            value.as_deref().map(str::as_bytes),
            own.into_iter().chain(placed_type).chain(given),
        ))
    }
}

/// A column's text as a converter writes it. Only StringConverter makes a tombstone of a null.
fn convert(text: Option<&str>, converter: Option<Converter>, schema: &str) -> Option<String> {
    match converter {
        None | Some(Converter::String) => text.map(str::to_owned),
        Some(_) => Some(with_schema(quote(text), converter, schema)),
    }
}

/// Text that a reader would take for a converter's quoting is quoted once more.
fn as_header(text: &str) -> Cow<'_, str> {
    if unconvert(text, None) == text { text.into() } else { quote(Some(text)).into() }
}

fn quote(text: Option<&str>) -> String {
    let mut json = Vec::new();
    let written = text.serialize(&mut Serializer::with_formatter(&mut json, Jackson));
    written.ok().and(String::from_utf8(json).ok()).expect("text always serialises")
}

/// JsonConverter's escapes. With any others, a key would reach another partition.
struct Jackson;

impl Formatter for Jackson {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.is_ascii() {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|c| match c.encode_utf16(&mut [0; 2]) {
            [high, low] => write!(out, "\\u{high:04X}\\u{low:04X}"),
            _ => out.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }

    fn write_char_escape<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        c: CharEscape,
    ) -> io::Result<()> {
        match c {
            CharEscape::AsciiControl(byte) => write!(out, "\\u{byte:04X}"),
            other => CompactFormatter.write_char_escape(out, other),
        }
    }
}

fn with_schema(json: String, converter: Option<Converter>, schema: &str) -> String {
    match converter {
        Some(Converter::JsonSchema) => format!(r#"{{"schema":{{{schema}}},"payload":{json}}}"#),
        _ => json,
    }
}

/// The inverse of [`convert`], for a key or a header.
fn unconvert(json: &str, converter: Option<Converter>) -> Cow<'_, str> {
    let inner = match json.as_bytes().first() {
        _ if converter == Some(Converter::String) => None,
        Some(b'"') => json::parse(json).ok(),
        Some(b'{') => json::members(json).ok().and_then(|members| beside_schema(&members)),
        _ => None,
    };
    inner.map_or(json.into(), json::plain)
}

/// Also checks that it is JSON, except for a string, which is checked as it is unquoted.
fn members_if_object(json: &str) -> Result<Members<'_>, Poison> {
    match json.as_bytes().first() {
        Some(b'{') => json::members(json),
        Some(b'"') => Ok(Members::new()),
        _ => json::parse::<&RawValue>(json).map(|_| Members::new()),
    }
}

fn member<'a>(members: &Members<'a>, name: &str) -> Option<&'a RawValue> {
    members.iter().find(|(other, _)| other == name).map(|(_, value)| *value)
}

fn beside_schema<'a>(members: &Members<'a>) -> Option<&'a RawValue> {
    let schema = member(members, "schema").filter(|_| members.len() == 2)?.get();
    let is_connects = schema.contains("\"type\"") && schema.contains("\"optional\"");
    member(members, PAYLOAD).filter(|_| is_connects || schema == "null")
}
