//! Job queues. Each is a standard SQS queue, with a second one for its dead letters.

mod dead;
mod layout;
mod leases;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tidewire_core::{
    BatchError, Error, ErrorKind, async_trait,
    consumer::Inbox,
    driver::{
        DeadAction, DeadJob, Guarantees, NewJob, QueueDriver, Selection, Sending, Subscription,
    },
    name::QueueName,
};
use tokio::{sync::OnceCell, time::Instant};

use self::{dead::Scan, layout::Part, leases::Claims};
use crate::{
    batch::{self, Destination, Failures},
    config::Settings,
    connection::Connection,
    error::{Fault, invalid},
    resource::Resource,
    sqs::{self, Queue},
    subscription::Polling,
};

/// What a job queue on SQS promises with default settings.
const QUEUE_GUARANTEES: Guarantees = Guarantees {
    resends: true,
    max_message_size: sqs::MAX_SIZE - layout::ATTRIBUTES,
    max_delay: Duration::from_mins(15),
    ..Guarantees::QUEUE
};

#[derive(Debug)]
pub(crate) struct Jobs {
    connection: Arc<Connection>,
    base: Resource,
    settings: Settings,
    /// The queues that have been dispatched to.
    known: Mutex<HashMap<QueueName, Arc<OnceCell<Queue>>>>,
    /// A scan hides the dead letters that it has seen, so two at once would each miss some.
    scanning: Arc<tokio::sync::Mutex<()>>,
}

impl Jobs {
    pub(crate) fn new(connection: Arc<Connection>, base: Resource, settings: Settings) -> Self {
        Self { connection, base, settings, known: Mutex::default(), scanning: Arc::default() }
    }

    fn locate(&self, queue: &QueueName, part: Part) -> Resource {
        layout::locate(&self.base, &self.settings.prefix, queue, part)
    }

    async fn open(&self, queue: &QueueName, part: Part) -> Result<Queue, Error> {
        Queue::open(&self.connection, self.locate(queue, part), &self.settings).await
    }

    async fn store(
        &self,
        name: &QueueName,
        jobs: Vec<(usize, &NewJob)>,
        deadline: Instant,
    ) -> Failures {
        let cell = self.known.lock().entry(name.clone()).or_default().clone();
        let opening = cell.get_or_try_init(|| self.open(name, Part::Jobs));
        let opened = tokio::time::timeout_at(deadline, opening).await;
        let late = |_| Err(Fault::Late.during(format!("cannot open the job queue `{name}`")));
        let queue = match opened.unwrap_or_else(late) {
            Ok(queue) => queue,
            Err(error) => return jobs.iter().map(|(at, _)| (*at, error.clone())).collect(),
        };
        // The queue's own limit may be lower than the declared one.
        let max_message_size = queue.max_size().saturating_sub(layout::ATTRIBUTES);
        let limits = Guarantees { max_message_size, ..QUEUE_GUARANTEES };
        let (mut entries, mut failures) = (Vec::new(), Failures::new());
        for (position, job) in jobs {
            match limits.check_size(job.body.len()) {
                Ok(()) => entries.push((position, layout::job(&job.body, job.delay))),
                Err(error) => failures.push((position, error)),
            }
        }
        failures.extend(batch::store(queue, entries, deadline).await);
        if failures.iter().any(|(_, error)| error.kind() == ErrorKind::NotFound) {
            self.known.lock().remove(name);
        }
        failures
    }

    async fn scan(&self, queue: &QueueName) -> Result<Scan, Error> {
        let turn = self.scanning.clone().lock_owned().await;
        Scan::new(self.open(queue, Part::Dead).await?, turn)
    }
}

#[async_trait]
impl QueueDriver for Jobs {
    fn system(&self) -> &'static str {
        "aws_sqs"
    }

    fn guarantees(&self) -> Guarantees {
        let max_message_size = self.settings.size_limit(QUEUE_GUARANTEES.max_message_size);
        Guarantees { max_message_size, ..QUEUE_GUARANTEES }
    }

    fn sending(&self) -> Sending {
        batch::SIDE_BY_SIDE
    }

    async fn enqueue(&self, batch: &[NewJob], deadline: Instant) -> Result<(), BatchError> {
        let mut by_queue: HashMap<_, Vec<_>> = HashMap::new();
        for (position, job) in batch.iter().enumerate() {
            by_queue.entry(&job.queue).or_default().push((position, job));
        }
        let stores = by_queue.into_iter().map(|(queue, jobs)| self.store(queue, jobs, deadline));
        BatchError::check(batch::concurrently(stores.collect()).await)
    }

    async fn subscribe(
        &self,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        let jobs = Arc::new(self.open(queue, Part::Jobs).await?);
        let dead = self.open(queue, Part::Dead).await?;
        if dead.max_size() < jobs.max_size() {
            return Err(invalid(format!(
                "the SQS queue {} could not take every dead letter of {}; raise its \
                 MaximumMessageSize to {}",
                dead.resource,
                jobs.resource,
                jobs.max_size()
            )));
        }
        let claims = Claims::new(queue.clone().into(), jobs.clone(), dead, self.settings.lease);
        Ok(Polling::start(jobs, Arc::new(claims), inbox, &self.settings, true))
    }

    async fn dead_letters(&self, queue: &QueueName, limit: usize) -> Result<Vec<DeadJob>, Error> {
        self.scan(queue).await?.list(limit).await
    }

    async fn take_dead(
        &self,
        queue: &QueueName,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error> {
        let requeue_to = match action {
            DeadAction::Requeue => Some(self.open(queue, Part::Jobs).await?),
            DeadAction::Discard => None,
        };
        self.scan(queue).await?.take(which.clone(), requeue_to).await
    }

    async fn ping(&self) -> Result<(), Error> {
        let default = self.locate(&QueueName::DEFAULT, Part::Jobs);
        match Queue::locate(&self.connection, &default).await {
            // The application may use other queues only. These answers prove the credentials too.
            Ok(_) | Err(Fault::Missing(_) | Fault::Denied(_)) => Ok(()),
            Err(fault) => Err(fault.during("cannot reach SQS")),
        }
    }

    async fn close(&self) -> Result<(), Error> {
        self.connection.close();
        Ok(())
    }
}
