//! `sql`: the context's database, inside the current event's transaction.

use berth_core::failure::Code;

use crate::store::{Refusal, Rows, Transaction, Value};
use crate::wasm::bindings::berth::handler::{sql, types};
use crate::wasm::guest::Guest;

impl Guest {
    fn granted_transaction(&mut self) -> Result<&mut Transaction, types::Failure> {
        if !self.context.settings.sql {
            return Err(
                self.refuse(Code::NOT_GRANTED, "the context needs `sql = true` in the settings")
            );
        }
        self.transaction()
    }
}

impl sql::Host for Guest {
    fn execute(
        &mut self,
        statement: String,
        params: Vec<sql::Value>,
    ) -> Result<(), types::Failure> {
        let queued = self.granted_transaction()?.execute(&statement, values(params));
        queued.map_err(|refusal: Refusal| self.explain(refusal))
    }

    async fn query(
        &mut self,
        statement: String,
        params: Vec<sql::Value>,
    ) -> Result<sql::Rows, types::Failure> {
        let answer = self.granted_transaction()?.query(&statement, values(params)).await;
        let Rows { columns, values, affected, .. } =
            answer.map_err(|refusal| self.explain(refusal))?;
        let values = values.into_iter().map(|row| row.into_iter().map(cell).collect()).collect();
        Ok(sql::Rows { columns, values, affected })
    }
}

fn values(params: Vec<sql::Value>) -> Vec<Value> {
    let value = |param| match param {
        sql::Value::Null => Value::Null,
        sql::Value::Boolean(value) => Value::Boolean(value),
        sql::Value::Integer(value) => Value::Integer(value),
        sql::Value::Real(value) => Value::Real(value),
        sql::Value::Text(text) => Value::Text(text),
        sql::Value::Blob(bytes) => Value::Blob(bytes),
    };
    params.into_iter().map(value).collect()
}

fn cell(value: Value) -> sql::Value {
    match value {
        Value::Null => sql::Value::Null,
        Value::Boolean(value) => sql::Value::Boolean(value),
        Value::Integer(value) => sql::Value::Integer(value),
        Value::Real(value) => sql::Value::Real(value),
        Value::Text(text) => sql::Value::Text(text),
        Value::Blob(bytes) => sql::Value::Blob(bytes),
    }
}
