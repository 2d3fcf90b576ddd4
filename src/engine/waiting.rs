//! Deadlines and turn-taking that cost nothing until something really has to wait.

use std::{
    future::poll_fn,
    pin::Pin,
    task::Poll,
    time::{Duration, Instant},
};

/// The output of `work`, or `None` once it has waited for `limit`. Work that is ready sets no timer.
pub(crate) async fn within<F: Future>(limit: Duration, mut work: Pin<&mut F>) -> Option<F::Output> {
    match poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await {
        Poll::Ready(output) => Some(output),
        Poll::Pending => tokio::time::timeout(limit, work).await.ok(),
    }
}

/// A runner's turn on its thread. Handlers that never wait would otherwise keep the thread, and
/// could not be aborted.
///
/// It is measured in time. Tokio's budget counts steps, and would give one consumer no more of them
/// than each of the many publishers that feed it.
pub(super) struct Turn {
    began: Instant,
    deliveries: u32,
}

impl Turn {
    const LENGTH: Duration = Duration::from_millis(4);
    /// Reading the clock takes a tenth as long as a quick delivery.
    const DELIVERIES_PER_LOOK: u32 = 16;

    pub(super) fn begin() -> Self {
        Self { began: Instant::now(), deliveries: 0 }
    }

    /// Counts a delivery, and says whether other tasks should run first.
    #[inline]
    pub(super) fn is_over(&mut self) -> bool {
        self.deliveries += 1;
        self.deliveries.is_multiple_of(Self::DELIVERIES_PER_LOOK)
            && self.began.elapsed() > Self::LENGTH
    }
}
