//! Hands each paid order to the carrier for its country.

use berth::handler::config;
use berth::handler::types::FailureKind;
use serde::Deserialize;

wit_bindgen::generate!({ path: "../../../wit" });

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payment {
    order_id: String,
    country: String,
}

struct ShipOnPayment;

impl Guest for ShipOnPayment {
    fn name() -> String {
        "ship-on-payment".into()
    }

    fn subscriptions() -> Vec<String> {
        vec!["ordering.order.paid".into()]
    }

    fn handle(event: Envelope) -> Result<(), Failure> {
        let Payment { order_id, country } =
            serde_json::from_slice(&event.payload).map_err(|error| Failure {
                kind: FailureKind::Reject,
                code: "BAD_PAYMENT".into(),
                message: error.to_string(),
                retry_after_ms: None,
            })?;
        let carrier = config::get(&format!("carrier.{country}")).ok_or_else(|| Failure {
            kind: FailureKind::Retry,
            code: "NO_CARRIER".into(),
            message: format!("no carrier takes {order_id} to {country}"),
            retry_after_ms: None,
        })?;
        println!("{order_id} leaves for {country} by {carrier}");
        Ok(())
    }
}

export!(ShipOnPayment);
