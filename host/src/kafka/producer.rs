//! Sends records in order, and tells when every in-sync replica has them.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use berth_core::failure::Code;
use berth_core::formats::Outbound;
use futures_util::FutureExt;
use futures_util::future::{MaybeDone, maybe_done};
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer as _};
use tracing::warn;

use super::client_log::{ClientLog, denial};
use super::dev_room::DevRoom;
use super::properties::refusal;
use super::{Cluster, Role, message};
use crate::telemetry::metrics::METRICS;

pub(super) type Client = FutureProducer<ClientLog>;

pub struct Producer {
    pub cluster: Arc<Cluster>,
    pub(super) log: ClientLog,
    role: Role,
    client: Mutex<Arc<Client>>,
    dev_room: Option<DevRoom>,
}

#[derive(Debug, thiserror::Error)]
#[error("{code}: {cause}")]
pub struct PublishError {
    pub code: Code,
    /// The record, or the batch that it was in, passed its topic's limit.
    pub is_too_large: bool,
    /// Its whole batch was refused for the size or the content of some record, perhaps another.
    pub is_for_batch: bool,
    cause: String,
}

impl PublishError {
    pub fn closed() -> Self {
        Self::new(Code::EVENT_BUS_CLOSED, "the producer closed first")
    }

    pub(super) fn not_acknowledged(cause: impl ToString) -> Self {
        Self::new(Code::PUBLISH_NOT_ACKNOWLEDGED, cause)
    }

    pub(super) fn too_large(cause: impl ToString) -> Self {
        Self { is_too_large: true, is_for_batch: true, ..Self::not_acknowledged(cause) }
    }

    fn new(code: Code, cause: impl ToString) -> Self {
        METRICS.publish_failures.of([code.as_str()]).inc();
        Self { code, is_too_large: false, is_for_batch: false, cause: cause.to_string() }
    }
}

/// A record on its way.
pub struct Acknowledgement(MaybeDone<DeliveryFuture>);

impl Acknowledgement {
    pub async fn arrival(&mut self) {
        (&mut self.0).await;
    }

    /// Whether the answer, good or bad, is in.
    pub fn has_arrived(&mut self) -> bool {
        (&mut self.0).now_or_never().is_some()
    }
}

impl Producer {
    pub fn open(cluster: Arc<Cluster>, role: Role) -> Result<Self> {
        let log = ClientLog::default();
        let client = Mutex::new(open_client(&cluster, role, &log)?);
        let dev_room = cluster.is_in_process().then(DevRoom::default);
        Ok(Self { cluster, log, role, client, dev_room })
    }

    /// Queues the record behind those sent before it.
    pub async fn send(
        &self,
        Outbound { topic, record, timestamp_ms }: &Outbound,
    ) -> Result<Acknowledgement, PublishError> {
        if let Some(room) = &self.dev_room {
            room.reserve(self, topic, record).await?;
        }
        let mut outgoing = FutureRecord {
            topic,
            partition: None,
            key: record.key(),
            payload: record.value(),
            timestamp: *timestamp_ms,
            headers: Some(message::outgoing_headers(record)),
        };
        loop {
            match self.client().send_result(outgoing) {
                Ok(delivery) => return Ok(Acknowledgement(maybe_done(delivery))),
                // Everything in the queue leaves within `publish_timeout`, one way or the other.
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => {
                    outgoing = unsent
                }
                Err((error, _)) => return Err(self.explain(&error)),
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    pub async fn acknowledged(
        &self,
        Acknowledgement(mut answer): Acknowledgement,
    ) -> Result<(), PublishError> {
        (&mut answer).await;
        match Pin::new(&mut answer).take_output() {
            Some(Ok(Ok(delivery))) if delivery.offset >= 0 => Ok(()),
            // librdkafka infers this from a later batch's success. But a broker that does not know
            // the producer yet takes any batch, even if it has just refused the one before.
            Some(Ok(Ok(_))) => {
                Err(PublishError::not_acknowledged("only a later record was confirmed"))
            }
            Some(Ok(Err((error, _)))) => Err(self.explain(&error)),
            _ => Err(self.explain(&KafkaError::Canceled)),
        }
    }

    pub(super) fn client(&self) -> Arc<Client> {
        self.client.lock().clone()
    }

    fn explain(&self, error: &KafkaError) -> PublishError {
        use RDKafkaErrorCode::*;
        // A login that may write nowhere gets no producer id, and its records fail with other codes.
        let fatal = self.replace_broken_client().filter(|code| *code == ClusterAuthorizationFailed);
        match (fatal.or(error.rdkafka_error_code()), self.log.connection_fault()) {
            (Some(TopicAuthorizationFailed | ClusterAuthorizationFailed), _) => {
                PublishError::not_acknowledged(denial("Write on the topic"))
            }
            (Some(code @ (InvalidTimestamp | InvalidRecord | InvalidDifferentRecord)), _) => {
                PublishError { is_for_batch: true, ..PublishError::not_acknowledged(code) }
            }
            (Some(MessageTimedOut), Some(cause)) => {
                PublishError::new(Code::BROKER_UNAVAILABLE, cause)
            }
            (None | Some(PurgeQueue | PurgeInflight), _) => PublishError::closed(),
            (Some(code @ (MessageSizeTooLarge | MessageBatchTooLarge)), _) => {
                PublishError::too_large(code)
            }
            (Some(code), _) => PublishError::not_acknowledged(code),
        }
    }

    /// After a fatal error, every send on that client fails. Returns that error.
    fn replace_broken_client(&self) -> Option<RDKafkaErrorCode> {
        let mut client = self.client.lock();
        let (code, detail) = client.client().fatal_error()?;
        warn!(?code, detail, "the producer failed for good; opening a new one");
        match open_client(&self.cluster, self.role, &self.log) {
            Ok(fresh) => {
                let broken = std::mem::replace(&mut *client, fresh);
                tokio::task::spawn_blocking(move || drop(broken));
            }
            Err(error) => warn!(%error, "cannot open a producer"),
        }
        Some(code)
    }
}

fn open_client(cluster: &Cluster, role: Role, log: &ClientLog) -> Result<Arc<Client>> {
    cluster.client_config(role).create_with_context(log.clone()).map(Arc::new).map_err(refusal)
}
