use std::{collections::HashSet, fmt::Debug, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::Instant;

use super::{Guarantees, Sending, Subscription};
use crate::{BatchError, Error, consumer::Inbox, name::QueueName};

/// A store of job queues.
///
/// A job's body is opaque to the driver: non-empty text that every broker can carry, which must come
/// back byte for byte. Attempts, back-off and what counts as dead are the worker's business. The
/// rules of [`Driver`](super::Driver) on cancellation, deadlines and closing hold here too.
#[async_trait]
pub trait QueueDriver: Debug + Send + Sync + 'static {
    /// What this store promises. It does not change.
    fn guarantees(&self) -> Guarantees;

    /// The `messaging.system` of its spans and metrics, such as `rabbitmq`.
    fn system(&self) -> &'static str {
        "custom"
    }

    /// How [`enqueue`](Self::enqueue) wants to be called. It does not change.
    fn sending(&self) -> Sending {
        Sending::GATHERED
    }

    /// Stores a batch of jobs, which may be for several queues, and returns once each is stored or
    /// has failed. No body or delay is over the limits in the guarantees.
    async fn enqueue(&self, batch: &[NewJob], deadline: Instant) -> Result<(), BatchError>;

    /// Starts leasing the due jobs of `queue` into `inbox`, in competition with other subscribers.
    /// The subscription must have [`leases`](Subscription::leases).
    async fn subscribe(
        &self,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error>;

    /// Up to `limit` dead letters of `queue`, oldest first where the broker keeps order. They stay.
    async fn dead_letters(&self, queue: &QueueName, limit: usize) -> Result<Vec<DeadJob>, Error>;

    /// Takes the selected dead letters out and says how many there were. It ends even if jobs keep
    /// dying meanwhile, and a requeued one leaves only once its queue has stored it.
    async fn take_dead(
        &self,
        queue: &QueueName,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error>;

    /// Makes a round trip to the broker, reconnecting first if need be.
    async fn ping(&self) -> Result<(), Error>;

    /// Closes the connections, as [`Driver::close`](super::Driver::close) does.
    async fn close(&self) -> Result<(), Error>;
}

/// A job on its way into a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewJob {
    /// The queue that it joins.
    pub queue: QueueName,
    /// What to store.
    pub body: Bytes,
    /// How long no worker may get it. The wait must live in the broker, and hold up no other job.
    pub delay: Duration,
}

/// A dead letter as a driver stores it. Every part comes back as it was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadJob {
    /// The job's id: up to 128 bytes of `A-Z a-z 0-9 _ -`. A job that ran twice may die twice.
    pub id: String,
    /// What goes back into the queue if it is requeued. It is what another client stored if that
    /// was no job, and may then be empty or not text.
    pub body: Bytes,
    /// Why it died: up to [`MAX_REASON_LEN`](Self::MAX_REASON_LEN) bytes of ASCII JSON, on one line.
    pub reason: String,
}

impl DeadJob {
    /// The longest reason. A driver's size limit leaves room for this and the id beside a body.
    pub const MAX_REASON_LEN: usize = 2048;
}

/// Some or all dead letters of a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// All that are there when the call begins.
    All,
    /// Those with these ids. An id that is not there is no error.
    Ids(HashSet<String>),
}

impl Selection {
    /// Whether the dead letter with this id is selected.
    pub fn contains(&self, id: &str) -> bool {
        match self {
            Self::All => true,
            Self::Ids(ids) => ids.contains(id),
        }
    }
}

/// What becomes of a dead letter that is taken out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadAction {
    /// Its body joins the queue as a new job.
    Requeue,
    /// It is deleted.
    Discard,
}
