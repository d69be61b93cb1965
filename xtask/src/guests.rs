//! Builds handlers, with Rust's wasm target and Zig at hand.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::guest_rust::{self, TARGET};
use crate::process::{cargo, path_with, run};
use crate::tools;

pub const TESTS: &str = "tests/guests";
pub const LANGUAGES: &str = "tests/guests/languages";

pub fn cargo_for_wasm(workspace: &str) -> Result<Command> {
    let mut cargo = cargo([]);
    cargo.current_dir(workspace).env("CARGO_BUILD_TARGET", TARGET);
    for_guests(cargo, rust_path()?)
}

/// Returns the folder of the components.
pub fn build_tests() -> Result<PathBuf> {
    run(cargo_for_wasm(TESTS)?.args(["build", "--release"]))?;
    Ok(target_folder()?.join(TARGET).join("release"))
}

/// Likewise.
pub fn build_languages(binaries: &Path) -> Result<PathBuf> {
    run(berth(binaries)?.args(["build", "--plugins", TESTS, "languages"]))?;
    Ok(std::path::absolute(LANGUAGES)?)
}

/// `berth`, able to build Rust.
pub fn berth_for_rust(binaries: &Path) -> Result<Command> {
    for_guests(Command::new(binaries.join("berth")), rust_path()?)
}

/// The same for every language.
pub fn berth(binaries: &Path) -> Result<Command> {
    for_guests(Command::new(binaries.join("berth")), path()?)
}

/// All guests share a target folder, and so their dependencies.
fn for_guests(mut command: Command, path: OsString) -> Result<Command> {
    command.env("PATH", path).env("CARGO_TARGET_DIR", target_folder()?);
    Ok(command)
}

fn rust_path() -> Result<OsString> {
    path_with(guest_rust::own()?)
}

/// A PATH on which berth finds every language's tools.
pub fn path() -> Result<OsString> {
    let zig = tools::of_pip("ziglang==0.17.1")?.join("ziglang");
    path_with(guest_rust::own()?.into_iter().chain([zig]))
}

fn target_folder() -> Result<PathBuf> {
    Ok(crate::target_folder()?.join("guests"))
}
