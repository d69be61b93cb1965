//! One turn of one record: decode it, and call the handlers that are due.

use std::sync::Arc;
use std::time::Instant;

use berth_core::dead_letter;
use berth_core::envelope::Envelope;
use berth_core::record::{Received, TopicPartition};
use berth_core::retry::Attempts;
use tracing::debug;

use super::failures::Failures;
use super::progress::{HandlerProgress, Pending, Progress};
use crate::kafka::Producer;
use crate::plugins::Plan;
use crate::wasm::{Call, Lease};

pub enum Verdict {
    Handled,
    Skipped,
    Dead,
    RetryAt(Instant),
    Hold,
    Halt,
}

/// Delivers the records of one partition under one plan.
pub struct Courier<'a> {
    plan: &'a Plan,
    failures: Failures<'a>,
    /// A reload dropped the topic, and the partition has yet to be revoked.
    is_leaving: bool,
    leases: Vec<Lease<'a>>,
    /// Indexes into `leases` that succeeded in this turn. Kept here, so that success allocates nothing.
    succeeded: Vec<usize>,
}

impl<'a> Courier<'a> {
    pub fn new(plan: &'a Plan, from: &'a Arc<TopicPartition>, producer: &'a Arc<Producer>) -> Self {
        let leases = plan.handlers().map(|handler| handler.lease(&plan.context, from)).collect();
        Self {
            plan,
            failures: Failures { plan, from, producer },
            is_leaving: !plan.has_topic(&from.topic),
            leases,
            succeeded: Vec::new(),
        }
    }

    pub async fn deliver(&mut self, Pending { received, progress }: &mut Pending) -> Verdict {
        if self.is_leaving {
            // Not skipped: if the reload is rolled back, the topic goes on from here.
            return Verdict::Hold;
        }
        let context = &self.plan.context;
        if dead_letter::replay_target(&received.record)
            .is_some_and(|group| group != context.group.as_bytes())
        {
            return Verdict::Skipped;
        }
        let envelope = match Envelope::decode(&received.record) {
            Ok(envelope) => envelope,
            Err(cause) => {
                return Box::pin(self.failures.poison(
                    received,
                    progress.get_or_insert_default(),
                    cause,
                ))
                .await;
            }
        };
        if let Some(missing) = self.plan.missing_handler(&envelope.event_type) {
            return self.failures.hold(received, progress.get_or_insert_default(), missing);
        }

        self.call_handlers(&envelope, received, progress).await;
        let Some(progress) = progress else {
            return if self.succeeded.is_empty() { Verdict::Skipped } else { Verdict::Handled };
        };
        for index in &self.succeeded {
            progress
                .handlers
                .insert(self.leases[*index].handler.name.clone(), HandlerProgress::Succeeded);
        }
        Box::pin(self.failures.conclude(&envelope, received, progress)).await
    }

    /// Each handler that wants the event is called, also after another has failed.
    async fn call_handlers(
        &mut self,
        envelope: &Envelope<'_>,
        received: &Arc<Received>,
        progress: &mut Option<Box<Progress>>,
    ) {
        let policy = self.plan.context.settings.retry_policy();
        self.succeeded.clear();
        for index in 0..self.leases.len() {
            let handler = self.leases[index].handler;
            let attempts =
                match progress.as_ref().and_then(|progress| progress.handlers.get(&handler.name)) {
                    _ if !handler.wants(&envelope.event_type) => continue,
                    None => Attempts::default(),
                    Some(HandlerProgress::Retrying { attempts, due }) if *due <= Instant::now() => {
                        *attempts
                    }
                    Some(_) => continue,
                };
            let attempt = attempts.current();
            let call = Call {
                envelope,
                received,
                attempt,
                on_fresh_instance: attempt > 1 && attempts.is_last(&policy),
            };
            match self.leases[index].call(call).await {
                Ok(()) => {
                    debug!(
                        context = self.plan.context.name,
                        handler = handler.name,
                        event = envelope.id_for_logs(),
                        attempt,
                        "handled"
                    );
                    self.succeeded.push(index);
                }
                Err(failure) => self.failures.note_failure(
                    handler,
                    attempts,
                    &failure,
                    envelope,
                    received,
                    progress.get_or_insert_default(),
                ),
            }
        }
    }
}
