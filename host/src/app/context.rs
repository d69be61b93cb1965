//! One context's life: its folder is loaded and watched, and each new plan goes to its consumer.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::databases::Databases;
use super::loader::{Loader, announce};
use crate::admin::SharedBoard;
use crate::config::Settings;
use crate::consume::{self, StatusLine, Stop, stopped};
use crate::kafka::Producer;
use crate::plugins::Plan;
use crate::wasm::Runtime;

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
    let mut loader = Loader::new(name, runtime, databases, rescans);
    let status = StatusLine::default();
    let show = |earlier: Option<&Plan>, plan: &Arc<Plan>| {
        board.lock().contexts.insert(name.to_owned(), Some((plan.clone(), status.clone())));
        announce(earlier, plan);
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
