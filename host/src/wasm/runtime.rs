//! The engine that all contexts share: compiler, compile cache, imports and clock.

use std::sync::Arc;

use anyhow::{Context, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::Semaphore;
use tracing::warn;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine};

use super::clock::Clock;
use super::guest::Guest;
use super::{Handler, bindings, capabilities, contract, timers};
use crate::config::Identity;

/// Each uses every core. More at once would only take more memory.
const MAX_COMPILATIONS: usize = 4;
/// Handlers come first. Under full load, a compilation still gets about a fifth of the machine.
const COMPILER_NICENESS: i32 = 5;

#[derive(Clone)]
pub struct Runtime {
    linker: Arc<Linker<Guest>>,
    clock: Arc<Clock>,
    compilers: Arc<Semaphore>,
    compiler_threads: Arc<ThreadPool>,
}

impl Runtime {
    pub fn new() -> Result<Self> {
        let cache = Cache::new(CacheConfig::new()).inspect_err(|error| {
            warn!(error = format!("{error:#}"), "no compile cache, so every start compiles again")
        });
        let mut config = Config::new();
        config.cache(cache.ok()).epoch_interruption(true);
        // Only native debuggers need it, and handlers would wait while it is registered and removed.
        config.native_unwind_info(false);
        let engine = Engine::new(&config)?;

        let clock = Arc::new(Clock::start(&engine)?);

        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        timers::add_to_linker(&mut linker)?;
        capabilities::http::add_to_linker(&mut linker)?;
        bindings::Handler::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        let compiler_threads = ThreadPoolBuilder::new()
            .thread_name(|_| "wasm-compiler".to_owned())
            // On Linux, this is for the calling thread alone.
            .start_handler(|_| _ = rustix::process::nice(COMPILER_NICENESS))
            .build()?;
        Ok(Self {
            compiler_threads: Arc::new(compiler_threads),
            linker: Arc::new(linker),
            clock,
            compilers: Arc::new(Semaphore::new(MAX_COMPILATIONS)),
        })
    }

    /// Compiles a component off the async threads, checks it, and asks who it is.
    pub async fn load(
        &self,
        bytes: Vec<u8>,
        digest: String,
        context: &Arc<Identity>,
    ) -> Result<Handler> {
        let (linker, threads) = (self.linker.clone(), self.compiler_threads.clone());
        let compile = move || -> Result<bindings::HandlerPre<Guest>> {
            contract::check_preamble(&bytes)?;
            let component =
                Component::from_binary(linker.engine(), &bytes).map_err(anyhow::Error::from);
            let component = component.context("it is not a whole, valid component; if it is being copied, it loads when that ends")?;
            contract::check_version(&component)?;
            // Otherwise the first instance does it, on a thread that handlers need.
            component.initialize_copy_on_write_image()?;
            let linked = linker.instantiate_pre(&component).map_err(anyhow::Error::from);
            let linked = linked.context("it imports something that berth does not provide")?;
            bindings::HandlerPre::new(linked).map_err(contract::mismatch)
        };
        let turn = self.compilers.acquire().await?;
        let component = tokio::task::spawn_blocking(move || threads.install(compile)).await??;
        drop(turn);
        Handler::introduce(component, self.clock.clone(), digest, context).await
    }
}
