//! `http`: a request and its response in one call, for languages that have no client for `wasi:http`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::failure::Code;
use http::header::{CONTENT_LENGTH, HeaderName};
use http::{Method, Request};
use http_body_util::BodyExt;
use url::Url;
use wasmtime_wasi_http::{DEFAULT_FORBIDDEN_HEADERS, Error, RequestOptions, WasiBody};

use super::exchange::{whole_body, within};
use crate::wasm::bindings::berth::handler::{http as wit, types::Failure};
use crate::wasm::capabilities::retry;
use crate::wasm::guest::Guest;

impl wit::Host for Guest {
    async fn send(&mut self, request: wit::Request) -> Result<wit::Response, Failure> {
        let timeout = request.timeout_ms.map(|ms| Duration::from_millis(ms.into()));
        let request = from_wit(request)
            .map_err(|error| retry(&Code::HTTP_FAILED, &format!("a bad request: {error:#}")))?;
        self.admit_request().await?;
        let response = self.http.sender.dispatch(request, RequestOptions::default());
        self.check_grant()?;
        let response = within(timeout, async { to_wit(response.await?).await }).await;
        response.flatten().map_err(|error| retry(&Code::HTTP_FAILED, &format!("{error:?}")))
    }
}

fn from_wit(
    wit::Request { method, url, headers, body, .. }: wit::Request,
) -> Result<Request<WasiBody>> {
    // As a browser does, this escapes a path that is not ASCII.
    let url = Url::parse(&url).context("its URL")?;
    ensure!(matches!(url.scheme(), "http" | "https"), "its scheme is not http or https");
    let mut request = Request::builder().method(&*method).uri(url.as_str());
    for (name, value) in headers {
        let name = HeaderName::try_from(name)?;
        ensure!(!DEFAULT_FORBIDDEN_HEADERS.contains(&name), "`{name}` is berth's to set");
        if name != CONTENT_LENGTH {
            request = request.header(name, value);
        }
    }
    if !body.is_empty()
        || [Method::POST, Method::PUT, Method::PATCH].iter().any(|it| it == &*method)
    {
        request = request.header(CONTENT_LENGTH, body.len());
    }
    Ok(request.body(whole_body(body.into()))?)
}

async fn to_wit(response: http::Response<WasiBody>) -> Result<wit::Response, Error> {
    let (head, body) = response.into_parts();
    let headers = head.headers.iter().map(|(name, value)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    });
    let (status, headers) = (head.status.as_u16(), headers.collect());
    Ok(wit::Response { status, headers, body: body.collect().await?.to_bytes().into() })
}
