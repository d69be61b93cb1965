//! A Rust that builds for wasm, on a machine whose own lacks that target.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache;
use crate::process::{cargo, is_installed, output, path_with, run};

pub const TARGET: &str = "wasm32-wasip2";
/// A standard library builds only with its own compiler, and conda-forge has the source of none newer.
const CONDA_VERSION: &str = "1.96.0";

/// The folder of its programs. None where rustc has the target, or rustup can add it.
pub fn own() -> Result<Option<PathBuf>> {
    let rustc = |arguments: &[&str]| output(Command::new("rustc").args(arguments));
    if Path::new(&rustc(&["--print", "target-libdir", "--target", TARGET])?).exists() {
        return Ok(None);
    }
    if is_installed("micromamba") && is_installed("apt-get") {
        let entry = cache::entry(&format!("rust-{CONDA_VERSION}-{TARGET}"), |folder| {
            install(&folder.join("rust"), &rustc(&["--print", "host-tuple"])?)
        })?;
        return Ok(Some(entry.join("rust/bin")));
    }
    let added = run(Command::new("rustup").args(["target", "add", TARGET]));
    added.map(|()| None).with_context(|| format!("handlers need Rust's {TARGET} target"))
}

/// For machines that reach package registries and not rustup's downloads: takes conda-forge's Rust,
/// and compiles its standard library against Debian's wasi-libc.
fn install(rust: &Path, host: &str) -> Result<()> {
    eprintln!("Fetching Rust {CONDA_VERSION}, and building its standard library for {TARGET}");
    let work = tempfile::tempdir_in(cache::folder()?)?;
    let tool = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(work.path());
        command
    };
    let packages = ["rust", "rust-src", &format!("rust-std-{host}")];
    run(tool("micromamba")
        .args(["create", "-yq", "--no-deps", "-c", "conda-forge", "-p"])
        .arg(rust)
        .args(packages.map(|package| format!("{package}={CONDA_VERSION}"))))?;
    run(tool("apt-get").args(["download", "-qq", "wasi-libc"]))
        .context("`apt-get update` may be needed first")?;
    let package = files_of(work.path(), "deb")?.pop().context("apt-get left no package")?;
    run(tool("dpkg").arg("--extract").arg(package).arg("libc"))?;

    let libraries = rust.join("lib/rustlib").join(TARGET).join("lib");
    fs::create_dir_all(libraries.join("self-contained"))?;
    for file in ["libc.a", "crt1-command.o", "crt1-reactor.o"] {
        fs::copy(
            work.path().join("libc/usr/lib/wasm32-wasi").join(file),
            libraries.join("self-contained").join(file),
        )?;
    }

    fs::write(work.path().join("lib.rs"), "")?;
    fs::write(
        work.path().join("Cargo.toml"),
        "[package]\nname = 'empty'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n",
    )?;
    let mut build = cargo([
        "build",
        "--quiet",
        "--release",
        "--target-dir=out",
        "-Zbuild-std=std,panic_abort",
        "--target",
        TARGET,
    ]);
    run(build
        .current_dir(work.path())
        .env("PATH", path_with([rust.join("bin")])?)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", "-Cembed-bitcode=yes"))?;
    let built = files_of(&work.path().join("out").join(TARGET).join("release/deps"), "rlib")?;
    ensure!(!built.is_empty(), "cargo built no standard library");
    for library in built {
        fs::copy(&library, libraries.join(library.file_name().unwrap_or_default()))?;
    }
    Ok(())
}

fn files_of(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    Ok(paths)
}
