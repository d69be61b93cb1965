//! Debezium's PostgreSQL connector with the outbox router, in a Kafka Connect worker. It reads
//! berth's outbox table, sends each payload bare with its id as a header, and deletes nothing.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};

use berth_tests::{database, kafka, until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::jvm::Jvm;
use crate::backlog::Backlog;

pub const THROUGHPUT: &[&str] = &[
    "max.batch.size=2048 max.queue.size=8192 poll.interval.ms=500",
    "max.batch.size=2048 max.queue.size=16384 poll.interval.ms=5 producer.override.batch.size=262144 producer.override.linger.ms=20",
    "max.batch.size=16384 max.queue.size=65536 poll.interval.ms=20 producer.override.batch.size=524288 producer.override.linger.ms=50",
];

pub struct Debezium {
    jvm: Jvm,
    address: SocketAddr,
    _folder: TempDir,
}

/// A replication slot, and the connector that reads it once started.
pub struct Connector<'a> {
    worker: &'a Debezium,
    backlog: &'a Backlog,
    name: String,
}

impl Debezium {
    pub fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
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
            Jvm::command(&["DEBEZIUM"], "2g", "org.apache.kafka.connect.cli.ConnectStandalone");
        let jvm = Jvm(java.arg("worker").current_dir(folder.path()).spawn().unwrap());
        let worker = Self { jvm, address, _folder: folder };
        until("Kafka Connect", || worker.request("GET /health", &Value::Null).is_ok());
        worker
    }

    /// Rows that are inserted from now on will be sent.
    pub fn prepare<'a>(&'a self, backlog: &'a Backlog) -> Connector<'a> {
        let (name, database) = (super::fresh_name(), &backlog.site.database);
        database.execute(&format!("create publication {name} for table berth_outbox"));
        database
            .execute(&format!("select pg_create_logical_replication_slot('{name}', 'pgoutput')"));
        Connector { worker: self, backlog, name }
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
    /// Returns the worker's pid, once it reads the slot.
    pub fn start(&self, settings: &str) -> u32 {
        let ((host, port, login), site) = (database::server(), &self.backlog.site);
        let mut config = json!({
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": host,
            "database.port": port,
            "database.user": login.get_user(),
            "database.password": database::password(),
            "database.dbname": site.database.name,
            "database.sslmode": "disable",
            "topic.prefix": self.name,
            "plugin.name": "pgoutput",
            "slot.name": self.name,
            "publication.name": self.name,
            "table.include.list": "public.berth_outbox",
            "snapshot.mode": "no_data",
            "tombstones.on.delete": false,
            "extended.headers.enabled": false,
            "transforms": "outbox",
            "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
            "transforms.outbox.table.field.event.key": "key",
            "transforms.outbox.route.by.field": "type",
            "transforms.outbox.route.topic.replacement": site.topic("${routedByValue}"),
        });
        for (name, value) in settings.split(' ').filter_map(|pair| pair.split_once('=')) {
            config[name] = value.into();
        }
        self.worker.request(&format!("PUT /connectors/{}/config", self.name), &config).unwrap();
        until("Debezium to read its slot", || self.is_reading());
        self.worker.jvm.watch()
    }

    fn is_reading(&self) -> bool {
        let active = format!("pg_replication_slots where active and slot_name = '{}'", self.name);
        self.backlog.site.database.count(&active) == 1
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
            self.backlog.site.database.execute(&drop);
        }
    }
}
