//! An application on one driver, which records what its listeners and observers see.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tidewire::{Consumer, Events, Failure, Publisher, events::Event};
use tidewire_core::{Message, Name, driver::Driver};
use tokio::sync::watch;

use crate::account::within;

pub(crate) const GRACE: Duration = Duration::from_secs(60);

pub(crate) fn message(name: &str, payload: impl Into<Bytes>) -> Message {
    Message::new(Name::parse(name).unwrap(), payload)
}

pub(crate) fn numbered(number: usize) -> Message {
    message("number", number.to_string())
}

pub(crate) fn number(message: &Message) -> usize {
    serde_json::from_slice(message.payload()).unwrap()
}

/// A shared list that can be waited on.
#[derive(Clone)]
pub(crate) struct Log<T>(watch::Sender<Vec<T>>);

impl<T: Clone + Send + Sync + 'static> Log<T> {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::default())
    }

    pub(crate) fn of(events: &Events) -> Self
    where
        T: Event,
    {
        let log = Self::new();
        let writer = log.clone();
        events.listen(move |event: &T| writer.push(event.clone()));
        log
    }

    pub(crate) fn push(&self, entry: T) {
        self.0.send_modify(|entries| entries.push(entry));
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.borrow().clone()
    }

    pub(crate) async fn reach(&self, count: usize) -> Vec<T> {
        within(self.0.subscribe().wait_for(|all| all.len() >= count)).await.unwrap().clone()
    }
}

pub(crate) struct Service {
    pub(crate) publisher: Publisher,
    pub(crate) consumer: Consumer,
    pub(crate) events: Events,
}

impl Service {
    pub(crate) fn new(driver: Arc<dyn Driver>, concurrency: usize) -> Self {
        let events = Events::new();
        let publisher = Publisher::builder(driver.clone()).timeout(GRACE).build();
        let consumer = Consumer::builder(driver).concurrency(concurrency).events(&events).build();
        Self { publisher, consumer, events }
    }

    /// Adds a listener that records each message and then does `work`.
    pub(crate) fn listen<F: Future<Output = Result<(), Failure>> + Send + 'static>(
        &self,
        pattern: &str,
        work: impl FnOnce(Message) -> F + Clone + Send + Sync + 'static,
    ) -> Log<Message> {
        let log = Log::new();
        let writer = log.clone();
        let listener = |message: Message| async move {
            writer.push(message.clone());
            work(message).await
        };
        self.consumer.listen_pattern(pattern, listener).unwrap();
        log
    }

    pub(crate) fn record(&self, pattern: &str) -> Log<Message> {
        self.listen(pattern, |_| async { Ok(()) })
    }

    pub(crate) async fn send(&self, messages: impl IntoIterator<Item = Message>) {
        self.publisher.send_all(Vec::from_iter(messages)).await.unwrap();
    }

    /// Asserts that these messages come back unchanged.
    pub(crate) async fn round_trip(&self, messages: &[Message]) {
        let heard = self.record("#");
        let running = self.consumer.start().await.unwrap();
        self.send(messages.to_vec()).await;
        let heard = heard.reach(messages.len()).await;
        assert!(messages.iter().all(|sent| heard.contains(sent)), "{heard:?}");
        running.shutdown(GRACE).await.unwrap();
    }
}
