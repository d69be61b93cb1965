//! The calls of one job's handlers, and the transactions that they run in.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use berth_core::dead_letter::{self, Death};
use berth_core::envelope::{Envelope, Events};
use berth_core::failure::{Code, Failure};
use berth_core::record::TopicPartition;
use berth_core::retry::Attempts;
use tracing::debug;

use super::failures::Failures;
use super::meters::Stopwatch;
use super::progress::HandlerProgress;
use super::turn::{Reading, Turn};
use crate::kafka::Producer;
use crate::plugins::Plan;
use crate::store::{ContextStore, Fault, FaultCause, Mark, Marks, SqlError, Transaction};
use crate::telemetry::traces::{self, Processing, Span};
use crate::wasm::{Call, Caller};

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

/// One call to make.
#[derive(Clone, Copy)]
struct Errand<'e> {
    /// Its index in the courier's.
    caller: usize,
    /// Its index in the record's.
    event: usize,
    envelope: &'e Envelope<'e>,
    attempts: Attempts,
    /// Of the calls that stand or fall together: one, or all of a stream's.
    is_first: bool,
    is_last: bool,
}

/// Delivers the records of one partition under one plan.
pub struct Courier<'a> {
    plan: &'a Plan,
    store: &'a Arc<ContextStore>,
    failures: Failures<'a>,
    callers: Vec<Caller<'a>>,
    /// With the guest during a call, and gone with it if the call is abandoned.
    transaction: Option<Box<Transaction>>,
    /// None if they were not read.
    marks: Option<Marks>,
    /// Of calls that reached outside and wrote nothing. The job must write them before it settles their records.
    pub unwritten_marks: Vec<Mark>,
    /// Of the latest turn, by index into `callers` and into its events. Of a stream, only the last.
    /// Kept here, so that success allocates nothing.
    calls: Vec<(usize, usize, Called)>,
    stopwatch: Stopwatch<'a>,
}

impl<'a> Courier<'a> {
    pub fn new(
        plan: &'a Plan,
        store: &'a Arc<ContextStore>,
        from: &'a Arc<TopicPartition>,
        producer: &'a Arc<Producer>,
    ) -> Self {
        let callers = plan.handlers().map(|handler| handler.caller(&plan.context, from)).collect();
        let failures = Failures { plan, store, from, producer };
        Self {
            plan,
            store,
            failures,
            callers,
            transaction: None,
            marks: None,
            unwritten_marks: Vec::new(),
            calls: Vec::new(),
            stopwatch: Stopwatch::new(plan),
        }
    }

