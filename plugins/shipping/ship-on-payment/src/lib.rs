//! Hands each paid order to the carrier for its country.

use berth::{Event, Failure};
use serde::Deserialize;

berth::handler!("ship-on-payment", ["ordering.order.paid"], handle);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payment {
    order_id: String,
    country: String,
}

fn handle(event: Event) -> berth::Result {
    let Payment { order_id, country } = event.json()?;
    let carrier = berth::config(&format!("carrier.{country}")).ok_or_else(|| {
        Failure::retry("NO_CARRIER", format!("no carrier takes {order_id} to {country}"))
    })?;
    println!("{order_id} leaves for {country} by {carrier}");
    Ok(())
}
