//! The marks, statements and emitted events of one or more calls, which commit together.
//!
//! Nothing is sent until a handler asks for rows, or the commit. So most transactions are one
//! round trip, hold no locks while handlers run, and can drop a failed call with no rollback.

mod rehearsal;

use std::sync::Arc;
use std::time::Duration;

use berth_core::sql_guard::{Effect, Syntax, classify, words};
use foldhash::HashMap;

use super::context::CountedConnection;
use super::dialect::Timeouts;
use super::merge::{Merger, Owner};
use super::statement::Statement;
use super::{
    Access, ContextStore, Dialect, ErrorClass, Mark, NewRow, Origin, Rows, SqlError, Value,
};

/// Statements and emitted events of one call, and their bytes.
const MAX_CALL_STATEMENTS: usize = 100_000;
const MAX_CALL_BYTES: usize = 64 << 20;
/// A shared transaction takes no more events once this much waits to be sent.
const FULL_BYTES: usize = 1 << 20;
/// Nor after this many calls, if it updates rows: each update steps over those before it of the same row.
const FULL_UPDATING_CALLS: usize = 256;
/// Neighbours wait on a shared transaction, so it gives up early, and the culprit runs alone.
const SHARED: Timeouts = Timeouts {
    statement: Duration::from_secs(2),
    lock: Duration::from_millis(100),
    idle: Duration::from_secs(10),
};
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a transaction cannot commit.
pub struct Fault {
    /// The event whose statement it was, by the number that `begin_call` was given.
    pub event: Option<usize>,
    pub cause: FaultCause,
}

pub enum FaultCause {
    Sql(SqlError),
    /// The event must have a transaction of its own.
    Unshareable,
    /// No event is to blame, and the next try can differ: a mark appeared, groups now take turns,
    /// or inserts now go one by one.
    Raced,
}

/// Why a handler's request was not taken.
pub enum Refusal {
    Statement,
    Limit,
    /// The transaction has failed, with this error if it was the database's.
    Failed(Option<SqlError>),
}

#[derive(Default)]
struct Call {
    event: usize,
    /// The lengths of `marks`, `statements` and `emits` at its start, while nothing of it has been sent.
    unsent_from: Option<[usize; 3]>,
    statements: usize,
    bytes: usize,
}

pub struct Transaction {
    /// Other events may join it. Set before its first call.
    pub is_shared: bool,
    context: Arc<ContextStore>,
    call_timeout: Duration,
    turn: Option<CountedConnection>,
    marks: Vec<Mark>,
    statements: Vec<(Owner, Statement)>,
    emits: Vec<NewRow>,
    unsent_bytes: usize,
    call: Call,
    /// Each text is judged once, and kept once.
    texts: HashMap<Arc<str>, Effect>,
    /// Settled at the start: after a slow call, the lesson of the last failure may be over.
    merger: Option<Merger>,
    calls: usize,
    has_updates: bool,
    has_emits: bool,
    is_stateful: bool,
    took_turns: bool,
    fault: Option<Fault>,
}

impl Transaction {
    pub fn new(context: &Arc<ContextStore>, call_timeout: Duration) -> Self {
        Self {
            is_shared: false,
            context: context.clone(),
            call_timeout,
            turn: None,
            marks: Vec::new(),
            statements: Vec::new(),
            emits: Vec::new(),
            unsent_bytes: 0,
            call: Call::default(),
            texts: HashMap::default(),
            merger: context.may_merge().then(Merger::default),
            calls: 0,
            has_updates: false,
            has_emits: false,
            is_stateful: false,
            took_turns: false,
            fault: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.turn.is_none()
            && self.marks.is_empty()
            && self.statements.is_empty()
            && self.emits.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.unsent_bytes >= FULL_BYTES || (self.has_updates && self.calls >= FULL_UPDATING_CALLS)
    }

    pub fn take_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }

    /// `mark` is the handler and the event's id, where the context has an inbox.
    pub fn begin_call(&mut self, event: usize, mark: Option<(&str, &str)>) {
        let unsent_from = Some([self.marks.len(), self.statements.len(), self.emits.len()]);
        self.call = Call { event, unsent_from, ..Call::default() };
        self.add_call(mark);
    }

    /// Another call that stands or falls with the latest, and shares its limits, but not its session's state.
    pub fn extend_call(&mut self, mark: Option<(&str, &str)>) {
        if self.is_stateful {
            // Deferred constraints stay deferred, to the end of all these calls.
            let dialect = self.context.store.dialect;
            let fresh =
                dialect.clean_up().into_iter().skip(1).chain(dialect.settings(self.timeouts()));
            self.statements.extend(fresh.map(|statement| (Owner::Berth, statement)));
        }
        self.add_call(mark);
    }

    fn add_call(&mut self, mark: Option<(&str, &str)>) {
        self.calls += 1;
        self.marks.extend(mark.map(|(handler, id)| (handler.to_owned(), id.to_owned())));
    }

