use std::{borrow::Borrow, fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tidewire_core::{BatchError, Error, Message, driver::Driver};
use tokio::time::Instant;

use super::Topic;
use crate::{
    Events,
    codec::Encode,
    engine::{Observation, SendSettings, Sender, Sink, Telemetry, Traffic},
};

/// Publishes messages. Share one by cloning it: concurrent publishes then share round trips.
///
/// A publish succeeds when the transport has accepted it, as the driver's
/// [`Guarantees`](crate::driver::Guarantees) define; it never hears from listeners. While the broker
/// is away it waits and retries, and it always returns by its deadline. If it was sent and never
/// confirmed, the error is [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
///
/// Nothing is sent until the future is polled. Dropping it later is safe, and the message may or
/// may not be published.
#[derive(Clone)]
pub struct Publisher {
    sender: Arc<Sender<Broker>>,
}

/// The settings of a [`Publisher`].
#[derive(Debug)]
#[must_use]
pub struct PublisherBuilder {
    driver: Arc<dyn Driver>,
    settings: SendSettings,
}

impl Publisher {
    /// A publisher with the default settings.
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self::builder(driver).build()
    }

    /// Starts from the default settings.
    pub fn builder(driver: Arc<dyn Driver>) -> PublisherBuilder {
        PublisherBuilder { driver, settings: SendSettings::default() }
    }

    /// Publishes one value. It is encoded at once, so the future does not borrow it.
    #[inline]
    pub fn publish<'a, T, C: Encode<T>>(
        &'a self,
        topic: &Topic<T, C>,
        value: &T,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T, C> {
        let observation = self.sender.telemetry.sending(Some(topic.name()), None);
        let message = topic.message(value).map(|message| self.stamp(&observation, message));
        self.sender.send(observation, message)
    }

    /// Publishes many values in order, pipelined. They are encoded at once, so the future does not
    /// borrow them. See [`send_all`](Self::send_all) for how it fails.
    pub fn publish_all<'a, T, C: Encode<T>>(
        &'a self,
        topic: &Topic<T, C>,
        values: impl IntoIterator<Item: Borrow<T>>,
    ) -> BoxFuture<'a, Result<(), BatchError>> {
        let observation = self.sender.telemetry.sending(Some(topic.name()), None);
        let encode =
            |value: &T| topic.message(value).map(|message| self.stamp(&observation, message));
        let messages = values.into_iter().map(|value| encode(value.borrow())).collect();
        Box::pin(self.sender.send_all(observation, messages))
    }

    /// Publishes a whole message.
    #[inline]
    pub fn send(
        &self,
        message: Message,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'_> {
        let observation = self.sender.telemetry.sending(Some(message.name()), message.id());
        let message = self.stamp(&observation, message);
        self.sender.send(observation, Ok(message))
    }

    /// Publishes many messages in order, pipelined.
    ///
    /// The error lists the positions that failed; all others were accepted. A message that is
    /// refused for its own sake, such as its size, stops no other. The deadline applies to each part
    /// of about a thousand messages or 256 KiB, and once a part runs out of time the rest fail unsent.
    pub fn send_all(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> BoxFuture<'_, Result<(), BatchError>> {
        let messages = Vec::from_iter(messages);
        let name = messages
            .first()
            .map(Message::name)
            .filter(|name| messages.iter().all(|other| other.name() == *name));
        let observation = self.sender.telemetry.sending(name, None);
        let messages =
            messages.into_iter().map(|message| Ok(self.stamp(&observation, message))).collect();
        Box::pin(self.sender.send_all(observation, messages))
    }

    #[inline]
    fn stamp(&self, observation: &Observation, message: Message) -> Message {
        observation.stamp(message, self.sender.guarantees().max_message_size)
    }
}

impl PublisherBuilder {
    /// How long a publish may take, outages included. 10 seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Where to report outages.
    pub fn events(mut self, events: &Events) -> Self {
        self.settings.events = events.clone();
        self
    }

    /// The publisher. It needs no runtime until it is used.
    pub fn build(self) -> Publisher {
        let (guarantees, sending) = (self.driver.guarantees(), self.driver.sending());
        let telemetry = Telemetry::new(self.driver.system(), Traffic::Messages);
        Publisher {
            sender: Arc::new(Sender::new(
                Broker(self.driver),
                guarantees,
                sending,
                self.settings,
                telemetry,
            )),
        }
    }
}

struct Broker(Arc<dyn Driver>);

impl Sink for Broker {
    type Item = Message;

    #[inline]
    fn size(message: &Message) -> usize {
        message.size()
    }

    fn send<'a>(
        &'a self,
        batch: &'a [Message],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), BatchError>> {
        self.0.publish(batch, deadline)
    }

    #[inline]
    fn try_send(&self, message: &Message) -> Option<Result<(), Error>> {
        self.0.try_publish(message)
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
