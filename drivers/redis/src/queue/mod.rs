//! Job queues on Redis Streams. Every step that moves a job is one script, and so is atomic.

mod dead;
mod keys;
mod leases;
mod scripts;
mod subscription;

use std::{sync::Arc, time::Duration};

use bytes::BytesMut;
use tidewire_core::{
    BatchError, Error, async_trait,
    consumer::Inbox,
    driver::{
        DeadAction, DeadJob, Guarantees, NewJob, Prefix, QueueDriver, Selection, Subscription,
    },
    name::QueueName,
};
use tokio::time::Instant;

use self::{keys::Keys, leases::Holder, subscription::Intake};
use crate::{commands::Commands, connection::Endpoint, pipeline::Pipeline, resp};

#[derive(Debug)]
pub(crate) struct Streams {
    pipeline: Pipeline,
    commands: Arc<Commands>,
    prefix: Prefix,
    max_message_size: usize,
    lease: Duration,
}

impl Streams {
    pub(crate) fn new(
        endpoint: Endpoint,
        prefix: Prefix,
        max_message_size: usize,
        lease: Duration,
    ) -> Self {
        let commands = Arc::new(Commands::new(endpoint.clone()));
        Self { pipeline: Pipeline::new(endpoint), commands, prefix, max_message_size, lease }
    }

    fn keys(&self, queue: &QueueName) -> Keys {
        Keys::new(&self.prefix, queue)
    }
}

#[async_trait]
impl QueueDriver for Streams {
    fn system(&self) -> &'static str {
        "redis"
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees { max_message_size: self.max_message_size, ..Guarantees::QUEUE }
    }

    async fn enqueue(&self, batch: &[NewJob], deadline: Instant) -> Result<(), BatchError> {
        let mut recent: Option<Keys> = None;
        let pack = |out: &mut BytesMut, NewJob { queue, body, delay }: &NewJob| {
            recent.take_if(|keys| keys.queue != *queue);
            let keys = recent.get_or_insert_with(|| self.keys(queue));
            if delay.is_zero() {
                return resp::command(
                    out,
                    &[b"XADD", keys.ready.as_bytes(), b"*", keys::BODY, body],
                );
            }
            // By its text, since a script that the server lacks would fail in mid-pipeline.
            let (script, key) = (scripts::DELAY.as_bytes(), keys.delayed.as_bytes());
            let (wait, member) = (scripts::millis(*delay).to_string(), keys::delayed_member(body));
            resp::command(out, &[b"EVAL", script, b"1", key, wait.as_bytes(), &member]);
        };
        self.pipeline.run(batch, deadline, pack).await
    }

    async fn subscribe(
        &self,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        let Pipeline { endpoint, link } = &self.pipeline;
        let holder = Holder::new(self.commands.clone(), self.keys(queue), self.lease);
        let intake = Intake::start(Commands::new(endpoint.clone()), holder, inbox, link.closing());
        Ok(Box::new(intake.await?))
    }

    async fn dead_letters(&self, queue: &QueueName, limit: usize) -> Result<Vec<DeadJob>, Error> {
        dead::list(&self.commands, &self.keys(queue), limit).await
    }

    async fn take_dead(
        &self,
        queue: &QueueName,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error> {
        dead::take(&self.commands, &self.keys(queue), which, action).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.pipeline.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.pipeline.link.close();
        self.commands.close();
        Ok(())
    }
}
