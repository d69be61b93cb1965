//! `delivery`: where the current event came from.

use berth_core::dead_letter;
use berth_core::envelope::Envelope;
use berth_core::record::{Received, TopicPartition};
use wasmtime::Result;

use crate::wasm::bindings::berth::handler::delivery::{Host, Source};
use crate::wasm::guest::Guest;

impl Guest {
    fn delivery(&self) -> Result<(&TopicPartition, &Received)> {
        let delivery = self.partition.as_deref().zip(self.received.as_deref());
        delivery.ok_or_else(|| wasmtime::Error::msg("`delivery` can be called only from `handle`"))
    }
}

impl Host for Guest {
    fn current(&mut self) -> Result<Source> {
        let (from, Received { offset, timestamp_ms, record }) = self.delivery()?;
        Ok(Source {
            context: self.context.name.clone(),
            handler: self.handler.clone(),
            topic: from.topic.clone(),
            partition: from.partition,
            offset: *offset,
            timestamp_ms: *timestamp_ms,
            key: record.key().map(Vec::from),
            tombstone: record.value().is_none(),
            replayed: dead_letter::replay_target(record).is_some(),
            max_attempts: self.context.settings.retry_policy().max_attempts,
        })
    }

    fn headers(&mut self) -> Result<Vec<(String, Option<Vec<u8>>)>> {
        let headers = self.delivery()?.1.record.headers();
        Ok(headers
            .map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), value.map(Vec::from)))
            .collect())
    }

    fn attribute(&mut self, name: String) -> Result<Option<String>> {
        let record = &self.delivery()?.1.record;
        let envelope = Envelope::decode(record)?;
        let value = match name.as_str() {
            "traceparent" => envelope.traceparent_in(record),
            "causation-id" => envelope.causation_id.as_deref(),
            _ => None,
        };
        Ok(value.map(str::to_owned))
    }
}
