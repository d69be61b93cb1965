//! `berth.toml`: its keys, their defaults, and what is refused.

mod context;
mod database;
mod database_url;
mod document;
mod hints;
mod kafka;
mod origin;
mod outboxes;
mod routes;
#[cfg(test)]
mod tests;
mod values;
mod variables;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use berth_core::names;
use berth_core::routes::Routes;
use serde::Deserialize;

pub use context::{ContextSettings, OnExhausted, OnPoison};
pub use database::DatabaseSettings;
pub use database_url::{DatabaseUrl, PostgresUrl, TlsMode};
use document::Document;
pub use hints::{did_you_mean, explain_json};
pub use kafka::{Brokers, KafkaSettings, Property, TopicSettings};
pub use origin::Origin;
use outboxes::OutboxEntry;
pub use outboxes::{AGGREGATE_TYPE, ForeignOutbox, Shape};
use routes::RouteEntry;
pub use values::{Scalar, parse_duration};

const DEFAULT_FILE: &str = "berth.toml";

/// Where settings come from: a file, and what the command line puts over it.
#[derive(Clone, Default)]
pub struct Source {
    /// None is `berth.toml`, which may be absent.
    pub file: Option<PathBuf>,
    pub brokers: Option<Brokers>,
    pub database: Option<DatabaseUrl>,
    pub plugins: Option<PathBuf>,
    /// `berth dev` shows full errors in every context.
    pub reveal_errors: bool,
    /// Its throw-away database also stands in for the contexts' own, which may be production's.
    pub is_only_database: bool,
    /// Building and testing need none of production's secrets: a value with an unset variable is left out.
    pub skips_unset_variables: bool,
}

#[derive(Clone)]
pub struct Settings {
    pub plugins: PathBuf,
    /// A host that only relays needs no plugins folder, unless one is named.
    pub plugins_are_optional: bool,
    pub kafka: KafkaSettings,
    pub topics: TopicSettings,
    pub routes: Arc<Routes>,
    pub outboxes: Vec<ForeignOutbox>,
    pub database: DatabaseSettings,
    pub admin: AdminSettings,
    defaults: ContextSettings,
    contexts: BTreeMap<String, ContextSettings>,
    /// The sections that only a restart applies, as written.
    fixed: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    plugins: Option<PathBuf>,
    kafka: KafkaSettings,
    topics: TopicSettings,
    routes: Vec<RouteEntry>,
    outboxes: Vec<OutboxEntry>,
    database: DatabaseSettings,
    admin: AdminSettings,
    defaults: ContextSettings,
    contexts: BTreeMap<String, ContextSettings>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdminSettings {
    /// None is the default address, which `berth dev` gives up when it is taken.
    #[serde(deserialize_with = "values::listen_address")]
    pub listen: Option<SocketAddr>,
}

impl Source {
    pub fn path(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new(DEFAULT_FILE))
    }

    /// The folder that the file's paths are relative to.
    pub fn folder(&self) -> &Path {
        self.path().parent().unwrap_or(Path::new(""))
    }

    pub fn read(&self) -> Result<String> {
        match std::fs::read_to_string(self.path()) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && self.file.is_none() => {
                Ok(String::new())
            }
            read => read.with_context(|| format!("cannot read {}", self.path().display())),
        }
    }

    pub fn load(&self) -> Result<Settings> {
        self.parse(&self.read()?)
    }

    pub fn parse(&self, text: &str) -> Result<Settings> {
        let document = Document::parse(self.path(), text, self.skips_unset_variables)?;
        let mut file: File = document.deserialize()?;
        let mut fixed: toml::Table = document.deserialize()?;
        fixed.retain(|section, _| !matches!(section, "defaults" | "contexts"));

        file.kafka.locate_properties(&document);
        file.kafka.brokers = self.brokers.clone().or(file.kafka.brokers);
        file.database.url.iter_mut().for_each(|url| url.resolve_in(self.folder()));
        file.database.url = self.database.clone().or(file.database.url);
        for context in file.contexts.values_mut().chain([&mut file.defaults]) {
            context.reveal_errors |= self.reveal_errors;
            context.database.take_if(|_| self.is_only_database);
            context.database.iter_mut().for_each(|url| url.resolve_in(self.folder()));
        }
        check_groups(&document, &file)?;
        file.outboxes.retain(|_| !self.is_only_database);
        let plugins_are_optional = file.plugins.is_none() && self.plugins.is_none();
        let plugins = self.folder().join(file.plugins.unwrap_or("plugins".into()));
        Ok(Settings {
            plugins: self.plugins.clone().unwrap_or(plugins),
            plugins_are_optional,
            routes: Arc::new(routes::routes(&document, &file.topics.prefix, &file.routes)?),
            outboxes: outboxes::outboxes(&document, &file.outboxes, file.database.url.as_ref())?,
            kafka: file.kafka,
            topics: file.topics,
            database: file.database,
            admin: file.admin,
            defaults: file.defaults,
            contexts: file.contexts,
            // As text, because a `nan` is not equal to itself.
            fixed: fixed.into_iter().map(|(section, keys)| (section, keys.to_string())).collect(),
        })
    }
}

