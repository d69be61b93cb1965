//! `berth status`

mod page;
mod text;

use std::mem::ManuallyDrop;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::connect;
use super::output::Format;
use crate::config::{Settings, Source, did_you_mean};
use crate::kafka::Role;
use crate::status::{Overview, Surveyor};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this context, with each of its partitions
    context: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn execute(source: &Source, Arguments { context, format }: Arguments) -> Result<()> {
    let settings = connect::settings_with_database(source)?;
    let mut overview = survey(source, &settings).await;
    let mut silent = Vec::from_iter(overview.kafka.fault.as_ref().map(|_| "Kafka".to_owned()));
    let faulty = overview.databases.iter().filter(|database| database.fault.is_some());
    silent.extend(faulty.map(|database| format!("the database {}", database.name)));

    if let Some(name) = &context {
        // A database that is down may be all that knows the name.
        if overview.databases.iter().all(|database| database.fault.is_none()) {
            check_context(name, overview.contexts.iter().map(|context| &context.name))?;
        }
        overview.contexts.retain(|context| context.name == *name);
        overview.problems.retain(|problem| problem.context.as_ref().is_none_or(|it| it == name));
    }
    format.print(&text::Text { overview, is_detailed: context.is_some() })?;
    ensure!(silent.is_empty(), "{} cannot be used", silent.join(" and "));
    Ok(())
}

pub(super) async fn survey(source: &Source, settings: &Settings) -> Overview {
    let open = |url| Store::existing(url, &settings.database);
    let stores = Vec::from_iter(settings.databases().into_iter().map(open));
    let producer = connect::producer(source, settings, Role::Publisher);
    let producer = producer.map(|producer| Arc::new(ManuallyDrop::into_inner(producer)));
    // Closing its clients would only make the command slower.
    ManuallyDrop::new(Surveyor::new(producer)).survey(settings, &stores, None).await
}

pub(super) fn check_context<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let known = Vec::from_iter(known);
    if known.iter().any(|known| *known == name) {
        return Ok(());
    }
    let names = Vec::from_iter(known.iter().map(|name| name.escape_debug().to_string()));
    ensure!(!names.is_empty(), "there is no context {name:?}, nor any other");
    bail!("there is no context {name:?}, only {}{}", names.join(", "), did_you_mean(name, &names))
}
