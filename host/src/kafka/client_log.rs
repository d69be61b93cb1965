//! What librdkafka reports by itself, as berth's log.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tracing::{debug, error, warn};

use crate::telemetry::metrics::METRICS;

/// A fault that lasts is logged again this often, not at every try.
const REMINDER: Duration = Duration::from_secs(30);
/// As librdkafka writes a topic id that it does not know.
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

#[derive(Clone, Default)]
pub struct ClientLog {
    group: Option<String>,
    /// The latest failure to connect, until a request succeeds.
    connection_fault: Arc<Mutex<Option<String>>>,
    /// librdkafka takes a closed connection for routine, though it is all that a wrong protocol shows.
    last_disconnect: Arc<Mutex<String>>,
    /// The latest refusal of a group's coordinator. The client keeps trying, so one that lasts recurs.
    group_fault: Arc<Mutex<Option<(Instant, String)>>>,
    topic_denial: Arc<AtomicBool>,
    logged_at: Arc<Mutex<HashMap<i32, Instant>>>,
    replaced_topics: Arc<Mutex<BTreeSet<String>>>,
}

impl ClientLog {
    pub fn for_group(group: &str) -> Self {
        Self { group: Some(group.to_owned()), ..Self::default() }
    }

    pub fn connection_fault(&self) -> Option<String> {
        self.connection_fault.lock().clone()
    }

    /// Topics that now have another id. The client would go on there at the old one's position, and
    /// tells of it only in its log, though before any of the new records.
    pub fn replaced_topics(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.replaced_topics.lock()
    }

    pub fn group_fault(&self) -> Option<String> {
        let fault = self.group_fault.lock().clone();
        fault.filter(|(time, _)| time.elapsed() < REMINDER).map(|(_, cause)| cause)
    }

    pub fn clear_group_fault(&self) {
        *self.group_fault.lock() = None;
    }

    pub fn take_topic_denial(&self) -> bool {
        self.topic_denial.swap(false, Ordering::Relaxed)
    }

    fn is_news(&self, code: RDKafkaErrorCode) -> bool {
        let mut logged_at = self.logged_at.lock();
        logged_at.retain(|_, time| time.elapsed() < REMINDER);
        !logged_at.contains_key(&(code as i32))
            && logged_at.insert(code as i32, Instant::now()).is_none()
    }

    pub fn clear_connection_fault(&self) {
        *self.connection_fault.lock() = None;
    }
}

/// If a consumer's error means that it lacks an ACL.
pub fn denial_to_reader(error: &KafkaError) -> Option<String> {
    match error.rdkafka_error_code()? {
        RDKafkaErrorCode::GroupAuthorizationFailed => Some(denial("Read on the group")),
        RDKafkaErrorCode::TopicAuthorizationFailed => Some(denial("Read on a topic")),
        _ => None,
    }
}

pub fn denial(acl: &str) -> String {
    format!("Kafka denies access; this needs the ACL {acl}")
}

impl ClientContext for ClientLog {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, detail: &str) {
        let group = self.group.as_deref();
        let is_serious = level as i32 <= RDKafkaLogLevel::Warning as i32;
        if facility == "FAIL" {
            detail
                .rsplit("]: ")
                .next()
                .unwrap_or(detail)
                .clone_into(&mut self.last_disconnect.lock());
        }
        if let Some((before, ids)) = detail.split_once(" changed id from ")
            && let Some((_, topic)) = before.rsplit_once("Topic ")
            && !ids.contains(NO_TOPIC_ID)
        {
            self.replaced_topics.lock().insert(topic.to_owned());
        }
        match facility {
            "OFFSET" if is_serious && detail.contains("offset reset") => {
                METRICS.positions_lost.of([group.unwrap_or_default()]).inc();
                error!(
                    group,
                    detail,
                    "the topic does not hold the group's position, so records may have been deleted unread; resuming at the earliest"
                );
            }
            // A failed connection comes again as an error. Shared properties draw a warning from the other kind of client.
            "FAIL" | "CONFWARN" => debug!(group, facility, detail, "Kafka client"),
            _ if is_serious => warn!(group, facility, detail, "Kafka client"),
            _ => debug!(group, facility, detail, "Kafka client"),
        }
    }

    fn error(&self, error: KafkaError, detail: &str) {
        use RDKafkaErrorCode::*;
        let group = self.group.as_deref();
        let code = error.rdkafka_error_code().unwrap_or(Unknown);
        if matches!(
            code,
            InconsistentGroupProtocol
                | GroupAuthorizationFailed
                | GroupMaxSizeReached
                | InvalidSessionTimeout
                | UnsupportedAssignor
        ) {
            *self.group_fault.lock() = Some((Instant::now(), detail.to_owned()));
        }
        match code {
            AllBrokersDown => {
                METRICS.connection_failures.of(["kafka"]).inc();
                self.connection_fault.lock().get_or_insert_with(|| {
                    format!(
                        "{detail}; check the address and `security.protocol` ({})",
                        self.last_disconnect.lock()
                    )
                });
            }
            InconsistentGroupProtocol if self.is_news(InconsistentGroupProtocol) => error!(
                group,
                "the group's other members use another assignor; to join eager ones, set \"partition.assignment.strategy\" = \"range,roundrobin\" under [kafka.consumer]"
            ),
            code if let Some(denial) = group.and(denial_to_reader(&error)) => {
                self.topic_denial.fetch_or(code == TopicAuthorizationFailed, Ordering::Relaxed);
                if self.is_news(code) {
                    error!(group, detail, "{denial}");
                }
            }
            code => {
                if matches!(code, BrokerTransportFailure | Resolve | Authentication | SSL) {
                    METRICS.connection_failures.of(["kafka"]).inc();
                    *self.connection_fault.lock() = Some(detail.to_owned());
                }
                if self.is_news(code) {
                    warn!(group, ?code, detail, "Kafka client");
                }
            }
        }
    }

    fn stats_raw(&self, statistics: &[u8]) {
        debug!(statistics = %String::from_utf8_lossy(statistics), "Kafka client");
    }
}
