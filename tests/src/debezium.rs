//! Debezium's PostgreSQL connector with the outbox router, in a Kafka Connect worker.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::process::Running;

use crate::database::{self, Database};
use crate::{jvm, kafka, until};

pub struct Worker {
    pub jvm: Running,
    address: SocketAddr,
    _folder: TempDir,
}

/// A replication slot, and the connector that reads it once started.
pub struct Connector<'a> {
    worker: &'a Worker,
    database: &'a Database,
    table: String,
    name: String,
}

impl Worker {
    pub fn start() -> Self {
        let address = xtask::ports::free().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let settings = format!(
            "bootstrap.servers={}\nlisteners=http://{address}\noffset.storage.file.filename=offsets\n\
             plugin.discovery=service_load\n\
             key.converter=org.apache.kafka.connect.storage.StringConverter\n\
             value.converter=org.apache.kafka.connect.storage.StringConverter\n\
             producer.enable.idempotence=true\n",
            kafka::brokers()
        );
        std::fs::write(folder.path().join("worker"), settings).unwrap();
        let mut java =
            jvm::command(&["DEBEZIUM"], "2g", "org.apache.kafka.connect.cli.ConnectStandalone");
        let jvm = Running::start(java.arg("worker").current_dir(folder.path())).unwrap();
        let worker = Self { jvm, address, _folder: folder };
        until("Kafka Connect", || worker.request("GET /health", &Value::Null).is_ok());
        worker
    }

    /// Rows that are inserted from now on will be sent. `name` must be new to the whole server.
    pub fn prepare<'a>(&'a self, database: &'a Database, table: &str, name: &str) -> Connector<'a> {
        database.execute(&format!("create publication {name} for table {table}"));
        database
            .execute(&format!("select pg_create_logical_replication_slot('{name}', 'pgoutput')"));
        Connector { worker: self, database, table: table.to_owned(), name: name.to_owned() }
    }

    fn request(&self, line: &str, body: &Value) -> std::io::Result<()> {
        let (mut connection, body) = (TcpStream::connect(self.address)?, body.to_string());
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        write!(connection, "{line} HTTP/1.0\r\n{headers}\r\n\r\n{body}")?;
        let answer = std::io::read_to_string(connection)?;
        if answer.get(9..10) == Some("2") { Ok(()) } else { Err(std::io::Error::other(answer)) }
    }
}

impl Connector<'_> {
    /// Returns once it reads the slot. `settings` are `name=value`, separated by spaces.
    pub fn start(&self, settings: &str) {
        let (host, port, login) = database::server();
        let mut config = json!({
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": host,
            "database.port": port,
            "database.user": login.get_user(),
            "database.password": database::password(),
            "database.dbname": self.database.name,
            "database.sslmode": "disable",
            "topic.prefix": self.name,
            "plugin.name": "pgoutput",
            "slot.name": self.name,
            "publication.name": self.name,
            "table.include.list": format!("public.{}", self.table),
            "snapshot.mode": "no_data",
            "transforms": "outbox",
            "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        });
        for (name, value) in settings.split(' ').filter_map(|pair| pair.split_once('=')) {
            config[name] = value.into();
        }
        self.worker.request(&format!("PUT /connectors/{}/config", self.name), &config).unwrap();
        until("Debezium to read its slot", || self.is_reading());
    }

    fn is_reading(&self) -> bool {
        let active = format!("pg_replication_slots where active and slot_name = '{}'", self.name);
        self.database.count(&active) == 1
    }
}

impl Drop for Connector<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let name = &self.name;
            self.worker.request(&format!("DELETE /connectors/{name}"), &Value::Null).unwrap();
            until("Debezium to leave its slot", || !self.is_reading());
            let drop =
                format!("select pg_drop_replication_slot('{name}'); drop publication {name}");
            self.database.execute(&drop);
        }
    }
}
