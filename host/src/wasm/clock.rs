//! The tick at which running guests yield. It stands still while none runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::Thread;
use std::time::Duration;

use wasmtime::Engine;

/// How long a guest may compute before others get a turn and its timeout is looked at.
const TIME_SLICE: Duration = Duration::from_millis(5);

pub struct Clock {
    thread: Thread,
    users: Arc<AtomicUsize>,
}

/// The clock ticks while one of these lives.
pub struct Ticking<'a>(&'a Clock);

impl Clock {
    /// An OS thread, because spinning guests can occupy every async one.
    pub fn start(engine: &Engine) -> std::io::Result<Self> {
        let users = Arc::<AtomicUsize>::default();
        let (engine, count) = (engine.weak(), users.clone());
        let thread =
            std::thread::Builder::new().name("wasm-clock".to_owned()).spawn(move || {
                while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                    if count.load(Ordering::SeqCst) == 0 {
                        std::thread::park();
                    }
                    std::thread::sleep(TIME_SLICE);
                }
            })?;
        Ok(Self { thread: thread.thread().clone(), users })
    }

    pub fn wind(&self) -> Ticking<'_> {
        self.users.fetch_add(1, Ordering::SeqCst);
        self.thread.unpark();
        Ticking(self)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.users.fetch_sub(1, Ordering::SeqCst);
    }
}
