//! The console: a page that is part of the binary, and the overview that it draws.

use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};

use super::Admin;

const MAX_SURVEY_AGE: Duration = Duration::from_secs(15);
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/console.css", "text/css; charset=utf-8", include_str!("console/console.css")),
    ("/icon.svg", "image/svg+xml", include_str!("console/icon.svg")),
    ("/main.mjs", SCRIPT, include_str!("console/main.mjs")),
    ("/chart.mjs", SCRIPT, include_str!("console/chart.mjs")),
    ("/elements.mjs", SCRIPT, include_str!("console/elements.mjs")),
    ("/flow.mjs", SCRIPT, include_str!("console/flow.mjs")),
    ("/panels.mjs", SCRIPT, include_str!("console/panels.mjs")),
];

pub fn routes() -> Router<Admin> {
    let routes = Router::new().route("/status.json", get(overview));
    FILES.into_iter().fold(routes, |routes, (path, kind, content)| {
        routes.route(path, get(([(header::CONTENT_TYPE, kind)], content)))
    })
}

async fn overview(State(Admin { lookout, .. }): State<Admin>) -> Response {
    match lookout.overview(MAX_SURVEY_AGE).await {
        Some(overview) => Json(&*overview).into_response(),
        None => (StatusCode::SERVICE_UNAVAILABLE, "still asking Kafka and the databases\n")
            .into_response(),
    }
}
