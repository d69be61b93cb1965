//! Rust's wasm target, on a machine that lacks it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache;
use crate::process::{cargo, is_installed, output, run};

pub const TARGET: &str = "wasm32-wasip2";

fn rustc(arguments: &[&str]) -> Result<String> {
    output(Command::new("rustc").args(arguments))
}

/// None where rustc has the target, or rustup can add it.
pub fn own() -> Result<Option<PathBuf>> {
    if Path::new(&rustc(&["--print", "target-libdir", "--target", TARGET])?).exists() {
        return Ok(None);
    }
    let version =
        rustc(&["--version"])?.split(' ').nth(1).context("rustc printed no version")?.to_owned();
    if is_installed("micromamba") && is_installed("apt-get") {
        return cache::entry(&format!("{TARGET}-{version}"), |sysroot| build(sysroot, &version))
            .map(Some);
    }
    let added = run(Command::new("rustup").args(["target", "add", TARGET]));
    added.map(|()| None).with_context(|| format!("handlers need Rust's {TARGET} target"))
}

/// For machines that reach package registries and not rustup's downloads: compiles the standard
/// library from conda-forge's copy of its source, against Debian's wasi-libc.
fn build(sysroot: &Path, version: &str) -> Result<()> {
    eprintln!("Building Rust's standard library for {TARGET}");
    let work = tempfile::tempdir_in(cache::folder()?)?;
    let tool = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(work.path());
        command
    };
    run(tool("micromamba")
        .args(["create", "-yq", "--no-deps", "-c", "conda-forge", "-p", "./source"])
        .arg(format!("rust-src={version}")))?;
    run(tool("apt-get").args(["download", "-qq", "wasi-libc"]))
        .context("`apt-get update` may be needed first")?;
    let package = files_of(work.path(), "deb")?.pop().context("apt-get left no package")?;
    run(tool("dpkg").arg("--extract").arg(package).arg("libc"))?;

    // rustc looks for its linker under the sysroot too.
    let host = Path::new("lib/rustlib").join(rustc(&["--print", "host-tuple"])?);
    let libraries = sysroot.join("lib/rustlib").join(TARGET).join("lib");
    fs::create_dir_all(libraries.join("self-contained"))?;
    std::os::unix::fs::symlink(
        Path::new(&rustc(&["--print", "sysroot"])?).join(&host),
        sysroot.join(&host),
    )?;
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
    build
        .current_dir(work.path())
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", "-Cembed-bitcode=yes");
    run(build.env(
        "__CARGO_TESTS_ONLY_SRC_ROOT",
        work.path().join("source/lib/rustlib/src/rust/library"),
    ))?;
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
