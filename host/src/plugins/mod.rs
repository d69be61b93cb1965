//! The plugins folder: which contexts it has, and which handlers run in each.

mod file;
mod folder;
mod migration_files;
mod plan;
mod registry;
mod watch;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use folder::Folder;
pub use plan::{Plan, Problem};
pub use registry::Registry;
pub use watch::Watch;

use crate::config::{Settings, did_you_mean};

pub const MIGRATIONS: &str = "migrations";

pub struct Listing {
    pub contexts: BTreeSet<String>,
    /// Components that lie outside any context.
    strays: Vec<PathBuf>,
}

impl Listing {
    pub fn read(settings: &Settings) -> Result<Self> {
        let root = &settings.plugins;
        let entries = match visible_entries(root) {
            Err(error)
                if error.kind() == std::io::ErrorKind::NotFound
                    && settings.plugins_are_optional =>
            {
                Ok(Vec::new())
            }
            listed => listed,
        };
        let entries = entries
            .with_context(|| format!("cannot read the plugins folder {}", root.display()))?;
        let (folders, files): (Vec<PathBuf>, _) =
            entries.into_iter().partition(|path| path.is_dir());
        let names = folders.iter().filter_map(|path| path.file_name());
        Ok(Self {
            contexts: names.map(|name| name.to_string_lossy().into_owned()).collect(),
            strays: files.into_iter().filter(|path| is_component(path)).collect(),
        })
    }

    /// The contexts whose folders here hold a component. None is loaded.
    pub fn with_components(settings: &Settings) -> BTreeSet<String> {
        let mut contexts = Self::read(settings).map(|listing| listing.contexts).unwrap_or_default();
        contexts.retain(|name| {
            let entries = visible_entries(&settings.plugins.join(name));
            entries.is_ok_and(|paths| paths.iter().any(|path| is_component(path)))
        });
        contexts
    }

    /// What looks like a slip, and stops nothing.
    pub fn warnings(&self, settings: &Settings) -> Vec<String> {
        let strays = self.strays.iter().map(|path| {
            format!("{} does not run: it belongs in a context's folder", path.display())
        });
        let homeless = settings.configured_contexts().filter(|name| !self.contexts.contains(*name));
        let homeless = homeless.map(|name| {
            format!("[contexts.{name}] has no folder{}", did_you_mean(name, &self.contexts))
        });
        strays.chain(homeless).collect()
    }
}

/// Names that start with a dot are editors' and copiers' drafts, or Kubernetes' `..data`.
pub fn visible_entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn is_component(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("wasm"))
}
