//! The calls of one job's handlers, and the transactions that they run in.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use berth_core::envelope::Envelope;
use berth_core::failure::Failure;
use berth_core::record::TopicPartition;
use berth_core::retry::Attempts;
use tracing::debug;

use super::failures::Failures;
use super::progress::HandlerProgress;
use super::turn::{Reading, Turn};
use crate::kafka::Producer;
use crate::plugins::Plan;
use crate::store::{ContextStore, Fault, FaultCause, Mark, Marks, SqlError, Transaction};
use crate::wasm::{Call, Lease};

/// Only a backlog fills a job this far.
const BACKLOG_RECORDS: usize = 128;

pub enum Verdict {
    Handled,
    /// Every handler that wants it has its mark already.
    Duplicate,
    Skipped,
    Dead,
    RetryAt(Instant),
    Hold,
    Halt,
}

/// What became of one handler's call. It counts only once its transaction has ended.
pub enum Called {
    Succeeded,
    Duplicate,
    Failed(Attempts, Box<Failure>),
    /// In a transaction of its own, which the database refused.
    Refused(Attempts, SqlError),
    /// Another host marked the event first.
    Raced(Attempts),
}

/// Delivers the records of one partition under one plan.
pub struct Courier<'a> {
    plan: &'a Plan,
    store: &'a Arc<ContextStore>,
    failures: Failures<'a>,
    leases: Vec<Lease<'a>>,
    /// With the guest during a call, and gone with it if the call is abandoned.
    transaction: Option<Box<Transaction>>,
    /// None if they were not read.
    marks: Option<Marks>,
    /// Of calls that reached outside and wrote nothing. The job must write them before it settles their records.
    pub unwritten_marks: Vec<Mark>,
    /// Of the latest turn, by index into `leases`. Kept here, so that success allocates nothing.
    calls: Vec<(usize, Called)>,
}

impl<'a> Courier<'a> {
    pub fn new(
        plan: &'a Plan,
        store: &'a Arc<ContextStore>,
        from: &'a Arc<TopicPartition>,
        producer: &'a Arc<Producer>,
    ) -> Self {
        let leases = plan.handlers().map(|handler| handler.lease(&plan.context, from)).collect();
        let failures = Failures { plan, store, from, producer };
        Self {
            plan,
            store,
            failures,
            leases,
            transaction: None,
            marks: None,
            unwritten_marks: Vec::new(),
            calls: Vec::new(),
        }
    }

    /// Not in a backlog that has shown no repeats, where that would be a tenth of the database's
    /// work. The first repeat there is called in vain, and its mark rolls its transaction back.
    pub async fn read_marks(&mut self, turns: &VecDeque<Turn<'a>>) -> Result<(), SqlError> {
        let settings = &self.plan.context.settings;
        let is_spared = turns.len() >= BACKLOG_RECORDS
            && !(settings.reaches_outside() || self.store.meets_repeats())
            && self.store.may_share()
            && !turns.iter().any(Turn::is_troubled);
        if settings.inbox && !is_spared {
            let ids = Vec::from_iter(turns.iter().filter_map(|turn| Some(&*turn.envelope()?.id)));
            if !ids.is_empty() {
                self.marks = Some(self.store.read_marks(&ids).await?);
            }
        }
        Ok(())
    }

    pub fn has_uncommitted(&self) -> bool {
        self.transaction.as_ref().is_some_and(|transaction| !transaction.is_empty())
    }

    /// Whether the transaction should end here: it is full, or a call of the latest turn failed.
    pub fn must_commit(&self) -> bool {
        !self.all_went_well()
            || self.transaction.as_ref().is_some_and(|transaction| transaction.is_full())
    }

    pub async fn commit(&mut self) -> Result<(), Fault> {
        self.transaction().commit().await
    }

    pub async fn roll_back(&mut self) {
        self.transaction().roll_back().await;
    }

    /// Calls each handler that is due, also after another has failed.
    ///
    /// `place` is the record's number in a shared transaction, which stays open. With none, each
    /// call has a transaction of its own, and there is no fault.
    pub async fn call_handlers(
        &mut self,
        turn: &Turn<'a>,
        place: Option<usize>,
    ) -> Result<(), Fault> {
        self.calls.clear();
        let Some(envelope) = turn.envelope() else { return Ok(()) };
        for index in 0..self.leases.len() {
            let handler = self.leases[index].handler;
            let attempts = match turn
                .progress
                .as_ref()
                .and_then(|progress| progress.handlers.get(&handler.name))
            {
                _ if !handler.wants(&envelope.event_type) => continue,
                None => Attempts::default(),
                Some(HandlerProgress::Retrying { attempts, due }) if *due <= Instant::now() => {
                    *attempts
                }
                Some(_) => continue,
            };
            let called = if self
                .marks
                .as_ref()
                .is_some_and(|marks| marks.contains(&handler.name, &envelope.id))
            {
                Called::Duplicate
            } else {
                self.call(index, attempts, turn, envelope, place).await?
            };
            if let (Some(marks), Called::Succeeded) = (&mut self.marks, &called) {
                // For a second copy further on in this job. A rollback ends the job.
                marks.insert(&handler.name, &envelope.id);
            }
            self.calls.push((index, called));
        }
        Ok(())
    }

