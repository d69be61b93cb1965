//! One context's life: its folder is loaded and watched, and each new plan goes to its consumer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::{error, info};

use super::databases::Databases;
use crate::admin::SharedBoard;
use crate::config::Settings;
use crate::consume::{self, StatusLine, Stop, stopped};
use crate::kafka::Producer;
use crate::plugins::{Folder, Plan, Problem, Registry};
use crate::store::ContextStore;
use crate::telemetry::metrics::METRICS;
use crate::wasm::Runtime;

/// A plan is made once the folder has been still for this long, so that files which are copied
/// together start together.
const QUIET: Duration = Duration::from_millis(100);
/// One file that never stops changing must not keep the others waiting.
const MAX_RESTLESS_SCANS: usize = 20;

#[derive(Clone)]
pub struct Shared {
    pub runtime: Runtime,
    pub producer: Arc<Producer>,
    pub databases: Arc<Databases>,
    pub board: SharedBoard,
    pub rescans: watch::Receiver<Arc<Settings>>,
}

pub struct RunningContext {
    stop: watch::Sender<Option<Instant>>,
    task: JoinHandle<()>,
}

impl RunningContext {
    pub fn start(name: &str, shared: Shared) -> Self {
        let (stop, stop_signal) = watch::channel(None);
        let (name, board) = (name.to_owned(), shared.board.clone());
        board.lock().contexts.insert(name.clone(), None);
        let task = tokio::spawn(async move {
            live(&name, shared, stop_signal).await;
            board.lock().contexts.remove(&name);
        });
        Self { stop, task }
    }

    /// The first deadline stands.
    pub fn stop(&self, deadline: Instant) {
        self.stop.send_modify(|stop| *stop = stop.or(Some(deadline)));
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    pub async fn ended(self) {
        let _ = self.task.await;
    }
}

async fn live(name: &str, shared: Shared, mut stop: Stop) {
    let Shared { runtime, producer, databases, board, rescans } = shared;
    let folder = Folder::new(name, &rescans.borrow());
    let mut loader = Loader { folder, registry: None, runtime, databases, rescans };
    let status = StatusLine::default();
    let show = |earlier: Option<&Plan>, plan: &Arc<Plan>| {
        announce(earlier, plan);
        board.lock().contexts.insert(name.to_owned(), Some((plan.clone(), status.clone())));
    };

    let first = tokio::select! {
        plan = loader.settled_plan() => plan,
        _ = stopped(&mut stop) => return,
    };
    show(None, &first);
    let (plans, plan_updates) = watch::channel(first);
    // A task of its own, because a scan blocks the task that it runs in.
    let consumer = tokio::spawn(consume::run(producer, plan_updates, status.clone(), stop.clone()));
    loop {
        let current = plans.borrow().clone();
        let plan = tokio::select! {
            biased;
            _ = stopped(&mut stop) => break,
            plan = loader.next_plan(&current) => plan,
        };
        let earlier = plans.send_replace(plan.clone());
        show(Some(&earlier), &plan);
    }
    let _ = consumer.await;
}

struct Loader {
    folder: Folder,
    registry: Option<Registry>,
    runtime: Runtime,
    databases: Arc<Databases>,
    rescans: watch::Receiver<Arc<Settings>>,
}

impl Loader {
    async fn next_plan(&mut self, current: &Plan) -> Arc<Plan> {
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

    async fn settled_plan(&mut self) -> Arc<Plan> {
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

fn announce(earlier: Option<&Plan>, plan: &Plan) {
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
