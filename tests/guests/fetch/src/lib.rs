//! A POST through `wasi:http`, for the guests.

pub use wasip2::http::types::ErrorCode;
use wasip2::http::types::{
    Fields, FutureIncomingResponse, Method, OutgoingBody, OutgoingRequest, RequestOptions, Scheme,
};

pub fn start(
    url: &str,
    body: &[u8],
    first_byte_ms: Option<u64>,
) -> Result<FutureIncomingResponse, ErrorCode> {
    let (scheme, rest) = url.split_once("://").unwrap();
    let (authority, path) = rest.split_at(rest.find('/').unwrap());
    let length = ("content-length".to_owned(), body.len().to_string().into());
    let request = OutgoingRequest::new(Fields::from_list(&[length]).unwrap());
    request.set_method(&Method::Post).unwrap();
    request
        .set_scheme(Some(if scheme == "https" { &Scheme::Https } else { &Scheme::Http }))
        .unwrap();
    request.set_authority(Some(authority)).unwrap();
    request.set_path_with_query(Some(path)).unwrap();
    let options = first_byte_ms.map(|ms| {
        let options = RequestOptions::new();
        options.set_first_byte_timeout(Some(ms * 1_000_000)).unwrap();
        options
    });
    let outgoing = (!body.is_empty()).then(|| request.body().unwrap());
    let response = wasip2::http::outgoing_handler::handle(request, options)?;
    // If the body is refused, the response says why.
    if let Some(outgoing) = outgoing {
        let stream = outgoing.write().unwrap();
        let _ = body.chunks(4096).try_for_each(|chunk| stream.blocking_write_and_flush(chunk));
        drop(stream);
        let _ = OutgoingBody::finish(outgoing, None);
    }
    Ok(response)
}

/// The status and the body.
pub fn finish(response: FutureIncomingResponse) -> Result<(u16, Vec<u8>), ErrorCode> {
    response.subscribe().block();
    let response = response.get().unwrap().unwrap()?;
    let (incoming, mut body) = (response.consume().unwrap(), Vec::new());
    let stream = incoming.stream().unwrap();
    while let Ok(bytes) = stream.blocking_read(1 << 20) {
        body.extend(bytes);
    }
    Ok((response.status(), body))
}
