use std::{collections::HashMap, sync::Arc};

use async_nats::{Subject, Subscriber};
use futures_util::{FutureExt, StreamExt};
use parking_lot::{Mutex, RwLock};
use tidewire_core::{
    Error, Message, Name, async_trait,
    consumer::{Inbox, Notice},
    driver::{Interest, Prefix, Subscription, SubscriptionId, Subscriptions},
};
use tokio::task::{coop::unconstrained, yield_now};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    connection::{Connection, SUBSCRIPTION_CAPACITY},
    error, wire,
};

/// The most messages in one offer to the inbox.
const BATCH: usize = 256;

/// A consumer's connection, with a reader for each subject.
pub(crate) struct Listening {
    connection: Connection,
    routing: Arc<Routing>,
    /// Dropping a guard unsubscribes. Its readers first pass on what they have.
    live: Mutex<HashMap<SubscriptionId, DropGuard>>,
    readers: TaskTracker,
}

struct Routing {
    prefix: Prefix,
    subscriptions: RwLock<Subscriptions>,
    inbox: Arc<dyn Inbox>,
}

impl Listening {
    pub(crate) fn new(connection: Connection, prefix: Prefix, inbox: Arc<dyn Inbox>) -> Self {
        let routing = Arc::new(Routing { prefix, subscriptions: RwLock::default(), inbox });
        Self { connection, routing, live: Mutex::default(), readers: TaskTracker::new() }
    }
}

#[async_trait]
impl Subscription for Listening {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        let mut barrier = self.connection.barrier().await?;
        let changes = self.routing.subscriptions.write().update(interest);
        for (id, filter) in changes.subscribe {
            let ending = CancellationToken::new();
            self.live.lock().insert(id, ending.clone().drop_guard());
            for subject in wire::subjects(&self.routing.prefix, &filter) {
                let subscribed = self.connection.client.subscribe(subject).await;
                let subscriber = subscribed.map_err(|_| error::lost())?;
                let reader = Reader { id, routing: self.routing.clone(), last: None };
                self.readers.spawn(reader.run(subscriber, ending.clone()));
            }
        }
        for (id, _) in changes.unsubscribe {
            self.live.lock().remove(&id);
        }
        barrier.pass().await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.connection.echo().await
    }

    async fn stop(&self) -> Result<(), Error> {
        // The client discards what arrives after it has unsubscribed, so the round trip comes first.
        let caught_up = self.connection.echo().await;
        self.live.lock().clear();
        self.readers.close();
        self.readers.wait().await;
        caught_up
    }
}

/// Moves one subject's messages from the client to the inbox.
struct Reader {
    id: SubscriptionId,
    routing: Arc<Routing>,
    /// The latest subject and its name, since messages tend to come in runs.
    last: Option<(Subject, Name)>,
}

impl Reader {
    async fn run(mut self, mut subscriber: Subscriber, ending: CancellationToken) {
        let mut batch = Vec::new();
        while let Some(Some(first)) = ending.run_until_cancelled(subscriber.next()).await {
            if self.catch_up(first, &mut subscriber, &mut batch) > 1 {
                yield_now().await;
            }
        }
        subscriber.unsubscribe().await.ok();
        while let Some(first) = subscriber.next().await {
            self.catch_up(first, &mut subscriber, &mut batch);
        }
    }

    /// Takes all that the client holds, and says how many batches that made. In one turn the client
    /// reads far more messages than Tokio's budget would let this task take, and they would pile up
    /// where only their number is limited.
    fn catch_up(
        &mut self,
        first: async_nats::Message,
        subscriber: &mut Subscriber,
        batch: &mut Vec<Message>,
    ) -> usize {
        let waiting = std::iter::from_fn(|| unconstrained(subscriber.next()).now_or_never()?);
        let mut received =
            [first].into_iter().chain(waiting).take(SUBSCRIPTION_CAPACITY).peekable();
        let mut batches = 0;
        while received.peek().is_some() {
            batches += 1;
            // Who owns a name can change between two batches.
            self.last = None;
            for message in received.by_ref().take(BATCH) {
                match self.read(message) {
                    Ok(message) => batch.extend(message),
                    Err(error) => self.routing.inbox.report(Notice::Malformed(error)),
                }
            }
            if !batch.is_empty() {
                self.routing.inbox.offer(batch);
                batch.clear();
            }
        }
        batches
    }

    /// The message, unless it is plumbing or a copy that another subscription also brings.
    fn read(&mut self, received: async_nats::Message) -> Result<Option<Message>, Error> {
        let name = match &self.last {
            Some((subject, name)) if *subject == received.subject => name.clone(),
            _ => {
                let Routing { prefix, subscriptions, .. } = &*self.routing;
                let is_ours = |name: &Name| {
                    subscriptions.read().owner(name).is_some_and(|(id, _)| id == self.id)
                };
                let Some(name) = wire::name(prefix, &received.subject)?.filter(is_ours) else {
                    return Ok(None);
                };
                self.last = Some((received.subject.clone(), name.clone()));
                name
            }
        };
        wire::read(name, received).map(Some)
    }
}
