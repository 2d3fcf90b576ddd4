//! Every accepted job completes, whatever happens to the workers and the broker.

use std::ops::Range;
use std::time::{Duration, Instant};

use tidewire::queue::{Dispatcher, Job};
use tidewire_integration::{Fault, Stage, Transport};

use crate::crew::{Crew, Progress};

const NUMBER: Job<usize> = Job::new("number");

struct Trial {
    stage: Stage,
    dispatcher: Dispatcher,
    crew: Crew,
    total: usize,
}

impl Trial {
    async fn start(transport: Transport) -> Self {
        let total = if transport == Transport::Sqs { 1_000 } else { 10_000 };
        let stage = Stage::start(transport).await;
        let dispatcher = Dispatcher::new(tidewire::connect_queue(&stage.url()).await.unwrap());
        Self { crew: Crew::start(&stage.url(), total / 25), stage, dispatcher, total }
    }

    /// Dispatches until each of `numbers` has been accepted, and says how many had to be sent again.
    async fn dispatch(&self, numbers: Range<usize>) -> usize {
        let (started, mut resent) = (Instant::now(), 0);
        for batch in Vec::from_iter(numbers).chunks(100) {
            let mut batch = batch.to_vec();
            while let Err(error) = self.dispatcher.dispatch_all(&NUMBER, &batch).await {
                assert!(error.failed.first().is_retryable(), "{error}");
                assert!(started.elapsed() < Duration::from_mins(4), "{error}");
                batch = error.failed.into_iter().map(|(position, _)| batch[position]).collect();
                resent += batch.len();
            }
        }
        resent
    }

    async fn finish(mut self) -> Progress {
        let progress = self.crew.completed(self.total).await;
        assert!(progress.done == (0..self.total).collect(), "jobs that nobody dispatched ran");
        assert!(progress.kills >= 6 && progress.interrupted > 0, "too gentle: {progress}");
        progress
    }
}

on!(every_queue: every_job_survives_killed_workers);
async fn every_job_survives_killed_workers(transport: Transport) {
    let trial = Trial::start(transport).await;
    trial.dispatch(0..trial.total).await;
    let progress = trial.finish().await;
    figures!("{progress}");
}

on!(every_queue: every_job_survives_killed_workers_and_broker_outages);
async fn every_job_survives_killed_workers_and_broker_outages(transport: Transport) {
    let mut trial = Trial::start(transport).await;
    let faults = match transport {
        Transport::Sqs => [Fault::Pause, Fault::Cut],
        _ => [Fault::Restart, Fault::Crash],
    };
    let (half, mut resent) = (trial.total / 2, 0);
    for (fault, first) in faults.into_iter().zip([0, half]) {
        // The outage finds jobs waiting, running and being dispatched.
        let late = first + half * 3 / 4;
        resent += trial.dispatch(first..late).await;
        trial.crew.completed(first + half / 10).await;
        let outage = async {
            trial.stage.inflict(fault).await;
            // Longer than a lease.
            tokio::time::sleep(Duration::from_secs(5)).await;
            trial.stage.heal(fault).await;
        };
        resent += tokio::join!(outage, trial.dispatch(late..first + half)).1;
    }
    let progress = trial.finish().await;
    figures!("{progress}; {faults:?}, with {resent} dispatches repeated");
}
