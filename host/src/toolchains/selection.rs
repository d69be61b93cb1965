//! `CONTEXT` or `CONTEXT/HANDLER` on the command line, and the folders that it names.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};

use super::HandlerFolder;
use crate::config::did_you_mean;
use crate::plugins::{MIGRATIONS, visible_entries};

/// Empty is everything.
#[derive(Clone, Default)]
pub struct Selection(String);

impl FromStr for Selection {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.trim_end_matches('/').to_owned()))
    }
}

impl Selection {
    pub fn is_one_handler(&self) -> bool {
        self.0.contains('/')
    }

    pub fn folders(&self, plugins: &Path) -> Result<Vec<HandlerFolder>> {
        let mut all = Vec::new();
        for (context, path) in subfolders(plugins)? {
            let handlers = subfolders(&path)?.into_iter().filter(|(name, _)| name != MIGRATIONS);
            all.extend(handlers.map(|(name, path)| HandlerFolder {
                context: context.clone(),
                name,
                path,
            }));
        }
        let names = Vec::from_iter(all.iter().flat_map(|it| [it.context.clone(), it.label()]));
        if !self.0.is_empty() && !names.contains(&self.0) {
            let hint = did_you_mean(&self.0, names);
            bail!("{} has no handler's folder for {:?}{hint}", plugins.display(), self.0);
        }
        all.retain(|it| self.0.is_empty() || it.context == self.0 || it.label() == self.0);
        Ok(all)
    }
}

fn subfolders(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = visible_entries(folder)
        .with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let named = |path: PathBuf| Some((path.file_name()?.to_str()?.to_owned(), path));
    Ok(entries.into_iter().filter(|path| path.is_dir()).filter_map(named).collect())
}
