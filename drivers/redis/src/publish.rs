//! The broadcast driver.

use std::sync::Arc;

use tidewire_core::{
    BatchError, Error, Message, async_trait,
    consumer::Inbox,
    driver::{Driver, Guarantees, Interest, Prefix, Subscription},
};
use tokio::time::Instant;

use crate::{
    connection::{Endpoint, REPLY_TIMEOUT},
    pipeline::Pipeline,
    routes::Routes,
    subscription::Subscriber,
    wire,
};

#[derive(Debug)]
pub(crate) struct PubSub {
    pipeline: Pipeline,
    prefix: Prefix,
    max_message_size: usize,
}

impl PubSub {
    pub(crate) fn new(endpoint: Endpoint, prefix: Prefix, max_message_size: usize) -> Self {
        Self { pipeline: Pipeline::new(endpoint), prefix, max_message_size }
    }
}

#[async_trait]
impl Driver for PubSub {
    fn system(&self) -> &'static str {
        "redis"
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees { max_message_size: self.max_message_size, ..Guarantees::BROADCAST }
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        self.pipeline.run(batch, deadline, wire::publisher(&self.prefix)).await
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        let Pipeline { endpoint, link } = &self.pipeline;
        let subscribe = async {
            // Another client may have a higher limit than ours, so this only bounds memory.
            let longest = (2 * self.max_message_size).max(32 << 20);
            let routes = Routes::new(self.prefix.clone());
            let subscriber =
                Subscriber::start(endpoint.dial().await?, routes, inbox, longest, link.closing());
            subscriber.update(interest).await?;
            Ok(subscriber)
        };
        Ok(Box::new(link.attempt(Instant::now() + REPLY_TIMEOUT, subscribe).await?))
    }

    async fn ping(&self) -> Result<(), Error> {
        self.pipeline.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.pipeline.link.close();
        Ok(())
    }
}
