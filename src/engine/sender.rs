//! The sending half of a publisher or dispatcher.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use tidewire_core::{
    BatchError, Error, ErrorKind,
    driver::{Guarantees, Sending},
};
use tokio::time::Instant;

use super::{
    Observation, Telemetry,
    gather::Gather,
    monitor,
    retry::{self, Operation},
};
use crate::events::{Events, Side};

/// A driver, seen as something that takes batches.
pub(crate) trait Sink: Send + Sync + 'static {
    type Item: Clone + Send + Sync + 'static;

    fn size(item: &Self::Item) -> usize;

    fn send<'a>(
        &'a self,
        batch: &'a [Self::Item],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), BatchError>>;

    fn try_send(&self, _item: &Self::Item) -> Option<Result<(), Error>> {
        None
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SendSettings {
    pub(crate) timeout: Duration,
    pub(crate) events: Events,
}

impl Default for SendSettings {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10), events: Events::new() }
    }
}

/// How large a batch may grow.
#[derive(Clone, Copy)]
pub(super) struct BatchLimit {
    entries: usize,
    bytes: usize,
}

impl BatchLimit {
    pub(super) fn is_reached(self, entries: usize, bytes: usize) -> bool {
        entries >= self.entries || bytes >= self.bytes
    }
}

pub(crate) struct Sender<S: Sink> {
    wire: Arc<Wire<S>>,
    gather: Option<Arc<Gather<S>>>,
    pub(crate) telemetry: Telemetry,
}

/// Sends one batch at a time to its end: accepted, refused, or out of time.
pub(super) struct Wire<S> {
    sink: S,
    guarantees: Guarantees,
    pub(super) limit: BatchLimit,
    pub(super) timeout: Duration,
    events: Events,
    down: AtomicBool,
}

impl<S: Sink> Sender<S> {
    pub(crate) fn new(
        sink: S,
        guarantees: Guarantees,
        sending: Sending,
        settings: SendSettings,
        telemetry: Telemetry,
    ) -> Self {
        let (limit, in_flight) = match sending {
            Sending::Direct => (BatchLimit { entries: 1024, bytes: 1 << 20 }, None),
            Sending::Gathered { max_entries, max_bytes, in_flight } => (
                BatchLimit { entries: max_entries.max(1), bytes: max_bytes.max(1) },
                Some(in_flight.max(1)),
            ),
        };
        let timeout = settings.timeout.min(super::run::FOREVER);
        let wire = Arc::new(Wire {
            sink,
            guarantees,
            limit,
            timeout,
            events: settings.events,
            down: false.into(),
        });
        Self {
            gather: in_flight.map(|in_flight| Gather::new(wire.clone(), in_flight)),
            wire,
            telemetry,
        }
    }

    pub(crate) fn guarantees(&self) -> &Guarantees {
        &self.wire.guarantees
    }

    /// Sends an item, unless making it has failed already.
    #[inline]
    pub(crate) async fn send(
        &self,
        observation: Observation,
        item: Result<S::Item, Error>,
    ) -> Result<(), Error> {
        let result = observation.during(pin!(self.send_one(item))).await;
        self.telemetry.finish(
            &observation,
            1,
            result.as_ref().err().map(|error| (1, error.kind().as_str())),
        );
        result
    }

    #[inline]
    async fn send_one(&self, item: Result<S::Item, Error>) -> Result<(), Error> {
        let item = item?;
        self.wire.guarantees.check_size(S::size(&item))?;
        if let Some(gather) = &self.gather {
            return gather.join(item).outcome().await;
        }
        // A direct driver may never make its caller wait, which would starve the runtime.
        tokio::task::consume_budget().await;
        match self.wire.sink.try_send(&item) {
            Some(Err(error)) if !self.wire.repeats(&error) => Err(error),
            Some(Ok(())) => {
                self.wire.observe(&Ok(()));
                Ok(())
            }
            _ => {
                let deadline = Instant::now() + self.wire.timeout;
                Box::pin(self.wire.transmit(&[item], deadline))
                    .await
                    .map_err(|failed| failed.first().clone())
            }
        }
    }

