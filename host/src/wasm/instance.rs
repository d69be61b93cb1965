//! One instance of a component, and the time limit on everything that runs in it.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use berth_core::failure::{Code, Failure, FailureKind};
use wasmtime::{Result, Store, Trap, UpdateDeadline, WasmBacktrace};

use super::bindings;
use super::guest::Guest;
use super::limits::MemoryExceeded;
use crate::config::Identity;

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
        Ok(Box::new(Self { store, exports, initial_bytes }))
    }

    /// Memory never shrinks, and some guests leak. Past half of its room to grow, an instance is
    /// replaced, so that no event fails for what earlier ones left.
    pub fn is_worn(&self) -> bool {
        let memory = &self.store.data().memory;
        memory.used_bytes - self.initial_bytes > (memory.limit_bytes - self.initial_bytes) / 2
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
