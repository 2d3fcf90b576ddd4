//! One attempt of a job, and what follows from it: success, a retry, or a dead letter.
//!
//! # Jobs that kill their worker
//!
//! The broker counts the deliveries that were never settled, but cannot tell the job that killed a
//! worker from those fetched beside it. So a job that was there for [`SUSPECT`] deaths is held by a
//! worker only while no other suspect is; any other goes back for a moment with its count
//! unchanged. So its kills count against no other suspect, and it alone reaches [`GUILTY`].

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use tidewire_core::{
    Bytes, Error, ErrorKind, Message, Name,
    consumer::Failure,
    driver::{
        DeadJob, Lease, Settlement,
        envelope::{self, JobState, Opened},
    },
    name::QueueName,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Fate, JobDied, JobId, JobRetried,
    job::Policy,
    reason::Reason,
    worker::{Entry, Handlers},
};
use crate::engine::{Backoff, Delivery, Handler, Monitor, Outcome, Screened, panic, within};

const SUSPECT: u32 = 3;
/// Workers that keep dying for another reason raise a suspect's count too, wherever it waits. Where
/// a third of all deliveries end that way, eight deaths would still condemn one innocent job
/// in a few thousand.
const GUILTY: u32 = 16;
/// How long a suspect waits for its turn.
const SUSPECT_WAIT: Backoff =
    Backoff { first: Duration::from_millis(700), longest: Duration::from_secs(2) };
/// How long a job in a later format waits for a worker that can read it.
const NEWER_WAIT: Backoff =
    Backoff { first: Duration::from_secs(10), longest: Duration::from_secs(15) };

/// What a handler can know about the job that it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobContext {
    /// The job's id. A job can run more than once, so use it to make effects idempotent.
    pub id: JobId,
    /// Which attempt this is, from 1. A run cut short by a shutdown or a crash is not counted.
    pub attempt: u32,
    /// How many attempts the job may have.
    pub max_attempts: u32,
}

/// The cause of a failure when an attempt outlasted its job's timeout.
#[derive(Debug)]
pub struct TimedOut(Duration);

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the attempt timed out after {:?}", self.0)
    }
}

impl std::error::Error for TimedOut {}

pub(super) struct Attempter {
    handlers: Arc<Handlers>,
    max_delay: Duration,
    suspect_seat: Arc<Semaphore>,
}

/// What was stored around a job's message.
pub(super) struct Stored {
    queue: QueueName,
    state: JobState,
    _seat: Option<OwnedSemaphorePermit>,
}

impl Default for Stored {
    fn default() -> Self {
        Self { queue: QueueName::DEFAULT, state: JobState::default(), _seat: None }
    }
}

impl Attempter {
    pub(super) fn new(handlers: Arc<Handlers>, max_delay: Duration) -> Self {
        Self { handlers, max_delay, suspect_seat: Arc::new(Semaphore::new(1)) }
    }

    fn retry(&self, body: impl Into<Bytes>, delay: Duration) -> Settlement {
        Settlement::Retry { body: body.into(), delay: delay.min(self.max_delay) }
    }

    /// Runs the job, and on failure says what rules out another attempt, if anything does.
    async fn attempt(
        entry: &Entry,
        job: &Message,
        attempt: u32,
    ) -> Result<(), (Failure, Option<Fate>)> {
        let Policy { attempts: max_attempts, timeout, .. } = entry.policy;
        let context = || JobContext { id: id_of(job), attempt, max_attempts };
        let run = async {
            let handling = (entry.start)(job, &context)
                .map_err(|error| (error.into(), Some(Fate::Undecodable)))?;
            let result = within(timeout, pin!(handling))
                .await
                .unwrap_or_else(|| Err(TimedOut(timeout).into()));
            result.map_err(|failure| {
                (failure.clone(), failure.is_permanent().then_some(Fate::Permanent))
            })
        };
        panic::catch(run).await.unwrap_or_else(|panicked| Err((panicked.into(), None)))
    }
}

impl Handler for Attempter {
    type Context = Stored;
    type Local = ();

