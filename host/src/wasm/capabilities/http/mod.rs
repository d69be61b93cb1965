//! Requests to the origins that the context lists, through either of two interfaces.

mod direct;
mod exchange;
mod upload;
mod wasi;

use std::sync::Arc;

use berth_core::failure::Code;
use futures_util::future::BoxFuture;
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtx};

use super::retry;
use crate::config::{Identity, Origin};
use crate::wasm::StandIn;
use crate::wasm::bindings::berth::handler::types::Failure;
use crate::wasm::guest::Guest;
use exchange::Budget;
use upload::Upload;
pub use wasi::add_to_linker;

const MAX_CALL_REQUESTS: usize = 1_000;
/// A guest that never drops its handles takes about ten for each request, and may have 10,000.
const MAX_INSTANCE_REQUESTS: usize = 400;
/// Each handle may hold this much of headers, or twice this much of a body, outside the memory limit.
const HANDLE_BYTES: usize = 32 << 10;

/// One instance's requests.
pub struct Http {
    pub settings: WasiHttpCtx,
    pub sender: Sender,
}

pub struct Sender {
    pub stand_in: Option<Arc<StandIn>>,
    context: Arc<Identity>,
    budget: Budget,
    /// Goes with the instance, before its handles do.
    alive: Arc<()>,
    traceparent: Option<HeaderValue>,
    /// Why the latest request may not go out.
    denied: Option<String>,
    call_requests: usize,
    earlier_requests: usize,
}

impl Http {
    pub fn new(context: Arc<Identity>) -> Self {
        let sender = Sender {
            stand_in: None,
            context,
            budget: Budget::default(),
            alive: Arc::default(),
            traceparent: None,
            denied: None,
            call_requests: 0,
            earlier_requests: 0,
        };
        let mut settings = WasiHttpCtx::new();
        settings.set_field_size_limit(HANDLE_BYTES);
        Self { settings, sender }
    }

    /// Returns whether the instance may serve another call: no request of this one is left to go on
    /// during the next, and what it may have leaked leaves room.
    pub fn end_call(&mut self) -> bool {
        let sender = &mut self.sender;
        if sender.call_requests == 0 {
            return true;
        }
        sender.earlier_requests += std::mem::take(&mut sender.call_requests);
        sender.earlier_requests < MAX_INSTANCE_REQUESTS && sender.budget.is_spare()
    }
}

impl Guest {
    async fn admit_request(&mut self) -> Result<(), Failure> {
        let Some(transaction) = &mut self.transaction else {
            return Err(retry(&Code::NOT_GRANTED, "requests can be sent only from `handle`"));
        };
        // If a statement has failed or will, the event fails: it must not reach outside first.
        if self.refusal.is_some() || transaction.flush().await.is_err() {
            return Err(retry(&Code::HTTP_FAILED, "this call has failed already"));
        }
        let sender = &mut self.http.sender;
        sender.call_requests += 1;
        if sender.call_requests > MAX_CALL_REQUESTS {
            return Err(self.refuse(Code::LIMIT_EXCEEDED, "one call may send 1,000 requests"));
        }
        sender.traceparent = self.cause.traceparent.as_ref().and_then(|text| text.parse().ok());
        Ok(())
    }

    /// Fails the call if the latest request was denied.
    fn check_grant(&mut self) -> Result<(), Failure> {
        let Some(why) = self.http.sender.denied.take() else { return Ok(()) };
        Err(self.refuse(Code::NOT_GRANTED, &why))
    }
}

impl Sender {
    fn dispatch(
        &mut self,
        mut request: Request<WasiBody>,
        options: RequestOptions,
    ) -> BoxFuture<'static, Result<Response<WasiBody>, Error>> {
        let uri = request.uri();
        if !origin(uri).is_some_and(|origin| self.context.settings.http.contains(&origin)) {
            let scheme = uri.scheme_str().unwrap_or_default();
            self.denied = Some(match uri.authority().map_or("", |it| it.as_str()) {
                login if login.contains('@') => {
                    "a URL cannot hold a login: send an `authorization` header".to_owned()
                }
                place => format!("the context needs \"{scheme}://{place}\" in its `http` list"),
            });
            return Box::pin(async { Err(Error::HttpRequestDenied) });
        }
        if let Some(traceparent) = self.traceparent.take() {
            request.headers_mut().entry("traceparent").or_insert(traceparent);
        }
        let request = request.map(|body| Upload { body, instance: Arc::downgrade(&self.alive) });
        match self.stand_in.clone() {
            Some(stand_in) => Box::pin(exchange::rehearse(request, stand_in)),
            None => Box::pin(exchange::exchange(request, options, self.budget.clone())),
        }
    }
}

/// From the very parts that the client connects by, so that no two parsers can disagree.
fn origin(uri: &Uri) -> Option<Origin> {
    let (authority, is_https) = (uri.authority()?, uri.scheme() == Some(&Scheme::HTTPS));
    let port = match authority.as_str().strip_prefix(authority.host())? {
        "" if is_https => 443,
        "" => 80,
        rest => rest.strip_prefix(':')?.parse().ok()?,
    };
    Some(Origin { is_https, host: authority.host().to_ascii_lowercase(), port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_scheme_host_and_port_match() {
        let listed = Origin::try_from("https://API.example".to_owned()).ok();
        let matches = |uri: &str| origin(&uri.parse().unwrap()) == listed;
        assert!(["https://api.example/a?b", "https://Api.Example:443"].into_iter().all(matches));
        for other in [
            "http://api.example",
            "http://api.example:443",
            "https://api.example:8443",
            "https://api.example:65979",
            "https://api.example.other.example",
            "https://api.example@other.example",
            "https://api.example:443@api.example",
            "https://me@api.example",
        ] {
            assert!(!matches(other), "{other}");
        }
    }
}
