//! Invoices each order that is placed. The row and both events commit together, once.

use berth::handler::config;
use berth::handler::outbox::{self, Draft};
use berth::handler::sql::{self, Value};
use berth::handler::types::FailureKind;
use serde::Deserialize;
use serde_json::json;

wit_bindgen::generate!({ path: "../../../wit" });

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Order {
    order_id: String,
    lines: Vec<Line>,
}

#[derive(Deserialize)]
struct Line {
    quantity: u32,
    cents: u32,
}

struct InvoiceOnOrder;

impl Guest for InvoiceOnOrder {
    fn name() -> String {
        "invoice-on-order".into()
    }

    fn subscriptions() -> Vec<String> {
        vec!["ordering.order.placed".into()]
    }

    fn handle(event: Envelope) -> Result<(), Failure> {
        // No retry can mend a bad order, so it is rejected.
        let Order { order_id, lines } = serde_json::from_slice(&event.payload)
            .map_err(|error| fail(FailureKind::Reject, "BAD_ORDER", error))?;
        let net: i128 =
            lines.iter().map(|line| i128::from(line.quantity) * i128::from(line.cents)).sum();
        let vat = (net * i128::from(setting("vat_percent")?) + 50) / 100;
        let cents = i64::try_from(net + vat)
            .map_err(|error| fail(FailureKind::Reject, "BAD_ORDER", error))?;

        sql::execute(
            "insert into invoices (order_id, cents) values ($1, $2)",
            &[Value::Text(order_id.clone()), Value::Integer(cents)],
        )?;
        let about_it = |event_type: &str| Draft {
            event_type: event_type.into(),
            version: 1,
            payload: json!({"orderId": order_id, "cents": cents}).to_string().into(),
            key: None,
            attributes: vec![],
        };
        outbox::emit(&about_it("billing.invoice.issued"))?;
        outbox::schedule(
            &about_it("billing.invoice.due"),
            u64::from(setting("seconds_to_pay")?) * 1000,
        )?;
        Ok(())
    }
}

/// A missing setting can be added while the event waits for its next attempt.
fn setting(name: &str) -> Result<u32, Failure> {
    let value = config::get(name).and_then(|value| value.parse().ok());
    value.ok_or_else(|| fail(FailureKind::Retry, "NO_SETTING", format!("set `{name}`")))
}

fn fail(kind: FailureKind, code: &str, message: impl ToString) -> Failure {
    Failure { kind, code: code.into(), message: message.to_string(), retry_after_ms: None }
}

export!(InvoiceOnOrder);
