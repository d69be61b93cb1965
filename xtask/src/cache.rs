//! Downloads and toolchains, kept outside the checkout.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn folder() -> Result<PathBuf> {
    let own =
        std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = own
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("no home folder")?
        .join("berth");
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// The entry's folder. It appears only once `fill` has succeeded, so an interrupted run leaves no half.
pub fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let entry = folder()?.join(name);
    if !entry.exists() {
        let draft = tempfile::tempdir_in(folder()?)?;
        fill(draft.path())?;
        // Another xtask may have been quicker.
        std::fs::rename(draft.path(), &entry)
            .or_else(|error| if entry.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(entry)
}

/// An entry's name that changes with the files that it is built from.
pub fn name_for(name: &str, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<String> {
    let mut contents = DefaultHasher::new();
    for file in files {
        std::fs::read(file)?.hash(&mut contents);
    }
    Ok(format!("{name}-{:x}", contents.finish()))
}
