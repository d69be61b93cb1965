//! Rust makes components by itself.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::HandlerFolder;
use super::tool::Tool;

const CARGO: Tool = Tool { program: "cargo", advice: "get Rust from https://rustup.rs" };

/// Those of cargo's messages that name a built file.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

pub fn build(handler: &HandlerFolder) -> Result<Vec<u8>> {
    let mut cargo = CARGO.command(&handler.path);
    cargo.args(["build", "--quiet", "--release", "--lib", "--target=wasm32-wasip2"]);
    cargo.arg("--message-format=json-render-diagnostics");
    let messages = match CARGO.run_showing(&mut cargo, |_| "") {
        Err(error) if error.to_string().contains("target may not be installed") => {
            bail!("Rust's wasm target is not installed: run `rustup target add wasm32-wasip2`")
        }
        ran => ran?,
    };
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let component = artifacts
        .flat_map(|artifact| artifact.filenames)
        .rfind(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context("cargo made no .wasm: Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]")?;
    Ok(std::fs::read(component)?)
}
