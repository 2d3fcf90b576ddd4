use std::{sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use tidewire::{
    memory,
    queue::{Job, JobId},
};
use tidewire_core::{
    BatchError, Bytes, Error, Name, async_trait,
    consumer::Inbox,
    driver::{
        DeadAction, DeadJob, Guarantees, NewJob, QueueDriver, Selection, Sending, Subscription,
        envelope::{self, Opened},
    },
    name::QueueName,
};
use tokio::time::Instant;

use super::Recorder;

/// The memory job queue, with a record of what was dispatched and a way to make dispatches fail.
///
/// Jobs wait until a worker is started on it, and then run, retry and die as usual. Retries and
/// requeued dead letters are not recorded.
///
/// ```
/// use tidewire::queue::{Dispatcher, Job};
/// use tidewire::{Error, ErrorKind};
/// use tidewire_testkit::FakeQueue;
///
/// const SEND_RECEIPT: Job<u64> = Job::new("send-receipt");
///
/// # #[tokio::main] async fn main() -> Result<(), Error> {
/// let fake = FakeQueue::new();
/// let dispatcher = Dispatcher::new(fake.clone());
/// dispatcher.dispatch(&SEND_RECEIPT, &1).await?;
///
/// fake.fail_with(Error::new(ErrorKind::Full, "the queue is full"));
/// assert!(dispatcher.dispatch(&SEND_RECEIPT, &2).await.is_err());
/// assert_eq!(fake.dispatched_as(&SEND_RECEIPT), [1]);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct FakeQueue {
    memory: Arc<dyn QueueDriver>,
    recorder: Recorder<NewJob>,
}

/// A job that a [`FakeQueue`] accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dispatched {
    /// The id that the dispatch returned.
    pub id: JobId,
    /// The job's name.
    pub name: Name,
    /// The queue that it joined.
    pub queue: QueueName,
    /// How long it was to wait.
    pub delay: Duration,
    /// Its JSON payload.
    pub payload: Bytes,
}

impl FakeQueue {
    /// A store of its own. Clone it wherever an `Arc<dyn QueueDriver>` is wanted.
    pub fn new() -> Arc<Self> {
        let memory = memory::Builder::default().build_queue();
        Arc::new(Self { memory, recorder: Recorder::new() })
    }

    /// Every job that was accepted from a dispatcher, oldest first.
    pub fn dispatched(&self) -> Vec<Dispatched> {
        self.recorder.accepted.lock().iter().filter_map(Dispatched::read).collect()
    }

    /// The payloads that were accepted under the name and queue of `job`, oldest first.
    ///
    /// # Panics
    /// If one of them does not decode.
    #[track_caller]
    pub fn dispatched_as<T: DeserializeOwned>(&self, job: &Job<T>) -> Vec<T> {
        let is_this = |sent: &Dispatched| sent.name == job.name() && sent.queue == job.queue_name();
        let sent = self.dispatched().into_iter().filter(is_this);
        match sent.map(|sent| serde_json::from_slice(&sent.payload)).collect() {
            Ok(payloads) => payloads,
            Err(error) => panic!("a payload of `{}` does not decode: {error}", job.name()),
        }
    }

    /// Forgets what was dispatched so far. The jobs stay in their queues.
    pub fn clear(&self) {
        self.recorder.accepted.lock().clear();
    }

    /// Makes dispatches and pings fail with `error`, until [`recover`](Self::recover).
    ///
    /// A dispatcher treats it as it would a broker's: it tries again after `Unavailable` until its
    /// deadline, and returns any other kind at once.
    pub fn fail_with(&self, error: Error) {
        *self.recorder.failure.lock() = Some(error);
    }

    /// Ends a [`fail_with`](Self::fail_with).
    pub fn recover(&self) {
        *self.recorder.failure.lock() = None;
    }
}

impl Dispatched {
    fn read(NewJob { queue, body, delay }: &NewJob) -> Option<Self> {
        let Ok(Opened::Job(job, _)) = envelope::open(body, None) else { return None };
        Some(Self {
            id: job.id()?.parse().ok()?,
            name: job.name().clone(),
            queue: queue.clone(),
            delay: *delay,
            payload: job.payload().clone(),
        })
    }
}

#[async_trait]
impl QueueDriver for FakeQueue {
    fn guarantees(&self) -> Guarantees {
        self.memory.guarantees()
    }

    fn sending(&self) -> Sending {
        self.memory.sending()
    }

    async fn enqueue(&self, batch: &[NewJob], deadline: Instant) -> Result<(), BatchError> {
        self.recorder.send(batch, self.memory.enqueue(batch, deadline)).await
    }

    async fn subscribe(
        &self,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.memory.subscribe(queue, inbox).await
    }

    async fn dead_letters(&self, queue: &QueueName, limit: usize) -> Result<Vec<DeadJob>, Error> {
        self.memory.dead_letters(queue, limit).await
    }

    async fn take_dead(
        &self,
        queue: &QueueName,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error> {
        self.memory.take_dead(queue, which, action).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.recorder.check()?;
        self.memory.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.memory.close().await
    }
}
