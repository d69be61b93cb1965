//! Tells the customer of an invoice or a cancellation. The log stands in for a mail service.

use berth::Event;
use serde::Deserialize;

berth::handler!(
    "write-to-customer",
    ["billing.invoice.issued", "ordering.order.cancelled"],
    handle
);

#[derive(Deserialize)]
struct Invoice {
    cents: u64,
}

fn handle(event: Event) -> berth::Result {
    let order = event.key.as_deref().unwrap_or_default();
    if event.event_type == "billing.invoice.issued" {
        let Invoice { cents } = event.json()?;
        println!("{order}: please pay {}.{:02} EUR", cents / 100, cents % 100);
    } else {
        println!("{order}: your order is cancelled");
    }
    Ok(())
}
