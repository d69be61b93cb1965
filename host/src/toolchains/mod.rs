//! Handlers' sources: starting one, and turning it into a component with its language's own tools.

mod c;
mod component;
mod files;
mod go;
mod python;
mod rebuild;
mod rust;
mod selection;
mod starter;
mod tool;
mod typescript;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

pub use rebuild::keep_built;
pub use selection::Selection;
pub use starter::{starter_settings, write_starter};

/// In a handler's folder: the wrapper, the WIT, bindings, and what builds leave.
const OWN: &str = ".berth";
pub const CASES: &str = "cases";

#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "ts")]
    Typescript,
    #[value(alias = "py")]
    Python,
    Go,
    C,
}

/// The first of these files that a folder has tells its language.
const MARKERS: [(&str, Language); 6] = [
    ("Cargo.toml", Language::Rust),
    ("go.mod", Language::Go),
    ("handler.ts", Language::Typescript),
    ("handler.js", Language::Typescript),
    ("handler.py", Language::Python),
    ("handler.c", Language::C),
];

fn lacks_marker() -> String {
    format!("it has none of {}", MARKERS.map(|(file, _)| file).join(", "))
}

/// `plugins/CONTEXT/NAME/`: one handler's source, its cases, or both.
pub struct HandlerFolder {
    pub context: String,
    pub name: String,
    pub path: PathBuf,
}

impl HandlerFolder {
    pub fn label(&self) -> String {
        format!("{}/{}", self.context, self.name)
    }

    pub fn component(&self) -> PathBuf {
        self.path.with_added_extension("wasm")
    }

    pub fn language(&self) -> Option<Language> {
        MARKERS.iter().find(|(file, _)| self.path.join(file).is_file()).map(|(_, it)| *it)
    }

    /// A renamed main file would otherwise leave the old component in place, unnoticed.
    pub fn warn_if_unbuildable(&self) {
        if self.language().is_none() && self.sources().next().is_some() {
            tracing::warn!(handler = self.label(), "not built: {}", lacks_marker());
        }
    }

    /// Returns whether the component changed. A host that watches the folder never sees half of it.
    pub fn build(&self) -> Result<bool> {
        let language = self.language().with_context(lacks_marker)?;
        files::write_wrapper(self, language)?;
        // `berth dev` may be building it too.
        let lock = File::create(self.own("lock"))?;
        lock.lock()?;
        let bytes = match language {
            Language::Rust => rust::build(self),
            Language::Typescript => typescript::build(self),
            Language::Python => python::build(self),
            Language::Go => go::build(self),
            Language::C => c::build(self),
        }?;
        if fs::read(self.component()).is_ok_and(|present| present == bytes) {
            return Ok(false);
        }
        let draft = self.path.with_file_name(format!(".{}.draft", self.name));
        let mut file = File::create(&draft)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(draft, self.component())?;
        Ok(true)
    }

    fn own(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path.join(OWN).join(path)
    }

    /// What its author wrote, in a stable order.
    fn sources(&self) -> impl Iterator<Item = DirEntry> {
        let is_own = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let is_made = matches!(&*name, CASES | "node_modules" | "target" | "venv");
            entry.depth() == 0
                || !(name.starts_with('.')
                    || name == "__pycache__"
                    || (entry.depth() == 1 && is_made))
        };
        let walk = WalkDir::new(&self.path).follow_links(true).sort_by_file_name();
        walk.into_iter().filter_entry(is_own).flatten().filter(|entry| entry.file_type().is_file())
    }

    /// Runs a slow step that makes `output`, unless that is there and was made of the same inputs.
    fn remake(
        &self,
        output: &Path,
        inputs: &[impl AsRef<[u8]>],
        step: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let digest = Vec::from_iter(inputs.iter().flat_map(Sha256::digest));
        let stamp = self.own(output.file_name().unwrap_or_default()).with_added_extension("stamp");
        if !(output.exists() && fs::read(&stamp).is_ok_and(|known| known == digest)) {
            fs::write(&stamp, "")?;
            step()?;
            fs::write(stamp, digest)?;
        }
        Ok(())
    }
}
