//! The stateless workload's work, compiled into the handler and into its native peers alike.

use serde::Deserialize;

pub const EVENT_TYPE: &str = "bench.order.placed";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Order<'a> {
    customer: usize,
    sequence: u64,
    currency: &'a str,
    lines: Vec<Line>,
    total_cents: u64,
}

#[derive(Deserialize)]
struct Line {
    quantity: u64,
    cents: u64,
}

/// The last sequence number that was seen of each key.
#[derive(Default)]
pub struct Checker(Vec<u64>);

impl Checker {
    pub fn check(&mut self, payload: &[u8]) -> Result<(), &'static str> {
        let order: Order = serde_json::from_slice(payload).map_err(|_| "BAD_JSON")?;
        let total: u64 = order.lines.iter().map(|line| line.quantity * line.cents).sum();
        if total != order.total_cents || order.currency != "EUR" {
            return Err("BAD_TOTAL");
        }
        if self.0.len() <= order.customer {
            self.0.resize(order.customer + 1, 0);
        }
        let last = std::mem::replace(&mut self.0[order.customer], order.sequence);
        if order.sequence > last { Ok(()) } else { Err("OUT_OF_ORDER") }
    }
}