    /// Sends `items` in order, a batch at a time, each under its own deadline. An entry that is an
    /// error fails alone. Once the broker is in trouble, the rest fail unsent.
    pub(crate) async fn send_all(
        &self,
        observation: Observation,
        items: Vec<Result<S::Item, Error>>,
    ) -> Result<(), BatchError> {
        let count = items.len();
        let result = observation.during(pin!(self.send_parts(items))).await;
        let failed = result
            .as_ref()
            .err()
            .map(|failed| (failed.failures().len(), failed.first().kind().as_str()));
        self.telemetry.finish(&observation, count, failed);
        result
    }

    async fn send_parts(&self, items: Vec<Result<S::Item, Error>>) -> Result<(), BatchError> {
        let (mut failures, mut positions, mut batch, mut bytes) =
            (Vec::new(), Vec::new(), Vec::new(), 0);
        let mut given_up: Option<Error> = None;
        let len = items.len();
        for (position, item) in items.into_iter().enumerate() {
            let checked = item.and_then(|item| {
                self.wire.guarantees.check_size(S::size(&item))?;
                given_up.clone().map_or(Ok(item), Err)
            });
            match checked {
                Ok(item) => {
                    bytes += S::size(&item);
                    positions.push(position);
                    batch.push(item);
                }
                Err(error) => failures.push((position, error)),
            }
            if batch.is_empty()
                || (position + 1 < len && !self.wire.limit.is_reached(batch.len(), bytes))
            {
                continue;
            }
            let sent = self.wire.transmit(&batch, Instant::now() + self.wire.timeout).await;
            for (index, error) in sent.err().into_iter().flatten() {
                if error.is_retryable() && given_up.is_none() {
                    let context = "not sent, because an earlier part of the batch failed";
                    given_up = Some(Error::caused(ErrorKind::Unavailable, context, error.clone()));
                }
                failures.push((positions[index], error));
            }
            positions.clear();
            batch.clear();
            bytes = 0;
            tokio::task::consume_budget().await;
        }
        BatchError::check(failures)
    }
}

impl<S: Sink> Wire<S> {
    pub(super) async fn transmit(
        &self,
        batch: &[S::Item],
        deadline: Instant,
    ) -> Result<(), BatchError> {
        if Instant::now() >= deadline - self.lead() {
            let error =
                Error::new(ErrorKind::Timeout, "the deadline passed before it could be sent");
            return Err(BatchError::all(batch.len(), error));
        }
        match retry::attempt(self, batch, deadline).await {
            Ok(()) => Ok(()),
            Err(failed) => Box::pin(retry::persist(self, batch, failed, deadline)).await,
        }
    }

    /// Whether an outage has begun and no call has succeeded since.
    pub(super) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    /// How much earlier than ours the driver's deadline is, so that its exact answer comes first.
    fn lead(&self) -> Duration {
        (self.timeout / 16).min(Duration::from_millis(100))
    }
}

impl<S: Sink> Operation<S::Item> for Wire<S> {
    fn call<'a>(
        &'a self,
        batch: &'a [S::Item],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), BatchError>> {
        self.sink.send(batch, deadline - self.lead())
    }

    fn repeats(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Unavailable
            || (self.guarantees.resends && error.kind() == ErrorKind::OutcomeUnknown)
    }

    #[inline]
    fn observe(&self, result: &Result<(), BatchError>) {
        match result.as_ref().map_err(BatchError::first) {
            Ok(()) if self.down.load(Relaxed) && self.down.swap(false, Relaxed) => {
                monitor::reconnected(&self.events, Side::Sending);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
                    && !self.down.swap(true, Relaxed) =>
            {
                monitor::disconnected(&self.events, Side::Sending, error);
            }
            _ => {}
        }
    }
}
