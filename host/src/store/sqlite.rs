//! A SQLite connection, run on blocking threads, with errors under PostgreSQL's codes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, ffi};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::statement::{Author, MAX_RESULT_BYTES, Statement};
use super::{Rows, SqlError, Value};

pub const BEGIN_WRITE: &str = "begin immediate";
/// For writers in other processes.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// This process's writers take turns here: SQLite's own waiting polls, and is not fair.
pub type WriterQueue = Arc<Mutex<()>>;

pub struct Client {
    /// Away on a blocking thread while statements run.
    session: Option<Box<Session>>,
    writer: WriterQueue,
}

struct Session {
    connection: parking_lot::Mutex<Connection>,
    /// Whether the statement being compiled is not berth's own.
    is_foreign: Arc<AtomicBool>,
    turn: Option<OwnedMutexGuard<()>>,
}

impl Client {
    pub async fn open(path: &Path, writer: &WriterQueue) -> Result<Self, SqlError> {
        let path = path.to_owned();
        let session = tokio::task::spawn_blocking(move || Session::open(&path))
            .await
            .map_err(SqlError::disconnected)?;
        Ok(Self { session: Some(Box::new(session?)), writer: writer.clone() })
    }

    pub fn is_in_transaction(&self) -> bool {
        self.session.as_ref().is_none_or(|session| !session.connection.lock().is_autocommit())
    }

    pub async fn run(
        &mut self,
        statements: Vec<Statement>,
        timeout: Duration,
    ) -> Result<Vec<Rows>, SqlError> {
        let mut turn = None;
        if statements.first().is_some_and(|first| &*first.sql == BEGIN_WRITE) {
            let queued = tokio::time::timeout(BUSY_TIMEOUT, self.writer.clone().lock_owned()).await;
            turn =
                Some(queued.map_err(|_| SqlError::new("55P03", "another transaction is writing"))?);
        }
        let mut session = self
            .session
            .take()
            .ok_or_else(|| SqlError::disconnected("the connection is closed"))?;
        session.turn = turn.or(session.turn.take());
        let run = tokio::task::spawn_blocking(move || {
            (session.run(&statements, Instant::now() + timeout), session)
        });
        let (result, session) = run.await.map_err(SqlError::disconnected)?;
        self.session = Some(session);
        result
    }
}

impl Session {
    fn open(path: &Path) -> Result<Self, SqlError> {
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(128);
        connection.execute_batch(
            "pragma journal_mode = wal; pragma synchronous = full; pragma foreign_keys = on",
        )?;
        let is_foreign = Arc::new(AtomicBool::new(false));
        let flag = is_foreign.clone();
        // For what `sql_guard` misses. It does not see a cached statement, such as berth's own `commit`.
        connection.authorizer(Some(move |request: AuthContext<'_>| match request.action {
            _ if !flag.load(Ordering::Relaxed) => Authorization::Allow,
            AuthAction::Transaction { .. }
            | AuthAction::Savepoint { .. }
            | AuthAction::Attach { .. } => Authorization::Deny,
            AuthAction::Pragma { .. } => Authorization::Ignore,
            _ => Authorization::Allow,
        }))?;
        Ok(Self { connection: connection.into(), is_foreign, turn: None })
    }

    fn run(&mut self, statements: &[Statement], deadline: Instant) -> Result<Vec<Rows>, SqlError> {
        let connection = self.connection.get_mut();
        connection.progress_handler(10_000, Some(move || Instant::now() > deadline))?;
        let mut results = Vec::new();
        let outcome = statements.iter().enumerate().try_for_each(|(index, statement)| {
            self.is_foreign.store(statement.author != Author::Berth, Ordering::Relaxed);
            let rows = execute(connection, statement)
                .map_err(|error| SqlError { index: Some(index), ..error })?;
            results.extend(statement.wants_rows.then_some(rows));
            Ok(())
        });
        if connection.is_autocommit() {
            self.turn = None;
        }
        outcome.map(|()| results)
    }
}

