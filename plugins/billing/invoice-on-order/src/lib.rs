//! Invoices each order that is placed. The row and both events commit together, once.

use std::time::Duration;

use berth::{Event, Failure, sql};
use serde::Deserialize;
use serde_json::json;

berth::handler!("invoice-on-order", ["ordering.order.placed"], handle);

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

fn handle(event: Event) -> berth::Result {
    let Order { order_id, lines } = event.json()?;
    let net: i128 =
        lines.iter().map(|line| i128::from(line.quantity) * i128::from(line.cents)).sum();
    let vat = (net * i128::from(setting("vat_percent")?) + 50) / 100;
    // No retry can mend a bad order, so it is rejected.
    let cents = i64::try_from(net + vat).map_err(|error| Failure::reject("BAD_ORDER", error))?;

    sql::execute("insert into invoices (order_id, cents) values ($1, $2)", &[&order_id, &cents])?;
    let invoice = json!({"orderId": order_id, "cents": cents});
    berth::emit("billing.invoice.issued", &invoice)?;
    let time_to_pay = Duration::from_secs(setting("seconds_to_pay")?.into());
    berth::schedule("billing.invoice.due", &invoice, time_to_pay)?;
    Ok(())
}

/// A missing setting can be added while the event waits for its next attempt.
fn setting(name: &str) -> berth::Result<u32> {
    let value = berth::config(name).and_then(|value| value.parse().ok());
    value.ok_or_else(|| Failure::retry("NO_SETTING", format!("set `{name}`")))
}
