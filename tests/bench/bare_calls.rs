//! `bare-calls COMPONENT PAYLOADS`: wasmtime alone calls one warm instance in a loop, on one thread.
//! It prints the calls per second.

use std::time::Instant;

use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime::{Cache, CacheConfig, Config, Engine, Result, Store};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtxView, WasiHttpView};

wasmtime::component::bindgen!({
    path: "../wit",
    exports: { default: async },
    ownership: Borrowing { duplicate_if_necessary: true },
});

const UNUSED: [(&str, &[&str]); 4] = [
    ("delivery", &["current", "headers", "attribute"]),
    ("outbox", &["emit", "schedule"]),
    ("sql", &["execute", "query"]),
    ("http", &["send"]),
];

#[derive(Default)]
struct State(WasiCtx, ResourceTable);

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.0, table: &mut self.1 }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        unreachable!("the stateless work makes no request")
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args());
    // As berth has it, since a host cannot do without a time limit.
    let mut config = Config::new();
    config.cache(Some(Cache::new(CacheConfig::new())?)).epoch_interruption(true);
    // So that it finds what berth has compiled in the cache.
    config.native_unwind_info(false);
    let engine = Engine::new(&config)?;
    let component = Component::from_file(&engine, &arguments[1])?;

    let mut linker = Linker::new(&engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    for (interface, functions) in UNUSED {
        let mut instance = linker.instance(&format!("berth:handler/{interface}@0.1.0"))?;
        for function in functions {
            instance
                .func_new(function, move |_, _, _, _| wasmtime::bail!("it uses {interface}"))?;
        }
    }
    let mut settings = linker.instance("berth:handler/config@0.1.0")?;
    settings.func_wrap("get", |_, _: (String,)| Ok((None::<String>,)))?;
    linker.instance("berth:handler/instance@0.1.0")?.func_wrap("retire", |_, ()| Ok(()))?;
    let mut store = Store::new(&engine, State::default());
    store.set_epoch_deadline(1);
    let handler = Handler::instantiate_async(&mut store, &component, &linker).await?;

    let (payloads, started) = (std::fs::read_to_string(&arguments[2])?, Instant::now());
    for payload in payloads.lines() {
        let event = berth::handler::types::Envelope {
            id: "019b7e5e-8f00-7000-8000-000000000000",
            event_type: "bench.order.placed",
            version: 1,
            occurred_at: "2027-01-02T10:00:00.000Z",
            payload: payload.as_bytes(),
            key: Some("customer-1234"),
            correlation_id: Some("request-123456"),
            tenant_id: None,
            attempt: 1,
        };
        handler.call_handle(&mut store, event).await??;
    }
    let seconds = started.elapsed().as_secs_f64();
    println!("{}", payloads.lines().count() as f64 / seconds);
    Ok(())
}
