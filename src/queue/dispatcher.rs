use std::{borrow::Borrow, fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde::Serialize;
use tidewire_core::{
    BatchError, Error, ErrorKind,
    driver::{
        NewJob, QueueDriver,
        envelope::{self, JobState},
    },
};
use tokio::time::Instant;

use super::{Job, JobId};
use crate::{
    Events,
    codec::{self, Json},
    engine::{Observation, SendSettings, Sender, Sink, Telemetry, Traffic},
};

/// How much a stored job can grow as its two counters do.
const COUNTER_GROWTH: usize = 18;

/// Puts jobs into their queues. Share one by cloning it: concurrent dispatches then share round trips.
///
/// A dispatch succeeds once the broker has stored the job. Deadlines, outages and cancellation are
/// as for a [`Publisher`](crate::Publisher). Payloads are encoded at once, so no future borrows them.
#[derive(Clone)]
pub struct Dispatcher {
    sender: Arc<Sender<Queues>>,
}

/// The settings of a [`Dispatcher`].
#[derive(Debug)]
#[must_use]
pub struct DispatcherBuilder {
    driver: Arc<dyn QueueDriver>,
    settings: SendSettings,
}

/// A batch of which some jobs were not stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DispatchError {
    /// The id of every job in the batch, by position, whether or not it was stored.
    pub ids: Vec<JobId>,
    /// The positions that failed. All others were stored.
    pub failed: BatchError,
}

impl Dispatcher {
    /// A dispatcher with the default settings.
    pub fn new(driver: Arc<dyn QueueDriver>) -> Self {
        Self::builder(driver).build()
    }

    /// Starts from the default settings.
    pub fn builder(driver: Arc<dyn QueueDriver>) -> DispatcherBuilder {
        DispatcherBuilder { driver, settings: SendSettings::default() }
    }

    /// Stores one job, and returns the id that it was given.
    pub fn dispatch<'a, T: Serialize>(
        &'a self,
        job: &Job<T>,
        payload: &T,
    ) -> impl Future<Output = Result<JobId, Error>> + Send + use<'a, T> {
        self.dispatch_after(job, payload, Duration::ZERO)
    }

    /// Stores one job that no worker gets until `delay` has passed. The broker does the waiting, and
    /// a delay over its [limit](crate::driver::Guarantees::max_delay) is refused.
    pub fn dispatch_after<'a, T: Serialize>(
        &'a self,
        job: &Job<T>,
        payload: &T,
        delay: Duration,
    ) -> impl Future<Output = Result<JobId, Error>> + Send + use<'a, T> {
        let id = JobId::generate();
        let observation = self.sender.telemetry.sending(Some(&job.name()), Some(id.as_str()));
        let prepared = self.prepare(&observation, job, &id, payload, delay);
        async move { self.sender.send(observation, prepared).await.map(|()| id) }
    }

    /// Stores many jobs, pipelined, and returns their ids in order. It fails as
    /// [`Publisher::send_all`](crate::Publisher::send_all) does.
    pub fn dispatch_all<'a, T: Serialize>(
        &'a self,
        job: &Job<T>,
        payloads: impl IntoIterator<Item: Borrow<T>>,
    ) -> BoxFuture<'a, Result<Vec<JobId>, DispatchError>> {
        let observation = self.sender.telemetry.sending(Some(&job.name()), None);
        let (prepared, ids): (Vec<_>, Vec<_>) = payloads
            .into_iter()
            .map(|payload| {
                let id = JobId::generate();
                (self.prepare(&observation, job, &id, payload.borrow(), Duration::ZERO), id)
            })
            .unzip();
        Box::pin(async move {
            match self.sender.send_all(observation, prepared).await {
                Ok(()) => Ok(ids),
                Err(failed) => Err(DispatchError { ids, failed }),
            }
        })
    }

    fn prepare<T: Serialize>(
        &self,
        observation: &Observation,
        job: &Job<T>,
        id: &JobId,
        payload: &T,
        delay: Duration,
    ) -> Result<NewJob, Error> {
        let limit = self.sender.guarantees().max_delay;
        if delay > limit {
            let text = format!("the delay of {delay:?} is over the driver's limit of {limit:?}");
            return Err(Error::new(ErrorKind::InvalidMessage, text));
        }
        let message = codec::encode::<T, Json>(&job.name(), payload)?.with_id(id.as_str())?;
        let room = self.sender.guarantees().max_message_size.saturating_sub(envelope::OVERHEAD);
        let body = envelope::seal_job(&observation.stamp(message, room), JobState::default());
        Ok(NewJob { queue: job.queue_name(), body: body.into(), delay })
    }
}

impl DispatcherBuilder {
    /// How long a dispatch may take, outages included. 10 seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Where to report outages.
    pub fn events(mut self, events: &Events) -> Self {
        self.settings.events = events.clone();
        self
    }

    /// The dispatcher. It needs no runtime until it is used.
    pub fn build(self) -> Dispatcher {
        let (guarantees, sending) = (self.driver.guarantees(), self.driver.sending());
        let telemetry = Telemetry::new(self.driver.system(), Traffic::Jobs);
        Dispatcher {
            sender: Arc::new(Sender::new(
                Queues(self.driver),
                guarantees,
                sending,
                self.settings,
                telemetry,
            )),
        }
    }
}

struct Queues(Arc<dyn QueueDriver>);

impl Sink for Queues {
    type Item = NewJob;

    fn size(job: &NewJob) -> usize {
        job.body.len() + COUNTER_GROWTH
    }

    fn send<'a>(
        &'a self,
        batch: &'a [NewJob],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), BatchError>> {
        self.0.enqueue(batch, deadline)
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").finish_non_exhaustive()
    }
}

impl fmt::Display for DispatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failed.fmt(f)
    }
}

impl std::error::Error for DispatchError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.failed.source()
    }
}

impl From<DispatchError> for Error {
    fn from(error: DispatchError) -> Self {
        error.failed.into()
    }
}
