//! An application as the cases play it: one connection, with a dispatcher and a worker.

use std::{
    collections::HashSet,
    ops::{Deref, Range},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tidewire::{
    Events, Failure, Running,
    queue::{DeadLetter, DeadLetters, Dispatcher, Job, JobContext, JobId, Worker},
};
use tidewire_core::{
    Bytes, Error,
    driver::{Guarantees, NewJob, QueueDriver},
    name::QueueName,
};
use tokio::time::{Instant, sleep};

use super::Stage;
use crate::suite::{Gate, Log, Outcome, PATIENCE, Setup, Spy, assert_complete, within};

/// The job of most cases. Its payload is a number, and its retries come soon.
pub(super) const WORK: Job<usize> = Job::new("work").backoff(SOON, SOON);
pub(super) const SOON: Duration = Duration::from_millis(20);
const FENCE: Job<usize> = Job::new("fence");

pub(super) struct Peer {
    pub(super) driver: Arc<Spy<dyn QueueDriver>>,
    pub(super) guarantees: Guarantees,
    pub(super) events: Events,
    pub(super) dispatcher: Dispatcher,
    pub(super) worker: Worker,
    fences: Log<usize>,
}

/// One call of a handler.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) number: usize,
    pub(super) id: JobId,
    pub(super) attempt: u32,
    pub(super) began: Instant,
}

/// The calls that one handler has started on.
#[derive(Clone)]
pub(super) struct Runs(Log<Run>);

impl Stage {
    pub(super) async fn peer(&self) -> Result<Peer, Error> {
        self.peer_with(Setup::default()).await
    }

    pub(super) async fn peer_with(&self, setup: Setup) -> Result<Peer, Error> {
        Ok(Peer::on(Spy::new(self.connect(&setup).await?, &setup), &setup))
    }
}

impl Peer {
    pub(super) fn on(driver: Arc<Spy<dyn QueueDriver>>, setup: &Setup) -> Self {
        let events = Events::new();
        let dispatcher = Dispatcher::builder(driver.clone()).timeout(setup.timeout).build();
        let worker =
            Worker::builder(driver.clone()).concurrency(setup.concurrency).events(&events).build();
        let guarantees = driver.guarantees();
        Self { driver, guarantees, events, dispatcher, worker, fences: Log::new("fences") }
    }

