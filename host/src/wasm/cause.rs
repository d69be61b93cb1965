//! What a call's imports need of its event.

use berth_core::envelope::Envelope;

/// A copy, because a guest's store cannot borrow. Its strings are reused from call to call.
#[derive(Default)]
pub struct Cause {
    pub id: String,
    pub key: Option<String>,
    pub traceparent: Option<String>,
    pub correlation_id: Option<String>,
    pub causation_id: Option<String>,
    pub tenant_id: Option<String>,
    pub position: u32,
}

impl Cause {
    pub fn set(&mut self, event: &Envelope<'_>, own_span: Option<&str>) {
        (*event.id).clone_into(&mut self.id);
        self.position = event.position;
        for (copy, text) in [
            (&mut self.key, event.key.as_deref()),
            (&mut self.traceparent, own_span.or(event.traceparent.as_deref())),
            (&mut self.correlation_id, event.correlation_id.as_deref()),
            (&mut self.causation_id, event.causation_id.as_deref()),
            (&mut self.tenant_id, event.tenant_id.as_deref()),
        ] {
            match text {
                Some(text) => text.clone_into(copy.get_or_insert_default()),
                None => *copy = None,
            }
        }
    }
}
