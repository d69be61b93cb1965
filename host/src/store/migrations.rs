//! A context's own migrations: each applied once, in order, under a lock, in a transaction of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tracing::info;

use super::dialect::Timeouts;
use super::statement::Statement;
use super::{Access, Connection, ContextStore, Dialect, ErrorClass, Rows, SqlError};

/// A migration may build an index, but must not queue the application behind a lock that it waits for.
const TIMEOUTS: Timeouts = Timeouts {
    statement: Duration::from_secs(3600),
    lock: Duration::from_secs(10),
    idle: Duration::from_secs(30),
};
const APPLIED: &str = "select number, checksum from berth_migrations where context = $1";

#[derive(Clone, PartialEq)]
pub struct Migration {
    pub number: i64,
    pub file: String,
    pub script: String,
}

pub enum MigrationError {
    /// Nothing is known to be wrong with the files.
    Database(SqlError),
    Failed(String, SqlError),
    Edited(String),
    /// Its number is below that of one that has been applied.
    Late(String),
}

impl Migration {
    /// The same however the file's lines end.
    fn checksum(&self) -> String {
        hex::encode(Sha256::digest(self.script.replace("\r\n", "\n").trim()))
    }

    fn is_applied(&self, applied: &BTreeMap<i64, String>) -> Result<bool, MigrationError> {
        match applied.get(&self.number) {
            Some(checksum) if *checksum == self.checksum() => Ok(true),
            Some(_) => Err(MigrationError::Edited(self.file.clone())),
            None if applied.keys().any(|number| *number > self.number) => {
                Err(MigrationError::Late(self.file.clone()))
            }
            None => Ok(false),
        }
    }
}

impl MigrationError {
    /// The file and what is wrong with it, or else the database's error.
    pub fn blame(self, reveal_errors: bool) -> Result<(String, String), SqlError> {
        Ok(match self {
            Self::Database(error) => return Err(error),
            Self::Edited(file) => (file, "it differs from the one that was applied; restore it, and put the change into a new migration".to_owned()),
            Self::Late(file) => (file, "a migration with a higher number has been applied; give it a higher one".to_owned()),
            Self::Failed(file, error) => {
                let reason = error.text(reveal_errors);
                let hint = match &*error.state {
                    "0A000" | "2D000" => "; berth runs each file in one transaction, so it must not begin or end one",
                    "23503" if !reveal_errors => "; it leaves rows whose foreign key has no parent",
                    _ => "",
                };
                (file, format!("it failed with {reason}{hint}"))
            }
        })
    }
}

impl From<SqlError> for MigrationError {
    fn from(error: SqlError) -> Self {
        Self::Database(error)
    }
}

impl ContextStore {
    /// The database may have later ones than these, from a replica that is ahead.
    pub async fn migrate(&self, migrations: &[Migration]) -> Result<(), MigrationError> {
        for migration in self.unapplied(migrations).await? {
            self.apply(migration).await?;
        }
        Ok(())
    }

    pub async fn unapplied<'a>(
        &self,
        migrations: &'a [Migration],
    ) -> Result<Vec<&'a Migration>, MigrationError> {
        let applied = match self.store.read(APPLIED, [self.name.as_str().into()]).await {
            Err(error) if error.state == "42P01" && !self.store.creates_tables => BTreeMap::new(),
            read => checksums(read?),
        };
        let mut unapplied = Vec::new();
        for migration in migrations {
            unapplied.extend((!migration.is_applied(&applied)?).then_some(migration));
        }
        Ok(unapplied)
    }

    /// The connection is closed afterwards, which undoes a failure and whatever the file set.
    async fn apply(&self, migration: &Migration) -> Result<(), MigrationError> {
        let mut turn = self.turn().await?;
        let result = self.apply_on(&mut turn.connection, migration).await;
        turn.connection.close();
        result
    }

    async fn apply_on(
        &self,
        connection: &mut Connection,
        migration: &Migration,
    ) -> Result<(), MigrationError> {
        let dialect = self.store.dialect;
        if dialect == Dialect::Sqlite {
            // A table is changed by copying it and dropping the old one, which must not cascade.
            connection
                .run(vec![Statement::new("pragma foreign_keys = off", [])], TIMEOUTS.lock)
                .await?;
        }
        let mut opening = vec![dialect.begin(Access::Write)];
        opening.extend(dialect.settings(Timeouts { lock: TIMEOUTS.statement, ..TIMEOUTS }));
        opening.extend(dialect.lock(&format!("migrations {}", self.name)));
        opening.extend(dialect.settings(TIMEOUTS));
        opening.push(Statement::query(APPLIED, [self.name.as_str().into()]));
        let applied = connection.run(opening, TIMEOUTS.statement).await?.pop().unwrap_or_default();
        if migration.is_applied(&checksums(applied))? {
            return Ok(());
        }

        let Migration { number, file, script } = migration;
        let mut statements = dialect.script(script);
        statements.extend(dialect.clean_up());
        statements.push(Statement::new(
            "insert into berth_migrations (context, number, file, checksum) values ($1, $2, $3, $4)",
            [self.name.as_str().into(), (*number).into(), file.as_str().into(), migration.checksum().into()],
        ));
        statements.push(Statement::query(
            dialect.pick("select 1 where false", "select 1 from pragma_foreign_key_check limit 1"),
            [],
        ));
        let failed = |error: SqlError| match error.class() {
            ErrorClass::Disconnected => MigrationError::Database(error),
            _ => MigrationError::Failed(file.clone(), error),
        };
        let orphans = connection.run(statements, TIMEOUTS.statement).await.map_err(failed)?;
        if orphans.iter().any(|rows| !rows.values.is_empty()) {
            return Err(failed(SqlError::new(
                "23503",
                "it leaves rows whose foreign key has no parent",
            )));
        }
        connection
            .run(vec![Statement::new("commit", [])], TIMEOUTS.statement)
            .await
            .map_err(failed)?;
        info!(context = self.name, file, "migration applied");
        Ok(())
    }
}

fn checksums(rows: Rows) -> BTreeMap<i64, String> {
    rows.tuples()
        .filter_map(|[number, checksum]| Some((number.integer()?, checksum.into_text()?)))
        .collect()
}
