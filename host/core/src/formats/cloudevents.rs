//! `cloudevents`: version 1.0's Kafka binding, in binary and structured mode.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::json::{self, Field, Writer, even_if_null, text};
use super::{Fields, Input, Poison, Unfit, record_with, time_of};
use crate::envelope::Envelope;
use crate::record::Record;

const PREFIX: &str = "ce_";
const CONTENT_TYPE: &str = "content-type";
const DATA_TYPE: &str = "datacontenttype";
const STRUCTURED: &str = "application/cloudevents";
/// The attributes that an envelope is made of.
const NAMES: [&str; 10] = [
    "specversion",
    "id",
    "source",
    "type",
    "time",
    DATA_TYPE,
    "traceparent",
    "correlationid",
    "causationid",
    "tenantid",
];

/// For writing. Both modes are always read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub mode: Mode,
    /// For events that have no `source` attribute.
    pub source: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Binary,
    Structured,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Value<'a> {
    specversion: Field<'a>,
    id: Field<'a>,
    source: Field<'a>,
    r#type: Field<'a>,
    time: Field<'a>,
    datacontenttype: Field<'a>,
    traceparent: Field<'a>,
    correlationid: Field<'a>,
    causationid: Field<'a>,
    tenantid: Field<'a>,
    #[serde(deserialize_with = "even_if_null")]
    data: Field<'a>,
    data_base64: Field<'a>,
}

/// The values of [`NAMES`], and the data.
type Parts<'a> = ([Option<Cow<'a, str>>; NAMES.len()], Option<Cow<'a, [u8]>>);

pub(super) fn decode<'a>(input: &Input<'a>) -> Result<Envelope<'a>, Poison> {
    let record = input.record;
    let content_type = content_type(record);
    let (attributes, payload) = match content_type {
        Some(media) if is_structured(media) => read_structured(record, media)?,
        _ => read_binary(record, content_type)?,
    };
    let [specversion, id, source, event_type, time, _, trace, correlation, causation, tenant] =
        attributes;
    if !specversion.is_some_and(|version| version.starts_with("1.")) {
        return Err(Poison::Field("specversion", "\"1.0\""));
    }
    let required = |value: Option<Cow<'a, str>>, name| {
        value.filter(|text| !text.is_empty()).ok_or(Poison::Text(name))
    };
    let (id, source) = (required(id, "id")?, required(source, "source")?);
    Ok(Envelope {
        inbox_key: Some(format!("{}:{source}:{id}", source.len()).into()),
        id,
        event_type: required(event_type, "type")?,
        version: 1,
        occurred_at: time.filter(|time| !time.is_empty()).unwrap_or_else(|| input.time()),
        payload,
        key: record.key_text().map(Into::into),
        traceparent: trace.or_else(|| record.traceparent().map(Into::into)),
        correlation_id: correlation,
        causation_id: causation,
        tenant_id: tenant,
        ..Envelope::default()
    })
}

fn read_binary<'a>(record: &'a Record, content_type: Option<&str>) -> Result<Parts<'a>, Poison> {
    let mut values = [const { None }; NAMES.len()];
    for (name, value) in binary_attributes(record) {
        if let Some(index) = NAMES.iter().position(|known| *known == name) {
            values[index] = Some(value.into());
        }
    }
    if content_type.is_some_and(is_json) {
        json::check_depth(record.value().unwrap_or_default())?;
    }
    Ok((values, record.value().map(Into::into)))
}

fn read_structured<'a>(record: &'a Record, content_type: &str) -> Result<Parts<'a>, Poison> {
    if !media_type(content_type).eq_ignore_ascii_case("application/cloudevents+json") {
        return Err(Poison::Field(CONTENT_TYPE, "that of one event in JSON"));
    }
    let it: Value = json::object(json::document(record.value())?)?;
    let is_text = text(it.datacontenttype).is_some_and(|media| !is_json(&media));
    let data = match (it.data_base64, it.data) {
        (Some(_), Some(data)) if data.get() != "null" => {
            return Err(Poison::Field("data", "absent beside `data_base64`"));
        }
        (Some(_), _) => {
            let bytes = text(it.data_base64).and_then(|it| BASE64_STANDARD.decode(&*it).ok());
            let bytes = bytes.ok_or(Poison::Field("data_base64", "Base64"))?;
            if !is_text && it.datacontenttype.is_some() {
                json::check_depth(&bytes)?;
            }
            Some(bytes.into())
        }
        (None, data) if is_text => {
            data.filter(|data| data.get() != "null").map(json::plain).map(json::into_bytes)
        }
        (None, data) => data.map(json::bytes),
    };
    let values = [
        it.specversion,
        it.id,
        it.source,
        it.r#type,
        it.time,
        it.datacontenttype,
        it.traceparent,
        it.correlationid,
        it.causationid,
        it.tenantid,
    ];
    Ok((values.map(|value| value.map(json::plain)), data))
}

pub(super) fn attributes(record: &Record) -> Fields {
    match content_type(record) {
        Some(media) if is_structured(media) => {
            let value = json::document(record.value()).ok();
            let mut fields = value.and_then(Fields::from_json).unwrap_or_default();
            fields.0.retain(|name, _| name != "data" && name != "data_base64");
            fields
        }
        media => binary_attributes(record).chain(media.map(|it| (DATA_TYPE, it))).collect(),
    }
}

