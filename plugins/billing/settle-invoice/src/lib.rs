//! Marks an invoice as paid, or cancels its order if it comes due first. The route gives an
//! order's events one key, so they arrive one at a time and in order.

use berth::{Event, sql};
use serde_json::json;

berth::handler!("settle-invoice", ["ordering.order.paid", "billing.invoice.due"], handle);

fn handle(event: Event) -> berth::Result {
    let state = if event.event_type == "ordering.order.paid" { "paid" } else { "void" };
    let changed = sql::query(
        "update invoices set state = $1 where order_id = $2 and state = 'open'",
        &[&state, &event.key],
    )?;
    if state == "void" && changed.affected == 1 {
        berth::emit("ordering.order.cancelled", &json!({"orderId": event.key}))?;
    }
    Ok(())
}
