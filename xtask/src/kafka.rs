//! A real Apache Kafka broker from Maven Central, on loopback, with throw-away data.

use std::fs::File;
use std::net::TcpListener;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::process::{self, Running};
use crate::{cache, java};

const PROPERTIES: &str = include_str!("../kafka/server.properties");
const CLUSTER_ID: &str = "YmVydGgtdGVzdC1rYWZrYQ";

pub struct Kafka {
    pub brokers: String,
    server: Running,
    folder: TempDir,
}

impl Kafka {
    /// Takes any free port if `preferred_port` is 0 or in use.
    pub fn start(preferred_port: u16) -> Result<Self> {
        let (jars, folder) = (
            java::build("xtask/kafka")?,
            tempfile::Builder::new().prefix("kafka-data-").tempdir_in(cache::folder()?)?,
        );
        let bind = |port| TcpListener::bind(("127.0.0.1", port));
        let listeners = (bind(preferred_port).or_else(|_| bind(0))?, bind(0)?);
        let (brokers, controller) =
            (listeners.0.local_addr()?.to_string(), listeners.1.local_addr()?);
        let properties = folder.path().join("server.properties");
        std::fs::write(
            &properties,
            format!(
                "{PROPERTIES}listeners=PLAINTEXT://{brokers},CONTROLLER://{controller}\n\
                 controller.quorum.voters=1@{controller}\nlog.dirs=data\n"
            ),
        )?;

        eprintln!("Starting Kafka on {brokers}");
        let java = |class: &str| {
            let mut java = Command::new("java");
            java.current_dir(folder.path())
                .args(["-Xmx1g", "-Djava.net.preferIPv4Stack=true", "-cp"])
                .arg(jars.join("*"));
            java.args(["-Dorg.slf4j.simpleLogger.logFile=kafka.log", class]);
            java
        };
        process::output(
            java("kafka.tools.StorageTool")
                .args(["format", "-t", CLUSTER_ID, "-c"])
                .arg(&properties),
        )?;
        drop(listeners);
        let server = Running::start(
            java("kafka.Kafka")
                .arg(&properties)
                .stdout(File::create(folder.path().join("stdout"))?),
        )?;
        let mut kafka = Self { brokers, server, folder };

        kafka
            .server
            .await_line(&kafka.folder.path().join("kafka.log"), "Kafka Server started")
            .context("Kafka did not start")?;
        Ok(kafka)
    }

    pub fn wait(mut self) -> Result<()> {
        let status = self.server.0.wait()?;
        ensure!(process::was_interrupted(), "Kafka ended ({status}):\n{}", self.log());
        Ok(())
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("kafka.log")).unwrap_or_default()
    }
}
