//! `wasi:http`: requests to the origins that the context lists.

mod exchange;
mod upload;

use std::sync::Arc;

use berth_core::envelope::Envelope;
use berth_core::failure::Code;
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi_http::p2::bindings::LinkOptions;
use wasmtime_wasi_http::p2::bindings::http::outgoing_handler::Host as _;
use wasmtime_wasi_http::p2::bindings::http::types::{self, ErrorCode};
use wasmtime_wasi_http::p2::types::{HostFutureIncomingResponse, HostOutgoingRequest};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttp, WasiHttpCtx, WasiHttpHooks, WasiHttpView,
};

use crate::config::{Identity, Origin};
use crate::wasm::guest::Guest;
use exchange::Budget;
use upload::Upload;

const MAX_CALL_REQUESTS: usize = 1_000;
/// A guest that never drops its handles takes about ten for each request, and may have 10,000.
const MAX_INSTANCE_REQUESTS: usize = 400;
/// Each handle may hold this much of headers, or twice this much of a body, outside the memory limit.
const HANDLE_BYTES: usize = 32 << 10;

type Sent = Result<Resource<HostFutureIncomingResponse>, ErrorCode>;
type Arguments = (Resource<HostOutgoingRequest>, Option<Resource<RequestOptions>>);
type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

/// One instance's requests.
pub struct Http {
    pub settings: WasiHttpCtx,
    pub sender: Sender,
}

pub struct Sender {
    context: Arc<Identity>,
    budget: Budget,
    /// Goes with the instance, before its handles do.
    alive: Arc<()>,
    traceparent: Option<HeaderValue>,
    /// Where the latest request was to go, if it may not.
    denied: Option<String>,
    call_requests: usize,
    earlier_requests: usize,
}

impl Http {
    pub fn new(context: Arc<Identity>) -> Self {
        let sender = Sender {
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

/// With a `handle` of berth's own, because that has to wait for the database.
pub fn add_to_linker(linker: &mut Linker<Guest>) -> Result<()> {
    types::add_to_linker::<_, WasiHttp>(linker, &LinkOptions::default().into(), Guest::http)?;
    linker.instance("wasi:http/outgoing-handler@0.2.12")?.func_wrap_async(
        "handle",
        |mut store: StoreContextMut<'_, Guest>, arguments: Arguments| {
            Box::new(async move { Ok((store.data_mut().send(arguments).await?,)) })
        },
    )
}

impl Guest {
    async fn send(&mut self, (request, options): Arguments) -> Result<Sent> {
        let (Some(received), Some(transaction)) = (self.received.clone(), &mut self.transaction)
        else {
            return Ok(Err(ErrorCode::HttpRequestDenied));
        };
        // If a statement has failed or will, the event fails: it must not reach outside first.
        if self.refusal.is_some() || transaction.flush().await.is_err() {
            return Ok(Err(ErrorCode::InternalError(Some(
                "this call has failed already".to_owned(),
            ))));
        }
        let sender = &mut self.http.sender;
        sender.call_requests += 1;
        if sender.call_requests > MAX_CALL_REQUESTS {
            self.refuse(Code::LIMIT_EXCEEDED, "one call may send 1,000 requests");
            return Ok(Err(ErrorCode::HttpRequestDenied));
        }
        let envelope = Envelope::decode(&received.record)?;
        sender.traceparent =
            envelope.traceparent_in(&received.record).and_then(|text| text.parse().ok());

        let sent = self.http().handle(request, options);
        if let Some(origin) = self.http.sender.denied.take() {
            self.refuse(
                Code::NOT_GRANTED,
                &format!("the context needs {origin:?} in its `http` list"),
            );
        }
        Ok(match sent {
            Ok(response) => Ok(response),
            Err(error) => Err(error.downcast()?),
        })
    }
}

impl WasiHttpHooks for Sender {
    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        HANDLE_BYTES
    }

    fn send_request(
        &mut self,
        mut request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(Response<WasiBody>, Pending<()>)> {
        let uri = request.uri();
        if !origin(uri).is_some_and(|origin| self.context.settings.http.contains(&origin)) {
            let (scheme, authority) = (uri.scheme_str().unwrap_or_default(), uri.authority());
            self.denied = Some(format!("{scheme}://{}", authority.map_or("", |it| it.as_str())));
            return Box::new(async { Err(Error::HttpRequestDenied) });
        }
        if let Some(traceparent) = self.traceparent.take() {
            request.headers_mut().entry("traceparent").or_insert(traceparent);
        }
        let request = request.map(|body| Upload { body, instance: Arc::downgrade(&self.alive) });
        let response =
            exchange::exchange(request, options.unwrap_or_default(), self.budget.clone());
        Box::new(async { Ok((response.await?, Box::new(async { Ok(()) }) as Pending<()>)) })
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
