//! The OpenTelemetry Collector's receiver, which the tests send traces to.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{cache, process};

pub const RECEIVER: &str = "tests/peers/otlp";

/// The program. It is vetted here, since `go vet` alone would compile the Collector on every lint.
pub fn build() -> Result<PathBuf> {
    let files = ["main.go", "go.mod", "go.sum"].map(|file| Path::new(RECEIVER).join(file));
    let go = |task: &str| {
        let mut go = Command::new("go");
        go.arg(task).current_dir(RECEIVER).env("CGO_ENABLED", "0");
        go
    };
    let folder = cache::entry(&cache::name_for("otlp", files)?, |folder| {
        eprintln!("Building {RECEIVER} with modules from the Go proxy");
        process::run(go("build").args(["-buildvcs=false", "-o"]).arg(folder.join("receiver")))?;
        process::run(&mut go("vet"))
    })?;
    Ok(folder.join("receiver"))
}
