//! berth's own tables. They are versioned, and whichever replica comes first migrates them.

use super::statement::Statement;
use super::{Access, Connection, Dialect, OWN_TIMEOUT, SqlError, Store};
use crate::config::DatabaseUrl;

/// Version 1 first. A released script never changes.
fn scripts(dialect: Dialect) -> &'static [&'static str] {
    dialect.pick(&[include_str!("schema/1.postgres.sql")], &[include_str!("schema/1.sqlite.sql")])
}

/// For teams that run their own migrations. After it, berth needs no right to create tables.
pub fn schema_script(dialect: Dialect) -> String {
    scripts(dialect).concat()
}

impl Store {
    pub(super) async fn ensure_schema(&self) -> Result<(), SqlError> {
        self.schema.get_or_try_init(|| self.migrate_schema()).await.copied()
    }

    async fn migrate_schema(&self) -> Result<(), SqlError> {
        if !self.creates_tables && matches!(&self.url, DatabaseUrl::Sqlite(path) if !path.exists())
        {
            return Err(SqlError::new("58P01", "there is no such file"));
        }
        let mut connection = self.connect().await?;
        // A tool that only looks must not wait for SQLite's one writer, which may be what is stuck.
        if !self.creates_tables
            && self.schema_version(&mut connection).await? == scripts(self.dialect).len()
        {
            return Ok(());
        }
        let mut begin = self.dialect.begin_own(Access::Write);
        begin.extend(self.dialect.lock("schema"));
        connection.run(begin, OWN_TIMEOUT).await?;

        let (version, scripts) =
            (self.schema_version(&mut connection).await?, scripts(self.dialect));
        let Some(missing) = scripts.get(version..) else {
            let message = format!(
                "berth's tables are at version {version}, and this berth knows {}; upgrade it",
                scripts.len()
            );
            return Err(SqlError::new("55000", message));
        };
        if version == 0 && !self.creates_tables {
            return Err(SqlError::new(
                "42P01",
                "berth has no tables here that this role may read; `berth run` creates them",
            ));
        }
        let mut statements =
            Vec::from_iter(missing.iter().flat_map(|script| self.dialect.script(script)));
        statements.push(Statement::new("commit", []));
        connection.run(statements, OWN_TIMEOUT).await.map(drop).map_err(|error| {
            let advice = "run `berth outbox schema` as the owner if berth's tables are missing, and grant this role their use";
            SqlError { message: format!("{}; {advice}", error.message), ..error }
        })
    }

    async fn schema_version(&self, connection: &mut Connection) -> Result<usize, SqlError> {
        let mut ask = async |sql: &str| {
            let rows = connection.run(vec![Statement::query(sql, [])], OWN_TIMEOUT).await?;
            Ok::<_, SqlError>(
                rows.into_iter().flat_map(|rows| rows.integers()).next().unwrap_or(0) as usize
            )
        };
        // From the catalogue itself: a cached look-up may not yet see what the lock's last holder made.
        // Another role's tables do not count: this one then gets its own, in its own schema.
        let exists = self.dialect.pick(
            "select count(*) from pg_class join pg_namespace on pg_namespace.oid = relnamespace \
             where relname = 'berth_schema' and nspname = any(current_schemas(false)) \
             and has_table_privilege(pg_class.oid, 'select')",
            "select count(*) from sqlite_schema where name = 'berth_schema'",
        );
        if ask(exists).await? == 0 {
            Ok(0)
        } else {
            ask("select max(version) from berth_schema").await
        }
    }
}
