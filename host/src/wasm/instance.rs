//! One instance of a component, and the time limit on everything that runs in it.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use berth_core::failure::{Code, Failure, FailureKind};
use wasmtime::{Result, Store, Trap, UpdateDeadline, WasmBacktrace};

use super::bindings;
use super::guest::{Guest, MAX_RESOURCES};
use super::limits::MemoryExceeded;
use crate::config::Identity;

/// An instance that has grown this much since its first call is replaced, once it has served enough
/// calls that a new one's start costs nothing to speak of.
const DRIFT_BYTES: usize = 8 << 20;
const CALLS_PER_START: u64 = 10_000;
const CALLS_PER_RESOURCE_COUNT: u64 = 16;

#[derive(Debug, thiserror::Error)]
#[error("the handler ran past its context's timeout")]
struct TimedOut;

#[derive(Debug, thiserror::Error)]
#[error("the host cannot make an instance")]
struct NoInstance;

#[derive(Debug, thiserror::Error)]
#[error("its exports have other types")]
pub struct Mistyped;

pub struct Instance {
    pub store: Store<Guest>,
    pub exports: bindings::Handler,
    initial_bytes: usize,
    warm_bytes: usize,
    calls: u64,
}

impl Instance {
    pub async fn new(
        component: &bindings::HandlerPre<Guest>,
        context: &Arc<Identity>,
        handler: &str,
    ) -> Result<Box<Self>> {
        let mut store = Store::new(component.engine(), Guest::new(context.clone(), handler));
        store.limiter(|guest| &mut guest.memory);
        // tokio's own yield lets timers and sockets be served before the guest goes on.
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store.set_epoch_deadline(1);
        let started = within(
            context.settings.timeout,
            component.instance_pre().instantiate_async(&mut store),
        );
        let instance = started.await.map_err(|error| {
            // The guest did not run, and passed no limit.
            let is_ours = !(error.is::<Trap>()
                || error.is::<WasmBacktrace>()
                || error.is::<TimedOut>()
                || error.is::<MemoryExceeded>());
            if is_ours { error.context(NoInstance) } else { error }
        })?;
        let exports = bindings::Handler::new(&mut store, &instance)
            .map_err(|error| error.context(Mistyped))?;
        let initial_bytes = store.data().memory.used_bytes;
        Ok(Box::new(Self { store, exports, initial_bytes, warm_bytes: 0, calls: 0 }))
    }

    /// After a call that returned: whether the instance may serve another.
    pub fn end_call(&mut self) -> bool {
        let guest = self.store.data_mut();
        self.calls += 1;
        if self.calls == 1 {
            self.warm_bytes = guest.memory.used_bytes;
        }
        guest.http.end_call() && !(guest.is_retired || guest.has_left_timer() || self.is_worn())
    }

    /// Memory never shrinks, and some guests leak, also handles. Past half of its room for either,
    /// an instance is replaced, so that no event fails for what earlier ones left.
    fn is_worn(&mut self) -> bool {
        let Guest { memory, resources, .. } = self.store.data_mut();
        memory.used_bytes - self.initial_bytes > (memory.limit_bytes - self.initial_bytes) / 2
            || (self.calls >= CALLS_PER_START && memory.used_bytes - self.warm_bytes > DRIFT_BYTES)
            || (self.calls.is_multiple_of(CALLS_PER_RESOURCE_COUNT)
                && resources.iter_mut().count() > MAX_RESOURCES / 2)
    }
}

/// A spinning guest yields at each tick of the clock, so one timer catches it and a sleeping one alike.
pub async fn within<T>(timeout: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let mut call = pin!(call);
    // Most calls end within their first poll, and pay for no timer.
    match std::future::poll_fn(|task| Poll::Ready(call.as_mut().poll(task))).await {
        Poll::Ready(result) => result,
        Poll::Pending => {
            tokio::time::timeout(timeout, call).await.unwrap_or_else(|_| Err(TimedOut.into()))
        }
    }
}

/// The failure of a call that did not return. Its instance must not be used again.
pub fn crash(error: &wasmtime::Error) -> Failure {
    let code = if error.is::<TimedOut>() {
        Code::TIMEOUT
    } else if error.is::<MemoryExceeded>() {
        Code::MEMORY_LIMIT
    } else if error.is::<NoInstance>() {
        // Out of memory or address space, which is no event's fault.
        return Failure::new(FailureKind::Wait, Code::NO_INSTANCE, error.root_cause().to_string());
    } else {
        Code::TRAP
    };
    let backtrace = error.downcast_ref::<WasmBacktrace>().map(|backtrace| {
        let text = backtrace.to_string();
        let functions = text.lines().filter_map(|frame| Some(frame.split_once('!')?.1.to_owned()));
        let trap = error.downcast_ref::<Trap>().map(Trap::to_string);
        Vec::from_iter(trap.into_iter().chain(functions)).join(" < ")
    });
    Failure { backtrace, ..Failure::new(FailureKind::Retry, code, error.root_cause().to_string()) }
}
