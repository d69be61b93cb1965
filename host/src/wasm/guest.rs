//! The host's side of one instance: what its imports can see.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_core::failure::Failure;
use berth_core::formats::Attributes;
use berth_core::record::{Received, TopicPartition};
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtxView, WasiHttpView};

use super::capabilities::http::Http;
use super::cause::Cause;
use super::limits::MemoryBudget;
use super::output::Capture;
use crate::config::Identity;
use crate::store::Transaction;
use crate::telemetry::metrics::{Gauge, METRICS};

/// Open streams, timers and the like. They live in the host, outside the memory limit.
pub const MAX_RESOURCES: usize = 10_000;

pub struct Guest {
    pub context: Arc<Identity>,
    pub handler: String,
    /// Where the current job's records come from.
    pub partition: Option<Arc<TopicPartition>>,
    /// Set during `handle`.
    pub received: Option<Arc<Received>>,
    pub cause: Cause,
    /// Of this record, once the handler has asked for one. A stream's calls share them.
    pub attributes: Option<(Arc<Received>, Attributes)>,
    pub transaction: Option<Box<Transaction>>,
    /// A request of this call that was refused, which fails it.
    pub refusal: Option<Box<Failure>>,
    pub is_retired: bool,
    /// Those of this call, by their places in `resources`.
    pub timers: BTreeSet<u32>,
    pub memory: MemoryBudget,
    pub stdout: Capture,
    pub stderr: Capture,
    /// Before `resources`, so that it is dropped first.
    pub http: Http,
    wasi: WasiCtx,
    pub resources: ResourceTable,
}

impl Guest {
    pub fn new(context: Arc<Identity>, handler: &str) -> Self {
        let (stdout, stderr) = (Capture::default(), Capture::default());
        let mut wasi = WasiCtx::builder();
        wasi.stdout(stdout.clone()).stderr(stderr.clone());
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(MAX_RESOURCES);
        // An instance that is only asked for its name has none yet.
        let gauge = match handler {
            "" => Gauge::default(),
            _ => METRICS.instance_memory_bytes.of([&context.name, handler]),
        };
        Self {
            memory: MemoryBudget::new(context.settings.memory_bytes, gauge),
            http: Http::new(context.clone()),
            context,
            handler: handler.to_owned(),
            partition: None,
            received: None,
            cause: Cause::default(),
            attributes: None,
            transaction: None,
            refusal: None,
            is_retired: false,
            timers: BTreeSet::new(),
            stdout,
            stderr,
            wasi: wasi.build(),
            resources,
        }
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let Http { settings, sender } = &mut self.http;
        WasiHttpCtxView { ctx: settings, hooks: sender, table: &mut self.resources }
    }
}
