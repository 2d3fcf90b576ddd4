use std::sync::Arc;

use tidewire_core::{
    BatchError, Error, ErrorKind, Message, async_trait,
    consumer::{Inbox, Room},
    driver::{
        Acceptance, Driver, Guarantees, Interest, OnShutdown, Overflow, Sending, Subscription,
    },
};
use tokio::time::{Instant, timeout_at};

use crate::subscription::Subscribers;

/// Hands each message straight to the inboxes that want it, on the publisher's own task.
#[derive(Debug)]
pub(crate) struct Broker {
    subscribers: Arc<Subscribers>,
    max_message_size: usize,
}

enum Refusal {
    /// This inbox has no room yet.
    Wait(Arc<dyn Inbox>),
    Fail(Error),
}

impl Broker {
    pub(crate) fn new(max_message_size: usize) -> Self {
        Self { subscribers: Arc::default(), max_message_size }
    }

    /// Admits messages of one name to every inbox that wants them, or to none.
    #[inline]
    fn fan_out(&self, messages: &[Message]) -> Result<(), Refusal> {
        let subscribers = self.subscribers.load();
        let subscribers = subscribers.as_deref().ok_or_else(|| Refusal::Fail(Error::closed()))?;
        let Some(name) = messages.first().map(Message::name) else { return Ok(()) };
        let mut others = subscribers.iter().filter(|subscriber| subscriber.wants(name));
        // Taken apart so that the usual lone consumer is matched only once.
        let targets = others.next().into_iter().chain(others).map(|subscriber| &subscriber.inbox);
        let mut full = None;
        for inbox in targets.clone() {
            match inbox.room() {
                Room::Free => {}
                Room::Full => full = Some(inbox),
                Room::Exhausted => {
                    let text = "a listener published to its own consumer, whose buffer and reserve are full";
                    return Err(Refusal::Fail(Error::new(ErrorKind::Full, text)));
                }
            }
        }
        if let Some(inbox) = full {
            return Err(Refusal::Wait(inbox.clone()));
        }
        targets.for_each(|inbox| inbox.admit(messages));
        Ok(())
    }

    async fn fan_out_by(&self, messages: &[Message], deadline: Instant) -> Result<(), Error> {
        loop {
            match self.fan_out(messages) {
                Ok(()) => return Ok(()),
                Err(Refusal::Fail(error)) => return Err(error),
                Err(Refusal::Wait(inbox)) => {
                    timeout_at(deadline, inbox.reserve()).await.map_err(|_| {
                        Error::new(
                            ErrorKind::Timeout,
                            "a consumer's buffer stayed full until the deadline",
                        )
                    })?
                }
            }
        }
    }
}

#[async_trait]
impl Driver for Broker {
    fn system(&self) -> &'static str {
        "memory"
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees {
            acceptance: Acceptance::Admitted,
            overflow: Overflow::PushBack,
            shutdown: OnShutdown::FinishAdmitted,
            max_message_size: self.max_message_size,
            ..Guarantees::BROADCAST
        }
    }

    fn sending(&self) -> Sending {
        Sending::Direct
    }

    fn try_publish(&self, message: &Message) -> Option<Result<(), Error>> {
        match self.fan_out(std::slice::from_ref(message)) {
            Ok(()) => Some(Ok(())),
            Err(Refusal::Fail(error)) => Some(Err(error)),
            Err(Refusal::Wait(_)) => None,
        }
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        // Small neighbours of one name go in together; few, since room is checked once for them all.
        let belong_together =
            |a: &Message, b: &Message| a.name() == b.name() && a.size().max(b.size()) <= 512;
        let mut accepted = 0;
        for messages in batch.chunk_by(belong_together).flat_map(|run| run.chunks(16)) {
            if let Err(error) = self.fan_out_by(messages, deadline).await {
                return BatchError::check(
                    (accepted..batch.len()).map(|position| (position, error.clone())),
                );
            }
            accepted += messages.len();
        }
        Ok(())
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.subscribers.join(interest, inbox)
    }

    async fn ping(&self) -> Result<(), Error> {
        self.subscribers.load().as_ref().map(drop).ok_or_else(Error::closed)
    }

    async fn close(&self) -> Result<(), Error> {
        self.subscribers.close();
        Ok(())
    }
}
