//! Job queues in this process's memory.

mod store;
mod subscription;

use std::{fmt, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;
use tidewire_core::{
    BatchError, Error, async_trait,
    consumer::Inbox,
    driver::{
        DeadAction, DeadJob, Guarantees, NewJob, QueueDriver, Retention, Selection, Sending,
        Subscription,
    },
    name::QueueName,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::store::{Space, Store};
use crate::Builder;

pub(crate) struct Queues {
    settings: Builder,
    stores: Mutex<HashMap<QueueName, Arc<Store>>>,
    space: Arc<Space>,
    closed: CancellationToken,
}

impl Queues {
    pub(crate) fn new(settings: Builder) -> Self {
        let space = Arc::new(Space::new(settings.capacity));
        Self { settings, stores: Mutex::default(), space, closed: CancellationToken::new() }
    }

    fn store(&self, queue: &QueueName) -> Result<Arc<Store>, Error> {
        self.check_open()?;
        Ok(self
            .stores
            .lock()
            .entry(queue.clone())
            .or_insert_with(|| Arc::new(Store::new(self.space.clone())))
            .clone())
    }

    fn check_open(&self) -> Result<(), Error> {
        if self.closed.is_cancelled() { Err(Error::closed()) } else { Ok(()) }
    }
}

#[async_trait]
impl QueueDriver for Queues {
    fn system(&self) -> &'static str {
        "memory"
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees {
            retention: Retention::Process,
            max_message_size: self.settings.max_message_size,
            ..Guarantees::QUEUE
        }
    }

    fn sending(&self) -> Sending {
        Sending::Direct
    }

    async fn enqueue(&self, batch: &[NewJob], _: Instant) -> Result<(), BatchError> {
        let add = |job: &NewJob| self.store(&job.queue)?.add(job.body.clone(), job.delay);
        BatchError::check(
            batch
                .iter()
                .enumerate()
                .filter_map(|(position, job)| Some((position, add(job).err()?))),
        )
    }

    async fn subscribe(
        &self,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        let store = self.store(queue)?;
        Ok(Box::new(subscription::Worker::start(
            store,
            queue.clone().into(),
            inbox,
            self.settings.lease,
            self.closed.clone(),
        )))
    }

    async fn dead_letters(&self, queue: &QueueName, limit: usize) -> Result<Vec<DeadJob>, Error> {
        Ok(self.store(queue)?.dead_letters(limit))
    }

    async fn take_dead(
        &self,
        queue: &QueueName,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error> {
        Ok(self.store(queue)?.take_dead(which, action))
    }

    async fn ping(&self) -> Result<(), Error> {
        self.check_open()
    }

    async fn close(&self) -> Result<(), Error> {
        self.closed.cancel();
        Ok(())
    }
}

impl fmt::Debug for Queues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queues").field("settings", &self.settings).finish_non_exhaustive()
    }
}
