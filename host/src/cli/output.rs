//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub use crate::status::plural;

#[derive(clap::Args)]
pub struct Format {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn print(&self, result: &(impl Display + Serialize)) -> Result<()> {
        print(&if self.json { serde_json::to_string(result)? + "\n" } else { result.to_string() })
    }
}

pub fn print(text: &str) -> Result<()> {
    goes_on(std::io::stdout().write_all(text.as_bytes())).map(drop)
}

/// A closed pipe is no failure: the reader has seen enough.
pub fn goes_on(written: std::io::Result<()>) -> Result<ControlFlow<()>> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        written => Ok(written.map(ControlFlow::Continue)?),
    }
}

/// For the person, and no part of the result.
pub fn remark(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Drawn only on a terminal.
pub fn progress(template: &str) -> Result<ProgressBar> {
    Ok(ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}

/// For work whose length is unknown. It turns until it is dropped.
pub fn spinner(work: String) -> ProgressBar {
    let spinner = progress("{spinner} {msg} ({elapsed})").expect("a valid template");
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner.with_message(work)
}
