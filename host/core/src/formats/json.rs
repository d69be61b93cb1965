//! JSON as the codecs need it. Fields stay raw: a parsed number would lose digits, and serde's
//! message for a wrong type would quote the value.

use std::borrow::Cow;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Poison, Unfit};

/// Of a whole value. A handler's parser would run out of stack on much more.
pub const MAX_DEPTH: usize = 500;
/// The most levels that a format puts around a payload.
const WRAPPING_DEPTH: usize = 3;

pub(super) type Field<'a> = Option<&'a RawValue>;
pub(super) type Members<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

/// For a payload field: `null` is a payload, and only a missing field is none.
pub fn even_if_null<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    json: D,
) -> Result<Option<T>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

/// A record's value as text that is safe to hand to a parser.
pub(super) fn document(value: Option<&[u8]>) -> Result<&str, Poison> {
    let value = value.ok_or(Poison::Tombstone)?;
    check_depth(value)?;
    let text = str::from_utf8(value).map_err(|_| Poison::NotUtf8)?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

pub(super) fn check_depth(json: &[u8]) -> Result<(), Poison> {
    if nests_deeper(json, MAX_DEPTH) { Err(Poison::TooDeep) } else { Ok(()) }
}

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Poison> {
    serde_json::from_str(json).map_err(|error| match error.is_data() {
        true => Poison::Shape,
        false => Poison::Syntax { line: error.line(), column: error.column() },
    })
}

pub(super) fn object<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Poison> {
    // serde would also fill a struct from an array.
    if json.trim_ascii_start().starts_with('{') { parse(json) } else { Err(Poison::NotAnObject) }
}

pub(super) fn members(json: &str) -> Result<Members<'_>, Poison> {
    object(json).map(|Object(members)| members)
}

pub(super) fn text(field: Field<'_>) -> Option<Cow<'_, str>> {
    let json = field?.get();
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') {
        serde_json::from_str::<String>(json).ok().map(Cow::Owned)
    } else {
        Some(inner.into())
    }
}

/// A string's text, or any other value's JSON.
pub(super) fn plain(value: &RawValue) -> Cow<'_, str> {
    text(Some(value)).unwrap_or(value.get().into())
}

pub(super) fn required<'a>(field: Field<'a>, name: &'static str) -> Result<Cow<'a, str>, Poison> {
    text(field).filter(|text| !text.is_empty()).ok_or(Poison::Text(name))
}

/// JavaScript has one number type, so `2.0` is version 2.
pub(super) fn version(field: Field<'_>) -> Result<u32, Poison> {
    let number = field.and_then(|json| json.get().parse::<f64>().ok());
    let whole = number.filter(|number| f64::from(*number as u32) == *number);
    let cause = Poison::Field("version", "a whole JSON number from 0 to 4294967295");
    whole.map(|number| number as u32).ok_or(cause)
}

pub(super) fn bytes(value: &RawValue) -> Cow<'_, [u8]> {
    value.get().as_bytes().into()
}

pub(super) fn into_bytes(text: Cow<'_, str>) -> Cow<'_, [u8]> {
    match text {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }
}

/// A payload that can go into a value, which then is no poison.
pub(super) fn embeddable(payload: &[u8]) -> Result<&RawValue, Unfit> {
    const DEPTH: usize = MAX_DEPTH - WRAPPING_DEPTH;
    if nests_deeper(payload, DEPTH) {
        return Err(Unfit::Json(format!("it nests deeper than {DEPTH} levels")));
    }
    serde_json::from_slice(payload).map_err(|error| Unfit::Json(error.to_string()))
}

fn nests_deeper(json: &[u8], limit: usize) -> bool {
    let opens = |byte: &u8| matches!(byte, b'[' | b'{');
    // Counting is many times quicker than following strings, and nearly always enough.
    let count = |chunk: &[u8]| chunk.iter().fold(0_u8, |sum, byte| sum + u8::from(opens(byte)));
    if json.len() <= limit || json.chunks(128).map(count).map(usize::from).sum::<usize>() <= limit {
        return false;
    }
    let (mut depth, mut in_string, mut rest) = (0_usize, false, json.iter());
    while depth <= limit
        && let Some(byte) = rest.next()
    {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => drop(rest.next()),
            _ if in_string => {}
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => depth += usize::from(opens(byte)),
        }
    }
    depth > limit
}

/// Writes an object's members in the order given.
pub(super) struct Writer(Vec<u8>);

impl Writer {
    pub fn new(payload_bytes: usize) -> Self {
        const USUAL_OTHER_BYTES: usize = 400;
        Self(Vec::with_capacity(payload_bytes + USUAL_OTHER_BYTES))
    }

    pub fn put(&mut self, name: &str, value: impl Serialize) -> &mut Self {
        const ALWAYS: &str = "text, numbers and raw JSON always serialise";
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut self.0, name).expect(ALWAYS);
        self.0.push(b':');
        serde_json::to_writer(&mut self.0, &value).expect(ALWAYS);
        self
    }

    pub fn put_some(&mut self, name: &str, value: Option<impl Serialize>) -> &mut Self {
        if let Some(value) = value { self.put(name, value) } else { self }
    }

    /// After at least one member.
    pub fn finish(&mut self) -> Vec<u8> {
        self.0.push(b'}');
        std::mem::take(&mut self.0)
    }
}

struct Object<'a>(Members<'a>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self(Vec::with_capacity(8)))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry()? {
            self.0.push((plain(name), value));
        }
        Ok(self)
    }
}
