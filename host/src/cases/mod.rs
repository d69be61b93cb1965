//! A handler's cases: each gives it one event, with no broker, and compares what it did.

mod difference;
mod file;
mod rehearsal;
mod rerun;
mod trial;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::config::Settings;
use crate::plugins::{Folder, visible_entries};
use crate::store::{ContextStore, Store};
use crate::telemetry::quote;
use crate::toolchains::{CASES, HandlerFolder};
use crate::wasm::Runtime;
pub use rerun::{Rerun, rerun};
use trial::Stage;

#[derive(Serialize)]
pub struct Verdict {
    handler: String,
    file: PathBuf,
    name: String,
    pub passed: bool,
    /// From what was expected to what happened, or why the case could not run.
    difference: String,
    /// The failure's message and stack, if the handler failed.
    error: String,
    printed: String,
}

pub fn files(handler: &HandlerFolder) -> Result<Vec<PathBuf>> {
    let folder = handler.path.join(CASES);
    let mut files = if folder.exists() { visible_entries(&folder)? } else { Vec::new() };
    files.retain(|file| file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")));
    Ok(files)
}

/// Only a `scratch` database is changed.
pub async fn run(
    folder: &HandlerFolder,
    files: &[PathBuf],
    settings: &Settings,
    runtime: &Runtime,
    is_scratch: bool,
) -> Result<Vec<Verdict>> {
    let context = settings.context(&folder.context);
    let url = context.database.as_ref().context("no database")?;
    let open = if is_scratch { Store::new } else { Store::existing };
    let store = ContextStore::new(&context.name, open(url, &settings.database));
    let migrations = Folder::new(&context.name, settings).read_migrations();
    let migrations = migrations.map_err(|it| anyhow!("{it}"))?;
    let unapplied = match is_scratch {
        true => store
            .migrate(&migrations)
            .with_subscriber(NoSubscriber::new())
            .await
            .map(|()| Vec::new()),
        false => store.unapplied(&migrations).await,
    };
    let unapplied = unapplied.map_err(|error| match error.blame(true) {
        Ok((file, cause)) => anyhow!("{file}, on {}: {cause}", store.store.dialect.name()),
        Err(error) => error.into(),
    })?;

    let component = folder.component();
    let load = async { runtime.load(std::fs::read(&component)?, String::new(), &context).await };
    let handler = load.await.with_context(|| component.display().to_string())?;
    let stage = Stage { handler: &handler, context: &context, store: &store, unapplied };
    let mut verdicts = Vec::new();
    for file in files {
        let text = std::fs::read_to_string(file).with_context(|| file.display().to_string())?;
        for (index, case) in file::parse(file, &text)?.into_iter().enumerate() {
            let (given, expected) = (case.given, case.expected);
            let (difference, happened) = match stage.try_out(given, &expected).await {
                Ok(happened) => (difference::between(&expected, &happened), happened),
                Err(error) => (format!("{error:#}"), Default::default()),
            };
            verdicts.push(Verdict {
                handler: folder.label(),
                file: file.clone(),
                name: case.name.unwrap_or_else(|| format!("case {}", index + 1)),
                passed: difference.is_empty(),
                difference,
                error: happened.error,
                printed: happened.printed,
            });
        }
    }
    Ok(verdicts)
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { handler, file, name, difference, error, printed, .. } = self;
        let name = name.replace(char::is_control, " ");
        if self.passed {
            return writeln!(f, "ok    {handler}: {name}");
        }
        writeln!(f, "FAIL  {handler}: {name} ({})", file.display())?;
        let blocks = [("   case", difference), ("  error", error), ("printed", printed)];
        let mut blocks = blocks.into_iter().filter(|(_, text)| !text.is_empty());
        blocks.try_for_each(|(label, text)| writeln!(f, "{}", quote(label, text)))
    }
}
