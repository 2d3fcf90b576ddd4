//! The hold on a received message, and how long it can last.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tidewire_core::{Error, ErrorKind};
use tokio::time::Instant;

use crate::{batch::Failures, sqs::Queue};

/// How long after its receive SQS lets a message stay hidden.
pub(crate) const VISIBILITY_CEILING: Duration = Duration::from_hours(12);
/// Keeps a renewal under the ceiling when SQS reads it, however long it took to get there.
const CEILING_MARGIN: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct Receipt {
    pub(crate) handle: String,
    received: Instant,
    /// By when the message has certainly become visible again.
    expires: Mutex<Instant>,
}

impl Receipt {
    pub(crate) fn new(handle: Option<String>, lease: Duration) -> Self {
        let received = Instant::now();
        Self { handle: handle.unwrap_or_default(), received, expires: Mutex::new(received + lease) }
    }

    /// False once another consumer may have the message, whose hold must then be left alone.
    pub(crate) fn is_held(&self) -> bool {
        Instant::now() < *self.expires.lock()
    }

    /// As much of `lease` as the ceiling still allows. SQS refuses more instead of clamping it.
    fn extension(&self, lease: Duration) -> Option<Duration> {
        let left = (VISIBILITY_CEILING - CEILING_MARGIN).checked_sub(self.received.elapsed())?;
        Some(lease.min(left))
    }
}

/// Something that is held by a receipt.
pub(crate) trait Held: Send + Sync {
    fn receipt(&self) -> &Receipt;
}

impl Held for Receipt {
    fn receipt(&self) -> &Receipt {
        self
    }
}

pub(crate) async fn renew(
    queue: &Queue,
    held: &[(usize, Arc<impl Held>)],
    lease: Duration,
) -> Failures {
    let (mut changes, mut receipts, mut spent) = (Vec::new(), Vec::new(), Failures::new());
    for (position, receipt) in still_held(held) {
        match receipt.extension(lease) {
            Some(time) => {
                changes.push((position, (receipt.handle.as_str(), time)));
                receipts.push(receipt);
            }
            None => {
                let text = "SQS hides a message for 12 hours at most, and will deliver it again";
                spent.push((position, Error::new(ErrorKind::Rejected, text)));
            }
        }
    }
    let mut failures = queue.hide(&changes).await;
    for (receipt, (position, (_, time))) in receipts.into_iter().zip(changes) {
        if !failures.iter().any(|(failed, _)| *failed == position) {
            *receipt.expires.lock() = Instant::now() + time;
        }
    }
    failures.append(&mut spent);
    failures
}

/// Makes the messages visible at once.
pub(crate) async fn show(queue: &Queue, held: &[(usize, Arc<impl Held>)]) -> Failures {
    let now = still_held(held).map(|(at, receipt)| (at, (receipt.handle.as_str(), Duration::ZERO)));
    let changes: Vec<_> = now.collect();
    queue.hide(&changes).await
}

pub(crate) async fn delete(queue: &Queue, held: &[(usize, Arc<impl Held>)]) -> Failures {
    let handles: Vec<_> = held.iter().map(|(at, held)| (*at, &*held.receipt().handle)).collect();
    queue.delete(&handles).await
}

fn still_held(held: &[(usize, Arc<impl Held>)]) -> impl Iterator<Item = (usize, &Receipt)> {
    held.iter().map(|(at, held)| (*at, held.receipt())).filter(|(_, receipt)| receipt.is_held())
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test(start_paused = true)]
    async fn a_renewal_never_asks_for_more_than_the_ceiling_leaves() {
        let receipt = Receipt::new(None, HOUR);
        assert_eq!(receipt.extension(HOUR), Some(HOUR));
        advance(11 * HOUR + HOUR / 2).await;
        assert_eq!(receipt.extension(HOUR), Some(HOUR / 2 - CEILING_MARGIN));
        advance(HOUR / 2).await;
        assert_eq!(receipt.extension(HOUR), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_that_ran_out_is_no_longer_held() {
        let held = [(0, Arc::new(Receipt::new(None, HOUR)))];
        assert_eq!(still_held(&held).count(), 1);
        advance(HOUR).await;
        assert_eq!(still_held(&held).count(), 0);
    }
}
