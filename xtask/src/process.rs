//! Child processes, none of which outlives xtask.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};

static CHILDREN: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A signal ends the children. xtask then fails as for any child that ended, and cleans up.
pub fn forward_signals() -> Result<()> {
    Ok(ctrlc::set_handler(|| {
        INTERRUPTED.store(true, Ordering::Relaxed);
        for child in CHILDREN.lock().expect("no holder panics").iter() {
            let _ = kill_process(*child, Signal::TERM);
        }
    })?)
}

pub fn was_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Killed when dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        ensure!(!was_interrupted(), "interrupted");
        let program = command.get_program().display().to_string();
        let child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                anyhow!("`{program}` is not installed; the README says what each command needs")
            }
            _ => anyhow!("cannot run `{program}`: {error}"),
        })?;
        CHILDREN.lock().expect("no holder panics").push(Pid::from_child(&child));
        Ok(Self(child))
    }

    pub fn end_with(&mut self, signal: Signal) -> Result<ExitStatus> {
        if self.0.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.0), signal)?;
        }
        Ok(self.0.wait()?)
    }

    /// Waits until a server says in its log that it is up. The error is the log.
    pub fn await_line(&mut self, log: &Path, text: &str) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(300);
        loop {
            let said = std::fs::read_to_string(log).unwrap_or_default();
            if said.contains(text) {
                return Ok(());
            }
            ensure!(self.0.try_wait()?.is_none() && Instant::now() < deadline, said);
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        CHILDREN
            .lock()
            .expect("no holder panics")
            .retain(|child| *child != Pid::from_child(&self.0));
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn run(command: &mut Command) -> Result<()> {
    finish(command).map(drop)
}

fn finish(command: &mut Command) -> Result<String> {
    let mut running = Running::start(command)?;
    let stdout = running.0.stdout.take().map(std::io::read_to_string).transpose()?;
    let status = running.0.wait()?;
    let stdout = stdout.unwrap_or_default();
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
    ensure!(status.success(), "`{line}` failed ({status})\n{stdout}");
    Ok(stdout)
}

/// What the command printed, trimmed.
pub fn output(command: &mut Command) -> Result<String> {
    Ok(finish(command.stdout(Stdio::piped()))?.trim().to_owned())
}

pub fn is_installed(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}

/// Without what `cargo run` told xtask about its own package: build scripts that watch those
/// variables would run again whenever cargo is started the other way.
pub fn cargo<const N: usize>(arguments: [&str; N]) -> Command {
    let mut cargo = Command::new("cargo");
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            cargo.env_remove(name);
        }
    }
    cargo.args(arguments);
    cargo
}

/// A PATH that has these folders first.
pub fn path_with(folders: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    Ok(std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&path)))?)
}
