//! `berth test`

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;
use tracing::{info, warn};

use super::output::{self, Format, plural};
use crate::cases::{self, Verdict};
use crate::config::{DatabaseUrl, Source};
use crate::toolchains::Selection;
use crate::wasm::Runtime;

#[derive(clap::Args)]
pub struct Arguments {
    /// Without one, every handler that has cases
    #[arg(value_name = "CONTEXT[/HANDLER]")]
    selection: Option<Selection>,
    /// Test the .wasm files as they are
    #[arg(long)]
    no_build: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    cases: Vec<Verdict>,
    /// What kept a handler's cases from running.
    errors: Vec<String>,
}

pub async fn execute(source: Source, arguments: Arguments) -> Result<()> {
    let (runtime, mut report) = (Runtime::new()?, Report::default());
    if let Some(url) = &source.database {
        info!(database = url.label(), "each case runs in a transaction that is rolled back");
    }
    // The file's databases may be production's.
    let source = Source { skips_unset_variables: true, is_only_database: true, ..source };
    let selection = arguments.selection.unwrap_or_default();
    for handler in selection.folders(&source.load()?.plugins)? {
        let (label, files) = (handler.label(), cases::files(&handler)?);
        let builds = handler.language().is_some() && !arguments.no_build;
        if !arguments.no_build {
            handler.warn_if_unbuildable();
        }
        if files.is_empty() {
            warn!(handler = label, "it has no cases/*.json");
        } else if builds && super::build::build(&handler).is_none() {
            report.errors.push(format!("{label}: it could not be built"));
        } else {
            let _spinner = output::spinner(format!("testing {label}"));
            let scratch = tempfile::tempdir()?;
            let own = DatabaseUrl::Sqlite(scratch.path().join("test.sqlite"));
            let database = source.database.clone().or(Some(own));
            let settings = Source { database, ..source.clone() }.load()?;
            match cases::run(&handler, &files, &settings, &runtime, source.database.is_none()).await
            {
                Ok(verdicts) => report.cases.extend(verdicts),
                Err(error) => report.errors.push(format!("{label}: {error:#}")),
            }
        }
    }
    arguments.format.print(&report)?;
    ensure!(report.errors.is_empty(), "could not test {}", plural(report.errors.len(), "handler"));
    ensure!(report.failed() == 0, "{} failed", plural(report.failed(), "case"));
    ensure!(!report.cases.is_empty(), "there are no cases to run");
    Ok(())
}

impl Report {
    fn failed(&self) -> usize {
        self.cases.iter().filter(|case| !case.passed).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cases.iter().try_for_each(|case| case.fmt(f))?;
        self.errors.iter().try_for_each(|error| writeln!(f, "error: {error}"))?;
        writeln!(f, "{} passed, {} failed", self.cases.len() - self.failed(), self.failed())
    }
}
