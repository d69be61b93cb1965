//! Programs from PyPI, npm and Debian, kept in the cache.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cache, process};

/// The folder that the package is installed in.
pub fn of_pip(package: &str) -> Result<PathBuf> {
    cache::entry(&package.replace("==", "-"), |folder| {
        eprintln!("Fetching {package} from PyPI");
        let mut pip = Command::new("python3");
        pip.env("PIP_DISABLE_PIP_VERSION_CHECK", "1").env("PIP_ROOT_USER_ACTION", "ignore");
        process::run(pip.args(["-m", "pip", "install", "--quiet", package, "--target"]).arg(folder))
    })
}

/// The program that has its package's name.
pub fn pip_program(package: &str) -> Result<Command> {
    let folder = of_pip(package)?;
    let mut command = Command::new(folder.join("bin").join(name_of(package)));
    command.env("PYTHONPATH", folder);
    Ok(command)
}

pub fn npm_program(package: &str) -> Result<Command> {
    let folder = cache::entry(&package.replace('@', "-"), |folder| {
        eprintln!("Fetching {package} from npm");
        let mut npm = Command::new("npm");
        process::run(npm.args(["install", "--silent", package, "--prefix"]).arg(folder))
    })?;
    Ok(Command::new(folder.join("node_modules/.bin").join(name_of(package))))
}

/// Unpacked, because installing its package would start a Prometheus server.
pub fn promtool() -> Result<PathBuf> {
    if process::is_installed("promtool") {
        return Ok("promtool".into());
    }
    let folder = cache::entry("promtool", |folder| {
        eprintln!("Fetching promtool from Debian");
        let script = "apt-get download -qq prometheus && dpkg --fsys-tarfile prometheus_*.deb \
            | tar -x ./usr/bin/promtool && rm prometheus_*.deb";
        process::run(Command::new("sh").args(["-c", script]).current_dir(folder))
    });
    Ok(folder.context("the tests need Prometheus's promtool on the PATH")?.join("usr/bin/promtool"))
}

fn name_of(package: &str) -> &str {
    package.split(['=', '@']).next().unwrap_or(package)
}
