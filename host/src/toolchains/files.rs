//! The wrappers of `sdk/`, which the binary carries, so that a handler always has the ones that fit it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::{HandlerFolder, Language};

/// Pairs of a path and its text.
pub type Files = &'static [(&'static str, &'static str)];

/// Reads through the link `host/sdk`, which `cargo package` follows. It leaves out any folder that has a
/// `Cargo.toml`, so a file may be kept with an ending that it loses here.
macro_rules! embed {
    ($folder:literal: $($file:literal $(+ $ending:literal)?)+) => {
        &[$(($file, include_str!(concat!("../../sdk/", $folder, "/", $file $(, $ending)?)))),+]
    };
}
pub(super) use embed;

pub const WIT: &str = include_str!("../../wit/handler.wit");

fn wrapper(language: Language) -> (&'static str, Files) {
    match language {
        Language::Rust => (
            "rust",
            embed!("rust": "Cargo.toml" + ".in" "src/failure.rs" "src/http.rs" "src/lib.rs" "src/outbox.rs" "src/sql.rs"),
        ),
        Language::Typescript => (
            "typescript",
            embed!("typescript": "bundle.mjs" "event.ts" "exports.ts" "failure.ts" "index.ts"
            "json.ts" "outbox.ts" "sql.ts" "tsconfig.base.json" "unfinished.ts"),
        ),
        Language::Python => (
            "python",
            embed!("python": "berth_archive.py" "berth_exports.py" "berth/__init__.py" "berth/_event.py"
            "berth/_failure.py" "berth/_json.py" "berth/_outbox.py" "berth/http.py" "berth/py.typed" "berth/sql.py"),
        ),
        Language::Go => (
            "go",
            embed!("go": "delivery.go" "failure.go" "go.mod" "handler.go" "http.go" "imports.s" "memory.go"
            "outbox.go" "sql.go" "web/web.go"),
        ),
        Language::C => (
            "c",
            embed!("c": "berth.h" "exports.c" "host.c" "internal.h" "json.c" "memory.c" "sql.c"),
        ),
    }
}

/// Everything of berth's that goes into a component.
pub fn wrapper_texts(language: Language) -> impl Iterator<Item = &'static str> {
    wrapper(language).1.iter().map(|(_, text)| *text).chain([WIT])
}

pub fn write_wrapper(handler: &HandlerFolder, language: Language) -> Result<()> {
    let (name, files) = wrapper(language);
    let folder = handler.own("sdk").join(name);
    write(&handler.own(".gitignore"), b"*\n")?;
    write(&handler.own("wit/handler.wit"), WIT.as_bytes())?;
    files.iter().try_for_each(|(path, text)| write(&folder.join(path), text.as_bytes()))
}

/// Leaves a file alone that has this content, because compilers go by its time.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(path, content))
        .with_context(|| format!("cannot write {}", path.display()))
}
