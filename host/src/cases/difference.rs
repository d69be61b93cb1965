//! What happened is written down as the case is, with the fields that the case has, and the two are compared as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_core::failure::FailureKind;
use berth_core::formats::Fields;
use bytes::Bytes;
use serde_json::{Map, Value as Json, json};
use similar::TextDiff;

use super::file::{Effects, Emit, Expected, Outcome, Request};
use super::rehearsal::Happened;
use crate::store::{NewRow, Rows, Value};

/// Empty if the case passes.
pub fn between(Expected { effects, http }: &Expected, happened: &Happened) -> String {
    let mut wanted = Vec::from_iter(http.iter().map(|exchange| normal(&exchange.request)));
    let mut asked = Vec::from_iter(&happened.requests);
    // Requests that are sent together arrive in any order.
    wanted.sort_by(|a, b| (&a.url, &a.method).cmp(&(&b.url, &b.method)));
    asked.sort_by_key(|it| (it.uri().to_string(), it.method().to_string()));
    let asked = asked.iter().enumerate().map(|(index, it)| request(it, wanted.get(index)));

    let expected = text(effects, &wanted);
    let actual = text(&actual_effects(effects, happened), &Vec::from_iter(asked));
    let difference = TextDiff::from_lines(&expected, &actual);
    let mut unified = difference.unified_diff();
    let lines = unified.context_radius(6).header("expected", "actual").to_string();
    lines.split_inclusive('\n').filter(|line| !line.starts_with("@@")).collect()
}

fn text(effects: &Effects, requests: &[Request]) -> String {
    let mut json = json!(effects);
    json["http"] = json!(requests);
    let drop_unset = |fields: &mut Json| {
        if let Json::Object(fields) = fields {
            fields.retain(|name, it| {
                !(it.is_null() || (*it == json!({}) && name != "payload" && name != "body"))
            });
        }
    };
    for list in ["emits", "http"] {
        json[list].as_array_mut().into_iter().flatten().for_each(drop_unset);
    }
    json["http"] = (!requests.is_empty()).then(|| json["http"].take()).into();
    drop_unset(&mut json);
    format!("{:#}\n", with_plain_numbers(json))
}

/// `2.0` is `2`: languages differ in which they write.
fn with_plain_numbers(json: Json) -> Json {
    match json {
        Json::Array(items) => items.into_iter().map(with_plain_numbers).collect(),
        Json::Object(fields) => {
            fields.into_iter().map(|(name, it)| (name, with_plain_numbers(it))).collect()
        }
        Json::Number(number) if number.is_f64() => {
            let whole = number.as_f64().and_then(|it| it.to_string().parse::<i64>().ok());
            whole.map_or(number.into(), Json::from)
        }
        other => other,
    }
}

fn actual_effects(expected: &Effects, happened: &Happened) -> Effects {
    let failure = happened.failure.as_deref();
    let outcome = failure.map_or(Outcome::Ok, |failure| match failure.kind {
        FailureKind::Retry => Outcome::Retry,
        FailureKind::Reject => Outcome::Reject,
        FailureKind::Wait => Outcome::Wait,
    });
    let emits = |expected: &Vec<Emit>| {
        let emits = happened.emits.iter().enumerate();
        emits.map(|(index, row)| emit(row, expected.get(index))).collect()
    };
    let rows =
        happened.rows.iter().map(|(query, it)| (query.clone(), rows(it, &expected.rows[query])));
    Effects {
        code: failure
            .filter(|_| expected.code.is_some() || outcome != expected.outcome)
            .map(|it| it.code.to_string()),
        outcome,
        retry_after: expected.retry_after.as_ref().and_then(|_| Some(failure?.retry_after?.into())),
        emits: expected.emits.as_ref().map(emits),
        rows: rows.collect(),
        prints: expected
            .prints
            .as_ref()
            .map(|_| happened.printed.lines().map(str::to_owned).collect()),
    }
}

fn emit(row: &NewRow, expected: Option<&Emit>) -> Emit {
    let names = |field: fn(&Emit) -> bool| expected.is_some_and(field);
    let payload = row.payload.as_deref().map(json_or_text);
    Emit {
        r#type: row.event_type.clone(),
        payload: payload.filter(|_| expected.is_none_or(|it| it.payload.is_some())),
        key: names(|it| it.key.is_some()).then(|| row.key.clone()),
        version: names(|it| it.version.is_some()).then_some(row.version),
        delay: row.delay.map(Into::into),
        correlation_id: names(|it| it.correlation_id.is_some()).then(|| row.correlation_id.clone()),
        tenant_id: names(|it| it.tenant_id.is_some()).then(|| row.tenant_id.clone()),
        attributes: names(|it| it.attributes.is_some())
            .then(|| row.attributes.as_deref().and_then(Fields::from_json).unwrap_or_default().0),
        payload_base64: names(|it| it.payload_base64.is_some()).then(|| {
            let bytes = row.payload_hex.as_ref().and_then(|digits| hex::decode(digits).ok());
            BASE64_STANDARD.encode(bytes.or(row.payload.clone().map(Vec::from)).unwrap_or_default())
        }),
    }
}

fn rows(rows: &Rows, expected: &[Map<String, Json>]) -> Vec<Map<String, Json>> {
    let row = |(index, values): (usize, &Vec<Value>)| {
        let like = |column| expected.get(index).and_then(|row| row.get(column));
        let cells = rows.columns.iter().zip(values);
        cells.map(|(column, value)| (column.clone(), cell(value, like(column)))).collect()
    };
    rows.values.iter().enumerate().map(row).collect()
}

/// So that one case fits both databases: SQLite has no booleans, and numeric and JSON come as text.
fn cell(value: &Value, expected: Option<&Json>) -> Json {
    match (value, expected) {
        (Value::Integer(number @ (0 | 1)), Some(Json::Bool(_))) => json!(*number == 1),
        (Value::Text(text), Some(Json::Number(_) | Json::Array(_) | Json::Object(_))) => {
            json_or_text(text)
        }
        (Value::Null, _) => Json::Null,
        (Value::Boolean(value), _) => json!(value),
        (Value::Integer(value), _) => json!(value),
        (Value::Real(value), _) if value.is_finite() => json!(value),
        (Value::Real(value), _) => json!(value.to_string()),
        (Value::Text(text), _) => json!(text),
        (Value::Blob(bytes), _) => json!(format!("\\x{}", hex::encode(bytes))),
    }
}

fn normal(Request { method, url, headers, body }: &Request) -> Request {
    Request {
        method: method.to_uppercase(),
        url: url::Url::parse(url).map_or_else(|_| url.clone(), String::from),
        headers: headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect(),
        body: body.clone(),
    }
}

fn request(asked: &http::Request<Bytes>, expected: Option<&Request>) -> Request {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let header = |name: &String| Some((name.clone(), text(asked.headers().get(name)?.as_bytes())));
    let body = |expected: &Json| match text(asked.body()) {
        body if body.is_empty() && expected.is_null() => Json::Null,
        body if expected.is_string() => json!(body),
        body => json_or_text(&body),
    };
    Request {
        method: asked.method().to_string(),
        url: asked.uri().to_string(),
        headers: expected.iter().flat_map(|it| it.headers.keys()).filter_map(header).collect(),
        body: expected.and_then(|it| it.body.as_ref()).map(body),
    }
}

fn json_or_text(text: &str) -> Json {
    serde_json::from_str(text).unwrap_or_else(|_| json!(text))
}
