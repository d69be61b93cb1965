//! A transaction that is never committed, for `berth test`.

use super::{Owner, Refusal, Statement, Transaction};
use crate::store::{NewRow, SqlError};

impl Transaction {
    /// Runs a file of statements, and undoes whatever settings it makes.
    pub async fn run_script(&mut self, script: &str) -> Result<(), Refusal> {
        let dialect = self.context.store.dialect;
        let reset = dialect.pick(Some(Statement::new("reset all", [])), None);
        let statements = dialect.script(script).into_iter().chain(reset);
        let statements = statements.chain(dialect.settings(self.timeouts()));
        self.statements.extend(statements.map(|statement| (Owner::Berth, statement)));
        self.flush().await
    }

    pub fn has_failed(&self) -> bool {
        self.fault.is_some()
    }

    /// Meets every error that a commit would, and returns what it would publish.
    pub async fn rehearse_commit(&mut self) -> Result<Vec<NewRow>, Refusal> {
        let dialect = self.context.store.dialect;
        self.flush().await?;
        if self.turn.is_some() {
            let deferred = dialect
                .pick("set constraints all immediate", "select 1 from pragma_foreign_key_check");
            self.statements.push((Owner::Berth, Statement::query(deferred, [])));
            if self.send_during_call().await?.iter().any(|orphans| !orphans.values.is_empty()) {
                let error = SqlError::new("23503", "a row's foreign key has no parent");
                return Err(Refusal::Failed(Some(error)));
            }
        }
        Ok(std::mem::take(&mut self.emits))
    }
}
