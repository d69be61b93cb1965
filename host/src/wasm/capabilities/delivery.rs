//! `delivery`: where the current event came from.

use std::sync::Arc;

use berth_core::dead_letter;
use berth_core::record::{Received, TopicPartition};
use wasmtime::Result;

use crate::wasm::bindings::berth::handler::delivery::{Host, Source};
use crate::wasm::guest::Guest;

impl Guest {
    fn delivery(&self) -> Result<(&TopicPartition, &Arc<Received>)> {
        let delivery = self.partition.as_deref().zip(self.received.as_ref());
        delivery.ok_or_else(|| wasmtime::Error::msg("`delivery` can be called only from `handle`"))
    }
}

impl Host for Guest {
    fn current(&mut self) -> Result<Source> {
        let (from, received) = self.delivery()?;
        let Received { offset, timestamp_ms, record } = &**received;
        Ok(Source {
            context: self.context.name.clone(),
            handler: self.handler.clone(),
            topic: self.context.source_of(&from.topic).to_owned(),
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
        let (from, received) = self.delivery()?;
        let value = match name.as_str() {
            "traceparent" => self.cause.traceparent.as_deref(),
            "causation-id" => self.cause.causation_id.as_deref(),
            _ => {
                if self.attributes.as_ref().is_none_or(|(read, _)| !Arc::ptr_eq(read, received)) {
                    let decoder = self.context.routes.decoder(self.context.source_of(&from.topic));
                    self.attributes =
                        Some((received.clone(), decoder.attributes(&received.record)));
                }
                self.attributes.as_ref().and_then(|(_, all)| all.get(self.cause.position, &name))
            }
        };
        Ok(value.map(str::to_owned))
    }
}
