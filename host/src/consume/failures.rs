//! What follows when a record does not simply succeed: a retry, a hold, a halt or a dead letter.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_core::dead_letter::{Death, LastAttempt};
use berth_core::envelope::{Envelope, trace_id};
use berth_core::failure::{Code, Failure, FailureKind};
use berth_core::formats::Poison;
use berth_core::record::{Received, TopicPartition};
use berth_core::retry::{self, Attempts};
use tracing::{error, warn};

use super::delivery::{Called, Verdict};
use super::job::OUTAGE_PAUSE;
use super::meters::RETRIED;
use super::progress::{HandlerProgress, Progress, StuckState};
use crate::config::{OnExhausted, OnPoison};
use crate::dead_letters;
use crate::kafka::Producer;
use crate::plugins::Plan;
use crate::store::{ContextStore, ErrorClass, Origin, SqlError};
use crate::telemetry::metrics::METRICS;
use crate::wasm::Handler;

/// How long a job waits for a dead letter before it frees its permit for other records.
const BURIAL_PATIENCE: Duration = Duration::from_millis(250);

pub struct Failures<'a> {
    pub plan: &'a Plan,
    pub store: &'a ContextStore,
    pub from: &'a TopicPartition,
    pub producer: &'a Arc<Producer>,
}

impl Failures<'_> {
    /// Enters one handler's call into the record's progress.
    pub async fn note(
        &self,
        handler: &Handler,
        called: Called,
        envelope: &Envelope<'_>,
        received: &Received,
        progress: &mut Progress,
    ) {
        let next = match called {
            Called::Succeeded | Called::Duplicate => HandlerProgress::Succeeded,
            Called::Raced(attempts) => HandlerProgress::Retrying { attempts, due: Instant::now() },
            Called::Failed(attempts, failure) => {
                self.after_failure(handler, attempts, &failure, envelope, received, progress)
            }
            Called::Refused(mut attempts, error) => {
                let code = Code::from_sql_state(&error.state);
                match self.excuse(&mut attempts, &error, progress).await {
                    Some(delay) => {
                        METRICS.count_failure(&self.plan.context.name, &handler.name, &code);
                        warn!(
                            context = self.plan.context.name,
                            handler = handler.name,
                            event = envelope.id_for_logs(),
                            %code,
                            error = error.text(self.plan.context.settings.reveal_errors),
                            "the database was in the way; next try in {delay:.0?}, with no attempt spent"
                        );
                        progress.set_stuck(
                            StuckState::Waiting,
                            code,
                            Some(&handler.name),
                            Some(attempts.current()),
                        );
                        HandlerProgress::Retrying { attempts, due: Instant::now() + delay }
                    }
                    None => {
                        let failure = Failure::new(FailureKind::Retry, code, error.message);
                        self.after_failure(
                            handler, attempts, &failure, envelope, received, progress,
                        )
                    }
                }
            }
        };
        if let HandlerProgress::Retrying { .. } = next {
            METRICS.deliveries.of([&self.plan.context.name, &self.from.topic, RETRIED]).inc();
        }
        progress.handlers.insert(handler.name.clone(), next);
    }

    /// The delay before a try that costs no attempt, if the error is not the event's fault.
    async fn excuse(
        &self,
        attempts: &mut Attempts,
        error: &SqlError,
        progress: &mut Progress,
    ) -> Option<Duration> {
        let (commits, now) = (self.store.commits(), Instant::now());
        let others_committed =
            progress.commits_seen.replace(commits).is_some_and(|seen| seen < commits);
        let others_were_served = match error.class() {
            ErrorClass::Statement => return None,
            _ if error.origin == Origin::Connecting => false,
            ErrorClass::Conflict | ErrorClass::Unable if error.origin == Origin::OwnTable => false,
            // An event may end its own connection, with no neighbour to show it.
            ErrorClass::Disconnected => self.store.answers().await,
            // A migration may lock one table for long, while events for the others commit.
            ErrorClass::Conflict => {
                (others_committed && !error.is_lock_timeout())
                    || attempts.faulting_for(now)
                        > self.plan.context.settings.retry_policy().max_wait
            }
            ErrorClass::Unable => others_committed,
        };
        attempts.handle_fault(others_were_served, now)
    }

    fn after_failure(
        &self,
        handler: &Handler,
        mut attempts: Attempts,
        failure: &Failure,
        envelope: &Envelope<'_>,
        received: &Received,
        progress: &mut Progress,
    ) -> HandlerProgress {
        let (settings, now, attempt) =
            (&self.plan.context.settings, Instant::now(), attempts.current());
        METRICS.count_failure(&self.plan.context.name, &handler.name, &failure.code);
        let last = || LastAttempt {
            code: failure.code.clone(),
            attempt,
            handler: handler.name.clone(),
            plugin_digest: handler.digest.clone(),
        };
        let (next, outlook) = match attempts.handle_failure(failure, &settings.retry_policy(), now)
        {
            retry::Verdict::RetryIn(delay) => {
                let state = if failure.kind == FailureKind::Wait {
                    StuckState::Waiting
                } else {
                    StuckState::Retrying
                };
                progress.set_stuck(state, failure.code.clone(), Some(&handler.name), Some(attempt));
                (
                    HandlerProgress::Retrying { attempts, due: now + delay },
                    format!("failed; next try in {delay:.0?}"),
                )
            }
            retry::Verdict::Rejected => {
                (HandlerProgress::Failed(Death::Rejected(last())), "rejected".to_owned())
            }
            retry::Verdict::Exhausted => (
                HandlerProgress::Failed(Death::MaxAttempts(last())),
                "failed its last attempt".to_owned(),
            ),
        };
        warn!(
            context = self.plan.context.name,
            handler = handler.name,
            event = envelope.id_for_logs(),
            source = self.from.place(received.offset),
            attempt,
            code = %failure.code,
            error = failure.message.reveal_if(settings.reveal_errors),
            stderr = failure.stderr.reveal_if(settings.reveal_errors),
            backtrace = failure.backtrace.as_deref().filter(|_| attempt == 1 || matches!(next, HandlerProgress::Failed(_))),
            "{outlook}"
        );
        next
    }

    /// For a record with a history: it waits while any handler has a try left.
    pub async fn conclude(
        &self,
        events: &[Envelope<'_>],
        received: &Received,
        progress: &mut Progress,
    ) -> Verdict {
        let subscribers =
            self.plan.handlers().filter(|handler| events.iter().any(|event| handler.wants(event)));
        if let Some(due) = progress.next_due(subscribers.map(|handler| handler.name.as_str())) {
            return Verdict::RetryAt(due);
        }
        if let Err(error) = self.forgive_marked(events, progress).await {
            self.store.store.note_health(Some(&error));
            return Verdict::RetryAt(Instant::now() + OUTAGE_PAUSE);
        }
        let halts = |death: &&Death| {
            matches!(death, Death::MaxAttempts(_))
                && self.plan.context.settings.on_exhausted == OnExhausted::Halt
        };
        let (halting, first) =
            (progress.deaths().find(halts).cloned(), progress.deaths().next().cloned());
        if let Some(death) = halting {
            // When the halt is lifted, those handlers start again at attempt 1.
            progress.handlers.retain(|_, handler| {
                !matches!(handler, HandlerProgress::Failed(Death::MaxAttempts(_)))
            });
            return self.halt(received, progress, &death, None);
        }
        match first {
            Some(death) => self.bury(received, progress, &death, Some(Ok(&events[0]))).await,
            None if progress
                .handlers
                .values()
                .any(|handler| matches!(handler, HandlerProgress::Succeeded)) =>
            {
                Verdict::Handled
            }
            None => Verdict::Skipped,
        }
    }

    /// A host that was frozen wakes to a call that has timed out, on an event that the partition's
    /// new owner has applied. That is no dead letter.
    async fn forgive_marked(
        &self,
        events: &[Envelope<'_>],
        progress: &mut Progress,
    ) -> Result<(), SqlError> {
        if self.plan.context.settings.inbox
            && progress.burial.is_none()
            && progress.deaths().next().is_some()
        {
            let ids = Vec::from_iter(events.iter().map(Envelope::identity));
            let marks = self.store.read_marks(&ids).await?;
            let is_marked = |name: &str| {
                let handler = self.plan.handlers().find(|handler| handler.name == name);
                let mut its = events
                    .iter()
                    .filter(|event| handler.is_none_or(|it| it.wants(event)))
                    .peekable();
                its.peek().is_some() && its.all(|event| marks.contains(name, event.identity()))
            };
            for (_, handler) in progress.handlers.iter_mut().filter(|(name, _)| is_marked(name)) {
                *handler = HandlerProgress::Succeeded;
            }
        }
        Ok(())
    }

    pub async fn poison(
        &self,
        received: &Received,
        progress: &mut Progress,
        cause: &Poison,
    ) -> Verdict {
        match self.plan.context.settings.on_poison {
            OnPoison::DeadLetter => {
                self.bury(received, progress, &Death::Poison, Some(Err(cause))).await
            }
            OnPoison::Halt => self.halt(received, progress, &Death::Poison, Some(cause)),
            OnPoison::Skip => {
                warn!(context = self.plan.context.name, source = self.from.place(received.offset), code = %Code::POISON_MESSAGE, cause = cause.to_string(), "skipped");
                Verdict::Skipped
            }
        }
    }

    pub fn hold(&self, received: &Received, progress: &mut Progress, missing: &str) -> Verdict {
        warn!(
            context = self.plan.context.name,
            handler = missing,
            source = self.from.place(received.offset),
            "held, because its handler is not here"
        );
        progress.set_stuck(StuckState::Held, Code::HANDLER_MISSING, Some(missing), None);
        Verdict::Hold
    }

    fn halt(
        &self,
        received: &Received,
        progress: &mut Progress,
        death: &Death,
        cause: Option<&Poison>,
    ) -> Verdict {
        let (handler, attempt) =
            death.last_attempt().map(|last| (last.handler.as_str(), last.attempt)).unzip();
        error!(
            context = self.plan.context.name,
            handler,
            source = self.from.place(received.offset),
            code = %death.code(),
            cause = cause.map(Poison::to_string),
            "halted: this partition waits for `berth resume`, `berth skip`, or a change to the context's handlers or settings"
        );
        progress.set_stuck(StuckState::Halted, death.code(), handler, attempt);
        Verdict::Halt
    }

    /// The record settles only once its dead letter is acknowledged.
    pub async fn bury(
        &self,
        received: &Received,
        progress: &mut Progress,
        death: &Death,
        decoded: Option<Result<&Envelope<'_>, &Poison>>,
    ) -> Verdict {
        let (context, source) = (&self.plan.context, self.from.place(received.offset));
        let handler = death.last_attempt().map(|last| last.handler.as_str());
        let burial = progress.burial.get_or_insert_with(|| {
            dead_letters::bury(self.producer.clone(), context, self.from, received, death)
        });
        let Ok(result) = tokio::time::timeout(BURIAL_PATIENCE, burial).await else {
            progress.set_stuck(StuckState::Burying, Code::PUBLISH_NOT_ACKNOWLEDGED, handler, None);
            return Verdict::RetryAt(Instant::now() + 4 * BURIAL_PATIENCE);
        };
        progress.burial = None;
        if let Err(failure) = result {
            let delay =
                self.producer.cluster.settings.reconnect.backoff().delay(progress.failed_burials);
            warn!(
                context = context.name,
                source,
                error = failure.to_string(),
                "cannot write the dead letter; next try in {delay:.0?}"
            );
            progress.failed_burials += 1;
            progress.set_stuck(StuckState::Burying, failure.code, handler, None);
            return Verdict::RetryAt(Instant::now() + delay);
        }
        let envelope = decoded.and_then(Result::ok);
        let traceparent = envelope.and_then(|event| event.traceparent.as_deref());
        let traceparent = traceparent.or_else(|| received.record.traceparent());
        error!(
            context = context.name,
            handler,
            event = envelope.map(Envelope::id_for_logs),
            source,
            reason = death.reason(),
            code = %death.code(),
            cause = decoded.and_then(Result::err).map(Poison::to_string),
            trace = traceparent.and_then(trace_id),
            "dead-lettered"
        );
        Verdict::Dead
    }
}
