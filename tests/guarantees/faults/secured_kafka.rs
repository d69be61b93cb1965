//! A broker with a listener for each kind of login, which allows only what an ACL grants.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Weak};

use berth_tests::host::Host;
use berth_tests::kafka;
use berth_tests::site::{Output, Site};
use rdkafka::admin::AdminClient;
use rdkafka::bindings::{self as c, rd_kafka_AclOperation_t as Operation, rd_kafka_ResourceType_t};
use rdkafka::client::DefaultClientContext;
use xtask::kafka::{Kafka, Setup};

use super::certificates::{Certificates, PASSPHRASE};

/// Every user's, and the start of the wrong one.
pub const PASSWORD: &str = "hunter2-p4ss";

pub const READ: Operation = Operation::RD_KAFKA_ACL_OPERATION_READ;
pub const WRITE: Operation = Operation::RD_KAFKA_ACL_OPERATION_WRITE;
pub const CREATE: Operation = Operation::RD_KAFKA_ACL_OPERATION_CREATE;
pub const DESCRIBE: Operation = Operation::RD_KAFKA_ACL_OPERATION_DESCRIBE;
pub const TOPIC: rd_kafka_ResourceType_t = rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
pub const GROUP: rd_kafka_ResourceType_t = rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_GROUP;

pub struct SecuredKafka {
    admin: AdminClient<DefaultClientContext>,
    kafka: Kafka,
    pub certificates: Certificates,
}

impl SecuredKafka {
    /// Tests that run at the same time share one, and the last of them stops it.
    pub fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<SecuredKafka>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap();
        let broker = running.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *running = Arc::downgrade(&broker);
        broker
    }

    /// The users `admin` and `CN=client` may do anything. `service` and `reader` begin with nothing.
    fn start() -> Self {
        let certificates = Certificates::new();
        let [server, misnamed, ca] =
            ["server.pem", "misnamed.pem", "ca.crt"].map(|file| certificates.path(file));
        let module = "org.apache.kafka.common.security";
        let users =
            ["admin", "service", "reader"].map(|user| format!("user_{user}=\"{PASSWORD}\""));
        let users = users.join(" ");
        let properties = format!(
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             super.users=User:ANONYMOUS;User:admin;User:CN=client
             ssl.keystore.type=PEM
             ssl.keystore.location={server}
             ssl.truststore.type=PEM
             ssl.truststore.location={ca}
             listener.name.misnamed.ssl.keystore.location={misnamed}
             listener.name.mutual.ssl.client.auth=required
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
             listener.name.sasl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required {users};
             listener.name.sasl.scram-sha-256.sasl.jaas.config={module}.scram.ScramLoginModule required;
             listener.name.sasl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;"
        );
        let scram = [256, 512]
            .map(|bits| format!("--add-scram=SCRAM-SHA-{bits}=[name=admin,password={PASSWORD}]"));
        let kafka = Kafka::start_with(&Setup {
            listeners: &[
                ("TLS", "SSL"),
                ("MISNAMED", "SSL"),
                ("MUTUAL", "SSL"),
                ("SASL", "SASL_SSL"),
            ],
            properties: &properties,
            format_arguments: &[&scram[0], &scram[1]],
            ..Setup::default()
        })
        .unwrap();
        let admin = kafka::client(&[("bootstrap.servers", &kafka.brokers)]).create().unwrap();
        Self { admin, kafka, certificates }
    }

    /// Settings for that listener, which trust the authority `ca`.
    pub fn settings(&self, listener: &str, ca: &str) -> String {
        format!(
            "kafka.brokers = '{}'
             kafka.properties.'security.protocol' = '{}'
             kafka.properties.'ssl.ca.location' = '{}'\n",
            self.kafka.nodes[0].address(listener),
            if listener == "SASL" { "sasl_ssl" } else { "ssl" },
            self.certificates.path(&format!("{ca}.crt")),
        )
    }

    /// Runs a command with no login, which may do anything. The site keeps its settings.
    pub fn as_administrator(&self, site: &Site, line: &str, input: &str) -> String {
        let settings = format!("topics = {{ prefix = '{}.', partitions = 1 }}", site.id);
        site.put("administrator.toml", settings);
        let line = format!("{line} --config administrator.toml --brokers {}", self.kafka.brokers);
        site.berth_with_input(&line, input).ok()
    }

    /// On the topic or group of exactly this name.
    #[allow(unsafe_code)]
    pub fn grant(
        &self,
        user: &str,
        operation: Operation,
        kind: rd_kafka_ResourceType_t,
        name: &str,
    ) {
        let [name, principal] = [name, &format!("User:{user}")].map(|it| CString::new(it).unwrap());
        let client = self.admin.inner().native_ptr();
        // SAFETY: rdkafka has no ACL calls. The strings and the client outlive these, and each
        // object that they make is freed once, after its last use.
        let is_granted = unsafe {
            let mut acl = c::rd_kafka_AclBinding_new(
                kind,
                name.as_ptr(),
                c::rd_kafka_ResourcePatternType_t::RD_KAFKA_RESOURCE_PATTERN_LITERAL,
                principal.as_ptr(),
                c"*".as_ptr(),
                operation,
                c::rd_kafka_AclPermissionType_t::RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW,
                null_mut(),
                0,
            );
            let queue = c::rd_kafka_queue_new(client);
            c::rd_kafka_CreateAcls(client, &raw mut acl, 1, null_mut(), queue);
            let (event, mut count) = (c::rd_kafka_queue_poll(queue, -1), 0);
            let result = c::rd_kafka_event_CreateAcls_result(event);
            let answers = c::rd_kafka_CreateAcls_result_acls(result, &raw mut count);
            let is_granted = count == 1 && c::rd_kafka_acl_result_error(*answers).is_null();
            c::rd_kafka_event_destroy(event);
            c::rd_kafka_queue_destroy(queue);
            c::rd_kafka_AclBinding_destroy(acl);
            is_granted
        };
        assert!(is_granted);
    }
}

/// `table` is `properties`, `producer` or `consumer`.
pub fn login(table: &str, mechanism: &str, user: &str, password: &str) -> String {
    format!(
        "kafka.{table}.'sasl.mechanism' = '{mechanism}'
         kafka.{table}.'sasl.username' = '{user}'
         kafka.{table}.'sasl.password' = '{password}'\n"
    )
}

#[track_caller]
pub fn assert_no_secret(said: impl IntoIterator<Item = String>) {
    for text in said {
        for secret in [PASSWORD, PASSPHRASE, "PRIVATE KEY"] {
            assert_eq!(text.lines().find(|line| line.contains(secret)), None);
        }
    }
}

/// Asserts that the command's error names the cause, and that nothing it said holds a secret.
#[track_caller]
pub fn assert_refused(output: Output, cause: &str) {
    let mut lines = output.fails_with("error: ").stderr.lines();
    let error = lines.find(|line| line.starts_with("error: ")).unwrap();
    assert!(error.contains(cause), "expected {cause:?} in: {error}");
    assert_no_secret([output.stdout, output.stderr]);
}

/// The same for a host's readiness, and the line of its log that has this symptom.
#[track_caller]
pub fn assert_host_refused(mut host: Host, symptom: &str, cause: &str) {
    let (line, (code, status)) = (host.await_line(symptom), host.get("/readyz"));
    assert!(line.contains(cause) && status.contains(cause) && code == 503, "{line}\n{status}");
    host.stop();
    assert_no_secret(host.lines_with("").into_iter().chain([status]));
}
