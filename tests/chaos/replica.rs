//! One berth host through all its lives, with a folder and a network of its own.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use berth_tests::host::Host;
use berth_tests::proxy::Proxy;
use berth_tests::site::{Site, probe};

use crate::chain::{self, CONTEXTS, Stage};

/// Each is compiled once, so that reloads leave the cores to the events.
const VERSIONS: usize = 2;
const SETTINGS: &str = r#"
    kafka.publish_timeout = "8s"
    kafka.reconnect = { initial = "100ms", max = "2s" }
    kafka.properties = { "topic.metadata.refresh.interval.ms" = 3000, "reconnect.backoff.max.ms" = 2000 }
    defaults = { sql = true, timeout = "5s", retry.delay = "30ms", commit.interval = "200ms" }
"#;

pub struct Replica<'a> {
    pub index: usize,
    pub to_kafka: Proxy,
    pub to_database: Proxy,
    /// Whoever holds it keeps the host from being replaced.
    pub host: Mutex<Host>,
    pub pid: AtomicU32,
    /// Has the logs of the lives that have ended.
    pub log: PathBuf,
    version: AtomicUsize,
    site: &'a Site,
}

impl<'a> Replica<'a> {
    /// `settings` are the round's.
    pub fn start(site: &'a Site, index: usize, settings: &str, log: PathBuf) -> Self {
        let (to_kafka, to_database) = (Proxy::start(), Proxy::to_database());
        let network = format!(
            "kafka.brokers = '{}'\ndatabase.url = '{}'",
            to_kafka.address,
            site.database.url_through(&to_database.address)
        );
        site.configure_layers(&[SETTINGS, settings, &network]);
        site.put(settings_file(index), fs::read(site.path("berth.toml")).unwrap());
        deploy(site, index, 0);
        let host = run(site, index);
        let (pid, version) = (host.pid().into(), 0.into());
        Self { index, to_kafka, to_database, host: host.into(), pid, log, version, site }
    }

    /// In place of one that has ended.
    pub fn start_again(&self, host: &mut Host) {
        self.keep_log(host);
        *host = run(self.site, self.index);
        self.pid.store(host.pid(), Ordering::Relaxed);
    }

    pub fn keep_log(&self, host: &Host) {
        let mut file = fs::File::options().create(true).append(true).open(&self.log).unwrap();
        writeln!(file, "{}", host.lines_with("").join("\n")).unwrap();
    }

    /// As far as it knows.
    pub fn is_relay(&self) -> bool {
        let changes = self.host.lock().unwrap().lines_with("relays the outbox");
        changes.last().is_some_and(|line| line.contains("this host"))
    }

    pub fn deploy_next_version(&self) {
        deploy(self.site, self.index, self.version.fetch_add(1, Ordering::Relaxed) + 1);
    }

    pub fn plugin(&self, stage: &Stage, handler: &str) -> PathBuf {
        plugin(self.site, self.index, stage, handler)
    }

    pub fn settings_file(&self) -> PathBuf {
        self.site.path(settings_file(self.index))
    }

    /// An edit that applies live.
    pub fn set_batch(&self, batch: i64) {
        let text = fs::read_to_string(self.settings_file()).unwrap();
        let mut settings: toml::Table = text.parse().unwrap();
        settings["defaults"].as_table_mut().unwrap().insert("batch".into(), batch.into());
        self.site.put(self.settings_file(), settings.to_string());
    }

    /// Whether it is ready, with the files that it was last given.
    pub fn is_up_to_date(&self) -> bool {
        let host = self.host.lock().unwrap();
        let statuses = CONTEXTS.map(|context| host.status(&self.site.context(context)));
        let runs_its_file = |(stage, handler)| {
            let hash = openssl::sha::sha256(&fs::read(self.plugin(stage, handler)).unwrap());
            let hex = String::from_iter(hash.map(|byte| format!("{byte:02x}")));
            statuses.iter().any(|status| status["handlers"][handler] == format!("sha256:{hex}"))
        };
        host.is_ready() && chain::handlers().all(runs_its_file)
    }
}

fn settings_file(index: usize) -> String {
    format!("host-{index}/berth.toml")
}

fn plugin(site: &Site, index: usize, stage: &Stage, handler: &str) -> PathBuf {
    site.path(format!("host-{index}/plugins/{}/{handler}.wasm", site.context(stage.context)))
}

fn deploy(site: &Site, index: usize, version: usize) {
    for (stage, handler) in chain::handlers() {
        let identity = format!("{handler} {} {}", version % VERSIONS, stage.topic);
        site.put(plugin(site, index, stage, handler), probe(&identity));
    }
}

/// Returns once it has read its settings and listens for signals.
fn run(site: &Site, index: usize) -> Host {
    let host = site.spawn(&format!("run --config {}", settings_file(index)));
    host.await_line(" admin=");
    host
}
