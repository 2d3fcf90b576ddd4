//! Job queues on quorum queues.

mod dead;
mod held;
mod intake;
mod layout;
mod pace;
mod store;

use std::{sync::Arc, time::Duration};

use tidewire_core::{
    BatchError, Error, async_trait,
    consumer::Inbox,
    driver::{
        DeadAction, DeadJob, Guarantees, NewJob, Prefix, QueueDriver, Selection, Sending,
        Subscription,
    },
    name::QueueName,
};
use tokio::time::Instant;

use self::{
    intake::Worker,
    layout::Place,
    store::{Entry, Store},
};
use crate::confirm::{SENDING, Sender};

#[derive(Debug)]
pub(crate) struct QuorumQueues {
    store: Arc<Store>,
    max_message_size: usize,
    lease: Duration,
    prefetch: Option<u16>,
}

impl QuorumQueues {
    pub(crate) fn new(
        sender: Sender,
        prefix: Prefix,
        max_message_size: usize,
        lease: Duration,
        prefetch: Option<u16>,
    ) -> Self {
        Self { store: Arc::new(Store { sender, prefix }), max_message_size, lease, prefetch }
    }
}

#[async_trait]
impl QueueDriver for QuorumQueues {
    fn system(&self) -> &'static str {
        "rabbitmq"
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees { resends: true, max_message_size: self.max_message_size, ..Guarantees::QUEUE }
    }

    // A confirm waits for the disk, and meanwhile the broker can take the next batch.
    fn sending(&self) -> Sending {
        SENDING
    }

    async fn enqueue(&self, batch: &[NewJob], deadline: Instant) -> Result<(), BatchError> {
        let entries: Vec<_> = batch
            .iter()
            .map(|job| Entry::new(&job.queue, Place::after(job.delay), &job.body))
            .collect();
        self.store.put(&entries, deadline).await
    }

    async fn subscribe(
        &self,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        Ok(Box::new(Worker::open(self, queue, inbox).await?))
    }

    async fn dead_letters(&self, queue: &QueueName, limit: usize) -> Result<Vec<DeadJob>, Error> {
        dead::list(&self.store, queue, limit).await
    }

    async fn take_dead(
        &self,
        queue: &QueueName,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error> {
        dead::take(&self.store, queue, which, action).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.store.sender.ping(&[]).await
    }

    async fn close(&self) -> Result<(), Error> {
        self.store.sender.close().await;
        Ok(())
    }
}
