//! One request and its whole response. Read here, it frees its connection whatever the guest does.

use std::io::ErrorKind;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_tls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody};

use super::upload::Upload;
use crate::wasm::StandIn;

/// Of one request, and of all responses that an instance has not dropped.
const MAX_BODY_BYTES: usize = 64 << 20;
/// Per instance. Further requests wait.
const MAX_AT_ONCE: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// It follows no redirect and uses no proxy, so a request goes only where it was allowed to.
static CLIENT: LazyLock<Client<HttpsConnector<HttpConnector>, Limited<Upload>>> =
    LazyLock::new(|| {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(HttpsConnector::new_with_connector(tcp))
    });

/// What one instance's requests may take of the host. Each request under way holds a clone.
#[derive(Clone)]
pub struct Budget {
    requests: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            requests: Semaphore::new(MAX_AT_ONCE).into(),
            bytes: Semaphore::new(MAX_BODY_BYTES).into(),
        }
    }
}

impl Budget {
    /// No request is under way, and next to nothing is kept of earlier responses.
    pub fn is_spare(&self) -> bool {
        Arc::strong_count(&self.requests) == 1
            && self.bytes.available_permits() >= MAX_BODY_BYTES - (1 << 20)
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
        let permit = u32::try_from(bytes)
            .ok()
            .and_then(|bytes| self.bytes.clone().try_acquire_many_owned(bytes).ok());
        permit.ok_or(Error::HttpResponseBodySize(None))
    }
}

/// A response's body, counted until it is dropped.
struct Counted(Vec<u8>, OwnedSemaphorePermit);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub async fn exchange(
    request: Request<Upload>,
    options: RequestOptions,
    budget: Budget,
) -> Result<Response<WasiBody>, Error> {
    let _turn = budget.requests.acquire().await;
    let head_timeout = options
        .first_byte_timeout
        .map(|wait| wait.saturating_add(options.connect_timeout.unwrap_or_default()));
    let answer = CLIENT.request(request.map(|body| Limited::new(body, MAX_BODY_BYTES)));
    let (head, mut incoming) = within(head_timeout, answer).await?.map_err(explain)?.into_parts();

    let mut body = Counted(Vec::new(), budget.reserve(0)?);
    while let Some(frame) = within(options.between_bytes_timeout, incoming.frame()).await? {
        if let Some(bytes) = frame.map_err(|_| Error::HttpResponseIncomplete)?.data_ref() {
            body.1.merge(budget.reserve(bytes.len())?);
            body.0.extend_from_slice(bytes);
        }
    }
    Ok(Response::from_parts(head, whole_body(Bytes::from_owner(body))))
}

/// The same with no network.
pub async fn rehearse(
    request: Request<Upload>,
    stand_in: Arc<StandIn>,
) -> Result<Response<WasiBody>, Error> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
    let body = body.map_err(|_| Error::HttpRequestBodySize(None))?.to_bytes();
    let response = stand_in.answer(Request::from_parts(head, body));
    Ok(response.ok_or(Error::ConnectionRefused)?.map(whole_body))
}

pub fn whole_body(bytes: Bytes) -> WasiBody {
    Full::new(bytes).map_err(Error::from).boxed_unsync()
}

pub async fn within<T>(limit: Option<Duration>, wait: impl Future<Output = T>) -> Result<T, Error> {
    tokio::time::timeout(limit.unwrap_or(Duration::MAX), wait)
        .await
        .map_err(|_| Error::ConnectionReadTimeout)
}

fn explain(error: hyper_util::client::legacy::Error) -> Error {
    let is_connect = error.is_connect();
    let error = anyhow::Error::from(error);
    let kind = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<std::io::Error>())
        .map(std::io::Error::kind);
    match kind {
        _ if error.chain().any(|cause| cause.is::<http_body_util::LengthLimitError>()) => {
            Error::HttpRequestBodySize(None)
        }
        _ if error.chain().any(|cause| cause.is::<hyper_tls::native_tls::Error>()) => {
            if format!("{error:#}").contains("certificate verify failed") {
                Error::TlsCertificateError
            } else {
                Error::TlsProtocolError
            }
        }
        Some(ErrorKind::ConnectionRefused) => Error::ConnectionRefused,
        Some(ErrorKind::TimedOut) => Error::ConnectionTimeout,
        _ if is_connect => Error::DestinationUnavailable,
        _ => Error::ConnectionTerminated,
    }
}