fn execute(connection: &Connection, statement: &Statement) -> Result<Rows, SqlError> {
    // berth must be able to mark a row as too large, whatever its size.
    let max_value_bytes =
        if statement.author == Author::Handler { 2 * MAX_RESULT_BYTES as i32 } else { i32::MAX };
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, max_value_bytes)?;
    let mut rows = Rows::default();
    if statement.author == Author::Script {
        return Ok(connection.execute_batch(&statement.sql).map(|()| rows)?);
    }
    let mut compiled = connection.prepare_cached(&statement.sql)?;
    // SQLite numbers `$2` and `$1` in the order in which they appear, so they are bound by name.
    let mut highest = 0;
    for position in 1..=compiled.parameter_count() {
        let number = compiled
            .parameter_name(position)
            .and_then(|name| name.strip_prefix('$')?.parse::<usize>().ok());
        let value = number.and_then(|number| statement.params.get(number.checked_sub(1)?));
        highest = highest.max(number.unwrap_or(0));
        compiled.raw_bind_parameter(position, to_sql(value.ok_or_else(wrong_parameters)?))?;
    }
    if highest != statement.params.len() {
        return Err(wrong_parameters());
    }

    let (width, is_read) = (compiled.column_count(), compiled.readonly());
    let mut cursor = compiled.raw_query();
    while let Some(row) = cursor.next()? {
        if statement.wants_rows {
            rows.push(
                (0..width)
                    .map(|column| row.get_ref(column).map(from_sql))
                    .collect::<Result<_, _>>()?,
            )?;
        }
    }
    drop(cursor);
    if statement.wants_rows {
        rows.columns = compiled.column_names().map(str::to_owned).collect();
        rows.affected = if is_read { rows.values.len() as u64 } else { connection.changes() };
    }
    Ok(rows)
}

fn wrong_parameters() -> SqlError {
    SqlError::new("42P02", "parameters are written $1, $2, ..., with one value for each")
}

fn to_sql(value: &Value) -> ValueRef<'_> {
    match value {
        Value::Null => ValueRef::Null,
        Value::Boolean(value) => ValueRef::Integer((*value).into()),
        Value::Integer(value) => ValueRef::Integer(*value),
        Value::Real(value) => ValueRef::Real(*value),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Blob(bytes) => ValueRef::Blob(bytes),
    }
}

fn from_sql(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(value) => Value::Integer(value),
        ValueRef::Real(value) => Value::Real(value),
        ValueRef::Text(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| Value::Blob(bytes.to_vec()), Value::from)
        }
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        let state = match error.sqlite_error().map(|cause| (cause.code, cause.extended_code.get()))
        {
            Some((_, ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY)) => "23505",
            Some((_, ffi::SQLITE_CONSTRAINT_NOTNULL)) => "23502",
            Some((_, ffi::SQLITE_CONSTRAINT_FOREIGNKEY)) => "23503",
            Some((_, ffi::SQLITE_CONSTRAINT_CHECK)) => "23514",
            Some((ErrorCode::ConstraintViolation, _)) => "23000",
            Some((ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked, _)) => "55P03",
            Some((ErrorCode::DiskFull, _)) => "53100",
            Some((ErrorCode::OutOfMemory, _)) => "53200",
            Some((ErrorCode::ReadOnly, _)) => "25006",
            Some((
                ErrorCode::SystemIoFailure
                | ErrorCode::CannotOpen
                | ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase,
                _,
            )) => "58030",
            Some((ErrorCode::OperationInterrupted, _)) => "57014",
            Some((ErrorCode::TooBig, _)) => "54000",
            Some((ErrorCode::AuthorizationForStatementDenied, _)) => "2D000",
            _ if matches!(
                error,
                rusqlite::Error::SqlInputError { .. } | rusqlite::Error::MultipleStatement
            ) =>
            {
                "42601"
            }
            _ if error.to_string().starts_with("no such") => "42000",
            _ => "22000",
        };
        match error {
            // Its own text would repeat the whole statement or script.
            rusqlite::Error::SqlInputError { msg, .. } => Self::new(state, msg),
            other => Self::new(state, other),
        }
    }
}
