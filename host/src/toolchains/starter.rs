//! What `berth new` writes.

use std::path::Path;

use anyhow::{Result, ensure};
use berth_core::failure::is_identifier;
use berth_core::names;

use super::files::{self, Files, embed};
use super::{CASES, HandlerFolder, Language};
use crate::plugins::MIGRATIONS;

/// The files, of which the first is the one to edit, and what git should ignore beside them.
fn starter(language: Language) -> (Files, &'static str) {
    match language {
        Language::Rust => (embed!("starters/rust": "src/lib.rs" "Cargo.toml" + ".in"), "/target\n"),
        Language::Typescript => (
            embed!("starters/typescript": "handler.ts" "package.json" "tsconfig.json"),
            "/node_modules\n",
        ),
        Language::Python => (
            embed!("starters/python": "handler.py" "pyproject.toml" "requirements.txt"),
            "__pycache__\n",
        ),
        Language::Go => (embed!("starters/go": "handler.go" "go.mod"), ""),
        Language::C => (embed!("starters/c": "handler.c" "compile_flags.txt"), ""),
    }
}

pub fn starter_settings(handler: &HandlerFolder) -> String {
    fill(include_str!("../../sdk/starters/berth.toml"), handler)
}

/// Returns the folder, and the file to edit.
pub fn write_starter(
    plugins: &Path,
    context: &str,
    name: &str,
    language: Language,
) -> Result<(HandlerFolder, &'static str)> {
    for part in [context, name] {
        ensure!(
            is_identifier(part) && !part.contains(':') && part.starts_with(char::is_alphabetic),
            "{part:?} must start with a letter, and have up to 64 letters, digits or `_.-`"
        );
    }
    names::check_group(context)?;
    ensure!(
        name != MIGRATIONS && !name.to_lowercase().ends_with(".wasm"),
        "a handler cannot have the name {name:?}"
    );
    let path = plugins.join(context).join(name);
    let handler = HandlerFolder { context: context.to_owned(), name: name.to_owned(), path };
    for taken in [&handler.path, &handler.component()] {
        ensure!(!taken.exists(), "{} exists already", taken.display());
    }

    let (sources, ignored) = starter(language);
    let cases = format!("{CASES}/orders.json");
    let others =
        [(&*cases, include_str!("../../sdk/starters/cases.json")), (".gitignore", ignored)];
    for (path, text) in sources.iter().chain(&others).filter(|(_, text)| !text.is_empty()) {
        files::write(&handler.path.join(path), fill(text, &handler).as_bytes())?;
    }
    files::write_wrapper(&handler, language)?;
    Ok((handler, sources[0].0))
}

fn fill(template: &str, HandlerFolder { context, name, .. }: &HandlerFolder) -> String {
    // With the context, because crates of one name clash in a shared target folder.
    let package = format!("{context}-{name}").replace('.', "-").to_lowercase();
    template
        .replace("{{context}}", context)
        .replace("{{handler}}", name)
        .replace("{{package}}", &package)
}
