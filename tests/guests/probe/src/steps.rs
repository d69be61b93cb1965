//! A script's SQL, emits and requests. Errors are swallowed and printed: the host must fail the event anyway.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::Envelope;
use crate::berth::handler::delivery::Source;
use crate::berth::handler::outbox::{self, Draft};
use crate::berth::handler::sql::{self, Value};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Execute(String, Vec<Json>),
    Query(String, Vec<Json>),
    Emit {
        r#type: String,
        key: Option<String>,
        #[serde(default)]
        payload: String,
        /// Spaces after `payload`.
        #[serde(default)]
        padding: usize,
        /// In place of `payload`.
        bytes: Option<Vec<u8>>,
        #[serde(default)]
        attributes: Vec<(String, String)>,
        delay_ms: Option<u64>,
    },
    Fetch {
        url: String,
        #[serde(default)]
        body: String,
        first_byte_ms: Option<u64>,
        /// Neither waited for nor dropped.
        #[serde(default)]
        is_left: bool,
    },
    Repeat(u32, Box<Step>),
}

impl Step {
    pub fn take(&self, event: &Envelope, source: &Source) -> Json {
        let values = |params: &[Json]| {
            Vec::from_iter(params.iter().map(|param| value(param, event, source)))
        };
        let result = match self {
            Self::Execute(statement, params) => sql::execute(statement, &values(params)).map(|()| Json::Null),
            Self::Query(statement, params) => sql::query(statement, &values(params)).map(|rows| {
                let values = rows.values.iter().map(|row| Json::from_iter(row.iter().map(cell)));
                json!({"columns": rows.columns, "rows": Json::from_iter(values), "affected": rows.affected})
            }),
            Self::Emit { r#type, key, payload, padding, bytes, attributes, delay_ms } => {
                let payload = payload.clone() + &" ".repeat(*padding);
                let draft = Draft { event_type: r#type.clone(), version: 1, payload: bytes.clone().unwrap_or(payload.into()), key: key.clone(), attributes: attributes.clone() };
                delay_ms.map_or_else(|| outbox::emit(&draft), |delay_ms| outbox::schedule(&draft, delay_ms)).map(Json::from)
            }
            Self::Fetch { url, body, first_byte_ms, is_left } => Ok(request(url, body, *first_byte_ms, *is_left)),
            Self::Repeat(times, step) => Ok((0..*times).fold(Json::Null, |_, _| step.take(event, source))),
        };
        result.unwrap_or_else(|failure| json!({"error": failure.code}))
    }
}

fn request(url: &str, body: &str, first_byte_ms: Option<u64>, is_left: bool) -> Json {
    let response = fetch::start(url, body.as_bytes(), first_byte_ms);
    if is_left {
        std::mem::forget(response);
        return Json::Null;
    }
    match response.and_then(fetch::finish) {
        Ok((status, body)) => {
            json!({"status": status, "length": body.len(), "body": String::from_utf8_lossy(&body[..body.len().min(100)])})
        }
        Err(error) => json!({"error": format!("{error:?}")}),
    }
}

/// An array of numbers is a blob.
fn value(param: &Json, event: &Envelope, source: &Source) -> Value {
    match param {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Boolean(*value),
        Json::Number(number) => {
            number.as_i64().map_or(Value::Real(number.as_f64().unwrap()), Value::Integer)
        }
        Json::String(text) => match text.as_str() {
            "$id" => Value::Text(event.id.clone()),
            "$key" => event.key.clone().map_or(Value::Null, Value::Text),
            "$handler" => Value::Text(source.handler.clone()),
            "$attempt" => Value::Integer(event.attempt.into()),
            _ => Value::Text(text.clone()),
        },
        bytes => Value::Blob(serde_json::from_value(bytes.clone()).unwrap()),
    }
}

fn cell(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Boolean(value) => json!(value),
        Value::Integer(value) => json!(value),
        Value::Real(value) => json!(value),
        Value::Text(text) => json!(text),
        Value::Blob(bytes) => json!(bytes),
    }
}
