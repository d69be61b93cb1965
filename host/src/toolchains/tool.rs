//! Running a language's programs, and keeping the ones that berth fetches for it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use tracing::{info, warn};

/// A program that the user installs.
pub struct Tool {
    pub program: &'static str,
    pub advice: &'static str,
}

impl Tool {
    pub fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(self.program);
        command.current_dir(folder).stdin(Stdio::null());
        command
    }

    /// Its warnings are logged.
    pub fn run(&self, command: &mut Command) -> Result<()> {
        self.run_showing(command, |stdout| stdout).map(drop)
    }

    /// Returns its standard output, of which `shown` picks what belongs in an error.
    pub fn run_showing(&self, command: &mut Command, shown: fn(&str) -> &str) -> Result<String> {
        let Self { program, advice } = self;
        let output = command.output().map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("`{program}` is not installed: {advice}"),
            _ => anyhow!("cannot run `{program}`: {error}"),
        })?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        if !output.status.success() {
            bail!("the build failed ({})\n{}{stderr}", output.status, shown(&stdout));
        }
        if !stderr.trim().is_empty() {
            warn!(stderr = &*stderr, "{program} says");
        }
        Ok(stdout.into_owned())
    }
}

/// A folder in the user's cache that all handlers share. It appears only once `fetch` has filled it.
pub fn fetched(packages: &[&str], fetch: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let tools = std::path::absolute(cache.context("neither HOME nor XDG_CACHE_HOME is set")?)?
        .join("berth/tools");
    let name =
        packages.join("+").replace(|c: char| !(c.is_ascii_alphanumeric() || ".+".contains(c)), "_");
    let folder = tools.join(name);
    if !folder.exists() {
        let draft = std::fs::create_dir_all(&tools).and_then(|()| tempfile::tempdir_in(&tools));
        let draft = draft.with_context(|| format!("cannot write to {}", tools.display()))?;
        info!("fetching {}, once", packages.join(" "));
        fetch(draft.path())?;
        // Another build may have been quicker.
        std::fs::rename(draft.path(), &folder)
            .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(folder)
}
