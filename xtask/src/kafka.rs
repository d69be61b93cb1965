//! Real Apache Kafka brokers from Maven Central, on loopback, with throw-away data.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::process::{self, Running};
use crate::{cache, java, ports};

const PROPERTIES: &str = include_str!("../kafka/server.properties");
const CLUSTER_ID: &str = "YmVydGgtdGVzdC1rYWZrYQ";
const FAST: &[&str] = &["-Xmx1g"];
/// Starts sooner and leaves the cores to others, at the cost of peak speed.
const FRUGAL: &[&str] = &["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

pub struct Setup<'a> {
    /// One broker is its own controller. More share a separate one, so that any of them may die.
    pub brokers: usize,
    /// For the first broker. Any free port is taken if this is in use.
    pub preferred_port: Option<u16>,
    /// Beside `PLAINTEXT`, as name and security protocol.
    pub listeners: &'a [(&'a str, &'a str)],
    /// Lines that override `server.properties`.
    pub properties: &'a str,
    /// For `kafka-storage format`, such as `--add-scram`.
    pub format_arguments: &'a [&'a str],
    pub is_frugal: bool,
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self {
            brokers: 1,
            preferred_port: None,
            listeners: &[],
            properties: "",
            format_arguments: &[],
            is_frugal: true,
        }
    }
}

pub struct Kafka {
    /// The `PLAINTEXT` addresses.
    pub brokers: String,
    /// By node id. A separate controller is the last.
    pub nodes: Vec<Node>,
}

pub struct Node {
    server: Option<Running>,
    folder: TempDir,
    addresses: HashMap<String, String>,
    jars: PathBuf,
    java_options: &'static [&'static str],
}

impl Kafka {
    /// One broker at full speed.
    pub fn start(preferred_port: Option<u16>) -> Result<Self> {
        Self::start_with(&Setup { preferred_port, is_frugal: false, ..Setup::default() })
    }

    pub fn start_with(setup: &Setup) -> Result<Self> {
        let jars = java::build(&project()?)?;
        let controller = if setup.brokers == 1 { 0 } else { setup.brokers };
        let of_brokers = [&[("PLAINTEXT", "PLAINTEXT")], setup.listeners].concat();
        let (mut nodes, mut preferred) = (vec![], setup.preferred_port.and_then(ports::if_free));
        for id in 0..=controller {
            let names = of_brokers.iter().map(|(name, _)| *name).filter(|_| id < setup.brokers);
            let mut addresses = HashMap::new();
            for name in names.chain((id == controller).then_some("CONTROLLER")) {
                let address = preferred.take().map_or_else(ports::free, Ok)?;
                addresses.insert(name.to_owned(), address.to_string());
            }
            let folder =
                tempfile::Builder::new().prefix("kafka-data-").tempdir_in(cache::folder()?)?;
            let java_options = if setup.is_frugal { FRUGAL } else { FAST };
            nodes.push(Node { server: None, folder, addresses, jars: jars.clone(), java_options });
        }
        let brokers = list(nodes[..setup.brokers].iter().map(|node| node.address("PLAINTEXT")));
        eprintln!("Starting Kafka on {brokers}");

        let protocols = list(of_brokers.iter().map(|(name, kind)| format!("{name}:{kind}")));
        let voter = nodes[controller].address("CONTROLLER");
        for (id, node) in nodes.iter().enumerate() {
            let roles = [(id < setup.brokers, "broker"), (id == controller, "controller")];
            let roles = list(roles.iter().filter(|(has, _)| *has).map(|(_, role)| role));
            let listeners = list(node.addresses.iter().map(|(name, at)| format!("{name}://{at}")));
            let properties = format!(
                "{PROPERTIES}node.id={id}\nprocess.roles={roles}\nlisteners={listeners}\n\
                 listener.security.protocol.map={protocols},CONTROLLER:PLAINTEXT\n\
                 controller.quorum.voters={controller}@{voter}\n{}\n",
                setup.properties
            );
            fs::write(node.folder.path().join("server.properties"), properties)?;
            let mut format = node.java("kafka.tools.StorageTool");
            format.args(["format", "-t", CLUSTER_ID, "-c", "server.properties"]);
            process::output(format.args(setup.format_arguments))?;
        }
        nodes.iter_mut().try_for_each(Node::start)?;
        nodes.iter_mut().try_for_each(Node::await_up)?;
        Ok(Self { brokers, nodes })
    }

    pub fn wait(mut self) -> Result<()> {
        let node = &mut self.nodes[0];
        let status = node.server()?.0.wait()?;
        let log = fs::read_to_string(node.log()).unwrap_or_default();
        ensure!(process::was_interrupted(), "Kafka ended ({status}):\n{log}");
        Ok(())
    }
}

impl Node {
    pub fn address(&self, listener: &str) -> &str {
        &self.addresses[listener]
    }

    /// With SIGKILL. Its data and its ports stay.
    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn start(&mut self) -> Result<()> {
        fs::write(self.log(), "")?;
        let stdout = fs::File::create(self.folder.path().join("stdout"))?;
        let mut java = self.java("kafka.Kafka");
        self.server = Some(Running::start(java.arg("server.properties").stdout(stdout))?);
        Ok(())
    }

    pub fn await_up(&mut self) -> Result<()> {
        let log = self.log();
        self.server()?.await_line(&log, "Kafka Server started").context("Kafka did not start")
    }

    fn server(&mut self) -> Result<&mut Running> {
        self.server.as_mut().context("the node is not running")
    }

    fn log(&self) -> PathBuf {
        self.folder.path().join("kafka.log")
    }

    fn java(&self, class: &str) -> Command {
        let mut java = Command::new("java");
        // Kafka still uses it, and Java would warn at every start.
        java.arg("--sun-misc-unsafe-memory-access=allow");
        java.current_dir(self.folder.path()).args(self.java_options);
        java.args(["-Djava.net.preferIPv4Stack=true", "-cp"]).arg(self.jars.join("*"));
        java.args(["-Dorg.slf4j.simpleLogger.logFile=kafka.log", class]);
        java
    }
}

/// Tests run in a folder below the checkout's.
fn project() -> Result<String> {
    let here = std::env::current_dir()?;
    let mut places = here.ancestors().map(|folder| folder.join("xtask/kafka"));
    let found = places.find(|place| place.is_dir()).context("not in berth's checkout")?;
    Ok(found.display().to_string())
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.map(|item| item.to_string())).join(",")
}
