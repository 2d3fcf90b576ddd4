//! Broadcast through a topic exchange.

use std::sync::Arc;

use lapin::BasicProperties;
use tidewire_core::{
    BatchError, Error, ErrorKind, Message, Name, async_trait,
    consumer::Inbox,
    driver::{Driver, Guarantees, Interest, OnShutdown, Overflow, Prefix, Sending, Subscription},
};
use tokio::time::Instant;

use crate::{
    confirm::{Lane, Outgoing, SENDING, Sender},
    subscription::ExclusiveQueue,
    topology::Declaration,
    wire,
};

#[derive(Debug)]
pub(crate) struct TopicExchange {
    pub(crate) sender: Sender,
    pub(crate) name: Name,
    pub(crate) declaration: [Declaration; 1],
    pub(crate) prefix: Prefix,
    pub(crate) backlog: usize,
    max_message_size: usize,
}

impl TopicExchange {
    pub(crate) fn new(
        sender: Sender,
        name: Name,
        prefix: Prefix,
        max_message_size: usize,
        backlog: usize,
    ) -> Self {
        let declaration = [Declaration::Exchange { name: name.to_string(), kind: "topic" }];
        Self { sender, name, declaration, prefix, backlog, max_message_size }
    }
}

struct Broadcast<'a>(&'a TopicExchange, &'a Message);

impl Outgoing for Broadcast<'_> {
    const LANE: Lane = Lane::InOrder;
    const MANDATORY: bool = false;

    fn route(&self) -> (&str, String) {
        let Self(exchange, message) = self;
        (exchange.name.as_str(), exchange.prefix.apply(message.name().as_str()).into_owned())
    }

    fn body(&self) -> &[u8] {
        self.1.payload()
    }

    fn properties(&self) -> BasicProperties {
        wire::properties(self.1)
    }

    // Not resent: every other queue would get a copy each time.
    fn refused() -> Error {
        let text = "a queue on the exchange is full or down; other queues may have the message";
        Error::new(ErrorKind::Full, text)
    }
}

#[async_trait]
impl Driver for TopicExchange {
    fn system(&self) -> &'static str {
        "rabbitmq"
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees {
            duplicates: true,
            resends: true,
            overflow: Overflow::PushBack,
            shutdown: OnShutdown::FinishAdmitted,
            max_message_size: self.max_message_size,
            ..Guarantees::BROADCAST
        }
    }

    fn sending(&self) -> Sending {
        SENDING
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        let declared = self.sender.declare(&self.declaration, deadline).await;
        declared.map_err(|error| BatchError::all(batch.len(), error))?;
        let batch: Vec<_> = batch.iter().map(|message| Broadcast(self, message)).collect();
        self.sender.send(&batch, deadline).await
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        Ok(Box::new(ExclusiveQueue::open(self, interest, inbox).await?))
    }

    async fn ping(&self) -> Result<(), Error> {
        self.sender.ping(&self.declaration).await
    }

    async fn close(&self) -> Result<(), Error> {
        self.sender.close().await;
        Ok(())
    }
}
