//! A wrapper that sees how a driver's leases end, and can cut it off as if its process had died.

use std::{
    future::pending,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tidewire_core::{
    BatchError, Error, Message, async_trait,
    consumer::Inbox,
    driver::{
        DeadAction, DeadJob, Driver, Guarantees, Interest, LeaseId, LeaseTerms, Leases, NewJob,
        QueueDriver, Selection, Sending, Settlement, Subscription,
    },
    name::QueueName,
};
use tokio::time::Instant;

use super::{Log, Setup, hoarder::Hoarder};

type Slot = Mutex<Option<Arc<dyn Subscription>>>;

/// Passes every call on to the driver inside, until it is killed.
pub(crate) struct Spy<D: ?Sized> {
    inner: Arc<D>,
    hoards: bool,
    /// `None` once killed.
    subscriptions: Mutex<Option<Vec<Weak<Slot>>>>,
    /// The leases that the driver has settled.
    pub(crate) settled: Log<LeaseId>,
    /// The leases that the driver was asked to renew.
    pub(crate) renewed: Log<LeaseId>,
}

impl<D: ?Sized> Spy<D> {
    pub(crate) fn new(inner: Arc<D>, setup: &Setup) -> Arc<Self> {
        Arc::new(Self {
            inner,
            hoards: setup.hoards,
            subscriptions: Mutex::new(Some(Vec::new())),
            settled: Log::new("settlements"),
            renewed: Log::new("renewals"),
        })
    }

    /// Drops the subscriptions with their leases open. Nothing is settled, renewed, released or
    /// subscribed to again.
    pub(crate) fn kill(&self) {
        let slots = self.subscriptions.lock().take().unwrap_or_default();
        for slot in slots.iter().filter_map(Weak::upgrade) {
            slot.lock().take();
        }
    }

    fn inbox(&self, inbox: Arc<dyn Inbox>) -> Arc<dyn Inbox> {
        if self.hoards { Arc::new(Hoarder::new(inbox)) } else { inbox }
    }

    async fn watch(
        &self,
        subscribe: impl Future<Output = Result<Box<dyn Subscription>, Error>>,
    ) -> Result<Box<dyn Subscription>, Error> {
        if self.subscriptions.lock().is_none() {
            return pending().await;
        }
        let inner: Arc<dyn Subscription> = subscribe.await?.into();
        let terms = inner.leases().map(Leases::terms);
        let slot = Arc::new(Slot::default());
        if let Some(slots) = &mut *self.subscriptions.lock() {
            *slot.lock() = Some(inner);
            slots.push(Arc::downgrade(&slot));
        }
        let (settled, renewed) = (self.settled.clone(), self.renewed.clone());
        Ok(Box::new(Watched { slot, terms, settled, renewed }))
    }
}

impl<D: ?Sized + std::fmt::Debug> std::fmt::Debug for Spy<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl Driver for Spy<dyn Driver> {
    fn guarantees(&self) -> Guarantees {
        self.inner.guarantees()
    }

    fn sending(&self) -> Sending {
        self.inner.sending()
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        self.inner.publish(batch, deadline).await
    }

    fn try_publish(&self, message: &Message) -> Option<Result<(), Error>> {
        self.inner.try_publish(message)
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.watch(self.inner.subscribe(interest, self.inbox(inbox))).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.inner.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.inner.close().await
    }
}

#[async_trait]
impl QueueDriver for Spy<dyn QueueDriver> {
    fn guarantees(&self) -> Guarantees {
        self.inner.guarantees()
    }

    fn sending(&self) -> Sending {
        self.inner.sending()
    }

    async fn enqueue(&self, batch: &[NewJob], deadline: Instant) -> Result<(), BatchError> {
        self.inner.enqueue(batch, deadline).await
    }

    async fn subscribe(
        &self,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.watch(self.inner.subscribe(queue, self.inbox(inbox))).await
    }

    async fn dead_letters(&self, queue: &QueueName, limit: usize) -> Result<Vec<DeadJob>, Error> {
        self.inner.dead_letters(queue, limit).await
    }

    async fn take_dead(
        &self,
        queue: &QueueName,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error> {
        self.inner.take_dead(queue, which, action).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.inner.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.inner.close().await
    }
}

struct Watched {
    slot: Arc<Slot>,
    terms: Option<LeaseTerms>,
    settled: Log<LeaseId>,
    renewed: Log<LeaseId>,
}

impl Watched {
    /// The driver's subscription. The dead make no calls, so once killed this never returns.
    async fn alive(&self) -> Arc<dyn Subscription> {
        let inner = self.slot.lock().clone();
        match inner {
            Some(inner) => inner,
            None => pending().await,
        }
    }
}

fn leases(subscription: &dyn Subscription) -> &dyn Leases {
    subscription.leases().expect("the subscription had leases at first, and has none now")
}

#[async_trait]
impl Subscription for Watched {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        self.alive().await.update(interest).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.alive().await.ping().await
    }

    async fn stop(&self) -> Result<(), Error> {
        self.alive().await.stop().await
    }

    fn leases(&self) -> Option<&dyn Leases> {
        self.terms.map(|_| self as _)
    }
}

#[async_trait]
impl Leases for Watched {
    fn terms(&self) -> LeaseTerms {
        self.terms.expect("this is offered as `Leases` only with terms")
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        let outcome = leases(&*self.alive().await).settle(batch).await;
        for (position, (id, _)) in batch.iter().enumerate() {
            if outcome.as_ref().err().and_then(|failed| failed.get(position)).is_none() {
                self.settled.push(*id);
            }
        }
        outcome
    }

    async fn renew(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        batch.iter().for_each(|id| self.renewed.push(*id));
        leases(&*self.alive().await).renew(batch).await
    }

    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        leases(&*self.alive().await).release(batch).await
    }
}
