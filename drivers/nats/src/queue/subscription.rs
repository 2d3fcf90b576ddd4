use std::sync::{Arc, atomic::AtomicBool};

use futures_util::future::try_join;
use tidewire_core::{
    Error, Message, Name, async_trait,
    consumer::{Inbox, Leased},
    driver::{Lease, Leases, Ledger, Subscription},
    name::QueueName,
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::{
    JetStream,
    consumer::Consumer,
    delays,
    leases::{Held, Receipt},
    pull::{Delivery, Puller},
    stream::Stage,
};
use crate::connection::Connection;

/// A worker's intake, on a connection of its own.
pub(super) struct Working {
    connection: Arc<Connection>,
    held: Arc<Held>,
    stopping: CancellationToken,
    tasks: TaskTracker,
    _aborts: [AbortOnDropHandle<()>; 2],
}

impl Working {
    pub(super) async fn start(
        driver: &JetStream,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Self, Error> {
        let JetStream { endpoint, streams, lease, .. } = driver;
        let connection = Arc::new(endpoint.dedicated(inbox.clone()).await?);
        let stopping = CancellationToken::new();
        let puller = async |stage, label| {
            let subject = streams.subject(queue, stage);
            let consumer = Consumer::ensure(&connection, streams, &subject, *lease).await?;
            Puller::new(connection.clone(), consumer, label, stopping.clone()).await
        };
        let both = async {
            // Not left to the first burial: a cluster that has lost a server may have no place for it.
            streams.ensure(&connection, &streams.subject(queue, Stage::Dead)).await?;
            try_join(puller(Stage::Ready, "ready"), puller(Stage::Delayed, "delayed")).await
        };
        // A denial ends the connection, and is the better explanation of the calls that it cut short.
        let (ready, delayed) =
            both.await.map_err(|error| connection.state.cause().unwrap_or(error))?;
        let held = Arc::new(Held {
            endpoint: endpoint.clone(),
            streams: streams.clone(),
            queue: queue.clone(),
            consumer: ready.consumer.clone(),
            ledger: Ledger::default(),
        });
        let tasks = TaskTracker::new();
        let ready_subject = streams.subject(queue, Stage::Ready);
        let promoting = delays::promote(delayed, streams.clone(), ready_subject, inbox.clone());
        let _aborts = [
            spawn(&tasks, &connection, promoting),
            spawn(&tasks, &connection, fetch(ready, held.clone(), inbox)),
        ];
        tasks.close();
        Ok(Self { connection, held, stopping, tasks, _aborts })
    }
}

/// Runs `work`, whose failure ends the subscription.
fn spawn(
    tasks: &TaskTracker,
    connection: &Connection,
    work: impl Future<Output = Result<(), Error>> + Send + 'static,
) -> AbortOnDropHandle<()> {
    let state = connection.state.clone();
    AbortOnDropHandle::new(tasks.spawn(async move {
        if let Err(error) = work.await {
            state.end(error);
        }
    }))
}

async fn fetch(mut ready: Puller, held: Arc<Held>, inbox: Arc<dyn Inbox>) -> Result<(), Error> {
    let name = Name::from(held.queue.clone());
    while let Some(deliveries) = ready.next(|| inbox.demand()).await? {
        let lease = |Delivery { ack, count, body, .. }| {
            let message = Ok(Message::new(name.clone(), body.clone()));
            let id =
                held.ledger.open(Arc::new(Receipt { ack, body, replaced: AtomicBool::new(false) }));
            Leased {
                lease: Lease { abandoned: count.saturating_sub(1), ..Lease::new(id) },
                message,
            }
        };
        inbox.lease(deliveries.into_iter().map(lease).collect());
    }
    Ok(())
}

#[async_trait]
impl Subscription for Working {
    async fn ping(&self) -> Result<(), Error> {
        self.connection.echo().await
    }

    async fn stop(&self) -> Result<(), Error> {
        self.stopping.cancel();
        self.tasks.wait().await;
        Ok(())
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(&*self.held)
    }
}