    /// Not in a backlog that has shown no repeats, where that would be a tenth of the database's
    /// work. The first repeat there is called in vain, and its mark rolls its transaction back.
    pub async fn read_marks(&mut self, turns: &VecDeque<Turn<'a>>) -> Result<(), SqlError> {
        let settings = &self.plan.context.settings;
        let is_spared = turns.len() >= BACKLOG_RECORDS
            && !(settings.reaches_outside() || self.store.meets_repeats())
            && self.store.may_share()
            && !turns.iter().any(|turn| turn.is_troubled() || turn.is_stream());
        if settings.inbox && !is_spared {
            let events = turns.iter().filter_map(Turn::events).flat_map(|events| events.iter());
            let ids = Vec::from_iter(events.map(Envelope::identity));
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
        self.stopwatch.interrupt();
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
        let envelope = match turn.events().filter(|_| !turn.has_skip_order()) {
            None => return Ok(()),
            Some(Events::One(envelope)) => envelope,
            Some(Events::Stream(events)) => {
                return Box::pin(self.call_for_stream(events, turn, place)).await;
            }
        };
        for caller in 0..self.callers.len() {
            let handler = self.callers[caller].handler;
            let history = turn.progress.as_ref().and_then(|it| it.handlers.get(&handler.name));
            let Some(attempts) = due_attempts(history).filter(|_| handler.wants(envelope)) else {
                continue;
            };
            let errand =
                Errand { caller, event: 0, envelope, attempts, is_first: true, is_last: true };
            let called = match self.is_marked(&errand) {
                true => Called::Duplicate,
                false => self.call(errand, turn, place).await?,
            };
            if let Called::Succeeded = called {
                self.note_mark(&errand);
            }
            self.calls.push((caller, 0, called));
        }
        Ok(())
    }

    /// Each event goes to its handlers before the next does. All calls commit together, so the
    /// first failure ends them, and the stream has one count of attempts.
    async fn call_for_stream(
        &mut self,
        events: &[Envelope<'_>],
        turn: &Turn<'a>,
        place: Option<usize>,
    ) -> Result<(), Fault> {
        let history = turn.progress.as_ref().and_then(|progress| progress.handlers.values().next());
        let Some(attempts) = due_attempts(history) else { return Ok(()) };
        let mut errands = Vec::new();
        for (event, envelope) in events.iter().enumerate() {
            let wanting =
                (0..self.callers.len()).filter(|it| self.callers[*it].handler.wants(envelope));
            let errand = |caller| Errand {
                caller,
                event,
                envelope,
                attempts,
                is_first: false,
                is_last: false,
            };
            errands.extend(wanting.map(errand).filter(|it| !self.is_marked(it)));
        }
        let mut last = (0, 0, Called::Duplicate);
        for (number, &errand) in errands.iter().enumerate() {
            let errand =
                Errand { is_first: number == 0, is_last: number + 1 == errands.len(), ..errand };
            last = (errand.caller, errand.event, self.call(errand, turn, place).await?);
            if !matches!(last.2, Called::Succeeded) {
                errands.clear();
                break;
            }
        }
        errands.iter().for_each(|errand| self.note_mark(errand));
        self.calls.push(last);
        Ok(())
    }

    fn is_marked(&self, errand: &Errand<'_>) -> bool {
        let handler = &self.callers[errand.caller].handler.name;
        self.marks.as_ref().is_some_and(|marks| marks.contains(handler, errand.envelope.identity()))
    }

    /// For a second copy further on in this job. A rollback ends the job.
    fn note_mark(&mut self, errand: &Errand<'_>) {
        if let Some(marks) = &mut self.marks {
            marks.insert(&self.callers[errand.caller].handler.name, errand.envelope.identity());
        }
    }

    fn span(
        &self,
        Errand { caller, envelope, attempts, .. }: &Errand<'_>,
        turn: &Turn<'a>,
    ) -> Option<Box<Span>> {
        let (context, from) = (&self.plan.context, self.failures.from);
        let is_replay = dead_letter::replay_target(&turn.received.record).is_some();
        let call = Processing {
            context: &context.name,
            group: &context.group,
            handler: &self.callers[*caller].handler.name,
            topic: &from.topic,
            partition: from.partition,
            offset: turn.received.offset,
            event_id: envelope.id_for_logs(),
            attempt: attempts.current(),
            is_redelivery: is_replay || turn.progress.is_some(),
            is_last_attempt: attempts.is_last(&context.settings.retry_policy()),
        };
        Span::process(envelope.traceparent.as_deref(), &call)
    }

    async fn call(
        &mut self,
        errand: Errand<'_>,
        turn: &Turn<'a>,
        place: Option<usize>,
    ) -> Result<Called, Fault> {
        let mut span = if traces::is_on() { self.span(&errand, turn) } else { None };
        let Errand { caller: index, envelope, attempts, is_first, is_last, .. } = errand;
        let (context, handler, attempt) =
            (&self.plan.context, self.callers[index].handler, attempts.current());
        let transaction = self.transaction();
        let mark = context.settings.inbox.then_some((&*handler.name, envelope.identity()));
        transaction.is_shared = place.is_some();
        if is_first {
            transaction.begin_call(place.unwrap_or(0), mark);
        } else {
            transaction.extend_call(mark);
        }
        let on_fresh_instance = attempt > 1 && attempts.is_last(&context.settings.retry_policy());
        let traceparent = span.as_ref().map(|span| span.traceparent.as_str());
        let call =
            Call { envelope, received: turn.received, attempt, on_fresh_instance, traceparent };
        let start = self.stopwatch.start();
        let result = self.callers[index].call(call, &mut self.transaction).await;
        self.stopwatch.stop(index, start);
        if place.is_none() {
            self.stopwatch.interrupt();
        }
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
            && !self.callers[index + 1..].iter().any(|later| later.handler.wants(envelope));
        let transaction = self.transaction();
        if place.is_none() && !is_last && result.is_ok() {
            // So that a statement's error is this call's, and not the stream's last one's.
            let _ = Box::pin(transaction.flush()).await;
        }
        let mut fault = transaction.take_fault();
        if place.is_some() {
            note_outcome(&mut span, &fault, &result);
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
        } else if !is_last {
            return Ok(Called::Succeeded);
        } else if gathers_mark && let Some(marks) = transaction.take_lone_marks() {
            self.unwritten_marks.extend(marks);
        } else if !transaction.is_empty() {
            fault = Box::pin(transaction.commit()).await.err();
        }
        note_outcome(&mut span, &fault, &result);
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
            _ if self.calls.iter().all(|(.., called)| matches!(called, Called::Duplicate)) => {
                Verdict::Duplicate
            }
            _ => Verdict::Handled,
        })
    }

