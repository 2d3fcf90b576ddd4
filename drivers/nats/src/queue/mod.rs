//! Job queues on JetStream.
//!
//! A queue is three [streams](stream). Workers lease from the ready one. A retry, a release and a
//! burial each store a new message and only then acknowledge the old one, so the server's delivery
//! count is a count of abandoned leases and nothing else.

mod api;
mod consumer;
mod dead;
mod delays;
mod leases;
mod pull;
mod stream;
mod subscription;

use std::{sync::Arc, time::Duration};

use serde::de::IgnoredAny;
use tidewire_core::{
    BatchError, Error, ErrorKind, async_trait,
    consumer::Inbox,
    driver::{
        DeadAction, DeadJob, Guarantees, NewJob, Prefix, QueueDriver, Selection, Sending,
        Subscription,
    },
    name::QueueName,
};
use tokio::time::Instant;

use self::{dead::DeadLetters, stream::Streams, subscription::Working};
use crate::connection::{Endpoint, soon};

/// Room for the headers of a dead letter, whose reason escapes can lengthen by two thirds.
const HEADROOM: usize = 2 * DeadJob::MAX_REASON_LEN;

#[derive(Debug)]
pub(crate) struct JetStream {
    endpoint: Arc<Endpoint>,
    streams: Streams,
    lease: Option<Duration>,
    max_message_size: usize,
}

impl JetStream {
    pub(crate) async fn connect(
        endpoint: Endpoint,
        prefix: Prefix,
        lease: Option<Duration>,
        replicas: u8,
    ) -> Result<Self, Error> {
        let max_message_size = endpoint.size_limit(HEADROOM).await?;
        let connection = endpoint.shared(soon()).await?;
        match api::call::<IgnoredAny>(&connection, "INFO", None).await {
            Err(error) if error.is_retryable() && !connection.client.server_info().jetstream => {
                let text = "job queues need JetStream, which this NATS server has not enabled";
                return Err(Error::new(ErrorKind::Unsupported, text));
            }
            answer => answer?,
        };
        let streams = Streams { prefix, replicas };
        Ok(Self { endpoint: Arc::new(endpoint), streams, lease, max_message_size })
    }

    async fn dead<'a>(&'a self, queue: &'a QueueName) -> Result<DeadLetters<'a>, Error> {
        DeadLetters::open(self.endpoint.shared(soon()).await?, &self.streams, queue).await
    }
}

#[async_trait]
impl QueueDriver for JetStream {
    fn system(&self) -> &'static str {
        "nats"
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees { max_message_size: self.max_message_size, ..Guarantees::QUEUE }
    }

    fn sending(&self) -> Sending {
        Sending::Gathered { max_entries: 1024, max_bytes: 256 << 10, in_flight: 4 }
    }

    async fn enqueue(&self, batch: &[NewJob], deadline: Instant) -> Result<(), BatchError> {
        let connection = self.endpoint.shared(deadline).await;
        let connection = connection.map_err(|error| BatchError::all(batch.len(), error))?;
        let entry = |job: &NewJob| self.streams.job(&job.queue, job.body.clone(), job.delay);
        let stored =
            self.streams.store(&connection, batch.iter().map(entry).collect(), deadline).await;
        if Instant::now() >= deadline {
            self.endpoint.link.discard(&connection);
        }
        let failed = |(position, stored): (_, Result<(), _>)| Some((position, stored.err()?));
        BatchError::check(stored.into_iter().enumerate().filter_map(failed))
    }

    async fn subscribe(
        &self,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        Ok(Box::new(Working::start(self, queue, inbox).await?))
    }

    async fn dead_letters(&self, queue: &QueueName, limit: usize) -> Result<Vec<DeadJob>, Error> {
        self.dead(queue).await?.list(limit).await
    }

    async fn take_dead(
        &self,
        queue: &QueueName,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error> {
        self.dead(queue).await?.take(which, action).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.endpoint.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.endpoint.link.close();
        Ok(())
    }
}
