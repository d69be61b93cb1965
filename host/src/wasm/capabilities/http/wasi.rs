//! `wasi:http`, which JavaScript's `fetch` and other languages' own clients use.

use http::{Request, Response};
use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi_http::p2::bindings::LinkOptions;
use wasmtime_wasi_http::p2::bindings::http::outgoing_handler::Host as _;
use wasmtime_wasi_http::p2::bindings::http::types::{self, ErrorCode};
use wasmtime_wasi_http::p2::types::{HostFutureIncomingResponse, HostOutgoingRequest};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttp, WasiHttpHooks, WasiHttpView};

use super::{HANDLE_BYTES, Sender};
use crate::wasm::guest::Guest;

type Sent = Result<Resource<HostFutureIncomingResponse>, ErrorCode>;
type Arguments = (Resource<HostOutgoingRequest>, Option<Resource<RequestOptions>>);
type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

/// With a `handle` of berth's own, because that has to wait for the database.
pub fn add_to_linker(linker: &mut Linker<Guest>) -> Result<()> {
    types::add_to_linker::<_, WasiHttp>(linker, &LinkOptions::default().into(), Guest::http)?;
    linker.instance("wasi:http/outgoing-handler@0.2.12")?.func_wrap_async(
        "handle",
        |mut store: StoreContextMut<'_, Guest>, arguments: Arguments| {
            Box::new(async move { Ok((handle(store.data_mut(), arguments).await?,)) })
        },
    )
}

async fn handle(guest: &mut Guest, (request, options): Arguments) -> Result<Sent> {
    if let Err(reason) = guest.admit_request().await {
        return Ok(Err(ErrorCode::InternalError(Some(reason.message))));
    }
    let sent = guest.http().handle(request, options);
    // The guest learns of a refusal from the response.
    let _ = guest.check_grant();
    Ok(match sent {
        Ok(response) => Ok(response),
        Err(error) => Err(error.downcast()?),
    })
}

impl WasiHttpHooks for Sender {
    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        HANDLE_BYTES
    }

    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(Response<WasiBody>, Pending<()>)> {
        let response = self.dispatch(request, options.unwrap_or_default());
        Box::new(async { Ok((response.await?, Box::new(async { Ok(()) }) as Pending<()>)) })
    }
}
