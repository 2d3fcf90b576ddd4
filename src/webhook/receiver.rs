use std::{
    convert::Infallible,
    fmt,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use tidewire_core::{BoxError, Error, ErrorKind, receiver::Source};
use tower_service::Service;
use tracing::Instrument;

use super::{ReceiverBuilder, ResponseFuture, outcome::respond, pipeline::Pipeline};
use crate::Report;

/// The endpoint for one provider: a tower service that is always ready and never fails.
///
/// Mount it in axum with `route_service`, or in hyper with `TowerToHyperService`. It looks at neither
/// the method nor the path. Clones are cheap and share everything.
#[derive(Clone)]
pub struct Receiver(pub(super) Arc<Pipeline>);

impl Receiver {
    /// Starts on a receiver for the requests of `source`.
    pub fn builder(source: impl Source) -> ReceiverBuilder {
        ReceiverBuilder::new(source)
    }

    /// Processes a request with no network, exactly as the service would, and returns the response.
    pub async fn record(&self, request: Request<impl Into<Bytes>>) -> Response<Bytes> {
        let mut response = self.start(request.map(|body| Full::new(body.into())));
        poll_fn(|context| response.poll_response(context)).await
    }

    /// Removes the receipt for `id`, so that the next delivery with it runs, and says whether there
    /// was one. Unlike a delivery, this reports the store's error and waits as long as the store does.
    pub async fn forget(&self, id: &str) -> Result<bool, Error> {
        let no_receipts = || Error::new(ErrorKind::Unsupported, "this receiver keeps no receipts");
        let receipts = self.0.receipts.as_ref().ok_or_else(no_receipts)?;
        receipts.store.remove(&receipts.namespace.key(id)).await
    }

    /// Answers 503 to further deliveries, and waits for those in flight and their receipts, including
    /// any whose provider has hung up. When `grace` ends, the rest are cancelled and get 503.
    ///
    /// Call it after the HTTP server has stopped, and before closing the queue and the receipt store.
    pub async fn shutdown(&self, grace: Duration) -> Report {
        let deliveries = &self.0.deliveries;
        deliveries.close();
        let in_flight = deliveries.len();
        let waited = tokio::time::timeout(grace, deliveries.wait()).await;
        let abandoned = waited.map_or(deliveries.len().min(in_flight), |()| 0);
        self.0.abandon.cancel();
        Report { finished: in_flight - abandoned, abandoned, released: 0 }
    }

    fn start<B>(&self, request: Request<B>) -> ResponseFuture
    where
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let (pipeline, span) = (self.0.clone(), self.0.diagnostics.span());
        let work = {
            let span = span.clone();
            async move {
                let outcome = pipeline.run(request).await;
                pipeline.diagnostics.report(&span, &outcome);
                respond(outcome)
            }
        };
        ResponseFuture::new(work.instrument(span))
    }
}

impl<B> Service<Request<B>> for Receiver
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        self.start(request)
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("label", &self.0.diagnostics.label).finish_non_exhaustive()
    }
}