    /// Sets a handler that records each call and then does `work`.
    pub(super) fn handle<F>(
        &self,
        job: &Job<usize>,
        work: impl FnOnce(Run) -> F + Clone + Send + Sync + 'static,
    ) -> Runs
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let log = Log::new(format!("runs of `{}`", job.name()));
        let writer = log.clone();
        let handling = self.worker.handle_with(job, |number, context: JobContext| async move {
            let run =
                Run { number, id: context.id, attempt: context.attempt, began: Instant::now() };
            writer.push(run.clone());
            work(run).await
        });
        handling.expect("a case has two handlers for one job");
        Runs(log)
    }

    /// Sets a handler that succeeds.
    pub(super) fn record(&self, job: &Job<usize>) -> Runs {
        self.handle(job, |_| async { Ok(()) })
    }

    /// Sets a handler that succeeds once `gate` is open.
    pub(super) fn hold(&self, job: &Job<usize>, gate: &Gate) -> Runs {
        let gate = gate.clone();
        self.handle(job, |_| async move {
            gate.pass().await;
            Ok(())
        })
    }

    /// Sets a handler that fails retryably before this attempt, and succeeds from it on.
    pub(super) fn succeed_at(&self, job: &Job<usize>, attempt: u32) -> Runs {
        self.handle(job, move |run| async move {
            if run.attempt < attempt { Err(Failure::retryable("not yet")) } else { Ok(()) }
        })
    }

    /// Sets a handler that fails permanently until `mended` is open.
    pub(super) fn reject_until(&self, job: &Job<usize>, mended: &Gate) -> Runs {
        let mended = mended.clone();
        self.handle(job, |_| async move {
            if mended.is_open() { Ok(()) } else { Err(Failure::permanent("no such customer")) }
        })
    }

    /// Starts the worker, with a handler for fences beside the case's own.
    pub(super) async fn start(&self) -> Result<Running, Error> {
        let fences = self.fences.clone();
        self.worker.handle(&FENCE, |fence| async move {
            fences.push(fence);
            Ok(())
        })?;
        self.worker.start().await
    }

    /// Dispatches [`WORK`] for each of `numbers`, and returns the ids.
    pub(super) async fn dispatch(&self, numbers: Range<usize>) -> Result<Vec<JobId>, Error> {
        Ok(self.dispatcher.dispatch_all(&WORK, numbers).await?)
    }

    /// Stores `body` in the default queue as it is, as another client would.
    pub(super) async fn store(&self, body: impl Into<Bytes>) -> Result<(), Error> {
        let job = NewJob { queue: QueueName::DEFAULT, body: body.into(), delay: Duration::ZERO };
        Ok(self.driver.enqueue(&[job], Instant::now() + PATIENCE).await?)
    }

    /// Sends a job to this peer's worker, which must be the only one, and waits for it. Whatever
    /// else was due in the default queue has come by then, so its absence needs no sleep to prove.
    pub(super) async fn fence(&self) -> Result<(), String> {
        static SENT: AtomicUsize = AtomicUsize::new(0);
        let fence = SENT.fetch_add(1, Ordering::Relaxed);
        let sent = self.dispatcher.dispatch(&FENCE, &fence).await;
        sent.map_err(|error| format!("a fence: {error:?}"))?;
        self.fences.until("a fence", |fences| fences.contains(&fence)).await.map(drop)
    }

    /// What `runs` has, once that is `count` calls and no more are due.
    pub(super) async fn exactly(&self, runs: &Runs, count: usize) -> Result<Vec<Run>, String> {
        runs.reach(count).await?;
        self.fence().await?;
        match runs.all() {
            all if all.len() == count => Ok(all),
            all => Err(format!("{} runs where {count} were due", all.len())),
        }
    }

    /// Asserts that each number below `count` runs once, as a first attempt.
    pub(super) async fn each_once(&self, runs: &Runs, count: usize) -> Result<(), String> {
        runs.reach_distinct(count).await?;
        self.fence().await?;
        assert_complete(&runs.numbers(), count, false);
        assert!(runs.attempts().iter().all(|&attempt| attempt == 1), "an attempt was used up");
        Ok(())
    }

    pub(super) fn dead_letters(&self) -> DeadLetters {
        DeadLetters::new(self.driver.clone(), QueueName::DEFAULT).expect("the name is valid")
    }

    /// The dead letters of the default queue, once they are `count`.
    pub(super) async fn dead(&self, count: usize) -> Outcome<Vec<DeadLetter>> {
        let dead_letters = self.dead_letters();
        let listed = within(&format!("{count} dead letters"), async {
            loop {
                match dead_letters.list(count + 10).await {
                    Ok(listed) if listed.len() < count => sleep(Duration::from_millis(50)).await,
                    other => return other,
                }
            }
        })
        .await??;
        assert_eq!(listed.len(), count, "there are too many dead letters: {listed:?}");
        Ok(listed)
    }
}

impl Runs {
    pub(super) fn numbers(&self) -> Vec<usize> {
        self.all().iter().map(|run| run.number).collect()
    }

    pub(super) fn attempts(&self) -> Vec<u32> {
        self.all().iter().map(|run| run.attempt).collect()
    }

    /// Waits for `count` different numbers.
    pub(super) async fn reach_distinct(&self, count: usize) -> Result<(), String> {
        let enough = |all: &[Run]| {
            all.len() >= count
                && all.iter().map(|run| run.number).collect::<HashSet<_>>().len() >= count
        };
        self.until(&format!("{count} different jobs"), enough).await.map(drop)
    }
}

impl Deref for Runs {
    type Target = Log<Run>;

    fn deref(&self) -> &Log<Run> {
        &self.0
    }
}
