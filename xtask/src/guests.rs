//! Builds handlers, and gets the compilers' parts that a machine may lack: Rust's wasm target, and Zig.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{cargo, is_installed, output, run};
use crate::{cache, tools};

pub const TESTS: &str = "tests/guests";
pub const LANGUAGES: &str = "tests/guests/languages";
const TARGET: &str = "wasm32-wasip2";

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
    let flags = own_sysroot()?.map(|sysroot| format!("--sysroot={}", sysroot.display()));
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

fn rustc(arguments: &[&str]) -> Result<String> {
    output(Command::new("rustc").args(arguments))
}

/// None where rustc has the target, or rustup can add it.
fn own_sysroot() -> Result<Option<PathBuf>> {
    if Path::new(&rustc(&["--print", "target-libdir", "--target", TARGET])?).exists() {
        return Ok(None);
    }
    let version =
        rustc(&["--version"])?.split(' ').nth(1).context("rustc printed no version")?.to_owned();
    if is_installed("micromamba") && is_installed("apt-get") {
        return cache::entry(&format!("{TARGET}-{version}"), |sysroot| {
            build_sysroot(sysroot, &version)
        })
        .map(Some);
    }
    let added = run(Command::new("rustup").args(["target", "add", TARGET]));
    added.map(|()| None).with_context(|| format!("handlers need Rust's {TARGET} target"))
}

/// For machines that reach package registries and not rustup's downloads: compiles the standard
/// library from conda-forge's copy of its source, against Debian's wasi-libc.
fn build_sysroot(sysroot: &Path, version: &str) -> Result<()> {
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
