//! `/readyz`

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;

use super::{Admin, report};
use crate::consume;
use crate::status::HostReport;

#[derive(Serialize)]
pub struct Readiness {
    ready: bool,
    /// Why each database that cannot be used cannot.
    database_faults: BTreeMap<String, String>,
    #[serde(flatten)]
    report: HostReport,
}

pub async fn answer(State(Admin { board, .. }): State<Admin>) -> (StatusCode, Json<Readiness>) {
    // Before the report, which would otherwise lack the contexts that have started since.
    let (is_running, database_faults) = {
        let board = board.lock();
        let faults =
            board.databases.iter().filter_map(|store| Some((store.url.label(), store.fault()?)));
        (board.is_running, BTreeMap::from_iter(faults))
    };
    let report = report(&board, None).await;
    let ready = is_running
        && report.kafka_fault.is_none()
        && database_faults.is_empty()
        && report.contexts.values().all(|context| context.status.state == consume::State::Ready);
    let code = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, Json(Readiness { ready, database_faults, report }))
}
