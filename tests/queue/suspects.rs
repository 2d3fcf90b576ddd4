//! Jobs that were there when workers died, on a broker that the test plays.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tidewire::{
    BatchError, Error, Message, Name,
    queue::{Job, Worker},
};
use tidewire_core::{
    consumer::{Inbox, Leased},
    driver::{
        DeadAction, DeadJob, Guarantees, Lease, LeaseId, LeaseTerms, Leases, Ledger, NewJob,
        QueueDriver, Selection, Settlement, Subscription,
        envelope::{JobState, seal_job},
    },
    name::QueueName,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

const WORK: Job<u32> = Job::new("work");

/// Takes a second to settle.
#[derive(Clone, Debug, Default)]
struct Broker {
    ledger: Arc<Ledger<()>>,
    inbox: Arc<Mutex<Option<Arc<dyn Inbox>>>>,
    settled: Arc<Mutex<Vec<LeaseId>>>,
}

impl Broker {
    fn inbox(&self) -> Arc<dyn Inbox> {
        self.inbox.lock().clone().expect("the worker has subscribed")
    }

    fn lease_a_suspect(&self) -> LeaseId {
        self.lease_after(3)
    }

    fn lease_after(&self, deaths: u32) -> LeaseId {
        let job = Message::new(Name::from_static("work"), "1");
        let stored = Message::new(QueueName::DEFAULT.into(), seal_job(&job, JobState::default()));
        let lease = Lease { abandoned: deaths, ..Lease::new(self.ledger.open(())) };
        self.inbox().lease(vec![Leased { lease, message: Ok(stored) }]);
        lease.id
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspect_starts_only_once_those_just_behind_it_are_put_back() -> anyhow::Result<()> {
    let (broker, (started, mut starts)) = (Broker::default(), mpsc::unbounded_channel());
    let (worker, settled) = (Worker::new(Arc::new(broker.clone())), broker.settled.clone());
    worker.handle(&WORK, |_| async move { Ok(started.send(settled.lock().clone())?) })?;
    let _running = worker.start().await?;

    broker.lease_a_suspect();
    sleep(Duration::from_millis(20)).await;
    let straggler = broker.lease_a_suspect();
    assert_eq!(starts.recv().await, Some(vec![straggler]));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn jobs_are_fetched_no_faster_than_they_can_be_put_back() -> anyhow::Result<()> {
    let broker = Broker::default();
    let worker = Worker::builder(Arc::new(broker.clone())).concurrency(4).build();
    worker.handle(&WORK, |_| std::future::pending())?;
    let _running = worker.start().await?;

    let (inbox, mut fetched) = (broker.inbox(), 0);
    while fetched < 100 {
        for _ in 0..inbox.demand().await {
            broker.lease_a_suspect();
            fetched += 1;
        }
        let held = fetched - broker.settled.lock().len();
        assert!(held <= 9, "{held} jobs are held by a worker that runs four");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_job_still_runs_after_fifteen_deaths_and_not_after_sixteen() -> anyhow::Result<()> {
    let (broker, (started, mut starts)) = (Broker::default(), mpsc::unbounded_channel());
    let worker = Worker::new(Arc::new(broker.clone()));
    worker.handle(&WORK, |_| async move { Ok(started.send(())?) })?;
    let _running = worker.start().await?;

    for (deaths, runs) in [(15, true), (16, false)] {
        let lease = broker.lease_after(deaths);
        sleep(Duration::from_secs(5)).await;
        assert!(broker.settled.lock().contains(&lease));
        assert_eq!(starts.try_recv().is_ok(), runs, "after {deaths} deaths");
    }
    Ok(())
}

#[async_trait]
impl QueueDriver for Broker {
    fn guarantees(&self) -> Guarantees {
        Guarantees::QUEUE
    }

    async fn enqueue(&self, _: &[NewJob], _: Instant) -> Result<(), BatchError> {
        unreachable!("the test leases its jobs itself")
    }

    async fn subscribe(
        &self,
        _: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        *self.inbox.lock() = Some(inbox);
        Ok(Box::new(self.clone()))
    }

    async fn dead_letters(&self, _: &QueueName, _: usize) -> Result<Vec<DeadJob>, Error> {
        unreachable!("no job dies")
    }

    async fn take_dead(&self, _: &QueueName, _: &Selection, _: DeadAction) -> Result<usize, Error> {
        unreachable!("no job dies")
    }

    async fn ping(&self) -> Result<(), Error> {
        Ok(())
    }

    async fn close(&self) -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait]
impl Subscription for Broker {
    async fn ping(&self) -> Result<(), Error> {
        Ok(())
    }

    async fn stop(&self) -> Result<(), Error> {
        Ok(())
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(self)
    }
}

#[async_trait]
impl Leases for Broker {
    fn terms(&self) -> LeaseTerms {
        LeaseTerms::new(Duration::from_secs(30))
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        sleep(Duration::from_secs(1)).await;
        self.settled.lock().extend(batch.iter().map(|(id, _)| *id));
        Ok(())
    }

    async fn renew(&self, _: &[LeaseId]) -> Result<(), BatchError> {
        Ok(())
    }

    async fn release(&self, _: &[LeaseId]) -> Result<(), BatchError> {
        Ok(())
    }
}
