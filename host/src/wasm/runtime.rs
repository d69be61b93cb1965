//! The engine that all contexts share: compiler, compile cache, imports and clock.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::Semaphore;
use tracing::warn;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine};

use super::clock::Clock;
use super::guest::Guest;
use super::{Handler, bindings, capabilities, contract};
use crate::config::Identity;

/// Each uses every core. More at once would only take more memory.
const MAX_COMPILATIONS: usize = 4;

#[derive(Clone)]
pub struct Runtime {
    linker: Arc<Linker<Guest>>,
    clock: Arc<Clock>,
    compilers: Arc<Semaphore>,
}

impl Runtime {
    pub fn new() -> Result<Self> {
        let cache = Cache::new(CacheConfig::new()).inspect_err(|error| {
            warn!(error = format!("{error:#}"), "no compile cache, so every start compiles again")
        });
        let mut config = Config::new();
        config.cache(cache.ok()).epoch_interruption(true);
        let engine = Engine::new(&config)?;

        let clock = Arc::new(Clock::start(&engine)?);

        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        capabilities::http::add_to_linker(&mut linker)?;
        bindings::Handler::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        Ok(Self {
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
        let linker = self.linker.clone();
        let compile = move || -> Result<bindings::HandlerPre<Guest>> {
            contract::check_preamble(&bytes)?;
            let component =
                Component::from_binary(linker.engine(), &bytes).map_err(anyhow::Error::from);
            let component = component.context("it is not a whole, valid component; if it is being copied, it loads when that ends")?;
            contract::check_version(&component)?;
            let linked = linker.instantiate_pre(&component).map_err(anyhow::Error::from);
            let linked = linked.context("it imports something that berth does not provide")?;
            bindings::HandlerPre::new(linked).map_err(contract::mismatch)
        };
        let turn = self.compilers.acquire().await?;
        let component = tokio::task::spawn_blocking(compile).await??;
        drop(turn);
        Handler::introduce(component, self.clock.clone(), digest, context).await
    }
}
