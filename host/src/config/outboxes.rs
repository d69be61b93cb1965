//! The keys of `[[outboxes]]`: other systems' outbox tables, which the relay drains as they stand.

use anyhow::{Result, bail};
use berth_core::formats::debezium::{self, Converter};
use berth_core::names;
use serde::Deserialize;
use toml::Spanned;

use super::DatabaseUrl;
use super::document::Document;
use super::routes::{span, value};

/// In a topic's name, it stands for that column's value.
pub const AGGREGATE_TYPE: &str = "{aggregatetype}";

#[derive(Clone)]
pub struct ForeignOutbox {
    pub table: SqlName,
    /// Its own, or else the host's.
    pub database: Option<DatabaseUrl>,
    pub shape: Shape,
}

#[derive(Clone)]
pub enum Shape {
    Kit,
    Debezium { topic: String, order_by: Option<SqlName>, options: debezium::Options },
}

/// A table or a column, spelt as the catalogue has it.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct SqlName(String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutboxEntry {
    table: Spanned<SqlName>,
    shape: ShapeName,
    database: Option<DatabaseUrl>,
    topic: Option<Spanned<String>>,
    order_by: Option<Spanned<SqlName>>,
    type_field: Option<Spanned<String>>,
    wrapped: Option<Spanned<bool>>,
    key_converter: Option<Spanned<Converter>>,
    value_converter: Option<Spanned<Converter>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum ShapeName {
    DddTsKit,
    Debezium,
}

pub fn outboxes(
    document: &Document,
    entries: &[OutboxEntry],
    host_database: Option<&DatabaseUrl>,
) -> Result<Vec<ForeignOutbox>> {
    let mut outboxes: Vec<ForeignOutbox> = Vec::new();
    for entry in entries {
        let table = entry.table.get_ref().clone();
        let database = entry.database.as_ref().or(host_database).cloned();
        if matches!(database, Some(DatabaseUrl::Sqlite(_))) {
            bail!(
                document.error(entry.table.span(), "another system's outbox must be on PostgreSQL")
            );
        }
        if outboxes.iter().any(|other| other.table == table && other.database == database) {
            bail!(document.error(entry.table.span(), "this table is listed twice"));
        }
        outboxes.push(ForeignOutbox { table, database, shape: entry.shape(document)? });
    }
    Ok(outboxes)
}

impl OutboxEntry {
    fn shape(&self, document: &Document) -> Result<Shape> {
        if let ShapeName::DddTsKit = self.shape {
            let of_debezium = [
                span(&self.topic),
                span(&self.order_by),
                span(&self.type_field),
                span(&self.wrapped),
                span(&self.key_converter),
                span(&self.value_converter),
            ];
            return match of_debezium.into_iter().flatten().next() {
                Some(key) => Err(document.error(key, "this key needs `shape = \"debezium\"`")),
                None => Ok(Shape::Kit),
            };
        }
        if let Some(topic) = &self.topic {
            names::check_topic(&topic.get_ref().replace(AGGREGATE_TYPE, "x")).map_err(|_| {
                let allowed = "letters, digits, `.`, `_`, `-` and";
                document.error(topic.span(), format!("a topic has only {allowed} {AGGREGATE_TYPE}"))
            })?;
        }
        Ok(Shape::Debezium {
            topic: value(&self.topic).unwrap_or(format!("outbox.event.{AGGREGATE_TYPE}")),
            order_by: value(&self.order_by),
            options: debezium::Options {
                type_field: value(&self.type_field),
                wrapped: value(&self.wrapped),
                key_converter: value(&self.key_converter),
                value_converter: value(&self.value_converter),
            },
        })
    }
}

impl SqlName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn quoted(&self) -> String {
        format!("\"{}\"", self.0.replace('.', "\".\""))
    }
}

impl TryFrom<String> for SqlName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_plain = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c))
        };
        match name.splitn(2, '.').all(is_plain) {
            true => Ok(Self(name)),
            false => Err("expected a name such as \"outbox\" or \"shop.outbox\", with no quotes"),
        }
    }
}
