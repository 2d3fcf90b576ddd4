use std::{fmt, future::ready, sync::Arc, time::Duration};

use tidewire_core::{
    Error, ErrorKind, Filter, Message,
    consumer::{Failure, Handling, Listener},
    driver::Driver,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    Pattern, Registration, Topic,
    registration::{Readiness, Subscriber},
    router::{Router, run_listeners},
    routes::Routes,
};
use crate::{
    Events, Handler, HandlerFuture, HandlerWith, Report, Running,
    codec::{self, Decode},
    engine::{Run, RunSettings, Telemetry, Traffic},
};

/// Routes received messages to listeners. Clones share the listeners.
///
/// For each message, the listeners that match at that moment run one after another, in registration
/// order. A failure or panic in one skips no other, and never ends the run. Listeners can be added
/// and removed at any time, also by a listener, and they outlast a run and its transport.
///
/// ```
/// use tidewire::{Consumer, Failure, Topic};
///
/// const ORDER_CREATED: Topic<String> = Topic::new("orders.created");
///
/// # #[tokio::main] async fn main() -> Result<(), tidewire::Error> {
/// let consumer = Consumer::new(tidewire::connect("memory://").await?);
/// consumer.listen(&ORDER_CREATED, |order| async move {
///     if order.is_empty() {
///         return Err(Failure::permanent("missing order id"));
///     }
///     Ok(())
/// });
/// # let shutdown_signal = async {};
/// consumer.run(shutdown_signal).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Consumer {
    settings: ConsumerBuilder,
    routes: Arc<Routes>,
    readiness: watch::Sender<Readiness>,
}

/// The settings of a [`Consumer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    driver: Arc<dyn Driver>,
    run: RunSettings,
}

