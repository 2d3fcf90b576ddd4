//! Calls a batch operation under a deadline, and repeats the entries that are worth repeating.

use futures_util::future::BoxFuture;
use tidewire_core::{BatchError, Error, ErrorKind};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Backoff;

/// A call on a driver that succeeds or fails entry by entry.
pub(crate) trait Operation<T: Clone + Send + Sync>: Sync {
    fn call<'a>(
        &'a self,
        batch: &'a [T],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), BatchError>>;

    /// Whether an entry that failed like this should be tried again.
    fn repeats(&self, error: &Error) -> bool;

    /// Sees the result of every attempt.
    fn observe(&self, _result: &Result<(), BatchError>) {}
}

/// One attempt, which is dropped if it overruns.
pub(crate) async fn attempt<T: Clone + Send + Sync>(
    operation: &impl Operation<T>,
    batch: &[T],
    deadline: Instant,
) -> Result<(), BatchError> {
    let result = timeout_at(deadline, operation.call(batch, deadline)).await.unwrap_or_else(|_| {
        let error =
            Error::new(ErrorKind::OutcomeUnknown, "the broker did not confirm before the deadline");
        Err(BatchError::all(batch.len(), error))
    });
    operation.observe(&result);
    result
}

/// Repeats what an [`attempt`] on `batch` left `failed`, with back-off, until the deadline.
pub(crate) async fn persist<T: Clone + Send + Sync>(
    operation: &impl Operation<T>,
    batch: &[T],
    failed: BatchError,
    deadline: Instant,
) -> Result<(), BatchError> {
    let (mut open, mut lost): (Vec<_>, Vec<_>) = failed
        .into_iter()
        .filter(|(position, _)| *position < batch.len())
        .partition(|(_, error)| operation.repeats(error));
    for earlier in 0.. {
        let next = Instant::now() + Backoff::RECONNECT.delay(earlier);
        if open.is_empty() || next + Backoff::RECONNECT.first >= deadline {
            break;
        }
        sleep_until(next).await;
        let again: Vec<_> = open.iter().map(|(position, _)| batch[*position].clone()).collect();
        let failed = attempt(operation, &again, deadline).await.err();
        for (index, (position, before)) in std::mem::take(&mut open).into_iter().enumerate() {
            let Some(error) = failed.as_ref().and_then(|failed| failed.get(index)) else {
                continue;
            };
            let list = if operation.repeats(error) { &mut open } else { &mut lost };
            // Once an entry may have arrived, no later error can say that it did not.
            list.push((
                position,
                if before.kind() == ErrorKind::OutcomeUnknown { before } else { error.clone() },
            ));
        }
    }
    BatchError::check(lost.into_iter().chain(open))
}
