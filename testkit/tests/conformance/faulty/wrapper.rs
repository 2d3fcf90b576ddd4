//! A sound driver with one thing wrong.

use std::{sync::Arc, time::Duration};

use tidewire_core::{
    BatchError, Error, Filter, Message, async_trait,
    consumer::{Inbox, Leased, Notice, Room},
    driver::{
        DeadAction, DeadJob, Driver, Guarantees, Interest, LeaseId, LeaseTerms, Leases, NewJob,
        QueueDriver, Selection, Settlement, Subscription,
    },
    name::QueueName,
};
use tokio::time::{Instant, sleep};

/// Where a driver can go wrong. Start from [`SOUND`] with `..`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    pub(super) claims: fn(Guarantees) -> Guarantees,
    pub(super) publishes: fn(Vec<Message>) -> Vec<Message>,
    pub(super) enqueues: fn(NewJob) -> NewJob,
    pub(super) subscribes_to: fn(&Interest) -> Vec<Filter>,
    /// What reaches the inbox of an arrival, given the first interest and the inbox's room.
    pub(super) admits: fn(&Message, &Interest, Room) -> Vec<Message>,
    pub(super) fetches: fn(usize) -> usize,
    pub(super) leases: fn(Leased) -> Leased,
    pub(super) settles: fn(Settlement) -> Option<Settlement>,
    pub(super) lists: fn(Vec<DeadJob>) -> Vec<DeadJob>,
    pub(super) takes: fn(Selection, DeadAction) -> (Selection, DeadAction),
    pub(super) omits: Option<Duty>,
}

/// What a driver can leave undone, and still report success.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Duty {
    AwaitSubscription,
    Update,
    PushBack,
    Renew,
    Release,
    ReportLoss,
    Close,
}

pub(super) const SOUND: Fault = Fault {
    claims: |guarantees| guarantees,
    publishes: |batch| batch,
    enqueues: |job| job,
    subscribes_to: <[Filter]>::to_vec,
    admits: |message, _, _| vec![message.clone()],
    fetches: |wanted| wanted,
    leases: |leased| leased,
    settles: Some,
    lists: |dead| dead,
    takes: |which, action| (which, action),
    omits: None,
};

/// A driver, subscription or inbox with a fault.
#[derive(Debug)]
pub(super) struct Faulty<T>(pub(super) T, pub(super) Fault);

impl<T> Faulty<T> {
    async fn unless_omitted<E>(
        &self,
        duty: Duty,
        call: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        if self.1.omits == Some(duty) { Ok(()) } else { call.await }
    }
}

#[async_trait]
impl Driver for Faulty<Arc<dyn Driver>> {
    fn guarantees(&self) -> Guarantees {
        (self.1.claims)(self.0.guarantees())
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        self.0.publish(&(self.1.publishes)(batch.to_vec()), deadline).await
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        let inbox = Arc::new(Faulty((inbox, interest.to_vec()), self.1));
        let interest = (self.1.subscribes_to)(interest);
        let is_late = self.1.omits == Some(Duty::AwaitSubscription);
        let subscription: Arc<dyn Subscription> =
            self.0.subscribe(if is_late { &[] } else { &interest }, inbox).await?.into();
        if is_late {
            let subscription = subscription.clone();
            tokio::spawn(async move {
                sleep(Duration::from_millis(1)).await;
                subscription.update(&interest).await
            });
        }
        Ok(Box::new(Faulty(subscription, self.1)))
    }

    async fn ping(&self) -> Result<(), Error> {
        self.0.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.unless_omitted(Duty::Close, self.0.close()).await
    }
}

#[async_trait]
impl QueueDriver for Faulty<Arc<dyn QueueDriver>> {
    fn guarantees(&self) -> Guarantees {
        (self.1.claims)(self.0.guarantees())
    }

    async fn enqueue(&self, batch: &[NewJob], deadline: Instant) -> Result<(), BatchError> {
        self.0.enqueue(&Vec::from_iter(batch.iter().cloned().map(self.1.enqueues)), deadline).await
    }

    async fn subscribe(
        &self,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        let inbox = Arc::new(Faulty((inbox, Vec::new()), self.1));
        Ok(Box::new(Faulty(Arc::from(self.0.subscribe(queue, inbox).await?), self.1)))
    }

    async fn dead_letters(&self, queue: &QueueName, limit: usize) -> Result<Vec<DeadJob>, Error> {
        self.0.dead_letters(queue, limit).await.map(self.1.lists)
    }

    async fn take_dead(
        &self,
        queue: &QueueName,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error> {
        let (which, action) = (self.1.takes)(which.clone(), action);
        self.0.take_dead(queue, &which, action).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.0.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.unless_omitted(Duty::Close, self.0.close()).await
    }
}

#[async_trait]
impl Subscription for Faulty<Arc<dyn Subscription>> {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        self.unless_omitted(Duty::Update, self.0.update(&(self.1.subscribes_to)(interest))).await
    }

    async fn stop(&self) -> Result<(), Error> {
        self.0.stop().await
    }

    fn leases(&self) -> Option<&dyn Leases> {
        self.0.leases().map(|_| self as _)
    }
}

impl Faulty<Arc<dyn Subscription>> {
    fn sound(&self) -> &dyn Leases {
        self.0.leases().expect("this is offered as `Leases` only if it has them")
    }
}

#[async_trait]
impl Leases for Faulty<Arc<dyn Subscription>> {
    fn terms(&self) -> LeaseTerms {
        self.sound().terms()
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        let altered = |(id, settlement)| Some((id, (self.1.settles)(settlement)?));
        self.sound().settle(&Vec::from_iter(batch.iter().cloned().filter_map(altered))).await
    }

    async fn renew(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        self.unless_omitted(Duty::Renew, self.sound().renew(batch)).await
    }

    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        self.unless_omitted(Duty::Release, self.sound().release(batch)).await
    }
}

#[async_trait]
impl Inbox for Faulty<(Arc<dyn Inbox>, Vec<Filter>)> {
    fn offer(&self, messages: &[Message]) {
        self.0.0.offer(messages);
    }

    fn room(&self) -> Room {
        if self.1.omits == Some(Duty::PushBack) { Room::Free } else { self.0.0.room() }
    }

    async fn reserve(&self) {
        self.0.0.reserve().await;
    }

    fn admit(&self, messages: &[Message]) {
        let (inbox, interest) = &self.0;
        for message in messages {
            inbox.admit(&(self.1.admits)(message, interest, inbox.room()));
        }
    }

    async fn demand(&self) -> usize {
        (self.1.fetches)(self.0.0.demand().await)
    }

    fn lease(&self, deliveries: Vec<Leased>) {
        self.0.0.lease(deliveries.into_iter().map(self.1.leases).collect());
    }

    fn concurrency(&self) -> usize {
        self.0.0.concurrency()
    }

    fn report(&self, notice: Notice) {
        self.0.0.report(notice);
    }

    fn lost(&self, error: Error) {
        if self.1.omits != Some(Duty::ReportLoss) {
            self.0.0.lost(error);
        }
    }
}