impl Options {
    pub(super) fn encode(
        &self,
        event: &Envelope<'_>,
        key: &str,
        given: &Fields,
    ) -> Result<Record, Unfit> {
        given.refuse_unknown(|name| {
            let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
            let is_own = ["", "specversion", "id", "type", "time", "data"].contains(&name);
            !is_own && name.bytes().all(is_plain)
        })?;
        let time = time_of(event)?.to_string();
        let values = [
            Some("1.0"),
            Some(&*event.id),
            self.source.as_deref(),
            Some(&*event.event_type),
            Some(&*time),
            event.payload.is_some().then_some("application/json"),
            event.traceparent.as_deref(),
            event.correlation_id.as_deref(),
            event.causation_id.as_deref(),
            event.tenant_id.as_deref(),
        ];
        let own = NAMES.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?)));
        let given = given.0.iter().map(|(name, value)| (&**name, &**value));
        let mut attributes = BTreeMap::from_iter(own.chain(given));
        if attributes.get("source").is_none_or(|source| source.is_empty()) {
            return Err(Unfit::Missing("source"));
        }
        for name in ["source", "dataschema"] {
            if attributes.get(name).is_some_and(|value| !is_uri_reference(value)) {
                return Err(Unfit::field(name, "a URI reference"));
            }
        }

        let (payload, media) = (event.payload.as_deref(), attributes.get(DATA_TYPE).copied());
        let as_json = payload.filter(|_| media.is_some_and(is_json));
        let as_json = as_json.map(json::embeddable).transpose()?;
        let trace = ("traceparent", attributes.get("traceparent").copied());
        if self.mode == Mode::Structured {
            let mut value = Writer::new(event.payload_bytes().len());
            for (name, text) in &attributes {
                value.put(name, text);
            }
            let as_json = as_json.filter(|_| media.is_some_and(is_json_to_every_reader));
            let as_base64 = payload.filter(|_| as_json.is_none());
            value.put_some("data", as_json);
            value.put_some("data_base64", as_base64.map(|bytes| BASE64_STANDARD.encode(bytes)));
            let content_type = (CONTENT_TYPE, Some("application/cloudevents+json; charset=UTF-8"));
            return Ok(record_with(key, Some(&value.finish()), [content_type, trace]));
        }
        if attributes.remove(DATA_TYPE).is_some_and(is_structured) {
            return Err(Unfit::field(DATA_TYPE, "other than an event's own in binary mode"));
        }
        let names = Vec::from_iter(attributes.keys().map(|name| [PREFIX, name].concat()));
        let headers = names.iter().map(String::as_str).zip(attributes.into_values().map(Some));
        Ok(record_with(key, payload, headers.chain([(CONTENT_TYPE, media), trace])))
    }
}

fn binary_attributes(record: &Record) -> impl Iterator<Item = (&str, &str)> {
    record.text_headers().filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?, value)))
}

fn content_type(record: &Record) -> Option<&str> {
    let named = record.headers().filter(|it| it.0.eq_ignore_ascii_case(CONTENT_TYPE.as_bytes()));
    str::from_utf8(named.last()?.1?).ok()
}

fn media_type(content_type: &str) -> &str {
    content_type.split(';').next().unwrap_or_default().trim()
}

fn is_structured(content_type: &str) -> bool {
    let start = content_type.trim_start().get(..STRUCTURED.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(STRUCTURED))
}

fn is_json(content_type: &str) -> bool {
    let suffix = media_type(content_type).rsplit(['/', '+']).next();
    suffix.is_some_and(|suffix| suffix.eq_ignore_ascii_case("json"))
}

/// The official Java SDK fails on an event with JSON in `data` under any other type, such as
/// `application/vnd.shop+json`. It reads `data_base64` under all of them.
fn is_json_to_every_reader(content_type: &str) -> bool {
    let media = content_type.split(';').next().unwrap_or_default();
    let is_word = |name: &str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphabetic());
    matches!(media.split_once('/'), Some(("application" | "text", subtype))
        if subtype == "json" || subtype.strip_suffix("+json").is_some_and(is_word))
}

/// As far as readers check it: the Java SDK fails on the whole event for one that is not.
pub fn is_uri_reference(text: &str) -> bool {
    let is_illegal = |c: char| c.is_control() || c.is_whitespace() || "\"<>\\^`{|}".contains(c);
    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(is_hex);
    let is_scheme = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let (before_fragment, fragment) = text.split_once('#').unwrap_or((text, ""));
    let rest = match before_fragment.split_once(':').filter(|it| !it.0.contains(['/', '?'])) {
        Some((scheme, rest)) if is_scheme(scheme) && !rest.is_empty() => rest,
        Some(_) => return false,
        None => before_fragment,
    };
    let rest = rest.split('?').next().unwrap_or_default();
    let path = match rest.strip_prefix("//") {
        Some(authority) => authority.split_once('/').unwrap_or_default().1,
        None => rest,
    };
    !(text.contains(is_illegal) || fragment.contains('#') || path.contains(['[', ']']))
        && text.split('%').skip(1).all(is_escape)
}
