//! The timers that a call sets. One that outlives its call would fire during another event.

use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock::Host;

use super::guest::Guest;

/// Over WASI's own, which must be in the linker already.
pub fn add_to_linker(linker: &mut Linker<Guest>) -> Result<()> {
    type Store<'a> = StoreContextMut<'a, Guest>;
    linker.allow_shadowing(true);
    let mut clock = linker.instance("wasi:clocks/monotonic-clock@0.2.12")?;
    clock.func_wrap("now", |mut store: Store, ()| Ok((store.data_mut().clocks().now()?,)))?;
    clock.func_wrap("resolution", |mut store: Store, ()| {
        Ok((store.data_mut().clocks().resolution()?,))
    })?;
    clock.func_wrap("subscribe-instant", |mut store: Store, (when,)| {
        let timer = store.data_mut().clocks().subscribe_instant(when)?;
        Ok((store.data_mut().note_timer(timer),))
    })?;
    clock.func_wrap("subscribe-duration", |mut store: Store, (nanoseconds,)| {
        let timer = store.data_mut().clocks().subscribe_duration(nanoseconds)?;
        // Runtimes keep one that is always ready, to poll without blocking.
        Ok((if nanoseconds == 0 { timer } else { store.data_mut().note_timer(timer) },))
    })
}

impl Guest {
    fn note_timer(&mut self, timer: Resource<DynPollable>) -> Resource<DynPollable> {
        self.timers.insert(timer.rep());
        timer
    }

    /// Whether the guest still holds a timer that it has set since this was last asked.
    pub fn has_left_timer(&mut self) -> bool {
        let resources = &self.resources;
        let is_held = |timer| resources.get(&Resource::<DynPollable>::new_borrow(timer)).is_ok();
        std::mem::take(&mut self.timers).into_iter().any(is_held)
    }
}
