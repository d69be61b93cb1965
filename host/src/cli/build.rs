//! `berth build`

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::output::{self, Format, plural};
use crate::config::Source;
use crate::toolchains::{HandlerFolder, Selection};

#[derive(clap::Args)]
pub struct Arguments {
    /// Without one, every handler that has a source
    #[arg(value_name = "CONTEXT[/HANDLER]")]
    selection: Option<Selection>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report(Vec<Built>);

#[derive(Serialize)]
struct Built {
    handler: String,
    file: PathBuf,
    changed: bool,
}

pub fn execute(source: Source, arguments: Arguments) -> Result<()> {
    let settings = Source { skips_unset_variables: true, ..source }.load()?;
    let selection = arguments.selection.unwrap_or_default();
    let mut handlers = selection.folders(&settings.plugins)?;
    handlers.iter().for_each(HandlerFolder::warn_if_unbuildable);
    handlers.retain(|handler| handler.language().is_some() || selection.is_one_handler());
    ensure!(!handlers.is_empty(), "no handler has a source here; `berth new` writes one");
    let built = handlers.iter().filter_map(|handler| {
        Some(Built {
            changed: build(handler)?,
            handler: handler.label(),
            file: handler.component(),
        })
    });
    let report = Report(built.collect());
    arguments.format.print(&report)?;
    let failed = handlers.len() - report.0.len();
    ensure!(failed == 0, "could not build {}", plural(failed, "handler"));
    Ok(())
}

/// Whether the component changed. None after a failure, which is reported.
pub fn build(handler: &HandlerFolder) -> Option<bool> {
    let build = || {
        let _spinner = output::spinner(format!("building {}", handler.label()));
        handler.build()
    };
    let report = |error: &anyhow::Error| {
        output::remark(format!("{}: {error:#}", handler.label()).trim_end());
    };
    build().inspect_err(report).ok()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|Built { file, changed, .. }| {
            writeln!(f, "{} {}", if *changed { "built" } else { "unchanged" }, file.display())
        })
    }
}
