//! The benchmark's handler.

mod work;

use std::cell::RefCell;

use berth::handler::types::FailureKind;

wit_bindgen::generate!({ path: "../../../wit" });

thread_local! {
    static CHECKER: RefCell<work::Checker> = RefCell::default();
}

struct Stateless;

impl Guest for Stateless {
    fn name() -> String {
        "stateless".into()
    }

    fn subscriptions() -> Vec<String> {
        vec![work::EVENT_TYPE.into()]
    }

    fn handle(event: Envelope) -> Result<(), Failure> {
        CHECKER.with_borrow_mut(|checker| checker.check(&event.payload)).map_err(|code| Failure {
            kind: FailureKind::Reject,
            code: code.into(),
            message: String::new(),
            retry_after_ms: None,
        })
    }
}

export!(Stateless);