/// A context's name, group and settings.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub name: String,
    pub group: String,
    /// Its own, or else the host's.
    pub database: Option<DatabaseUrl>,
    pub routes: Arc<Routes>,
    pub settings: ContextSettings,
}

impl Identity {
    /// The topic whose records this one has: itself, unless it is one of this context's replay topics.
    pub fn source_of<'a>(&self, topic: &'a str) -> &'a str {
        self.routes.source_of(&self.group, topic)
    }
}

impl Settings {
    pub fn context(&self, name: &str) -> Arc<Identity> {
        let settings = self.contexts.get(name).unwrap_or(&self.defaults).clone();
        Arc::new(Identity {
            name: name.to_owned(),
            group: settings.group(name).to_owned(),
            database: settings.database.clone().or(self.database.url.clone()),
            routes: self.routes.clone(),
            settings,
        })
    }

    /// Two contexts in one group would each get, and commit, a part of the other's events.
    pub fn check_group(&self, context: &Identity) -> Result<()> {
        names::check_group(&context.group)?;
        if let Some(other) = sharing_group(&self.contexts, &context.name, &context.group) {
            bail!("the group {:?} belongs to the context {other:?}", context.group);
        }
        Ok(())
    }

    pub fn configured_contexts(&self) -> impl Iterator<Item = &str> {
        self.contexts.keys().map(String::as_str)
    }

    /// Every database that the settings name, once.
    pub fn databases(&self) -> Vec<&DatabaseUrl> {
        let own = self.all_contexts().filter_map(|context| context.database.as_ref());
        let foreign = self.outboxes.iter().filter_map(|outbox| outbox.database.as_ref());
        let mut distinct = Vec::new();
        for url in self.database.url.iter().chain(own).chain(foreign) {
            distinct.extend((!distinct.contains(&url)).then_some(url));
        }
        distinct
    }

    pub fn outboxes_in(&self, url: &DatabaseUrl) -> impl Iterator<Item = &ForeignOutbox> {
        self.outboxes.iter().filter(move |outbox| outbox.database.as_ref() == Some(url))
    }

    fn all_contexts(&self) -> impl Iterator<Item = &ContextSettings> {
        self.contexts.values().chain([&self.defaults])
    }

    /// These settings with what `edited` may change live, and the sections that need a restart.
    pub fn with_live_edits(&self, edited: Self) -> (Self, Vec<String>) {
        let added = edited.fixed.keys().filter(|section| !self.fixed.contains_key(*section));
        let changed = self
            .fixed
            .keys()
            .filter(|section| self.fixed.get(*section) != edited.fixed.get(*section));
        let need_restart = changed.chain(added).cloned().collect();
        (
            Self { defaults: edited.defaults, contexts: edited.contexts, ..self.clone() },
            need_restart,
        )
    }
}

fn sharing_group<'a>(
    contexts: &'a BTreeMap<String, ContextSettings>,
    name: &str,
    group: &str,
) -> Option<&'a str> {
    let mut others = contexts.iter().filter(|(other, _)| *other != name);
    others.find(|(other, settings)| settings.group(other) == group).map(|(other, _)| other.as_str())
}

fn check_groups(document: &Document, file: &File) -> Result<()> {
    if let Some(group) = &file.defaults.group {
        bail!(
            document
                .error(group.span(), "`group` is one context's own: set it under [contexts.NAME]")
        );
    }
    for (name, context) in &file.contexts {
        let Some(group) = &context.group else { continue };
        names::check_group(group.get_ref()).map_err(|error| document.error(group.span(), error))?;
        if let Some(other) = sharing_group(&file.contexts, name, group.get_ref()) {
            bail!(
                document.error(group.span(), format!("the context {other:?} has this group too"))
            );
        }
    }
    Ok(())
}
