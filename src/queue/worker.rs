use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tidewire_core::{
    Error, ErrorKind, Message, Name,
    consumer::{Handling, Inbox},
    driver::{QueueDriver, Subscription},
    name::QueueName,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Job, JobContext, attempt::Attempter, job::Policy};
use crate::{
    Events, Handler, HandlerFuture, HandlerWith, Report, Running,
    codec::{self, Json},
    engine::{Run, RunSettings, Source, Telemetry, Traffic},
};

/// Runs jobs from the queues of its handlers, in competition with other workers. Clones share the
/// handlers.
///
/// A failure, panic or timeout is retried with back-off, and so is a job that this worker has no
/// handler for. A permanent failure, an undecodable payload or the last attempt goes to the
/// [dead letters](super::DeadLetters). A job can run more than once, so handlers must be idempotent.
#[derive(Clone)]
pub struct Worker {
    settings: WorkerBuilder,
    handlers: Arc<Handlers>,
}

/// The settings of a [`Worker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct WorkerBuilder {
    driver: Arc<dyn QueueDriver>,
    run: RunSettings,
}

#[derive(Default)]
pub(super) struct Handlers {
    by_name: RwLock<HashMap<Name, Arc<Entry>>>,
    queues: watch::Sender<BTreeSet<QueueName>>,
}

/// Decodes a job and calls its handler.
type Start =
    dyn Fn(&Message, &(dyn Fn() -> JobContext + Sync)) -> Result<Handling, Error> + Send + Sync;

pub(super) struct Entry {
    pub(super) policy: Policy,
    pub(super) start: Box<Start>,
}

impl Handlers {
    pub(super) fn find(&self, name: &Name) -> Option<Arc<Entry>> {
        self.by_name.read().get(name).cloned()
    }
}

impl Worker {
    /// A worker with the default settings, which runs one job at a time.
    pub fn new(driver: Arc<dyn QueueDriver>) -> Self {
        Self::builder(driver).build()
    }

    /// Starts from the default settings.
    pub fn builder(driver: Arc<dyn QueueDriver>) -> WorkerBuilder {
        WorkerBuilder { driver, run: RunSettings::default() }
    }

    /// Sets the handler of a job, also while running. A second one for the same name is refused.
    pub fn handle<T: DeserializeOwned, Fut: HandlerFuture>(
        &self,
        job: &Job<T>,
        handler: impl Handler<T, Fut>,
    ) -> Result<(), Error> {
        self.add(
            job,
            Box::new(move |job, _| Ok(Box::pin(handler.clone()(codec::decode::<T, Json>(job)?)))),
        )
    }

    /// As [`handle`](Self::handle), and also passes the job's id and attempt.
    pub fn handle_with<T: DeserializeOwned, Fut: HandlerFuture>(
        &self,
        job: &Job<T>,
        handler: impl HandlerWith<T, JobContext, Fut>,
    ) -> Result<(), Error> {
        self.add(
            job,
            Box::new(move |job, context| {
                Ok(Box::pin(handler.clone()(codec::decode::<T, Json>(job)?, context())))
            }),
        )
    }

    fn add<T>(&self, job: &Job<T>, start: Box<Start>) -> Result<(), Error> {
        let mut by_name = self.handlers.by_name.write();
        if by_name.contains_key(&job.name()) {
            return Err(Error::new(
                ErrorKind::InvalidConfig,
                format!("the job `{}` already has a handler", job.name()),
            ));
        }
        by_name.insert(job.name(), Arc::new(Entry { policy: job.policy, start }));
        self.handlers.queues.send_if_modified(|queues| queues.insert(job.queue_name()));
        Ok(())
    }

    /// Subscribes to the handlers' queues, and returns once it is taking jobs from each. Later
    /// outages are ridden out; a failure now is returned.
    pub async fn start(&self) -> Result<Running, Error> {
        let WorkerBuilder { driver, run: settings } = self.settings.clone();
        let attempter = Attempter::new(self.handlers.clone(), driver.guarantees().max_delay);
        let stop = CancellationToken::new();
        let telemetry = Telemetry::new(driver.system(), Traffic::Jobs);
        let (run, running) = Run::start(attempter, &settings, telemetry, stop.clone());
        let source = move |queue: &QueueName| Queue { driver: driver.clone(), name: queue.clone() };
        let mut wanted = self.handlers.queues.subscribe();
        let mut attached = wanted.borrow_and_update().clone();
        for queue in &attached {
            run.attach(source(queue)).await?;
        }
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            while wanted.changed().await.is_ok() {
                let queues = wanted.borrow_and_update().clone();
                queues
                    .difference(&attached)
                    .for_each(|queue| run.attach_in_background(source(queue)));
                attached = queues;
            }
        }));
        Ok(running)
    }

    /// Starts, runs until `stop` resolves, and [shuts down](Running::shutdown). The error is that of
    /// a transport which ended the run first.
    pub async fn run(&self, stop: impl Future) -> Result<Report, Error> {
        self.start().await?.until(stop, self.settings.run.grace).await
    }
}

impl WorkerBuilder {
    /// How many jobs may run at once, over all queues. The default is 1, and zero counts as 1.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.run.concurrency = concurrency;
        self
    }

    /// How long [`Worker::run`] waits for running jobs once it is told to stop. 30 seconds by
    /// default. A job that is cut short goes back to its queue, and loses no attempt.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.run.grace = grace;
        self
    }

    /// Where to report retries, dead letters and outages.
    pub fn events(mut self, events: &Events) -> Self {
        self.run.events = events.clone();
        self
    }

    /// The worker, with no handlers yet.
    pub fn build(self) -> Worker {
        Worker { settings: self, handlers: Arc::default() }
    }
}

struct Queue {
    driver: Arc<dyn QueueDriver>,
    name: QueueName,
}

impl Source for Queue {
    async fn subscribe(&mut self, inbox: Arc<dyn Inbox>) -> Result<Box<dyn Subscription>, Error> {
        self.driver.subscribe(&self.name, inbox).await
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("driver", &self.settings.driver).finish_non_exhaustive()
    }
}