    async fn call(
        &mut self,
        index: usize,
        attempts: Attempts,
        turn: &Turn<'a>,
        envelope: &Envelope<'_>,
        place: Option<usize>,
    ) -> Result<Called, Fault> {
        let (context, handler, attempt) =
            (&self.plan.context, self.leases[index].handler, attempts.current());
        let transaction = self.transaction();
        transaction.is_shared = place.is_some();
        transaction.begin_call(
            place.unwrap_or(0),
            context.settings.inbox.then_some((&handler.name, &envelope.id)),
        );
        let on_fresh_instance = attempt > 1 && attempts.is_last(&context.settings.retry_policy());
        let call = Call { envelope, received: turn.received, attempt, on_fresh_instance };
        let result = self.leases[index].call(call, &mut self.transaction).await;
        debug!(
            context = context.name,
            handler = handler.name,
            event = envelope.id_for_logs(),
            attempt,
            succeeded = result.is_ok(),
            "called"
        );

        // A mark does not wait through another handler's call, which may be slow.
        let gathers_mark = context.settings.reaches_outside()
            && !self.leases[index + 1..]
                .iter()
                .any(|later| later.handler.wants(&envelope.event_type));
        let transaction = self.transaction();
        let mut fault = transaction.take_fault();
        if place.is_some() {
            return match (fault, result) {
                (Some(fault), _) => Err(fault),
                (None, Ok(())) => Ok(Called::Succeeded),
                (None, Err(failure)) if transaction.undo_call() => {
                    Ok(Called::Failed(attempts, failure))
                }
                (None, Err(_)) => Err(Fault { event: place, cause: FaultCause::Unshareable }),
            };
        }
        if fault.is_some() || result.is_err() {
            Box::pin(transaction.roll_back()).await;
        } else if gathers_mark && let Some(marks) = transaction.take_lone_marks() {
            self.unwritten_marks.extend(marks);
        } else if !transaction.is_empty() {
            fault = Box::pin(transaction.commit()).await.err();
        }
        Ok(match (fault.map(|fault| fault.cause), result) {
            (Some(FaultCause::Sql(error)), _) => Called::Refused(attempts, error),
            (Some(_), _) => Called::Raced(attempts),
            (None, Err(failure)) => Called::Failed(attempts, failure),
            (None, Ok(())) => Called::Succeeded,
        })
    }

    /// The verdict on a record whose calls all went well, which holds if their transaction commits.
    pub fn plain_verdict(&self, turn: &Turn<'a>) -> Option<Verdict> {
        (!turn.is_troubled() && self.all_went_well()).then(|| match self.calls[..] {
            [] => Verdict::Skipped,
            _ if self.calls.iter().all(|(_, called)| matches!(called, Called::Duplicate)) => {
                Verdict::Duplicate
            }
            _ => Verdict::Handled,
        })
    }

    /// The verdict on any other record. Nothing may be uncommitted.
    pub async fn conclude(&mut self, turn: &mut Turn<'a>) -> Verdict {
        let (failures, received, progress) =
            (&self.failures, turn.received, turn.progress.get_or_insert_default());
        match &turn.reading {
            Reading::Unwanted => Verdict::Skipped,
            // Not skipped: if the reload is rolled back, the topic goes on from here.
            Reading::Leaving => Verdict::Hold,
            Reading::Missing(handler) => failures.hold(received, progress, handler),
            Reading::Poison(cause) => failures.poison(received, progress, cause).await,
            Reading::Event(envelope) => {
                // A repeat that was called in vain must not pay for failing.
                let marks = match self.marks.is_none() && self.plan.context.settings.inbox {
                    true => self.store.read_marks(&[&envelope.id]).await,
                    false => Ok(Marks::default()),
                };
                for (index, called) in self.calls.drain(..) {
                    let handler = self.leases[index].handler;
                    let called = match (&marks, called) {
                        (Ok(marks), _) if marks.contains(&handler.name, &envelope.id) => {
                            Called::Duplicate
                        }
                        (Err(_), Called::Failed(attempts, _)) => Called::Raced(attempts),
                        (_, called) => called,
                    };
                    failures.note(handler, called, envelope, received, progress).await;
                }
                failures.conclude(envelope, received, progress).await
            }
        }
    }

    fn all_went_well(&self) -> bool {
        self.calls.iter().all(|(_, called)| matches!(called, Called::Succeeded | Called::Duplicate))
    }

    fn transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| {
            Box::new(Transaction::new(self.store, self.plan.context.settings.timeout))
        })
    }
}
