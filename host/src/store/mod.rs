//! berth's tables and the handlers' transactions, on PostgreSQL or SQLite.

mod catalogue;
mod context;
mod dialect;
mod emit;
mod error;
mod foreign_outbox;
mod hosts;
mod inbox;
mod lease;
mod merge;
mod migrations;
mod outbox;
mod outbox_tools;
mod pool;
mod postgres;
mod recent;
mod schema;
mod sqlite;
mod statement;
mod steering;
mod subscriptions;
mod transaction;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, OnceCell, Semaphore};
use tracing::{error, info};

use catalogue::Catalogue;
pub use context::ContextStore;
pub use dialect::Dialect;
pub use emit::NewRow;
pub use error::{ErrorClass, Origin, SqlError};
pub use foreign_outbox::{Failed, ForeignRow, ForeignTable, Unsent};
pub use hosts::HostRow;
pub use inbox::{Mark, Marks};
pub use lease::Lease;
pub use migrations::Migration;
pub use outbox::{Backlog, MAX_PAYLOAD_BYTES, OutboxRow, Settlement};
pub use outbox_tools::{OutboxStats, Selection};
use pool::{Connection, Pool};
use recent::Recent;
pub use schema::schema_script;
use statement::Statement;
pub use statement::{Rows, Value};
pub use steering::{Skip, Steering};
pub use subscriptions::{Announcement, Subscriptions};
pub use transaction::{Fault, FaultCause, Refusal, Transaction};

use crate::config::{DatabaseSettings, DatabaseUrl};

/// Connections for berth's own work, beside those of the contexts, so that handlers cannot starve it.
const OWN_CONNECTIONS: usize = 4;
const OWN_TIMEOUT: Duration = Duration::from_secs(60);
const PEEK_TIMEOUT: Duration = Duration::from_secs(1);
const CATALOGUE_AGE: Duration = Duration::from_secs(10);
/// Contexts ask together, once a second.
const SUBSCRIPTIONS_AGE: Duration = Duration::from_millis(500);

/// One database.
pub struct Store {
    pub url: DatabaseUrl,
    pub dialect: Dialect,
    /// This host has committed outbox rows.
    pub emitted: Notify,
    /// Why this host cannot drain each of these outbox tables of other systems.
    pub drain_faults: Mutex<BTreeMap<String, String>>,
    pool: Arc<Pool>,
    own_turns: Semaphore,
    context_turns: Arc<Semaphore>,
    /// Fewer, so that a few slow contexts always leave the others a first connection.
    further_turns: Arc<Semaphore>,
    max_connections: usize,
    creates_tables: bool,
    schema: OnceCell<()>,
    fault: Mutex<Option<String>>,
    catalogue: Recent<Arc<Catalogue>>,
    /// By context.
    subscriptions: Recent<Arc<BTreeMap<String, Subscriptions>>>,
    steering: Mutex<Option<steering::ByContext>>,
    /// Apart from `fault`, which other work that succeeds clears.
    steering_fault: Mutex<Option<String>>,
}

impl Store {
    /// For the host. It connects on first use, and creates berth's tables if they are missing.
    pub fn new(url: &DatabaseUrl, settings: &DatabaseSettings) -> Arc<Self> {
        Self::open(url, settings, true)
    }

    /// For tools, to which a mistyped URL must not look like an empty outbox.
    pub fn existing(url: &DatabaseUrl, settings: &DatabaseSettings) -> Arc<Self> {
        Self::open(url, settings, false)
    }

    fn open(url: &DatabaseUrl, settings: &DatabaseSettings, creates_tables: bool) -> Arc<Self> {
        let max_connections = settings.max_connections as usize;
        Arc::new(Self {
            url: url.clone(),
            dialect: Dialect::of(url),
            emitted: Notify::new(),
            drain_faults: Mutex::default(),
            pool: Pool::new(url),
            own_turns: Semaphore::new(OWN_CONNECTIONS),
            context_turns: Arc::new(Semaphore::new(max_connections)),
            further_turns: Arc::new(Semaphore::new(max_connections * 5 / 8)),
            max_connections,
            creates_tables,
            schema: OnceCell::new(),
            fault: Mutex::default(),
            catalogue: Recent::new(CATALOGUE_AGE),
            subscriptions: Recent::new(SUBSCRIPTIONS_AGE),
            steering: Mutex::default(),
            steering_fault: Mutex::default(),
        })
    }

    /// Why the database cannot be used, as of the latest try.
    pub fn fault(&self) -> Option<String> {
        self.fault.lock().clone().or_else(|| self.steering_fault.lock().clone())
    }

    /// One transaction of berth's own statements. Returns the rows of those that are queries.
    async fn transact<const N: usize>(
        &self,
        access: Access,
        statements: Vec<Statement>,
    ) -> Result<[Rows; N], SqlError> {
        self.ensure_schema().await?;
        let _turn = self.own_turns.acquire().await;
        let mut connection = self.connect().await?;
        self.transact_on(&mut connection, access, statements).await
    }

    async fn transact_on<const N: usize>(
        &self,
        connection: &mut Connection,
        access: Access,
        statements: Vec<Statement>,
    ) -> Result<[Rows; N], SqlError> {
        let mut all = self.dialect.begin_own(access);
        all.extend(statements);
        all.push(Statement::new("commit", []));
        let result = connection.run(all, OWN_TIMEOUT).await;
        if result.is_err() {
            connection.roll_back().await;
        }
        Ok(result?.try_into().unwrap_or_else(|_| panic!("one result for each query")))
    }

    async fn read(&self, sql: &str, params: impl Into<Vec<Value>>) -> Result<Rows, SqlError> {
        let [rows] = self.transact(Access::Read, vec![Statement::query(sql, params)]).await?;
        Ok(rows)
    }

    /// A query that is asked very often, and so goes without a transaction's limits and settings.
    async fn peek(&self, sql: &str, params: impl Into<Vec<Value>>) -> Result<Rows, SqlError> {
        let _turn = self.own_turns.acquire().await;
        let statements = self.dialect.planner().into_iter().chain([Statement::query(sql, params)]);
        Ok(self.connect().await?.run(statements.collect(), PEEK_TIMEOUT).await?.remove(0))
    }

    async fn write(&self, sql: &str, params: impl Into<Vec<Value>>) -> Result<Rows, SqlError> {
        let [rows] = self.transact(Access::Write, vec![Statement::query(sql, params)]).await?;
        Ok(rows)
    }

    async fn write_all(&self, statements: Vec<Statement>) -> Result<(), SqlError> {
        if statements.is_empty() {
            return Ok(());
        }
        self.transact::<0>(Access::Write, statements).await.map(drop)
    }

    async fn connect(&self) -> Result<Connection, SqlError> {
        self.pool.get().await
    }

    /// Logs the start and the end of an outage once.
    pub fn note_health(&self, fault: Option<&SqlError>) {
        let (database, fault) = (self.url.label(), fault.map(SqlError::to_string));
        match (std::mem::replace(&mut *self.fault.lock(), fault.clone()), fault) {
            (None, Some(error)) => error!(
                database,
                error, "the database cannot be used; events wait, and spend no attempt"
            ),
            (Some(_), None) => info!(database, "the database answers again"),
            _ => {}
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

/// An id or a key as an index can hold it: short, and with no NUL.
pub fn indexable(text: &str) -> std::borrow::Cow<'_, str> {
    const HASHED: &str = "sha256:";
    if text.len() <= 200 && !text.contains('\0') && !text.starts_with(HASHED) {
        text.into()
    } else {
        format!("{HASHED}{}", hex::encode(Sha256::digest(text))).into()
    }
}
