//! Tells the customer of an invoice or a cancellation. The log stands in for a mail service.

wit_bindgen::generate!({ path: "../../../wit" });

struct WriteToCustomer;

impl Guest for WriteToCustomer {
    fn name() -> String {
        "write-to-customer".into()
    }

    fn subscriptions() -> Vec<String> {
        vec!["billing.invoice.issued".into(), "ordering.order.cancelled".into()]
    }

    fn handle(event: Envelope) -> Result<(), Failure> {
        let order = event.key.unwrap_or_default();
        let invoice: serde_json::Value = serde_json::from_slice(&event.payload).unwrap_or_default();
        match (event.event_type.as_str(), invoice["cents"].as_i64()) {
            ("billing.invoice.issued", Some(cents)) => {
                println!("{order}: please pay {}.{:02} EUR", cents / 100, cents % 100)
            }
            ("billing.invoice.issued", None) => println!("{order}: your invoice is ready"),
            _ => println!("{order}: your order is cancelled"),
        }
        Ok(())
    }
}

export!(WriteToCustomer);