    /// The verdict on any other record. Nothing may be uncommitted.
    pub async fn conclude(&mut self, turn: &mut Turn<'a>) -> Verdict {
        self.stopwatch.interrupt();
        let (failures, received, progress) =
            (&self.failures, turn.received, turn.progress.get_or_insert_default());
        match &turn.reading {
            reading if let Some(mut death) = progress.skip.clone() => {
                // By this code a replay knows that the letter had no type to filter by.
                if let (Reading::Poison(_), Death::Skipped(code, _)) = (reading, &mut death) {
                    *code = Code::POISON_MESSAGE;
                }
                let decoded = match reading {
                    Reading::Events(events) => Some(Ok(&events[0])),
                    Reading::Poison(cause) => Some(Err(cause)),
                    _ => None,
                };
                failures.bury(received, progress, &death, decoded).await
            }
            Reading::Unwanted => Verdict::Skipped,
            // Not skipped: if the reload is rolled back, the topic goes on from here.
            Reading::Leaving => Verdict::Hold,
            Reading::Missing(handler) => failures.hold(received, progress, handler),
            Reading::Poison(cause) => failures.poison(received, progress, cause).await,
            Reading::Events(events) => {
                // A repeat that was called in vain must not pay for failing.
                let marks = match self.marks.is_none() && self.plan.context.settings.inbox {
                    true => self.store.read_marks(&[events[0].identity()]).await,
                    false => Ok(Marks::default()),
                };
                for (caller, event, called) in self.calls.drain(..) {
                    let (handler, envelope) = (self.callers[caller].handler, &events[event]);
                    if let Events::Stream(_) = events {
                        progress.handlers.clear();
                    }
                    let called = match (&marks, called) {
                        (Ok(marks), _) if marks.contains(&handler.name, envelope.identity()) => {
                            Called::Duplicate
                        }
                        (Err(_), Called::Failed(attempts, _)) => Called::Raced(attempts),
                        (_, called) => called,
                    };
                    failures.note(handler, called, envelope, received, progress).await;
                }
                failures.conclude(events, received, progress).await
            }
        }
    }

    fn all_went_well(&self) -> bool {
        self.calls
            .iter()
            .all(|(.., called)| matches!(called, Called::Succeeded | Called::Duplicate))
    }

    fn transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| {
            Box::new(Transaction::new(self.store, self.plan.context.settings.timeout))
        })
    }
}

/// None while no call is to be made.
fn due_attempts(history: Option<&HandlerProgress>) -> Option<Attempts> {
    match history {
        None => Some(Attempts::default()),
        Some(HandlerProgress::Retrying { attempts, due }) if *due <= Instant::now() => {
            Some(*attempts)
        }
        Some(_) => None,
    }
}

fn note_outcome(
    span: &mut Option<Box<Span>>,
    fault: &Option<Fault>,
    result: &Result<(), Box<Failure>>,
) {
    match (span, fault.as_ref().map(|fault| &fault.cause), result) {
        (Some(span), Some(FaultCause::Sql(error)), _) => {
            span.fail(&Code::from_sql_state(&error.state))
        }
        (Some(span), None, Err(failure)) => span.fail(&failure.code),
        _ => {}
    }
}
