//! The workloads' work, compiled into the handler and into its native peers alike.

use serde::{Deserialize, Serialize};

pub const EVENT_TYPE: &str = "bench.order.placed";
pub const EMITTED_TYPE: &str = "bench.invoice.issued";
/// The benchmark changes the digit in the built file.
pub const HANDLER: &str = "workload-0";
pub const INSERT: &str = "insert into invoices (customer, sequence, cents) values ($1, $2, $3)";
/// It fails where `$1` is 0.
pub const COUNT: &str = "update counters set total = total + 1 / $1::bigint where id = $2";

/// Its name is for the handler's `config` and the Spring listeners.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    Stateless,
    Reject,
    Insert,
    InsertAndEmit,
    ReadAndInsert,
    Count,
    CountOrFail,
    Call,
    CallWithNoInbox,
}

impl Work {
    #[cfg(not(target_family = "wasm"))]
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap().to_owned()
    }
}

/// One event in a hundred, spread over keys and counters.
pub fn fails(sequence: i64) -> bool {
    sequence % 101 == 0
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order<'a> {
    pub customer: usize,
    pub sequence: u64,
    currency: &'a str,
    lines: Vec<Line>,
    pub total_cents: u64,
}

#[derive(Deserialize)]
struct Line {
    quantity: u64,
    cents: u64,
}

impl<'a> Order<'a> {
    pub fn parse(payload: &'a [u8]) -> Result<Self, &'static str> {
        let order: Self = serde_json::from_slice(payload).map_err(|_| "BAD_JSON")?;
        let total: u64 = order.lines.iter().map(|line| line.quantity * line.cents).sum();
        if total == order.total_cents && order.currency == "EUR" {
            Ok(order)
        } else {
            Err("BAD_TOTAL")
        }
    }
}

/// The last sequence number that was seen of each key.
#[derive(Default)]
pub struct Checker(Vec<u64>);

impl Checker {
    pub fn check(&mut self, order: &Order) -> Result<(), &'static str> {
        self.check_next(order.customer, order.sequence)
    }

    pub fn check_next(&mut self, customer: usize, sequence: u64) -> Result<(), &'static str> {
        if self.0.len() <= customer {
            self.0.resize(customer + 1, 0);
        }
        let last = std::mem::replace(&mut self.0[customer], sequence);
        if sequence > last { Ok(()) } else { Err("OUT_OF_ORDER") }
    }
}
