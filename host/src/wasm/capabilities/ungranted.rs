//! `sql` and `outbox` need a database, which berth does not connect to. They link, because
//! some toolchains import the whole world, and a call fails its event.

use berth_core::failure::{Code, Failure, FailureKind};

use crate::wasm::bindings::berth::handler::{outbox, sql, types};
use crate::wasm::guest::Guest;

impl Guest {
    fn refuse<T>(&mut self, interface: &str) -> Result<T, types::Failure> {
        let message =
            format!("`{interface}` needs a database, and this version of berth connects to none");
        self.refusal =
            Some(Box::new(Failure::new(FailureKind::Retry, Code::NOT_GRANTED, message.clone())));
        Err(types::Failure {
            kind: types::FailureKind::Retry,
            code: Code::NOT_GRANTED.to_string(),
            message,
            retry_after_ms: None,
        })
    }
}

impl sql::Host for Guest {
    fn execute(&mut self, _: String, _: Vec<sql::Value>) -> Result<(), types::Failure> {
        self.refuse("sql")
    }

    fn query(&mut self, _: String, _: Vec<sql::Value>) -> Result<sql::Rows, types::Failure> {
        self.refuse("sql")
    }
}

impl outbox::Host for Guest {
    fn emit(&mut self, _: outbox::Draft) -> Result<String, types::Failure> {
        self.refuse("outbox")
    }

    fn schedule(&mut self, _: outbox::Draft, _: u64) -> Result<String, types::Failure> {
        self.refuse("outbox")
    }
}
