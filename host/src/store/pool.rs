//! Connections that are kept between transactions. One that is dropped in the middle of a
//! transaction is closed, which rolls it back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::statement::Statement;
use super::{ErrorClass, Origin, Rows, SqlError, postgres, sqlite};
use crate::config::DatabaseUrl;
use crate::telemetry::metrics::METRICS;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_IDLE: Duration = Duration::from_secs(60);
/// The database enforces time limits. This much later, it is taken to be gone.
const GRACE: Duration = Duration::from_secs(10);

enum Driver {
    Postgres(postgres::Client),
    Sqlite(sqlite::Client),
}

pub struct Pool {
    url: DatabaseUrl,
    /// The most recently used last, so that the others age out.
    idle: Mutex<Vec<(Instant, Driver)>>,
    sqlite_writer: sqlite::WriterQueue,
}

pub struct Connection {
    pool: Arc<Pool>,
    /// None while statements are under way, so that a cancelled run leaves nothing to reuse.
    driver: Option<Driver>,
}

impl Pool {
    pub fn new(url: &DatabaseUrl) -> Arc<Self> {
        Arc::new(Self { url: url.clone(), idle: Mutex::default(), sqlite_writer: Arc::default() })
    }

    pub async fn get(self: &Arc<Self>) -> Result<Connection, SqlError> {
        let kept = {
            let mut idle = self.idle.lock();
            idle.retain(|(since, _)| since.elapsed() < MAX_IDLE);
            idle.pop()
        };
        let driver = match kept {
            Some((_, driver)) => driver,
            None => self
                .open()
                .await
                .inspect_err(|_| _ = METRICS.connection_failures.of(["database"]).inc())
                .map_err(|error| SqlError { origin: Origin::Connecting, ..error })?,
        };
        Ok(Connection { pool: self.clone(), driver: Some(driver) })
    }

    async fn open(&self) -> Result<Driver, SqlError> {
        match &self.url {
            DatabaseUrl::Postgres(url) => {
                let client =
                    tokio::time::timeout(CONNECT_TIMEOUT, postgres::Client::connect(url)).await;
                client.map_err(|_| SqlError::disconnected("no answer"))?.map(Driver::Postgres)
            }
            DatabaseUrl::Sqlite(path) => {
                sqlite::Client::open(path, &self.sqlite_writer).await.map(Driver::Sqlite)
            }
        }
    }
}

impl Connection {
    /// Sends the statements together, and stops at the first that fails. Returns the rows of each query.
    pub(super) async fn run(
        &mut self,
        statements: Vec<Statement>,
        timeout: Duration,
    ) -> Result<Vec<Rows>, SqlError> {
        let mut driver =
            self.driver.take().ok_or_else(|| SqlError::disconnected("the connection is closed"))?;
        let run = async {
            match &mut driver {
                Driver::Postgres(client) => client.run(&statements).await,
                Driver::Sqlite(client) => client.run(statements, timeout).await,
            }
        };
        let result = tokio::time::timeout(timeout + GRACE, run).await;
        let result = result.unwrap_or_else(|_| Err(SqlError::disconnected("no answer in time")));
        match result.as_ref().err().map(SqlError::class) {
            // After a restart or a failover, the other connections are no better.
            Some(ErrorClass::Disconnected | ErrorClass::Unable) => self.pool.idle.lock().clear(),
            _ => self.driver = Some(driver).filter(Driver::is_usable),
        }
        result
    }

    /// If this fails, the connection closes, which comes to the same.
    pub(super) async fn roll_back(&mut self) {
        if self.driver.as_ref().is_some_and(Driver::is_in_transaction) {
            let _ = self.run(vec![Statement::new("rollback", [])], Duration::from_secs(1)).await;
        }
    }

    pub(super) fn close(mut self) {
        self.driver = None;
    }
}

impl Driver {
    fn is_usable(&self) -> bool {
        match self {
            Self::Postgres(client) => client.is_in_step(),
            Self::Sqlite(_) => true,
        }
    }

    fn is_in_transaction(&self) -> bool {
        match self {
            Self::Postgres(client) => client.is_in_transaction(),
            Self::Sqlite(client) => client.is_in_transaction(),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(driver) = self.driver.take().filter(|driver| !driver.is_in_transaction()) {
            self.pool.idle.lock().push((Instant::now(), driver));
        }
    }
}
