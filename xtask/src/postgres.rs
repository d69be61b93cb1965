//! The machine's PostgreSQL, as a throw-away cluster on loopback, with TLS, passwords and fsync on.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::process::{self, Running};

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;
const PASSWORD: &str = "loopback-only";
const SETTINGS: [&str; 8] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=300",
    "shared_buffers=512MB",
    "max_wal_size=4GB",
    "ssl=on",
    // For the benchmark: Debezium reads the log, and latency is from commit to commit.
    "wal_level=logical",
    "track_commit_timestamp=on",
];

pub struct Postgres {
    server: Running,
    command: Command,
    folder: TempDir,
    port: u16,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let (programs, folder) =
            (programs()?, tempfile::Builder::new().prefix("berth-postgres-").tempdir()?);
        fs::write(folder.path().join("password"), PASSWORD)?;
        let user = geteuid().is_root().then_some(NOBODY);
        std::os::unix::fs::chown(folder.path(), user, user)?;
        let tool = |program: PathBuf| {
            let mut command = Command::new(program);
            user.map(|user| command.uid(user).gid(user));
            command.current_dir(folder.path());
            command
        };
        let options = [
            "--username=berth",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ];
        process::output(tool(programs.join("initdb")).args(options).arg("data"))?;
        let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost";
        process::output(
            tool("openssl".into())
                .args(request.split(' '))
                .args(["-keyout", "data/server.key", "-out", "data/server.crt"])
                .stderr(Stdio::null()),
        )?;

        let port = crate::ports::free()?.port();
        eprintln!("Starting PostgreSQL on 127.0.0.1:{port}");
        let mut command = tool(programs.join("postgres"));
        command
            .args(["-D", "data", "-p", &port.to_string()])
            .args(SETTINGS.map(|setting| format!("--{setting}")));
        let server = serve(&mut command, folder.path())?;
        Ok(Self { server, command, folder, port })
    }

    /// SIGINT is a clean shutdown. After SIGQUIT, the next start recovers as from a crash.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        self.server.end_with(signal).map(drop)
    }

    /// With the same data and port.
    pub fn start_again(&mut self) -> Result<()> {
        self.server = serve(&mut self.command, self.folder.path())?;
        Ok(())
    }

    pub fn variables(&self) -> [(&'static str, String); 2] {
        [
            (
                "BERTH_TEST_DATABASE",
                format!("postgres://berth:{PASSWORD}@127.0.0.1:{}/postgres", self.port),
            ),
            (
                "BERTH_TEST_DATABASE_CA",
                self.folder.path().join("data/server.crt").display().to_string(),
            ),
        ]
    }
}

impl Drop for Postgres {
    /// A killed server would leave its shared memory behind.
    fn drop(&mut self) {
        let _ = self.server.end_with(Signal::QUIT);
    }
}

fn serve(postgres: &mut Command, folder: &Path) -> Result<Running> {
    let log = folder.join("log");
    let mut server = Running::start(postgres.stderr(fs::File::create(&log)?))?;
    server.await_line(&log, "ready to accept connections").context("PostgreSQL did not start")?;
    Ok(server)
}

/// Debian keeps them off the PATH.
fn programs() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let debian =
        (14..30).rev().map(|version| PathBuf::from(format!("/usr/lib/postgresql/{version}/bin")));
    let found =
        std::env::split_paths(&path).chain(debian).find(|folder| folder.join("initdb").exists());
    found
        .context("PostgreSQL 14 or later is not installed; the README says what each command needs")
}
