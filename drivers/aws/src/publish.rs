//! The broadcast driver.

use std::sync::Arc;

use tidewire_core::{
    BatchError, Error, Message, async_trait,
    consumer::Inbox,
    driver::{Acceptance, Driver, Guarantees, Interest, Order, Sending, Subscription},
};
use tokio::time::Instant;

use crate::{
    batch::{self, Destination},
    config::{Settings, Target},
    connection::Connection,
    error::invalid,
    leases::Deliveries,
    sns::{self, Topic},
    sqs::{self, Queue},
    subscription::Polling,
    wire::{self, FRAMING},
};

/// What `sqs://` promises with default settings and a standard queue. A FIFO queue adds
/// [`Order::PerGroup`].
pub const SQS_GUARANTEES: Guarantees = Guarantees {
    resends: true,
    max_message_size: sqs::MAX_SIZE - FRAMING,
    max_delay: std::time::Duration::ZERO,
    ..Guarantees::QUEUE
};

/// What `sns://` promises with default settings and a standard topic. A FIFO topic with a FIFO
/// queue adds [`Order::PerGroup`].
pub const SNS_GUARANTEES: Guarantees = Guarantees {
    acceptance: Acceptance::Confirmed,
    max_message_size: sns::DEFAULT_MAX_SIZE - FRAMING,
    ..SQS_GUARANTEES
};

#[derive(Debug)]
pub(crate) struct Broadcast {
    connection: Arc<Connection>,
    route: Route,
    /// Whether the destination wants groups and deduplication ids.
    fifo: bool,
    settings: Settings,
}

#[derive(Debug)]
enum Route {
    Topic(Topic, Option<Arc<Queue>>),
    Queue(Arc<Queue>),
}

impl Broadcast {
    pub(crate) async fn connect(
        connection: Arc<Connection>,
        target: Target,
        settings: Settings,
    ) -> Result<Self, Error> {
        let (Target::Topic { topic: destination, .. } | Target::Queue(destination)) = &target;
        let fifo = destination.is_fifo();
        let route = match target {
            Target::Queue(queue) => {
                Route::Queue(Queue::open(&connection, queue, &settings).await?.into())
            }
            Target::Topic { topic, queue: None } => {
                Route::Topic(Topic::open(&connection, topic, &settings).await?, None)
            }
            Target::Topic { topic, queue: Some(queue) } => {
                let topic = Topic::open(&connection, topic, &settings).await?;
                let queue = Queue::open(&connection, queue, &settings).await?;
                topic.feed(&queue, &settings).await?;
                Route::Topic(topic, Some(queue.into()))
            }
        };
        Ok(Self { connection, route, fifo, settings })
    }

    fn queue(&self) -> Option<&Arc<Queue>> {
        match &self.route {
            Route::Topic(_, queue) => queue.as_ref(),
            Route::Queue(queue) => Some(queue),
        }
    }
}

#[async_trait]
impl Driver for Broadcast {
    fn system(&self) -> &'static str {
        if matches!(self.route, Route::Topic(..)) { "aws.sns" } else { "aws_sqs" }
    }

    fn guarantees(&self) -> Guarantees {
        let (defaults, max_size) = match &self.route {
            Route::Topic(topic, _) => (SNS_GUARANTEES, topic.max_size()),
            Route::Queue(queue) => (SQS_GUARANTEES, queue.max_size()),
        };
        let is_ordered = self.queue().map_or(self.fifo, |queue| queue.resource.is_fifo());
        Guarantees {
            order: if is_ordered { Order::PerGroup } else { Order::None },
            max_message_size: self.settings.size_limit(max_size.saturating_sub(FRAMING)),
            ..defaults
        }
    }

    fn sending(&self) -> Sending {
        if self.fifo { batch::IN_ORDER } else { batch::SIDE_BY_SIDE }
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        let encode = |message| wire::encode(message, &self.settings.prefix, self.fifo);
        let entries = batch.iter().map(encode).enumerate().collect();
        BatchError::check(match &self.route {
            Route::Topic(topic, _) => batch::store(topic, entries, deadline).await,
            Route::Queue(queue) => batch::store(&**queue, entries, deadline).await,
        })
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.connection.check_open()?;
        let queue = self.queue().ok_or_else(|| {
            invalid("consuming from SNS needs a queue: use `sns://TOPIC?queue=QUEUE`")
        })?;
        queue.ping().await?;
        let deliveries = Arc::new(Deliveries::new(queue.clone(), &self.settings));
        Ok(Polling::start(queue.clone(), deliveries, inbox, &self.settings, !interest.is_empty()))
    }

    async fn ping(&self) -> Result<(), Error> {
        match &self.route {
            Route::Topic(topic, _) => topic.ping().await,
            Route::Queue(queue) => queue.ping().await,
        }
    }

    async fn close(&self) -> Result<(), Error> {
        self.connection.close();
        Ok(())
    }
}
