//! Marks an invoice as paid, or cancels its order if it comes due first. The route gives an
//! order's events one key, so they arrive one at a time and in order.

use berth::handler::outbox::{self, Draft};
use berth::handler::sql::{self, Value};

wit_bindgen::generate!({ path: "../../../wit" });

struct SettleInvoice;

impl Guest for SettleInvoice {
    fn name() -> String {
        "settle-invoice".into()
    }

    fn subscriptions() -> Vec<String> {
        vec!["ordering.order.paid".into(), "billing.invoice.due".into()]
    }

    fn handle(event: Envelope) -> Result<(), Failure> {
        let state = if event.event_type == "ordering.order.paid" { "paid" } else { "void" };
        let changed = sql::query(
            "update invoices set state = $1 where order_id = $2 and state = 'open'",
            &[Value::Text(state.into()), Value::Text(event.key.unwrap_or_default())],
        )?;
        if state == "void" && changed.affected == 1 {
            outbox::emit(&Draft {
                event_type: "ordering.order.cancelled".into(),
                version: 1,
                payload: event.payload,
                key: None,
                attributes: vec![],
            })?;
        }
        Ok(())
    }
}

export!(SettleInvoice);
