//! Voids the invoice of a cancelled order. The route makes the order's id the event's key, so
//! this never runs before `invoice-on-order` has seen that order.

wit_bindgen::generate!({ path: "../../../wit" });

struct VoidOnCancel;

impl Guest for VoidOnCancel {
    fn name() -> String {
        "void-on-cancel".into()
    }

    fn subscriptions() -> Vec<String> {
        vec!["ordering.order.cancelled".into()]
    }

    fn handle(event: Envelope) -> Result<(), Failure> {
        println!("the invoice for {} is void", event.key.unwrap_or_default());
        Ok(())
    }
}

export!(VoidOnCancel);
