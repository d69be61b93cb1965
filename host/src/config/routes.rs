//! The keys of `[[routes]]`.

use std::ops::Range;

use anyhow::{Result, bail};
use berth_core::formats::debezium::{self, Converter};
use berth_core::formats::wow::Bus;
use berth_core::formats::{Format, cloudevents};
use berth_core::names;
use berth_core::pattern::TypePattern;
use berth_core::routes::{Route, Routes};
use serde::Deserialize;
use toml::Spanned;

use super::document::Document;
use super::values::OneOrMany;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteEntry {
    types: Spanned<OneOrMany>,
    topic: Option<Spanned<String>>,
    #[serde(default)]
    format: FormatName,
    key: Option<Spanned<String>>,
    mode: Option<Spanned<cloudevents::Mode>>,
    source: Option<Spanned<String>>,
    type_field: Option<Spanned<String>>,
    wrapped: Option<Spanned<bool>>,
    key_converter: Option<Spanned<Converter>>,
    value_converter: Option<Spanned<Converter>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum FormatName {
    #[default]
    Envelope,
    WowCommand,
    WowEvent,
    WowState,
    Cloudevents,
    Debezium,
    Raw,
}

pub fn routes(document: &Document, prefix: &str, entries: &[RouteEntry]) -> Result<Routes> {
    let mut routes: Vec<Route> = Vec::new();
    for entry in entries {
        let format = entry.format(document)?;
        if let Some(topic) = &entry.topic {
            let names = [topic.get_ref().clone(), format!("{prefix}{topic}")];
            names
                .iter()
                .try_for_each(|name| names::check_topic(name))
                .map_err(|error| document.error(topic.span(), error))?;
        }
        if let Some(key) = entry.key.as_ref().filter(|key| !key.get_ref().starts_with('/')) {
            bail!(document.error(
                key.span(),
                "`key` is a JSON pointer into the payload, such as \"/orderId\""
            ));
        }
        for pattern in &entry.types.get_ref().0 {
            let route = entry.route(pattern, &format).and_then(|route| fit_in(route, &routes));
            routes.push(route.map_err(|cause| document.error(entry.types.span(), cause))?);
        }
    }
    Ok(Routes { prefix: prefix.to_owned(), routes })
}

impl RouteEntry {
    fn format(&self, document: &Document) -> Result<Format> {
        let of_cloudevents = [span(&self.mode), span(&self.source)];
        let of_debezium = [
            span(&self.type_field),
            span(&self.wrapped),
            span(&self.key_converter),
            span(&self.value_converter),
        ];
        for (keys, owner, name) in [
            (&of_cloudevents[..], FormatName::Cloudevents, "cloudevents"),
            (&of_debezium[..], FormatName::Debezium, "debezium"),
        ] {
            if let Some(key) = keys.iter().flatten().find(|_| self.format != owner) {
                bail!(document.error(key.clone(), format!("this key needs `format = \"{name}\"`")));
            }
        }
        let is_unfit = |source: &&Spanned<String>| !cloudevents::is_uri_reference(source.get_ref());
        if let Some(source) = self.source.as_ref().filter(is_unfit) {
            bail!(
                document.error(source.span(), "`source` is a URI reference, such as \"/billing\"")
            );
        }
        Ok(match self.format {
            FormatName::Envelope => Format::Envelope,
            FormatName::WowCommand => Format::Wow(Bus::Command),
            FormatName::WowEvent => Format::Wow(Bus::Event),
            FormatName::WowState => Format::Wow(Bus::State),
            FormatName::Raw => Format::Raw,
            FormatName::Cloudevents => Format::CloudEvents(cloudevents::Options {
                mode: value(&self.mode).unwrap_or_default(),
                source: value(&self.source),
            }),
            FormatName::Debezium => Format::Debezium(debezium::Options {
                type_field: value(&self.type_field).or(Some("type".to_owned())),
                wrapped: value(&self.wrapped),
                key_converter: value(&self.key_converter),
                value_converter: value(&self.value_converter),
            }),
        })
    }

    fn route(&self, pattern: &str, format: &Format) -> Result<Route> {
        let (types, mut topic): (TypePattern, _) = (pattern.parse()?, value(&self.topic));
        if let Format::Wow(bus) = format {
            let Some(name) = bus.split(types.stem()) else {
                bail!("the types of this format are {}, which `{types}` is not", bus.shape());
            };
            let usual = format!("wow.{}.{}.{}", name.context, name.aggregate, bus.suffix());
            names::check_topic(topic.get_or_insert(usual))?;
        }
        if *format == Format::Raw && topic.is_some() && types.exact().is_none() {
            bail!("a raw record names no type, so its topic needs one type, with no `*`");
        }
        Ok(Route { types, topic, key: value(&self.key), format: format.clone() })
    }
}

/// A topic's records are read before their type is known, so all its routes must agree.
fn fit_in(route: Route, earlier: &[Route]) -> Result<Route> {
    let topic = |it: &Route| it.topic.clone().or(it.types.exact().map(str::to_owned));
    for other in earlier {
        if other.types == route.types {
            bail!("`{}` already has a route", route.types);
        }
        let Some(shared) = topic(other).filter(|it| topic(&route).as_ref() == Some(it)) else {
            continue;
        };
        if !other.format.reads_as(&route.format) {
            bail!(
                "the route of `{}` gives the topic {shared} another format, or other keys of it",
                other.types
            );
        }
        if route.format == Format::Raw {
            bail!(
                "a raw record names no type, and the topic {shared} has `{}` already",
                other.types
            );
        }
    }
    Ok(route)
}

pub(super) fn span<T>(key: &Option<Spanned<T>>) -> Option<Range<usize>> {
    key.as_ref().map(Spanned::span)
}

pub(super) fn value<T: Clone>(key: &Option<Spanned<T>>) -> Option<T> {
    key.as_ref().map(|key| key.get_ref().clone())
}
