//! Each language's usual formatter, linter and type checker, with warnings denied.

use std::process::Command;

use anyhow::{Result, ensure};
use walkdir::{DirEntry, WalkDir};

use crate::process::{cargo, output, run};
use crate::tools::{npm_program, pip_program};
use crate::{guests, java, otlp};

const DENY: [&str; 4] = ["--locked", "--", "--deny", "warnings"];
const CONSOLE: &str = "host/src/admin/console";
const RUFF: &str = "ruff==0.17.8";

pub fn everything() -> Result<()> {
    run(&mut cargo(["fmt", "--all", "--check"]))?;
    run(cargo(["clippy", "--workspace", "--all-targets"]).args(DENY))?;
    [java::SPRING, java::NEIGHBOURS].into_iter().try_for_each(java::lint)?;
    // A build checks TypeScript's types, and gives the other checkers the wrappers and bindings.
    let binaries = crate::build_host("debug")?;
    run(guests::berth(&binaries)?.arg("build"))?;
    guests::build_languages(&binaries)?;
    [rust, typescript, python, go, c].iter().try_for_each(|language| language())
}

fn rust() -> Result<()> {
    run(cargo(["fmt", "--check"]).current_dir("fuzz"))?;
    run(cargo(["clippy"]).args(DENY).current_dir("fuzz"))?;
    run(Command::new("rustfmt")
        .args(["--check", "--edition=2024"])
        .args(files_in(&["sdk"], &[".rs"])?))?;
    for workspace in handlers("Cargo.toml")?.iter().map(String::as_str).chain([guests::TESTS]) {
        run(cargo(["fmt", "--all", "--check"]).current_dir(workspace))?;
        run(guests::cargo_for_wasm(workspace)?
            .args(["clippy", "--workspace", "--release"])
            .args(DENY))?;
    }
    Ok(())
}

fn typescript() -> Result<()> {
    let sources = [files(&[".ts", ".mjs"])?, files_in(&[CONSOLE], &[".mjs"])?].concat();
    let others = files_in(
        &[CONSOLE, "deploy", "monitoring", "tests/guarantees"],
        &[".html", ".css", ".yml"],
    )?;
    let others = [files(&[".json"])?, others].concat();
    let mut prettier = npm_program("prettier@3.10.3")?;
    run(prettier.args(["--check", "--print-width=100"]).args(&sources).args(others))?;
    run(npm_program("oxlint@1.101.0")?.arg("--deny-warnings").args(sources))
}

fn python() -> Result<()> {
    run(pip_program(RUFF)?.args(["format", "--check"]).args(files(&[".py"])?))?;
    run(pip_program(RUFF)?.arg("check").args(files(&[".py"])?))?;
    handlers("handler.py")?.iter().try_for_each(|handler| {
        let mut mypy = pip_program("mypy==2.5.0")?;
        mypy.args(["--strict", "--cache-dir=.berth/mypy", "handler.py"]).current_dir(handler);
        run(mypy.arg(".berth/sdk/python/berth_exports.py"))
    })
}

fn go() -> Result<()> {
    let unformatted =
        output(Command::new("gofmt").arg("-l").args(files(&[".go"])?).arg(otlp::RECEIVER))?;
    ensure!(unformatted.is_empty(), "gofmt would change {unformatted}");
    // The build runs `go vet`.
    otlp::build()?;
    handlers("go.mod")?.iter().map(String::as_str).chain(["sdk/go"]).try_for_each(|module| {
        let mut vet = Command::new("go");
        run(vet
            .args(["vet", "./..."])
            .env("GOOS", "wasip1")
            .env("GOARCH", "wasm")
            .current_dir(module))
    })
}

fn c() -> Result<()> {
    let mut format = pip_program("clang-format==23.1.8")?;
    run(format.args(["--dry-run", "--Werror"]).args(files(&[".c", ".h"])?))?;
    let bindings = format!("-isystem{}/c/.berth/bindings", guests::LANGUAGES);
    let mut tidy = pip_program("clang-tidy==23.1.8")?;
    tidy.arg("--quiet").args(files(&[".c"])?);
    run(tidy.args(["--", "-std=gnu23", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Isdk/c", &bindings]))
}

/// The files below these folders whose names end so, without what builds leave.
fn files_in(folders: &[&str], endings: &[&str]) -> Result<Vec<String>> {
    let is_source = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !(name.starts_with('.')
            || ["target", "node_modules", "package-lock.json"].contains(&&*name))
    };
    let entries =
        folders.iter().flat_map(|it| WalkDir::new(it).into_iter().filter_entry(is_source));
    let paths = entries.map(|entry| Ok(entry?.path().display().to_string()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.retain(|path| endings.iter().any(|ending| path.ends_with(ending)));
    ensure!(!paths.is_empty(), "no file ends in {endings:?}");
    Ok(paths)
}

fn files(endings: &[&str]) -> Result<Vec<String>> {
    files_in(&["sdk", "plugins", guests::LANGUAGES], endings)
}

/// The folders of the shop's and the conformance suite's handlers that have this file.
fn handlers(file: &str) -> Result<Vec<String>> {
    let found = files_in(&["plugins", guests::LANGUAGES], &[file])?;
    Ok(found.iter().filter_map(|path| Some(path.rsplit_once('/')?.0.to_owned())).collect())
}