    /// Takes back the latest call. Returns false if some of it has reached the database.
    pub fn undo_call(&mut self) -> bool {
        let Some([marks, statements, emits]) = self.call.unsent_from else { return false };
        self.marks.truncate(marks);
        self.statements.truncate(statements);
        self.emits.truncate(emits);
        true
    }

    pub fn execute(&mut self, sql: &str, params: Vec<Value>) -> Result<(), Refusal> {
        self.queue(sql, params, false)
    }

    pub async fn query(&mut self, sql: &str, params: Vec<Value>) -> Result<Rows, Refusal> {
        self.queue(sql, params, true)?;
        Ok(self.send_during_call().await?.pop().unwrap_or_default())
    }

    /// Runs the handler's queued statements. With none, it takes no connection.
    pub async fn flush(&mut self) -> Result<(), Refusal> {
        match &self.fault {
            Some(fault) => Err(refusal_for(fault)),
            None if self.statements.is_empty() => Ok(()),
            None => self.send_during_call().await.map(drop),
        }
    }

    /// The marks, if they are all that it has. It is then empty.
    pub fn take_lone_marks(&mut self) -> Option<Vec<Mark>> {
        let is_all = self.turn.is_none() && self.statements.is_empty() && self.emits.is_empty();
        is_all.then(|| std::mem::take(&mut self.marks))
    }

    async fn send_during_call(&mut self) -> Result<Vec<Rows>, Refusal> {
        // This stands if the call's time runs out meanwhile, which may be the database's doing.
        let unanswered = SqlError {
            origin: Origin::Unanswered,
            ..SqlError::new("57014", "no answer within the call's timeout")
        };
        self.fault =
            Some(Fault { event: Some(self.call.event), cause: FaultCause::Sql(unanswered) });
        let answer = self.send(Vec::new()).await;
        self.fault = None;
        answer.map_err(|fault| self.fail(fault))
    }

    pub fn emit(&mut self, row: NewRow) -> Result<(), Refusal> {
        self.admit(row.size_bytes())?;
        self.emits.push(row);
        self.has_emits = true;
        Ok(())
    }

    /// Either way, the transaction is empty afterwards.
    pub async fn commit(&mut self) -> Result<(), Fault> {
        if self.is_empty() {
            return Ok(());
        }
        let dialect = self.context.store.dialect;
        let mut closing = Vec::new();
        if self.is_stateful {
            closing.extend(dialect.clean_up().into_iter().chain(dialect.settings(self.timeouts())));
        }
        let emits = std::mem::take(&mut self.emits);
        closing.extend(NewRow::insert(dialect, &emits));
        // A function that the catalogue did not give away must still leave nothing in the session.
        if dialect == Dialect::Postgres && !self.texts.is_empty() {
            closing.extend(["reset role", "reset all"].map(|sql| Statement::new(sql, [])));
        }
        closing.push(Statement::new("commit", []));
        if let Err(fault) = self.send(closing).await {
            self.roll_back().await;
            return Err(fault);
        }
        self.context.note_commit();
        if self.has_emits {
            self.context.note_emits(&emits);
            self.context.store.emitted.notify_one();
        }
        self.end(dialect == Dialect::Sqlite);
        Ok(())
    }

    pub async fn roll_back(&mut self) {
        if let Some(turn) = self.turn.as_mut().filter(|_| !self.is_stateful) {
            turn.connection.roll_back().await;
        }
        self.end(true);
    }

    /// `state_remains`: no clean-up ran, so a session that may have state must go.
    fn end(&mut self, state_remains: bool) {
        if let Some(turn) = self.turn.take().filter(|_| self.is_stateful && state_remains) {
            turn.connection.close();
        }
        *self = Self { is_shared: self.is_shared, ..Self::new(&self.context, self.call_timeout) };
    }

    fn queue(&mut self, sql: &str, params: Vec<Value>, wants_rows: bool) -> Result<(), Refusal> {
        let known = self.texts.get_key_value(sql);
        let is_new = known.is_none();
        let (sql, effect) = match known {
            Some((sql, effect)) => (sql.clone(), *effect),
            None => {
                let syntax = self.context.store.dialect.pick(Syntax::Postgres, Syntax::Sqlite);
                let (sql, effect) = (
                    Arc::<str>::from(sql),
                    classify(sql, syntax, &self.context.catalogue().stateful_names),
                );
                self.has_updates |= words(&sql).any(|word| word.eq_ignore_ascii_case("update"));
                self.call.bytes += sql.len();
                self.unsent_bytes += sql.len();
                (sql, effect)
            }
        };
        let statement = Statement::of_handler(sql, params, wants_rows);
        self.admit(statement.params.iter().map(Value::size_bytes).sum())?;
        match effect {
            Effect::Refused => return Err(Refusal::Statement),
            Effect::Stateful if !self.is_stateful => {
                self.context.note_stateful();
                if self.is_shared {
                    return Err(self.fail(Fault {
                        event: Some(self.call.event),
                        cause: FaultCause::Unshareable,
                    }));
                }
                self.is_stateful = true;
            }
            Effect::Stateful | Effect::Plain => {}
        }
        if is_new {
            self.texts.insert(statement.sql.clone(), effect);
        }
        self.statements.push((Owner::Event(self.call.event), statement));
        Ok(())
    }

