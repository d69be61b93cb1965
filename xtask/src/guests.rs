//! Builds handlers, with Rust's wasm target and Zig at hand.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::{cargo, run};
use crate::sysroot::{self, TARGET};
use crate::tools;

pub const TESTS: &str = "tests/guests";
pub const LANGUAGES: &str = "tests/guests/languages";

pub fn cargo_for_wasm(workspace: &str) -> Result<Command> {
    let mut cargo = cargo([]);
    cargo.current_dir(workspace).env("CARGO_BUILD_TARGET", TARGET);
    for_guests(cargo)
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
    for_guests(Command::new(binaries.join("berth")))
}

/// The same for every language.
pub fn berth(binaries: &Path) -> Result<Command> {
    let mut berth = berth_for_rust(binaries)?;
    give_zig(&mut berth)?;
    Ok(berth)
}

/// All guests share a target folder, and so their dependencies.
fn for_guests(mut command: Command) -> Result<Command> {
    give_rust(&mut command)?.env("CARGO_TARGET_DIR", target_folder()?);
    Ok(command)
}

pub fn give_rust(command: &mut Command) -> Result<&mut Command> {
    let flags = sysroot::own()?.map(|sysroot| format!("--sysroot={}", sysroot.display()));
    Ok(command.envs(flags.map(|flags| ("CARGO_TARGET_WASM32_WASIP2_RUSTFLAGS", flags))))
}

pub fn give_zig(command: &mut Command) -> Result<&mut Command> {
    let (zig, path) = (tools::of_pip("ziglang==0.16.0")?, std::env::var_os("PATH"));
    let folders =
        [zig.join("ziglang")].into_iter().chain(path.iter().flat_map(std::env::split_paths));
    Ok(command.env("PATH", std::env::join_paths(folders)?))
}

fn target_folder() -> Result<PathBuf> {
    Ok(crate::target_folder()?.join("guests"))
}
