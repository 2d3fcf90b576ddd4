//! The future of a response, which outlives a provider that hangs up.

use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Response;
use http_body_util::Full;
use tokio::runtime::Handle;

/// A [`Receiver`](super::Receiver)'s answer to one request.
///
/// A server drops this when the provider hangs up. If it has started by then, the rest of the work
/// moves to a task of its own, so a handler is never cut off halfway and its receipt is written.
#[must_use = "a request is not processed until this is polled"]
pub struct ResponseFuture {
    work: Option<BoxFuture<'static, Response<Bytes>>>,
    /// Set while the work is waiting.
    runtime: Option<Handle>,
}

impl ResponseFuture {
    pub(super) fn new(work: impl Future<Output = Response<Bytes>> + Send + 'static) -> Self {
        Self { work: Some(Box::pin(work)), runtime: None }
    }

    pub(super) fn poll_response(&mut self, context: &mut Context<'_>) -> Poll<Response<Bytes>> {
        let mut work = self.work.take().expect("a response future was polled after it finished");
        let response = work.as_mut().poll(context);
        if response.is_pending() {
            self.work = Some(work);
            self.runtime.get_or_insert_with(Handle::current);
        }
        response
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response<Full<Bytes>>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_response(context).map(|response| Ok(response.map(Full::new)))
    }
}

impl Drop for ResponseFuture {
    fn drop(&mut self) {
        if let Some((work, runtime)) = self.work.take().zip(self.runtime.take()) {
            runtime.spawn(work);
        }
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
