//! The steps from a request to its outcome.

use std::{
    error::Error as StdError,
    pin::pin,
    time::{Duration, SystemTime},
};

use futures_util::future::BoxFuture;
use http::{Request, StatusCode};
use http_body::Body;
use tidewire_core::{
    BoxError, Error, ErrorKind,
    receiver::{Envelope, Incoming, Opened, Skip, Source, SourceError},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    FailureStage, ReceiveError, RejectionReason,
    bindings::{Binding, Bindings},
    body::BodyReader,
    diagnostics::Diagnostics,
    outcome::{Acknowledged, Outcome, causes, timed_out},
    receipts::Receipts,
};
use crate::engine::{panic, within};

/// A [`Source`] with its steps joined, so that a receiver need not carry its type.
pub(super) trait Verifier: Send + Sync {
    fn verify<'a>(&'a self, request: &'a Incoming) -> BoxFuture<'a, Result<Opened, SourceError>>;
}

impl<S: Source> Verifier for S {
    fn verify<'a>(&'a self, request: &'a Incoming) -> BoxFuture<'a, Result<Opened, SourceError>> {
        Box::pin(async move {
            if let Some(reply) = self.handshake(request) {
                return Ok(Opened::Reply(reply));
            }
            let proof = self.authenticate(request).await?;
            self.open(request, proof)
        })
    }
}

type Predicate = dyn Fn(&(dyn StdError + 'static)) -> bool + Send + Sync;

/// The status for source errors that have a matching cause.
pub(super) struct Override {
    pub(super) status: StatusCode,
    pub(super) matches: Box<Predicate>,
}

pub(super) struct Pipeline {
    pub(super) reader: BodyReader,
    pub(super) clock: Box<dyn Fn() -> SystemTime + Send + Sync>,
    pub(super) source: Box<dyn Verifier>,
    pub(super) rejection_status: StatusCode,
    pub(super) overrides: Vec<Override>,
    pub(super) bindings: Bindings,
    pub(super) receipts: Option<Receipts>,
    pub(super) accept_timeout: Duration,
    pub(super) diagnostics: Diagnostics,
    /// The authentic events in flight. Closed by shutdown.
    pub(super) deliveries: TaskTracker,
    /// Cancelled when the grace of a shutdown ends.
    pub(super) abandon: CancellationToken,
}

impl Pipeline {
    pub(super) async fn run(&self, request: Request<impl Body<Error: Into<BoxError>>>) -> Outcome {
        let (head, body) = request.into_parts();
        let (body, _share) = self.reader.read(body).await?;
        let envelope = {
            let verify = async {
                let request = Incoming::new(Request::from_parts(head, body), (self.clock)());
                self.source.verify(&request).await
            };
            let opened = self.guard(FailureStage::Verify, "the source", verify).await?;
            match opened.map_err(|error| self.judge(error))? {
                Opened::Delivery(envelope) => envelope,
                Opened::Skip => return Ok(Acknowledged::Skipped),
                Opened::Reply(reply) => return Ok(Acknowledged::Handshake(reply)),
            }
        };
        // Counted before the check, so that a shutdown either waits for this delivery or refuses it.
        let _in_flight = self.deliveries.token();
        let finished = match self.deliveries.is_closed() {
            true => None,
            false => self.abandon.run_until_cancelled(pin!(self.deliver(envelope))).await,
        };
        finished.unwrap_or_else(|| {
            let closed = Error::new(ErrorKind::Closed, "the receiver was shut down");
            Err(ReceiveError::unavailable(FailureStage::Accept, closed))
        })
    }

    fn judge(&self, error: SourceError) -> ReceiveError {
        let (cause, default) = match error {
            SourceError::Rejected(cause) => (cause, Some(self.rejection_status)),
            SourceError::Unavailable(cause) => (cause, None),
        };
        let first = self.overrides.iter().find(|rule| causes(&*cause).any(&rule.matches));
        match first.map(|rule| rule.status).or(default) {
            Some(status) => ReceiveError::rejected(RejectionReason::Verify, status, cause),
            None => ReceiveError::unavailable(FailureStage::Verify, cause),
        }
    }

    async fn deliver(&self, envelope: Envelope) -> Outcome {
        let binding = self.bindings.find(&envelope);
        let Some(receipts) = &self.receipts else { return self.accept(binding, envelope).await };
        let mut turn = {
            let turn = receipts.turn(&envelope, binding.is_some());
            self.guard(FailureStage::Accept, "waiting for an earlier copy", turn).await?
        };
        let outcome = match binding.is_some() && turn.is_duplicate().await {
            true => Acknowledged::Duplicate,
            false => self.accept(binding, envelope).await?,
        };
        turn.record(matches!(outcome, Acknowledged::Accepted)).await;
        Ok(outcome)
    }

    async fn accept(&self, binding: Option<&Binding>, envelope: Envelope) -> Outcome {
        let Some(binding) = binding else { return Ok(Acknowledged::Unbound) };
        let decoded = panic::catch_sync(|| binding(envelope));
        let handling = match decoded.unwrap_or_else(|panic| Err(panic)) {
            Ok(handling) => handling,
            Err(error) if causes(&*error).any(|cause| cause.is::<Skip>()) => {
                return Ok(Acknowledged::Skipped);
            }
            Err(error) => return Err(ReceiveError::unavailable(FailureStage::Decode, error)),
        };
        let accepted = self.guard(FailureStage::Accept, "acceptance", handling).await?;
        accepted.map_err(|failure| ReceiveError::unavailable(FailureStage::Accept, failure))?;
        Ok(Acknowledged::Accepted)
    }

    /// Runs one step, and fails at `stage` if it panics or outlasts the timeout.
    async fn guard<T>(
        &self,
        stage: FailureStage,
        what: &'static str,
        step: impl Future<Output = T>,
    ) -> Result<T, ReceiveError> {
        match within(self.accept_timeout, pin!(panic::catch(step))).await {
            Some(finished) => finished.map_err(|panic| ReceiveError::unavailable(stage, panic)),
            None => Err(ReceiveError::unavailable(stage, timed_out(what, self.accept_timeout))),
        }
    }
}
