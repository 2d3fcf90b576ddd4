//! A worked example: an in-process broadcast driver that retains and redelivers, written on
//! `tidewire-core` alone. Its consumers compete for one queue, as they do on SQS.
//!
//! It stores, hands out and takes back. When to fetch, renew, settle and release is not its business.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tidewire_core::{
    BatchError, Error, ErrorKind, Message, async_trait,
    consumer::{Inbox, Leased},
    driver::{
        Driver, Guarantees, Interest, Lease, LeaseId, LeaseTerms, Leases, Retention, Sending,
        Settlement, Subscription,
    },
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// The most messages that are kept.
const CAPACITY: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Mailbox(Arc<Store>);

#[derive(Debug)]
struct Store {
    lease: Duration,
    messages: Mutex<Messages>,
    arrived: Notify,
    closed: CancellationToken,
}

#[derive(Debug, Default)]
struct Messages {
    waiting: VecDeque<Message>,
    /// Each with the end of its lease. Every delivery has a new id, so a stale holder finds nothing.
    leased: BTreeMap<LeaseId, (Message, Instant)>,
    deliveries: u64,
}

impl Mailbox {
    pub(crate) fn new(lease: Duration) -> Self {
        let (messages, arrived, closed) = Default::default();
        Self(Arc::new(Store { lease, messages, arrived, closed }))
    }
}

#[async_trait]
impl Driver for Mailbox {
    fn guarantees(&self) -> Guarantees {
        Guarantees { retention: Retention::Process, max_delay: Duration::ZERO, ..Guarantees::QUEUE }
    }

    fn sending(&self) -> Sending {
        Sending::Direct
    }

    async fn publish(&self, batch: &[Message], _: Instant) -> Result<(), BatchError> {
        self.0.check_open().map_err(|error| BatchError::all(batch.len(), error))?;
        let mut messages = self.0.messages.lock();
        let room = CAPACITY - messages.waiting.len() - messages.leased.len();
        messages.waiting.extend(batch.iter().take(room).cloned());
        self.0.arrived.notify_waiters();
        let full = |position| (position, Error::new(ErrorKind::Full, "the mailbox is full"));
        BatchError::check((room..batch.len()).map(full))
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.0.check_open()?;
        let (fetching, switch) = watch::channel(!interest.is_empty());
        let store = self.0.clone();
        let task = tokio::spawn(async move {
            store.closed.run_until_cancelled(store.feed(&*inbox, switch)).await;
            inbox.lost(Error::closed());
        });
        Ok(Box::new(Reader {
            store: self.0.clone(),
            fetching,
            _task: AbortOnDropHandle::new(task),
        }))
    }

    async fn ping(&self) -> Result<(), Error> {
        self.0.check_open()
    }

    async fn close(&self) -> Result<(), Error> {
        self.0.closed.cancel();
        Ok(())
    }
}

impl Store {
    fn check_open(&self) -> Result<(), Error> {
        if self.closed.is_cancelled() { Err(Error::closed()) } else { Ok(()) }
    }

    /// Leases messages into `inbox` as it asks for them, whenever `switch` is on.
    async fn feed(&self, inbox: &dyn Inbox, mut switch: watch::Receiver<bool>) {
        loop {
            let wanted = inbox.demand().await;
            // Made before looking, so that an arrival in between is not missed.
            let arrived = self.arrived.notified();
            let next_expiry = {
                // Holding this keeps `stop` from returning before the messages are in the inbox.
                let Ok(_on) = switch.wait_for(|on| *on).await else { return };
                let (leased, next_expiry) = self.take(wanted);
                if !leased.is_empty() {
                    inbox.lease(leased);
                    continue;
                }
                next_expiry
            };
            let _ = timeout_at(next_expiry, arrived).await;
        }
    }

    /// Leases up to `wanted` messages, and says when the next lease could run out.
    fn take(&self, wanted: usize) -> (Vec<Leased>, Instant) {
        let (now, mut messages) = (Instant::now(), self.messages.lock());
        let Messages { waiting, leased, deliveries } = &mut *messages;
        let expired = leased.extract_if(.., |_, (_, until)| *until <= now);
        waiting.extend(expired.map(|(_, (message, _))| message));

        let mut taken = Vec::new();
        for message in waiting.drain(..wanted.min(waiting.len())) {
            *deliveries += 1;
            let id = LeaseId(*deliveries);
            leased.insert(id, (message.clone(), now + self.lease));
            taken.push(Leased { lease: Lease::new(id), message: Ok(message) });
        }
        (taken, leased.values().map(|(_, until)| *until).min().unwrap_or(now + self.lease))
    }
}

/// One consumer's subscription. It takes every name, and the consumer does the routing.
struct Reader {
    store: Arc<Store>,
    fetching: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

#[async_trait]
impl Subscription for Reader {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        self.fetching.send_replace(!interest.is_empty());
        Ok(())
    }

    async fn stop(&self) -> Result<(), Error> {
        self.update(&[]).await
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(self)
    }
}

#[async_trait]
impl Leases for Reader {
    fn terms(&self) -> LeaseTerms {
        LeaseTerms::new(self.store.lease)
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        let mut messages = self.store.messages.lock();
        // One that is left comes again when its lease runs out.
        for (id, _) in batch.iter().filter(|(_, outcome)| *outcome == Settlement::Complete) {
            messages.leased.remove(id);
        }
        Ok(())
    }

    async fn renew(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        let mut messages = self.store.messages.lock();
        for id in batch {
            if let Some((_, until)) = messages.leased.get_mut(id) {
                *until = Instant::now() + self.store.lease;
            }
        }
        Ok(())
    }

    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        let Messages { waiting, leased, .. } = &mut *self.store.messages.lock();
        for (message, _) in batch.iter().rev().filter_map(|id| leased.remove(id)) {
            waiting.push_front(message);
        }
        self.store.arrived.notify_waiters();
        Ok(())
    }
}
