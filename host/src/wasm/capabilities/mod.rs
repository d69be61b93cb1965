//! The interfaces that a handler imports.

mod config;
mod delivery;
pub mod http;
mod instance;
mod outbox;
mod sql;

use berth_core::failure::{Code, Failure, FailureKind};

use super::bindings::berth::handler::types;
use super::guest::Guest;
use crate::store::{Refusal, Transaction};

impl types::Host for Guest {}

impl Guest {
    fn transaction(&mut self) -> Result<&mut Transaction, types::Failure> {
        let outside =
            || retry(&Code::NOT_GRANTED, "`sql` and `outbox` can be called only from `handle`");
        self.transaction.as_deref_mut().ok_or_else(outside)
    }

    /// Fails the call, even if the handler swallows the error that it is given.
    fn refuse(&mut self, code: Code, message: &str) -> types::Failure {
        let told = retry(&code, message);
        self.refusal.get_or_insert_with(|| {
            Box::new(Failure::new(FailureKind::Retry, code, message.to_owned()))
        });
        told
    }

    fn explain(&mut self, refusal: Refusal) -> types::Failure {
        match refusal {
            Refusal::Statement => self.refuse(
                Code::STATEMENT_REFUSED,
                "a handler runs one statement at a time, and cannot begin, end or leave its transaction",
            ),
            Refusal::Limit => self.refuse(Code::LIMIT_EXCEEDED, "one call may have 100,000 statements and events, of 64 MiB together"),
            // The transaction keeps these, and the event's fate follows from there.
            Refusal::Failed(Some(error)) => retry(&Code::from_sql_state(&error.state), &error.message),
            Refusal::Failed(None) => retry(&Code::from_sql_state("40001"), "berth runs this event again, at no cost in attempts"),
        }
    }
}

fn retry(code: &Code, message: &str) -> types::Failure {
    types::Failure {
        kind: types::FailureKind::Retry,
        code: code.to_string(),
        message: message.to_owned(),
        retry_after_ms: None,
    }
}
