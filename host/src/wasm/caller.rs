//! Calls of a handler's `handle`, on an instance that is borrowed from it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_core::envelope::Envelope;
use berth_core::failure::{Code, Failure, FailureKind, Sensitive};
use berth_core::record::{Received, TopicPartition};

use super::bindings::berth::handler::types;
use super::clock::Ticking;
use super::guest::Guest;
use super::instance::{Instance, crash, within};
use super::{Handler, StandIn};
use crate::config::Identity;
use crate::store::Transaction;

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// So that the instances which a backlog needed do not stay for good.
const MAX_IDLE: Duration = Duration::from_secs(60);

pub struct Call<'a> {
    pub envelope: &'a Envelope<'a>,
    pub received: &'a Arc<Received>,
    pub attempt: u32,
    /// For the last attempt, so that it cannot fail for what an earlier call left behind.
    pub on_fresh_instance: bool,
    /// The call's own span, which takes the event's place as the parent of what the call causes.
    pub traceparent: Option<&'a str>,
}

impl Handler {
    pub fn caller<'a>(
        &'a self,
        context: &'a Arc<Identity>,
        partition: &'a Arc<TopicPartition>,
    ) -> Caller<'a> {
        let _ticking = self.clock.wind();
        Caller { handler: self, stand_in: None, context, partition, instance: None, _ticking }
    }
}

/// Keeps one instance through a run of calls, so that they take no lock and stay on a warm core.
pub struct Caller<'a> {
    pub handler: &'a Handler,
    pub stand_in: Option<Arc<StandIn>>,
    context: &'a Arc<Identity>,
    partition: &'a Arc<TopicPartition>,
    instance: Option<Box<Instance>>,
    _ticking: Ticking<'a>,
}

impl Caller<'_> {
    /// The guest has the transaction until the call ends.
    pub async fn call(
        &mut self,
        call: Call<'_>,
        transaction: &mut Option<Box<Transaction>>,
    ) -> Result<(), Box<Failure>> {
        // Out of the caller while it runs: if this future is dropped, the instance goes with it.
        let reused =
            self.instance.take().or_else(|| self.take_idle()).filter(|_| !call.on_fresh_instance);
        let mut instance = match reused {
            Some(instance) => instance,
            None => self.instantiate().await.map_err(|error| crash(&error))?,
        };
        let Call { envelope, received, attempt, .. } = call;
        let event = types::Envelope {
            id: &envelope.id,
            event_type: &envelope.event_type,
            version: envelope.version,
            occurred_at: &envelope.occurred_at,
            payload: envelope.payload_bytes(),
            key: envelope.key.as_deref(),
            correlation_id: envelope.correlation_id.as_deref(),
            tenant_id: envelope.tenant_id.as_deref(),
            attempt,
        };
        let Instance { store, exports, .. } = &mut *instance;
        store.data_mut().received = Some(received.clone());
        store.data_mut().cause.set(envelope, call.traceparent);
        store.data_mut().transaction = transaction.take();
        let returned =
            within(self.context.settings.timeout, exports.call_handle(&mut *store, event)).await;

        let guest = store.data_mut();
        guest.received = None;
        *transaction = guest.transaction.take();
        let mut failure = guest.refusal.take().or_else(|| match &returned {
            Ok(Ok(())) => None,
            Ok(Err(failure)) => Some(Box::new(failure.into())),
            Err(error) => Some(Box::new(crash(error))),
        });
        let mut stderr = guest.stderr.take();
        if let Some(failure) = &mut failure {
            failure.stderr = Sensitive::new(stderr.take().unwrap_or_default());
        }
        for text in [guest.stdout.take(), stderr].iter().flatten() {
            let (context, handler) = (&self.context.name, self.handler);
            match &self.stand_in {
                Some(stand_in) => stand_in.printed.lock().push_str(text),
                None => handler.output.write(context, &handler.name, envelope.id_for_logs(), text),
            }
        }
        if returned.is_ok() && instance.end_call() {
            self.instance = Some(instance);
        }
        failure.map_or(Ok(()), Err)
    }

    /// An instance made under earlier settings has their limits, and may have kept their `config`.
    fn take_idle(&self) -> Option<Box<Instance>> {
        let mut idle = std::iter::from_fn(|| self.handler.idle.lock().pop().map(|(_, idle)| idle));
        let mut instance =
            idle.find(|instance| Arc::ptr_eq(&instance.store.data().context, self.context))?;
        self.equip(instance.store.data_mut());
        instance.store.set_epoch_deadline(1);
        Some(instance)
    }

    async fn instantiate(&mut self) -> wasmtime::Result<Box<Instance>> {
        let mut instance =
            Box::pin(Instance::new(&self.handler.component, self.context, &self.handler.name))
                .await?;
        self.equip(instance.store.data_mut());
        Ok(instance)
    }

    fn equip(&self, guest: &mut Guest) {
        guest.partition = Some(self.partition.clone());
        guest.http.sender.stand_in = self.stand_in.clone();
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        if let Some(instance) = self.instance.take() {
            let (mut idle, now) = (self.handler.idle.lock(), Instant::now());
            idle.push((now, instance));
            let stale = (now - idle[0].0 > MAX_IDLE).then(|| idle.remove(0));
            // Unmapping its memory takes a while.
            drop(idle);
            drop(stale);
        }
    }
}

impl From<&types::Failure> for Failure {
    fn from(failure: &types::Failure) -> Self {
        let kind = match failure.kind {
            types::FailureKind::Retry => FailureKind::Retry,
            types::FailureKind::Reject => FailureKind::Reject,
            types::FailureKind::Wait => FailureKind::Wait,
        };
        let message = &failure.message[..failure.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        Self {
            retry_after: failure.retry_after_ms.map(|ms| Duration::from_millis(ms.into())),
            ..Self::new(kind, Code::from_guest(failure.code.clone()), message.to_owned())
        }
    }
}
