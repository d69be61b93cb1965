//! The benchmark's handler. Its context's `config` says which workload it does.

mod work;

use std::cell::RefCell;
use std::sync::LazyLock;

use berth::handler::config;
use berth::handler::outbox::{self, Draft};
use berth::handler::sql::{self, Value};
use berth::handler::types::FailureKind;

wit_bindgen::generate!({ path: "../../../wit" });

static WORKLOAD: LazyLock<String> = LazyLock::new(|| config::get("workload").unwrap_or_default());

thread_local! {
    static CHECKER: RefCell<work::Checker> = RefCell::default();
}

struct Workload;

impl Guest for Workload {
    fn name() -> String {
        "workload".into()
    }

    fn subscriptions() -> Vec<String> {
        vec![work::EVENT_TYPE.into()]
    }

    fn handle(event: Envelope) -> Result<(), Failure> {
        let order = work::Order::parse(&event.payload).map_err(reject)?;
        let (customer, sequence, cents) =
            (order.customer as i64, order.sequence as i64, order.total_cents as i64);
        match WORKLOAD.as_str() {
            "stateless" => CHECKER.with_borrow_mut(|checker| checker.check(&order)).map_err(reject),
            "hot-rows" => sql::execute(work::COUNT, &[1, sequence % 10].map(Value::Integer)),
            "hot-rows-failing" => sql::execute(
                work::COUNT,
                &[i64::from(!work::fails(sequence)), sequence % 10].map(Value::Integer),
            ),
            workload => {
                sql::execute(work::INSERT, &[customer, sequence, cents].map(Value::Integer))?;
                if workload == "transactional-emit" {
                    let event_type = work::EMITTED_TYPE.into();
                    outbox::emit(&Draft {
                        event_type,
                        version: 1,
                        payload: event.payload,
                        key: None,
                        attributes: vec![],
                    })?;
                }
                Ok(())
            }
        }
    }
}

fn reject(code: &str) -> Failure {
    Failure {
        kind: FailureKind::Reject,
        code: code.into(),
        message: String::new(),
        retry_after_ms: None,
    }
}

export!(Workload);
