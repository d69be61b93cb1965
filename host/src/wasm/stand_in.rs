//! What takes the place of the network and the log while a handler is tested.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, Uri};
use parking_lot::Mutex;

#[derive(Default)]
pub struct StandIn {
    /// Each answers one request. The first that fits is taken.
    replies: Mutex<Vec<CannedReply>>,
    pub asked: Mutex<Vec<Request<Bytes>>>,
    pub printed: Mutex<String>,
}

pub struct CannedReply {
    pub method: Method,
    pub url: Uri,
    /// None is a server that is down.
    pub response: Option<Response<Bytes>>,
}

impl StandIn {
    pub fn new(replies: Vec<CannedReply>) -> Arc<Self> {
        Arc::new(Self { replies: replies.into(), ..Self::default() })
    }

    pub(super) fn answer(&self, request: Request<Bytes>) -> Option<Response<Bytes>> {
        let fits = |reply: &mut CannedReply| {
            reply.method == request.method() && reply.url == *request.uri()
        };
        let reply = self.replies.lock().extract_if(.., fits).next();
        self.asked.lock().push(request);
        reply?.response
    }
}
