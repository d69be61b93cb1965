//! A project folder whose groups and topics have names of their own on the shared cluster.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use regex_lite::Regex;
use serde_json::Value;
use tempfile::TempDir;
use toml::Table;

use crate::database::{Database, Engine};
use crate::host::Host;
use crate::{binary, guest, kafka};

/// Short waits, so that tests are quick.
const QUICK: &str = r#"
    kafka.consumer = { "heartbeat.interval.ms" = 200, "session.timeout.ms" = 6000 }
    kafka.reconnect = { initial = "50ms", max = "500ms" }
    topics.partitions = 1
    defaults.retry = { max_attempts = 3, delay = "20ms" }
    defaults.commit.interval = "50ms"
"#;

pub struct Site {
    folder: TempDir,
    pub id: String,
    pub database: Database,
}

pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command, input: &str) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // It may refuse the input before it has read all of it.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            succeeded: output.status.success(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts that the command failed and said this.
    #[track_caller]
    pub fn fails_with(&self, expected: &str) -> &Self {
        let said = format!("{}{}", self.stdout, self.stderr);
        assert!(!self.succeeded && said.contains(expected), "expected {expected:?} in: {said}");
        self
    }
}

impl Site {
    /// See [`Self::configure`].
    pub fn new(settings: &str) -> Self {
        Self::on(Engine::Postgres, settings)
    }

    pub fn on(engine: Engine, settings: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("t").rand_bytes(8).tempdir().unwrap();
        let id = folder.path().file_name().unwrap().display().to_string().to_lowercase();
        let site = Self { database: Database::create(engine, &id, folder.path()), id, folder };
        fs::create_dir(site.path("plugins")).unwrap();
        site.configure(settings);
        site
    }

    /// Writes these settings over the quick ones. `ID` stands for the site's id.
    pub fn configure(&self, settings: &str) {
        self.configure_layers(&[QUICK, settings]);
    }

    pub fn configure_layers(&self, layers: &[&str]) {
        let own = format!(
            "kafka.brokers = '{}'\ntopics.prefix = 'ID.'\nadmin.listen = '127.0.0.1:0'\ndatabase.url = '{}'",
            kafka::brokers(),
            self.database.url
        );
        let mut merged = Table::new();
        for layer in [&*own].iter().chain(layers) {
            // Only as a word: the random name of a temporary folder may have those letters.
            let layer = Regex::new(r"\bID\b").unwrap().replace_all(layer, &self.id);
            merge(&mut merged, layer.parse().unwrap());
        }
        self.put("berth.toml", merged.to_string());
    }

    /// A context's folder, and so its group.
    pub fn context(&self, name: &str) -> String {
        format!("{name}-{}", self.id)
    }

    pub fn topic(&self, name: &str) -> String {
        format!("{}.{name}", self.id)
    }

    pub fn dead_topic(&self, context: &str, topic: &str) -> String {
        format!("{}.{}.dead", self.context(context), self.topic(topic))
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn plugin(&self, context: &str, file: &str) -> PathBuf {
        self.path(format!("plugins/{}/{file}.wasm", self.context(context)))
    }

    /// Writes a file by a rename.
    pub fn put(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let (draft, path) = (self.path("draft"), self.path(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// `identity` is as for [`probe`], and the file takes the handler's name.
    pub fn deploy(&self, context: &str, identity: &str) {
        self.put(self.plugin(context, identity.split(' ').next().unwrap()), probe(identity));
    }

    pub fn create_tables(&self) {
        self.database.execute(&self.berth("outbox schema").ok());
    }

    pub fn migration(&self, context: &str, file: &str, script: &str) {
        self.put(format!("plugins/{}/migrations/{file}", self.context(context)), script);
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(binary("berth"));
        command.args(line.split(' ')).current_dir(self.folder.path());
        command.env_clear().env("XDG_CACHE_HOME", binary("test-cache"));
        command
    }

    pub fn berth(&self, line: &str) -> Output {
        self.berth_with_input(line, "")
    }

    pub fn berth_with_input(&self, line: &str, input: &str) -> Output {
        Output::of(&mut self.command(line), input)
    }

    #[track_caller]
    pub fn publish(&self, events: impl IntoIterator<Item = Value>) {
        self.berth_with_input("publish", &lines(events)).ok();
    }

    /// `berth run`, not yet ready.
    pub fn start(&self) -> Host {
        self.spawn("run")
    }

    pub fn spawn(&self, line: &str) -> Host {
        Host::start(&mut self.command(line))
    }

    #[track_caller]
    pub fn run(&self) -> Host {
        let host = self.start();
        host.await_ready();
        host
    }

    /// Waits until the context has committed the whole topic.
    #[track_caller]
    pub fn await_committed(&self, context: &str, topic: &str) {
        let (group, topic) = (kafka::Group::new(&self.context(context)), self.topic(topic));
        crate::until("lag 0", || {
            let committed = group.committed(&topic);
            !committed.is_empty() && committed == kafka::ends(&topic)
        });
    }

    pub fn committed(&self, context: &str, topic: &str) -> Vec<i64> {
        kafka::Group::new(&self.context(context)).committed(&self.topic(topic))
    }
}

pub fn lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).collect()
}

/// The probe guest as `"NAME VERSION TYPE..."`.
pub fn probe(identity: &str) -> Vec<u8> {
    const BLANK: [u8; 1024] = [b'#'; 1024];
    let mut component = guest("probe");
    let at = component.windows(BLANK.len()).position(|bytes| bytes == BLANK).unwrap();
    component[at..at + BLANK.len()].copy_from_slice(format!("{identity:1024}").as_bytes());
    component
}

fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
