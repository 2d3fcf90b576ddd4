use std::sync::Arc;

use tidewire::{Topic, codec::Decode, memory};
use tidewire_core::{
    BatchError, Error, Message, async_trait,
    consumer::Inbox,
    driver::{Driver, Guarantees, Interest, Sending, Subscription},
};
use tokio::time::Instant;

use super::Recorder;

/// The memory driver, with a record of what was published and a way to make publishes fail.
///
/// Consumers that run on it receive as usual. To call listeners inline and see their outcome, use
/// [`Consumer::deliver`](tidewire::Consumer::deliver).
///
/// ```
/// use tidewire::{Error, ErrorKind, Publisher, Topic};
/// use tidewire_testkit::FakeDriver;
///
/// const SIGNED_UP: Topic<String> = Topic::new("users.signed-up");
///
/// # #[tokio::main] async fn main() -> Result<(), Error> {
/// let fake = FakeDriver::new();
/// let publisher = Publisher::new(fake.clone());
/// publisher.publish(&SIGNED_UP, &"ada".into()).await?;
///
/// fake.fail_with(Error::new(ErrorKind::Timeout, "the broker is slow"));
/// assert!(publisher.publish(&SIGNED_UP, &"grace".into()).await.is_err());
/// assert_eq!(fake.published_on(&SIGNED_UP), ["ada"]);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct FakeDriver {
    memory: Arc<dyn Driver>,
    recorder: Recorder<Message>,
}

impl FakeDriver {
    /// A broker of its own. Clone it wherever an `Arc<dyn Driver>` is wanted.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { memory: memory::Builder::default().build(), recorder: Recorder::new() })
    }

    /// Every message that was accepted, oldest first.
    pub fn published(&self) -> Vec<Message> {
        self.recorder.accepted.lock().clone()
    }

    /// The values that were accepted on `topic`, oldest first.
    ///
    /// # Panics
    /// If a payload under that name does not decode.
    #[track_caller]
    pub fn published_on<T, C: Decode<T>>(&self, topic: &Topic<T, C>) -> Vec<T> {
        let on_topic = self.published().into_iter().filter(|sent| sent.name() == topic.name());
        match on_topic.map(|sent| C::decode(sent.payload())).collect() {
            Ok(values) => values,
            Err(error) => panic!("a payload on `{}` does not decode: {error}", topic.name()),
        }
    }

    /// Forgets what was published so far.
    pub fn clear(&self) {
        self.recorder.accepted.lock().clear();
    }

    /// Makes publishes and pings fail with `error`, until [`recover`](Self::recover).
    ///
    /// A publisher treats it as it would a broker's: it tries again after `Unavailable` until its
    /// deadline, and returns any other kind at once.
    pub fn fail_with(&self, error: Error) {
        *self.recorder.failure.lock() = Some(error);
    }

    /// Ends a [`fail_with`](Self::fail_with).
    pub fn recover(&self) {
        *self.recorder.failure.lock() = None;
    }
}

#[async_trait]
impl Driver for FakeDriver {
    fn guarantees(&self) -> Guarantees {
        self.memory.guarantees()
    }

    fn sending(&self) -> Sending {
        self.memory.sending()
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        self.recorder.send(batch, self.memory.publish(batch, deadline)).await
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.memory.subscribe(interest, inbox).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.recorder.check()?;
        self.memory.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.memory.close().await
    }
}
