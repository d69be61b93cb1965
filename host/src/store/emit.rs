//! The outbox rows that handlers emit.

use std::time::Duration;

use super::statement::Statement;
use super::{Dialect, Value};

pub struct NewRow {
    pub id: String,
    pub event_type: String,
    pub key: Option<String>,
    pub payload: Option<String>,
    /// In place of a payload that a text column cannot hold.
    pub payload_hex: Option<String>,
    /// A JSON object.
    pub attributes: Option<String>,
    pub version: u32,
    pub traceparent: Option<String>,
    pub correlation_id: String,
    pub causation_id: String,
    pub tenant_id: Option<String>,
    pub delay: Option<Duration>,
}

impl NewRow {
    pub(super) fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.texts().into_iter().flatten().map(str::len).sum::<usize>()
    }

    /// In their order: one statement on PostgreSQL, and one for each row on SQLite.
    pub(super) fn insert(dialect: Dialect, rows: &[Self]) -> Vec<Statement> {
        const INSERT: &str = "insert into berth_outbox (id, type, key, payload, traceparent, correlation_id, causation_id, tenant_id, attributes, payload_bytes, version, due_at)";
        match dialect {
            _ if rows.is_empty() => Vec::new(),
            Dialect::Postgres => {
                let sql = format!(
                    "{INSERT} select a, b, c, d, e, f, g, h, i, decode(j, 'hex'), version, {} from unnest($1::text[], $2::text[], $3::text[], $4::text[], \
                     $5::text[], $6::text[], $7::text[], $8::text[], $9::text[], $10::text[], $11::bigint[], $12::text[]) \
                     as emitted(a, b, c, d, e, f, g, h, i, j, version, delay)",
                    dialect.after("delay::float8")
                );
                let mut params = Vec::from_iter((0..10).map(|column| {
                    dialect.nullable_list(rows.iter().map(|row| row.texts()[column]))
                }));
                params.push(
                    dialect
                        .integer_list(&Vec::from_iter(rows.iter().map(|row| row.version.into()))),
                );
                params.push(dialect.nullable_list(
                    rows.iter().map(|row| Some(row.delay?.as_secs_f64().to_string())),
                ));
                vec![Statement::new(sql, params)]
            }
            Dialect::Sqlite => {
                let sql = format!(
                    "{INSERT} values ($1, $2, $3, $4, $5, $6, $7, $8, $9, unhex($10), $11, {})",
                    dialect.after("$12")
                );
                let statement = |row: &Self| {
                    let numbers = [i64::from(row.version).into(), row.delay.into()];
                    Statement::new(
                        &*sql,
                        Vec::from_iter(row.texts().map(Value::from).into_iter().chain(numbers)),
                    )
                };
                rows.iter().map(statement).collect()
            }
        }
    }

    fn texts(&self) -> [Option<&str>; 10] {
        [
            Some(&self.id),
            Some(&self.event_type),
            self.key.as_deref(),
            self.payload.as_deref(),
            self.traceparent.as_deref(),
            Some(&self.correlation_id),
            Some(&self.causation_id),
            self.tenant_id.as_deref(),
            self.attributes.as_deref(),
            self.payload_hex.as_deref(),
        ]
    }
}
