//! The admin port: `/healthz` and `/readyz`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::net::TcpListener;

use crate::consume::{self, Status, StatusLine};
use crate::plugins::{Plan, Problem};
use crate::store::Store;

/// What the host shows of itself.
#[derive(Default)]
pub struct Board {
    /// Between the first look at the plugins folder and a stop.
    pub is_running: bool,
    /// Why no broker answers.
    pub kafka_fault: Option<String>,
    pub settings_fault: Option<String>,
    pub databases: Vec<Arc<Store>>,
    /// A context has no plan while its folder first loads.
    pub contexts: BTreeMap<String, Option<(Arc<Plan>, StatusLine)>>,
}

pub type SharedBoard = Arc<Mutex<Board>>;

#[derive(Serialize)]
struct Readiness {
    ready: bool,
    kafka_fault: Option<String>,
    /// Why each database that cannot be used cannot.
    database_faults: BTreeMap<String, String>,
    settings_fault: Option<String>,
    contexts: BTreeMap<String, ContextReport>,
}

#[derive(Default, Serialize)]
struct ContextReport {
    #[serde(flatten)]
    status: Status,
    /// Each running handler's digest.
    handlers: BTreeMap<String, String>,
    problems: Vec<Problem>,
}

pub async fn serve(listener: TcpListener, board: SharedBoard) -> std::io::Result<()> {
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness));
    axum::serve(listener, routes.with_state(board)).await
}

async fn readiness(State(board): State<SharedBoard>) -> (StatusCode, Json<Readiness>) {
    let (mut readiness, contexts) = {
        let Board { is_running, kafka_fault, settings_fault, databases, contexts } = &*board.lock();
        let database_faults = BTreeMap::from_iter(
            databases.iter().filter_map(|store| Some((store.url.label(), store.fault()?))),
        );
        let ready = *is_running && kafka_fault.is_none() && database_faults.is_empty();
        (
            Readiness {
                ready,
                kafka_fault: kafka_fault.clone(),
                database_faults,
                settings_fault: settings_fault.clone(),
                contexts: BTreeMap::new(),
            },
            contexts.clone(),
        )
    };
    for (name, context) in contexts {
        let report = match context {
            None => ContextReport::default(),
            Some((plan, _)) if plan.is_empty() => continue,
            Some((plan, line)) => report(&plan, line.ask().await),
        };
        readiness.ready &= report.status.state == consume::State::Ready;
        readiness.contexts.insert(name, report);
    }
    (
        if readiness.ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE },
        Json(readiness),
    )
}

fn report(plan: &Plan, mut status: Status) -> ContextReport {
    if plan.is_blocked() {
        status.state = consume::State::Blocked;
    }
    let handlers =
        plan.handlers().map(|handler| (handler.name.clone(), handler.digest.clone())).collect();
    ContextReport { status, handlers, problems: plan.problems.clone() }
}