impl Consumer {
    /// A consumer with the default settings.
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self::builder(driver).build()
    }

    /// Starts from the default settings.
    pub fn builder(driver: Arc<dyn Driver>) -> ConsumerBuilder {
        ConsumerBuilder { driver, run: RunSettings::default() }
    }

    /// Listens to one topic. The listener decodes for itself, and a payload that does not decode is
    /// its permanent failure.
    pub fn listen<T, C: Decode<T>, Fut: HandlerFuture>(
        &self,
        topic: &Topic<T, C>,
        listener: impl Handler<T, Fut>,
    ) -> Registration {
        self.listen_matching(&Pattern::<T, C>::from(Filter::from(topic.name().clone())), listener)
    }

    /// As [`listen`](Self::listen), and also passes the message, for its id, key and metadata.
    pub fn listen_with<T, C: Decode<T>, Fut: HandlerFuture>(
        &self,
        topic: &Topic<T, C>,
        listener: impl HandlerWith<T, Message, Fut>,
    ) -> Registration {
        self.register(topic.name().clone().into(), move |message: &Message| {
            decoded::<T, C, Fut>(message, |value| listener.clone()(value, message.clone()))
        })
    }

    /// Listens to every name that a typed pattern matches.
    pub fn listen_matching<T, C: Decode<T>, Fut: HandlerFuture>(
        &self,
        pattern: &Pattern<T, C>,
        listener: impl Handler<T, Fut>,
    ) -> Registration {
        self.register(pattern.filter().clone(), move |message: &Message| {
            decoded::<T, C, Fut>(message, listener.clone())
        })
    }

    /// Listens to every name that `pattern` matches, without decoding: `*` is one token, and a final
    /// `#` is zero or more.
    pub fn listen_pattern<Fut: HandlerFuture>(
        &self,
        pattern: &str,
        listener: impl Handler<Message, Fut>,
    ) -> Result<Registration, Error> {
        let listener =
            move |message: &Message| Box::pin(listener.clone()(message.clone())) as Handling;
        Ok(self.register(Filter::parse(pattern)?, listener))
    }

    /// Registers your own [`Listener`], which the other methods are built on.
    pub fn register(&self, filter: Filter, listener: impl Listener) -> Registration {
        let (listener, wanted_since) = self.routes.add(&filter, Arc::new(listener));
        let (routes, readiness) = (Arc::downgrade(&self.routes), self.readiness.subscribe());
        Registration { routes, readiness, filter, listener, wanted_since }
    }

    /// Runs the listeners that match `message` on the caller's task, and returns their joined
    /// outcome. It needs no [`start`](Self::start) and involves no driver, which suits tests.
    ///
    /// ```
    /// use tidewire::{Consumer, Failure, Topic};
    ///
    /// const PAID: Topic<u32> = Topic::new("orders.paid");
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tidewire::Error> {
    /// let consumer = Consumer::new(tidewire::connect("memory://").await?);
    /// consumer.listen(&PAID, |_| async { Err(Failure::permanent("no such order")) });
    /// assert!(consumer.deliver(&PAID.message(&7)?).await.is_err_and(|failure| failure.is_permanent()));
    /// # Ok(()) }
    /// ```
    pub async fn deliver(&self, message: &Message) -> Result<(), Failure> {
        let listeners = self.routes.snapshot(message.name());
        run_listeners(&listeners, message, &self.settings.run.events).await
    }

    /// Subscribes, and returns once the broker has the subscriptions: whatever is published
    /// afterwards is received. Later outages are ridden out; a failure now is returned.
    ///
    /// A consumer has one run at a time, and can be started again once that was told to stop.
    pub async fn start(&self) -> Result<Running, Error> {
        let stop = CancellationToken::new();
        let claimed = self.readiness.send_if_modified(|readiness| {
            let is_idle = readiness.stop.as_ref().is_none_or(CancellationToken::is_cancelled);
            if is_idle {
                *readiness = Readiness { stop: Some(stop.clone()), ..Readiness::default() };
            }
            is_idle
        });
        if !claimed {
            return Err(Error::new(ErrorKind::InvalidConfig, "the consumer is already running"));
        }
        let telemetry = Telemetry::new(self.settings.driver.system(), Traffic::Messages);
        let (run, running) =
            Run::start(Router(self.routes.clone()), &self.settings.run, telemetry, stop.clone());
        run.attach(Subscriber {
            driver: self.settings.driver.clone(),
            routes: self.routes.clone(),
            changes: self.routes.interest_changed.subscribe(),
            readiness: self.readiness.clone(),
            stop,
        })
        .await?;
        Ok(running)
    }

    /// Starts, runs until `stop` resolves, and [shuts down](Running::shutdown). The error is that of
    /// a transport which ended the run first.
    pub async fn run(&self, stop: impl Future) -> Result<Report, Error> {
        self.start().await?.until(stop, self.settings.run.grace).await
    }
}

#[inline]
fn decoded<T, C: Decode<T>, Fut: HandlerFuture>(
    message: &Message,
    listener: impl FnOnce(T) -> Fut,
) -> Handling {
    match codec::decode::<T, C>(message) {
        Ok(value) => Box::pin(listener(value)),
        Err(error) => Box::pin(ready(Err(Failure::permanent(error)))),
    }
}

impl ConsumerBuilder {
    /// How many messages may run at once. The default is 1, which keeps the transport's order; with
    /// more, messages that share a key still run in that order. Zero counts as 1.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.run.concurrency = concurrency;
        self
    }

    /// How many bytes of messages may wait for the listeners, bookkeeping included: 64 MiB by
    /// default. The driver's [`Overflow`](crate::driver::Overflow) says what happens beyond that.
    pub fn buffer(mut self, bytes: usize) -> Self {
        self.run.buffer = bytes;
        self
    }

    /// How long [`Consumer::run`] waits for deliveries once it is told to stop. 30 seconds by default.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.run.grace = grace;
        self
    }

    /// Where to report failures, drops and outages.
    pub fn events(mut self, events: &Events) -> Self {
        self.run.events = events.clone();
        self
    }

    /// The consumer, with no listeners yet.
    pub fn build(self) -> Consumer {
        Consumer { settings: self, routes: Arc::default(), readiness: watch::Sender::default() }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("driver", &self.settings.driver).finish_non_exhaustive()
    }
}
