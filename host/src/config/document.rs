//! The TOML text: variables expanded, defaults merged into contexts, and errors given a place.
//! An error never shows the line itself, which may hold a password.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use anyhow::{Error, Result, anyhow};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::hints::explain_serde;
use super::variables::{drop_unset, expand};

pub struct Document<'a> {
    path: &'a Path,
    text: &'a str,
    root: Spanned<DeTable<'a>>,
}

impl<'a> Document<'a> {
    pub fn parse(path: &'a Path, text: &'a str, skips_unset: bool) -> Result<Self> {
        let mut document = Self { path, text, root: Spanned::new(0..0, DeTable::new()) };
        let mut root = DeTable::parse(text).map_err(|error| document.explain(&error))?;
        let table = root.get_mut();
        if skips_unset {
            drop_unset(table);
        }
        table.iter_mut().try_for_each(|(_, value)| document.expand(value))?;

        if let Some(kafka) = subtable(table, "kafka") {
            for name in ["properties", "producer", "consumer"] {
                subtable(kafka, name).map(flatten);
            }
        }
        let mut defaults =
            subtable(table, "defaults").map(with_flat_config).cloned().unwrap_or_default();
        defaults.remove("group");
        for (_, context) in subtable(table, "contexts").into_iter().flat_map(DeTable::iter_mut) {
            if let DeValue::Table(context) = context.get_mut() {
                inherit(with_flat_config(context), &defaults);
            }
        }
        document.root = root;
        Ok(document)
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(Deserializer::from(self.root.clone())).map_err(|error| self.explain(&error))
    }

    pub fn place(&self, position: usize) -> String {
        let before = &self.text[..self.text.floor_char_boundary(position)];
        let column =
            before.chars().rev().take_while(|c| !matches!(c, '\n' | '\u{feff}')).count() + 1;
        format!("{}:{}:{column}", self.path.display(), before.matches('\n').count() + 1)
    }

    pub fn error(&self, span: Range<usize>, cause: impl Display) -> Error {
        anyhow!("{}: {cause}", self.place(span.start))
    }

    fn explain(&self, error: &toml::de::Error) -> Error {
        self.error(error.span().unwrap_or_default(), explain_serde(error.message()))
    }

    fn expand(&self, value: &mut Spanned<DeValue<'a>>) -> Result<()> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) => {
                *text = expand(text).map_err(|cause| self.error(span, cause))?.into()
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.expand(item))?,
            DeValue::Table(table) => {
                table.iter_mut().try_for_each(|(_, item)| self.expand(item))?
            }
            _ => {}
        }
        Ok(())
    }
}

fn subtable<'t, 'a>(table: &'t mut DeTable<'a>, name: &str) -> Option<&'t mut DeTable<'a>> {
    match table.get_mut(name)?.get_mut() {
        DeValue::Table(table) => Some(table),
        _ => None,
    }
}

fn with_flat_config<'t, 'a>(context: &'t mut DeTable<'a>) -> &'t mut DeTable<'a> {
    subtable(context, "config").map(flatten);
    context
}

/// TOML reads an unquoted `sasl.password` as nested tables. Here it is one name.
fn flatten(table: &mut DeTable<'_>) {
    for (key, mut value) in std::mem::take(table) {
        let DeValue::Table(inner) = value.get_mut() else {
            table.insert(key, value);
            continue;
        };
        flatten(inner);
        for (rest, value) in std::mem::take(inner) {
            table.insert(Spanned::new(rest.span(), format!("{key}.{rest}").into()), value);
        }
    }
}

fn inherit<'a>(table: &mut DeTable<'a>, defaults: &DeTable<'a>) {
    for (key, default) in defaults {
        let own = table.entry(key.clone()).or_insert_with(|| default.clone());
        if let (DeValue::Table(own), DeValue::Table(default)) = (own.get_mut(), default.get_ref()) {
            inherit(own, default);
        }
    }
}