    fn admit(&mut self, bytes: usize) -> Result<(), Refusal> {
        if let Some(fault) = &self.fault {
            return Err(refusal_for(fault));
        }
        self.unsent_bytes += bytes;
        self.call.bytes += bytes;
        self.call.statements += 1;
        if self.call.statements > MAX_CALL_STATEMENTS || self.call.bytes > MAX_CALL_BYTES {
            Err(Refusal::Limit)
        } else {
            Ok(())
        }
    }

    fn fail(&mut self, fault: Fault) -> Refusal {
        refusal_for(self.fault.insert(fault))
    }

    fn timeouts(&self) -> Timeouts {
        let alone = Timeouts {
            statement: self.call_timeout,
            lock: LOCK_TIMEOUT.min(self.call_timeout / 2).max(Duration::from_millis(1)),
            idle: self.call_timeout + LOCK_TIMEOUT,
        };
        if self.is_shared {
            Timeouts {
                statement: SHARED.statement.min(alone.statement),
                lock: SHARED.lock.min(alone.lock),
                ..SHARED
            }
        } else {
            alone
        }
    }

    fn opening(&mut self) -> Vec<Statement> {
        let dialect = self.context.store.dialect;
        let mut opening = vec![dialect.begin(Access::Write)];
        self.took_turns = self.is_shared && self.context.is_serialised();
        if self.took_turns {
            opening.extend(dialect.settings(Timeouts {
                statement: SHARED.idle,
                lock: LOCK_TIMEOUT,
                ..SHARED
            }));
            opening.extend(dialect.lock(&format!("context {}", self.context.name)));
        }
        opening.extend(dialect.settings(self.timeouts()));
        opening
    }

    /// Marks go first, so that no handler reads the effects of another host's run of its event.
    async fn send(&mut self, closing: Vec<Statement>) -> Result<Vec<Rows>, Fault> {
        (self.call.unsent_from, self.unsent_bytes) = (None, 0);
        let mut own = if self.turn.is_none() { self.opening() } else { Vec::new() };
        own.extend(self.context.mark_statements(&std::mem::take(&mut self.marks), ""));
        let mut queued = std::mem::take(&mut self.statements);
        if self.is_shared
            && let Some(merger) = &mut self.merger
        {
            queued = merger.merge(queued, &self.context.catalogue());
        }
        let berths = |statement: Statement| {
            (
                if statement.sql.starts_with("insert") { Owner::OwnTable } else { Owner::Berth },
                statement,
            )
        };
        let (owners, statements): (Vec<_>, Vec<_>) = own
            .into_iter()
            .map(berths)
            .chain(queued)
            .chain(closing.into_iter().map(berths))
            .unzip();

        let turn = match &mut self.turn {
            Some(turn) => turn,
            None => self.turn.insert(
                self.context
                    .turn()
                    .await
                    .map_err(|error| Fault { event: None, cause: FaultCause::Sql(error) })?,
            ),
        };
        let answer = turn.connection.run(statements, self.call_timeout.max(LOCK_TIMEOUT)).await;
        answer.map_err(|error| {
            let owner = error.index.and_then(|index| owners.get(index)).copied();
            self.blame(owner.unwrap_or(Owner::Berth), error)
        })
    }

    fn blame(&self, owner: Owner, mut error: SqlError) -> Fault {
        // Class 22 is about the data, such as a NUL in an emitted key.
        if owner == Owner::OwnTable && !error.state.starts_with("22") {
            error.origin = Origin::OwnTable;
        }
        let lacks_grant = error.origin == Origin::OwnTable && error.state.starts_with("42");
        error.is_about_events = error.index.is_some() && !lacks_grant;
        let is_marked = error.state == "23505" && error.origin == Origin::OwnTable;
        if is_marked {
            self.context.note_repeat();
        }
        let must_take_turns =
            error.class() == ErrorClass::Conflict && self.is_shared && !self.took_turns;
        if must_take_turns {
            self.context.note_conflict();
        }
        if owner == Owner::Several {
            self.context.note_failed_merge();
        }
        let is_raced = is_marked || must_take_turns || owner == Owner::Several;
        Fault {
            event: if let Owner::Event(event) = owner { Some(event) } else { None },
            cause: if is_raced { FaultCause::Raced } else { FaultCause::Sql(error) },
        }
    }
}

fn refusal_for(fault: &Fault) -> Refusal {
    Refusal::Failed(match &fault.cause {
        FaultCause::Sql(error) => Some(error.clone()),
        FaultCause::Unshareable | FaultCause::Raced => None,
    })
}
