//! The admin port: health, metrics and the console. Nothing here changes anything.

mod board;
mod console;
mod lookout;
mod metrics;
mod readiness;

use std::net::IpAddr;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;

pub use board::{SharedBoard, report};
pub use lookout::Lookout;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";
const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

#[derive(Clone)]
struct Admin {
    board: SharedBoard,
    lookout: Lookout,
}

pub async fn serve(
    listener: TcpListener,
    board: SharedBoard,
    lookout: Lookout,
) -> std::io::Result<()> {
    let is_loopback = listener.local_addr()?.ip().to_canonical().is_loopback();
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness::answer))
        .route("/metrics", get(metrics::answer))
        .merge(console::routes())
        .layer(middleware::from_fn_with_state(is_loopback, guard));
    axum::serve(listener, routes.with_state(Admin { board, lookout })).await
}

/// A web page can point its own name at loopback, and the browser then lets it read this port. Its
/// requests carry that name. A probe that comes through a proxy still gets its status code.
async fn guard(State(is_loopback): State<bool>, request: Request, next: Next) -> Response {
    let is_foreign = is_loopback && !request.headers().get_all(header::HOST).iter().all(is_local);
    let mut response = match request.uri().path() {
        _ if !is_foreign => next.run(request).await,
        "/healthz" | "/readyz" => next.run(request).await.status().into_response(),
        _ => (StatusCode::FORBIDDEN, "on loopback, ask for localhost or an IP address\n")
            .into_response(),
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn is_local(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
