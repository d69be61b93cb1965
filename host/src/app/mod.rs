//! The host: wiring, supervision, and the order of a stop.

mod context;
mod databases;
mod liaison;
mod live_settings;
mod loader;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tracing::{error, info, warn};

use context::{RunningContext, Shared};
use databases::Databases;
pub use live_settings::LiveSettings;

use crate::admin::{self, Lookout, SharedBoard};
use crate::consume::STOP_TIMEOUT;
use crate::dead_letters::keep_progress;
use crate::kafka::{Cluster, Producer, Role};
use crate::plugins::{Listing, Watch};
use crate::telemetry::traces;
use crate::wasm::Runtime;

const RELAY_STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs until a signal, or until the brokers have been gone for `give_up_after`.
pub async fn run(settings: LiveSettings, cluster: Cluster, admin: TcpListener) -> Result<()> {
    let mut signals = Signals::listen()?;
    Listing::read(&settings.current)?;
    traces::start()?;
    let board = SharedBoard::default();
    info!(brokers = cluster.brokers.as_str(), admin = %admin.local_addr()?, "berth {} starts", env!("CARGO_PKG_VERSION"));

    let cluster = Arc::new(cluster);
    let producer = Arc::new(Producer::open(cluster.clone(), Role::Copier)?);
    let databases = Arc::new(Databases::new(
        settings.current.clone(),
        Arc::new(Producer::open(cluster, Role::Relay)?),
        board.clone(),
    ));
    let (rescan, rescans) = watch::channel(settings.current.clone());
    let lookout = Lookout::start(producer.clone(), board.clone(), rescans.clone());
    tokio::spawn(admin::serve(admin, board.clone(), lookout));
    let shown = board.clone();
    tokio::spawn(keep_progress(producer.clone(), move || shown.lock().groups()));
    let shared = Shared {
        runtime: Runtime::new()?,
        producer: producer.clone(),
        databases,
        board: board.clone(),
        rescans,
    };
    let mut host = Host {
        settings,
        shared,
        rescan,
        watch: Watch::new(),
        contexts: BTreeMap::new(),
        warnings: Vec::new(),
    };
    let result = tokio::select! {
        () = signals.next() => Ok(()),
        error = watch_connection(&producer, &board) => Err(error),
        () = host.supervise() => Ok(()),
    };

    info!("stopping; a second signal exits at once");
    board.lock().is_running = false;
    tokio::select! {
        () = host.stop().then(|()| traces::stop()) => result,
        () = signals.next() => Err(anyhow!("stopped at once; what was not committed will be delivered again")),
    }
}

/// SIGTERM and SIGINT.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

struct Host {
    settings: LiveSettings,
    shared: Shared,
    /// Each send makes every context look at its folder.
    rescan: watch::Sender<Arc<crate::config::Settings>>,
    watch: Watch,
    contexts: BTreeMap<String, RunningContext>,
    warnings: Vec<String>,
}

impl Host {
    async fn supervise(&mut self) {
        self.watch.add(&self.settings.current.plugins);
        loop {
            let named = self.settings.current.databases().into_iter();
            let named = named.map(|url| self.shared.databases.get(url)).collect();
            self.shared.board.lock().databases = named;
            let warnings = match block_in_place(|| Listing::read(&self.settings.current)) {
                Ok(listing) => {
                    self.reconcile(&listing);
                    listing.warnings(&self.settings.current)
                }
                // Perhaps a volume that is being swapped: everything keeps running.
                Err(error) => vec![format!("{error:#}")],
            };
            for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
                warn!("{}", warning.escape_debug());
            }
            self.warnings = warnings;
            self.shared.board.lock().is_running = true;

            self.watch.next_scan().await;
            self.settings.refresh().await;
            self.shared.board.lock().settings_fault.clone_from(&self.settings.fault);
            self.rescan.send_replace(self.settings.current.clone());
        }
    }

    /// A folder that comes back while its context is still stopping waits for a later round.
    fn reconcile(&mut self, listing: &Listing) {
        self.contexts.retain(|name, context| {
            if !listing.contexts.contains(name) {
                context.stop(Instant::now() + STOP_TIMEOUT);
            }
            !context.has_ended()
        });
        for name in &listing.contexts {
            self.contexts.entry(name.clone()).or_insert_with(|| {
                self.watch.add(&self.settings.current.plugins.join(name));
                RunningContext::start(name, self.shared.clone())
            });
        }
    }

    async fn stop(self) {
        let deadline = Instant::now() + STOP_TIMEOUT;
        self.contexts.values().for_each(|context| context.stop(deadline));
        for (name, context) in self.contexts {
            if tokio::time::timeout_at(deadline.into(), context.ended()).await.is_err() {
                warn!(context = name, "did not stop in time");
            }
        }
        // After the contexts, whose last events may have emitted some.
        let deadline = deadline.min(Instant::now() + RELAY_STOP_TIMEOUT);
        if tokio::time::timeout_at(deadline.into(), self.shared.databases.stop()).await.is_err() {
            warn!("the relay did not end its round; its rows stay in the outbox");
        }
    }
}

/// The clients reconnect by themselves. This tells readiness, and returns when it is time to give up.
async fn watch_connection(producer: &Producer, board: &SharedBoard) -> Error {
    let mut lost_at = None;
    loop {
        let asked_at = Instant::now();
        let result = producer.check_connection().await;
        board.lock().kafka_fault = result.as_ref().err().map(Error::to_string);
        match result {
            Ok(()) if lost_at.take().is_some() => info!("Kafka answers again"),
            Ok(()) => {}
            Err(error) => {
                if lost_at.is_none() {
                    error!(error = error.to_string(), "Kafka does not answer");
                }
                let outage = lost_at.get_or_insert(asked_at).elapsed();
                if producer
                    .cluster
                    .settings
                    .reconnect
                    .give_up_after
                    .is_some_and(|limit| outage >= limit)
                {
                    return error.context(format!("giving up after {outage:.0?}"));
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
