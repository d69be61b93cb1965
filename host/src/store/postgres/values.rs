//! Values in PostgreSQL's text format, so that the server does the parsing for every type.

use std::error::Error;
use std::fmt::Write;

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::types::{ArrayDimension, array_to_sql};

use crate::store::Value;

// The fixed ids of built-in types.
const BOOL: u32 = 16;
const BYTEA: u32 = 17;
const INT8: u32 = 20;
const INT2: u32 = 21;
const INT4: u32 = 23;
const TEXT: u32 = 25;
const FLOAT4: u32 = 700;
const FLOAT8: u32 = 701;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;

/// Only a blob goes in the binary format, where it is its own bytes.
pub fn format(value: &Value) -> i16 {
    matches!(value, Value::Blob(_)).into()
}

pub fn encode(value: &Value, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
    match value {
        Value::Null => return Ok(IsNull::Yes),
        Value::Boolean(value) => write!(out, "{value}")?,
        Value::Integer(value) => write!(out, "{value}")?,
        Value::Real(value) => write!(out, "{value}")?,
        Value::Text(text) => out.extend_from_slice(text.as_bytes()),
        Value::Blob(bytes) => out.extend_from_slice(bytes),
    }
    Ok(IsNull::No)
}

/// For berth's own lists: in the binary format, neither side has anything to escape.
pub fn text_array<'a>(items: impl ExactSizeIterator<Item = Option<&'a str>>) -> Value {
    array(TEXT, items)
}

pub fn integer_array(items: &[i64]) -> Value {
    array(INT8, items.iter().map(|item| Some(item.to_be_bytes())))
}

fn array(type_id: u32, items: impl ExactSizeIterator<Item = Option<impl AsRef<[u8]>>>) -> Value {
    let (size, mut array) =
        (ArrayDimension { len: items.len() as i32, lower_bound: 1 }, BytesMut::new());
    let write = |item: Option<_>, out: &mut BytesMut| {
        Ok(item.map_or(IsNull::Yes, |bytes| {
            out.extend_from_slice(AsRef::<[u8]>::as_ref(&bytes));
            IsNull::No
        }))
    };
    array_to_sql([size], type_id, items, write, &mut array)
        .expect("berth's lists are far below 2 GiB");
    Value::Blob(array.into())
}

pub fn decode(type_id: u32, cell: Option<&[u8]>) -> Value {
    let Some(bytes) = cell else { return Value::Null };
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
    let typed = match type_id {
        BOOL => Some(Value::Boolean(text == "t")),
        INT2 | INT4 | INT8 => text.parse().ok().map(Value::Integer),
        FLOAT4 | FLOAT8 => text.parse().ok().map(Value::Real),
        BYTEA => {
            text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok()).map(Value::Blob)
        }
        TIMESTAMPTZ => rfc_3339(&text),
        TIMESTAMP => rfc_3339(&format!("{text}Z")),
        _ => None,
    };
    typed.unwrap_or_else(|| Value::Text(text.into_owned()))
}

/// None for `infinity` and its like, which stay as the server wrote them.
fn rfc_3339(text: &str) -> Option<Value> {
    text.parse::<jiff::Timestamp>().ok().map(|time| Value::Text(time.to_string()))
}
