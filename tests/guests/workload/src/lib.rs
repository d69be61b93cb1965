//! The benchmark's handler. Its context's `config` says which work it does.

mod work;

use std::cell::RefCell;
use std::sync::LazyLock;

use berth::handler::outbox::{self, Draft};
use berth::handler::sql::{self, Value};
use berth::handler::types::FailureKind;
use berth::handler::{config, http};
use work::Work::{self, *};

wit_bindgen::generate!({ path: "../../../wit" });

const READ: &str = "select sequence from invoices where customer = $1 order by place desc limit 1";

static WORK: LazyLock<Work> = LazyLock::new(|| {
    let name = config::get("work").unwrap_or_default();
    serde_json::from_value(name.into()).expect("a known `work`")
});

static URL: LazyLock<String> = LazyLock::new(|| config::get("url").unwrap_or_default());

thread_local! {
    static CHECKER: RefCell<work::Checker> = RefCell::default();
}

struct Workload;

impl Guest for Workload {
    fn name() -> String {
        std::hint::black_box(work::HANDLER).into()
    }

    fn subscriptions() -> Vec<String> {
        vec![config::get("type").unwrap_or(work::EVENT_TYPE.into())]
    }

    fn handle(event: Envelope) -> Result<(), Failure> {
        let order = work::Order::parse(&event.payload).map_err(reject)?;
        let (customer, sequence, cents) =
            (order.customer as i64, order.sequence as i64, order.total_cents as i64);
        let insert =
            || sql::execute(work::INSERT, &[customer, sequence, cents].map(Value::Integer));
        let count =
            |divisor| sql::execute(work::COUNT, &[divisor, sequence % 10].map(Value::Integer));
        match *WORK {
            Stateless => CHECKER.with_borrow_mut(|checker| checker.check(&order)).map_err(reject),
            Reject => Err(reject("UNWANTED")),
            Insert => insert(),
            InsertAndEmit => {
                insert()?;
                let (event_type, payload) = (work::EMITTED_TYPE.into(), event.payload);
                outbox::emit(&Draft {
                    event_type,
                    version: 1,
                    payload,
                    key: None,
                    attributes: vec![],
                })
                .map(drop)
            }
            ReadAndInsert => {
                let latest = sql::query(READ, &[Value::Integer(customer)])?;
                match latest.values.first().map(|row| &row[0]) {
                    Some(Value::Integer(latest)) if *latest >= sequence => {
                        Err(reject("OUT_OF_ORDER"))
                    }
                    _ => insert(),
                }
            }
            Call | CallWithNoInbox => {
                let (method, url) = ("POST".into(), format!("{}{sequence}", *URL));
                let request =
                    http::Request { method, url, headers: vec![], body: vec![], timeout_ms: None };
                if http::send(&request)?.status == 200 { Ok(()) } else { Err(reject("NO_ANSWER")) }
            }
            Count => count(1),
            CountOrFail => count(i64::from(!work::fails(sequence))),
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
