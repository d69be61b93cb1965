//! Makes a context's plans as its folder and settings change, and logs what each changed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::{error, info};

use super::databases::Databases;
use crate::config::Settings;
use crate::plugins::{Folder, Plan, Problem, Registry};
use crate::store::ContextStore;
use crate::telemetry::metrics::METRICS;
use crate::wasm::Runtime;

/// A plan is made once the folder has been still for this long, so that files which are copied
/// together start together.
const QUIET: Duration = Duration::from_millis(100);
/// One file that never stops changing must not keep the others waiting.
const MAX_RESTLESS_SCANS: usize = 20;

pub struct Loader {
    folder: Folder,
    registry: Option<Registry>,
    runtime: Runtime,
    databases: Arc<Databases>,
    rescans: watch::Receiver<Arc<Settings>>,
}

impl Loader {
    pub fn new(
        name: &str,
        runtime: Runtime,
        databases: Arc<Databases>,
        rescans: watch::Receiver<Arc<Settings>>,
    ) -> Self {
        let folder = Folder::new(name, &rescans.borrow());
        Self { folder, registry: None, runtime, databases, rescans }
    }

    pub async fn next_plan(&mut self, current: &Plan) -> Arc<Plan> {
        while self.rescans.changed().await.is_ok() {
            if self.scan().await {
                tokio::time::sleep(QUIET).await;
                return self.settled_plan().await;
            }
            let plan = self.plan().await;
            if !plan.has_same_standing(current) {
                return plan;
            }
        }
        std::future::pending().await
    }

    pub async fn settled_plan(&mut self) -> Arc<Plan> {
        for _ in 0..MAX_RESTLESS_SCANS {
            if !self.scan().await {
                break;
            }
            tokio::time::sleep(QUIET).await;
        }
        self.plan().await
    }

    async fn plan(&mut self) -> Arc<Plan> {
        let plan = self.folder.plan();
        let Some(url) = &plan.context.database else { return Arc::new(plan) };
        self.registry.take_if(|registry| registry.store.store.url != *url);
        let registry = self.registry.get_or_insert_with(|| {
            Registry::new(
                ContextStore::new(&plan.context.name, self.databases.get(url)),
                self.folder.path.clone(),
            )
        });
        Arc::new(registry.complete(plan).await)
    }

    async fn scan(&mut self) -> bool {
        let settings = self.rescans.borrow_and_update().clone();
        self.folder.scan(&self.runtime, &settings).await
    }
}

pub fn announce(earlier: Option<&Plan>, plan: &Plan) {
    let context = &plan.context.name;
    let [loaded, failed] = ["loaded", "failed"].map(|result| METRICS.reloads.of([context, result]));
    if earlier.is_some_and(|earlier| earlier.context != plan.context) {
        info!(context, "settings applied");
    }
    for handler in plan.handlers() {
        let before =
            earlier.and_then(|earlier| earlier.handlers().find(|other| other.name == handler.name));
        if before.is_none_or(|before| before.digest != handler.digest) {
            let types =
                Vec::from_iter(handler.subscriptions.iter().map(ToString::to_string)).join(" ");
            loaded.inc_by(earlier.is_some().into());
            let change = if before.is_some() { "reloaded" } else { "loaded" };
            info!(context, handler = handler.name, types, digest = %format_args!("{:.19}", handler.digest), "{change}");
        }
    }
    if earlier.is_some_and(|earlier| !earlier.problems.is_empty()) && plan.problems.is_empty() {
        info!(context, "its problems are mended");
    }
    // A file that is being copied fails at a new offset each time, which is no news.
    let gist = |problem: &Problem| {
        (problem.place.clone(), problem.cause.split(": ").next().map(str::to_owned))
    };
    for problem in plan.problems.iter().filter(|problem| {
        earlier
            .is_none_or(|earlier| earlier.problems.iter().all(|known| gist(known) != gist(problem)))
    }) {
        failed.inc();
        let effect = if problem.blocks {
            "the context consumes nothing until this is mended"
        } else {
            "the context keeps running"
        };
        error!(context, place = problem.place, cause = problem.cause, "plugin problem; {effect}");
    }
}
