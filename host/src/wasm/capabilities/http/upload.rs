//! A request's body. When a guest traps in the middle of one, wasmtime ends it as if it were whole.

use std::pin::Pin;
use std::sync::Weak;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use wasmtime_wasi_http::{Error, WasiBody};

/// It fails once its instance is gone, so that no server takes a part of it for all.
pub struct Upload {
    pub body: WasiBody,
    pub instance: Weak<()>,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(task);
        if self.instance.strong_count() == 0 {
            Poll::Ready(Some(Err(Error::ConnectionTerminated)))
        } else {
            frame
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;
    use http_body_util::{BodyExt, Full};

    use super::*;

    #[test]
    fn it_has_no_clean_end_after_its_instance() {
        let (instance, body) =
            (Arc::new(()), Full::from("part").map_err(Error::from).boxed_unsync());
        let mut upload = Upload { body, instance: Arc::downgrade(&instance) };
        assert!(matches!(upload.frame().now_or_never(), Some(Some(Ok(_)))));
        drop(instance);
        assert!(matches!(upload.frame().now_or_never(), Some(Some(Err(_)))));
    }
}