    fn screen(&self, lease: Lease, stored: Message, monitor: &Monitor) -> Screened<Stored> {
        let queue = QueueName::parse(stored.name().as_str()).unwrap_or(QueueName::DEFAULT);
        let body = stored.payload();
        let (job, mut state) = match open(body) {
            Ok(Some(opened)) => opened,
            Ok(None) => {
                tracing::warn!(%queue, "a job in a later format was put back for a newer worker");
                return Screened::Settle(self.retry(body.clone(), NEWER_WAIT.delay(0)));
            }
            Err(error) => {
                let died = JobDied {
                    id: JobId::generate(),
                    name: None,
                    queue,
                    attempts: 0,
                    fate: Fate::Undecodable,
                    error: error.into(),
                };
                return Screened::Settle(bury(body.clone(), &died, monitor));
            }
        };
        state.crashes = state.crashes.saturating_add(lease.abandoned);
        if state.crashes < SUSPECT {
            return Screened::Run(job, Stored { queue, state, _seat: None });
        }
        if state.crashes >= GUILTY {
            let failure = Failure::permanent(format!(
                "{} workers died or lost their lease while holding it",
                state.crashes
            ));
            return Screened::Settle(bury_job(
                &job,
                queue,
                state.attempts,
                Fate::Crashed,
                failure,
                monitor,
            ));
        }
        match self.suspect_seat.clone().try_acquire_owned() {
            Ok(seat) => Screened::RunFirst(job, Stored { queue, state, _seat: Some(seat) }),
            Err(_) => {
                Screened::Settle(self.retry(envelope::seal_job(&job, state), SUSPECT_WAIT.delay(0)))
            }
        }
    }

    async fn handle(&self, (): &mut (), delivery: &Delivery<Stored>, monitor: &Monitor) -> Outcome {
        let (job, Stored { queue, state, .. }) = (&delivery.message, &delivery.context);
        let attempt = state.attempts.saturating_add(1);
        let entry = self.handlers.find(job.name());
        let result = match &entry {
            Some(entry) => Self::attempt(entry, job, attempt).await,
            // A newer worker may know it.
            None => Err((
                Failure::retryable(format!("this worker has no handler for `{}`", job.name())),
                None,
            )),
        };
        let Err((error, fate)) = result else { return Outcome::Handled };
        let policy = entry.map_or(Policy::DEFAULT, |entry| entry.policy);
        if let Some(fate) = fate.or((attempt >= policy.attempts).then_some(Fate::Exhausted)) {
            return Outcome::Failed(Box::new(bury_job(
                job,
                queue.clone(),
                attempt,
                fate,
                error,
                monitor,
            )));
        }
        let delay = policy.backoff.delay(state.attempts).min(self.max_delay);
        let (id, name) = (id_of(job), job.name().clone());
        tracing::warn!(%name, %id, attempt, ?delay, "job failed, and will be retried");
        monitor.events.emit(&JobRetried { id, name, queue: queue.clone(), attempt, delay, error });
        // It came back alive, so it is no suspect.
        let state = JobState { attempts: attempt, crashes: 0 };
        Outcome::Failed(Box::new(self.retry(envelope::seal_job(job, state), delay)))
    }
}

/// A stored job, or `None` for one in a later format.
fn open(body: &Bytes) -> Result<Option<(Message, JobState)>, Error> {
    match envelope::open(body, None)? {
        Opened::Job(job, state) if job.id().is_some_and(JobId::is_valid) => Ok(Some((job, state))),
        // Another client stored it without a usable id.
        Opened::Job(job, state) => Ok(Some((job.with_id(JobId::generate().as_str())?, state))),
        Opened::Newer => Ok(None),
        Opened::Message(_) | Opened::Plain => {
            Err(Error::new(ErrorKind::Malformed, "what was stored is not a job"))
        }
    }
}

fn id_of(job: &Message) -> JobId {
    JobId(job.id().unwrap_or_default().to_owned())
}

fn bury_job(
    job: &Message,
    queue: QueueName,
    attempts: u32,
    fate: Fate,
    error: Failure,
    monitor: &Monitor,
) -> Settlement {
    // Stored with fresh counts, so that a driver requeues it by moving it.
    let body = envelope::seal_job(job, JobState::default());
    bury(
        body.into(),
        &JobDied { id: id_of(job), name: Some(job.name().clone()), queue, attempts, fate, error },
        monitor,
    )
}

fn bury(body: Bytes, died: &JobDied, monitor: &Monitor) -> Settlement {
    let JobDied { id, name, attempts, fate, error, .. } = died;
    tracing::error!(name = name.as_ref().map(Name::as_str), %id, attempts, ?fate, "job moved to the dead letters");
    monitor.events.emit(died);
    Settlement::Bury(DeadJob {
        id: id.to_string(),
        body,
        reason: Reason::new(*fate, *attempts, error).write(),
    })
}
