//! Works out the invoice for each order that is placed.

use berth::handler::config;
use berth::handler::types::FailureKind;
use serde::Deserialize;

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
        // No retry can mend a bad order, so it is rejected. A missing setting can be added meanwhile.
        let order: Order = serde_json::from_slice(&event.payload)
            .map_err(|error| fail(FailureKind::Reject, "BAD_ORDER", error))?;
        let vat_percent: u128 = config::get("vat_percent")
            .and_then(|percent| percent.parse().ok())
            .ok_or_else(|| fail(FailureKind::Retry, "NO_VAT_RATE", "set `vat_percent`"))?;

        let cents = |line: &Line| u128::from(line.quantity) * u128::from(line.cents);
        let net: u128 = order.lines.iter().map(cents).sum();
        let gross = net + (net * vat_percent + 50) / 100;
        println!("invoice for {}: {}.{:02} EUR", order.order_id, gross / 100, gross % 100);
        Ok(())
    }
}

fn fail(kind: FailureKind, code: &str, message: impl ToString) -> Failure {
    Failure { kind, code: code.into(), message: message.to_string(), retry_after_ms: None }
}

export!(InvoiceOnOrder);
