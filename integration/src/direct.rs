//! Arguments and waits for tests that call a driver directly, with no engine in between.

use std::time::Duration;

use bytes::Bytes;
use tidewire_core::{Filter, Message, Name, driver::NewJob, name::QueueName};
use tokio::time::{Instant, sleep, timeout};

/// Longer than even a loaded machine needs for any one step.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// The queue of [`job`] and of a [`Tap`](crate::Tap).
pub const QUEUE: QueueName = QueueName::from_static("mail");

/// A deadline that only a hang reaches.
pub fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

/// Fails the test if `future` hangs.
pub async fn eventually<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("it did not happen in time")
}

/// Polls for a state of the broker that no signal tells of.
pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    eventually(async {
        while !holds().await {
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

/// A message with no attributes.
pub fn message(name: &str, payload: impl AsRef<[u8]>) -> Message {
    Message::new(Name::parse(name).expect("a name"), Bytes::copy_from_slice(payload.as_ref()))
}

/// A job for [`QUEUE`].
pub fn job(body: impl ToString, delay: Duration) -> NewJob {
    NewJob { queue: QUEUE, body: body.to_string().into(), delay }
}

/// Parses `patterns`.
pub fn filters(patterns: &[&str]) -> Vec<Filter> {
    patterns.iter().map(|pattern| Filter::parse(pattern).expect("a pattern")).collect()
}
