//! Sends settlements and releases, repeating those that fail until their leases would have run out.

use std::{pin::pin, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tidewire_core::{
    BatchError, Error,
    driver::{LeaseId, Leases, Settlement},
};
use tokio::time::Instant;

use super::{
    Monitor,
    retry::{self, Operation},
};

/// The longest that one call on the broker may take.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A way to end a lease.
pub(super) trait Ending: Clone + Send + Sync + 'static {
    const VERB: &str;

    fn send<'a>(leases: &'a dyn Leases, batch: &'a [Self])
    -> BoxFuture<'a, Result<(), BatchError>>;
}

impl Ending for (LeaseId, Settlement) {
    const VERB: &str = "settle";

    fn send<'a>(
        leases: &'a dyn Leases,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Result<(), BatchError>> {
        leases.settle(batch)
    }
}

impl Ending for LeaseId {
    const VERB: &str = "release";

    fn send<'a>(
        leases: &'a dyn Leases,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Result<(), BatchError>> {
        leases.release(batch)
    }
}

impl<T: Ending> Operation<T> for &dyn Leases {
    fn call<'a>(&'a self, batch: &'a [T], _: Instant) -> BoxFuture<'a, Result<(), BatchError>> {
        T::send(*self, batch)
    }

    fn repeats(&self, error: &Error) -> bool {
        error.is_retryable()
    }
}

/// Ends leases a batch at a time. What fails is repeated on the side, and holds up no later batch.
pub(super) struct Ender<'a> {
    leases: &'a dyn Leases,
    monitor: &'a Monitor,
    repeats: FuturesUnordered<BoxFuture<'a, ()>>,
}

impl<'a> Ender<'a> {
    pub(super) fn new(leases: &'a dyn Leases, monitor: &'a Monitor) -> Self {
        Self { leases, monitor, repeats: FuturesUnordered::new() }
    }

    pub(super) async fn end<T: Ending>(&mut self, batch: Vec<T>) {
        let (leases, monitor, now) = (self.leases, self.monitor, Instant::now());
        let Err(failed) = self.meanwhile(retry::attempt(&leases, &batch, now + CALL_TIMEOUT)).await
        else {
            return monitor.open_leases.remove(batch.len());
        };
        self.repeats.push(Box::pin(async move {
            if let Err(failed) =
                retry::persist(&leases, &batch, failed, now + leases.terms().duration).await
            {
                monitor.settlement_failed(T::VERB, &failed);
            }
            monitor.open_leases.remove(batch.len());
        }));
    }

    pub(super) async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                Some(()) = self.repeats.next() => {}
                output = &mut work => return output,
            }
        }
    }

    pub(super) async fn finish(mut self) {
        while self.repeats.next().await.is_some() {}
    }
}
