use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::DeadJob;
use crate::BatchError;

/// The holds that one subscription has on delivered messages.
///
/// Each method reports failures by position. An entry that fails retryably is tried again until its
/// lease would have run out, so keep what that needs. An id that the driver no longer holds is no
/// error. Calls may overlap, and may be dropped when they overrun.
#[async_trait]
pub trait Leases: Send + Sync {
    /// How long leases last and how settlements are best batched. It does not change.
    fn terms(&self) -> LeaseTerms;

    /// Ends these leases with their outcomes. The delivered copy may go only once whatever replaces
    /// it is stored.
    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError>;

    /// Restarts these leases. It must not take back one that has passed to another subscriber.
    async fn renew(&self, batch: &[LeaseId]) -> Result<(), BatchError>;

    /// Hands these back at once, unhandled. On a job queue, this must not add to
    /// [`Lease::abandoned`]; storing the body afresh is one way to ensure that.
    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError>;
}

/// Tells one delivery from the others of its subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LeaseId(pub u64);

/// The hold on one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// What [`Leases`] knows it by.
    pub id: LeaseId,
    /// On a job queue, how many earlier deliveries of this stored copy were neither settled nor
    /// released. This is how a job that kills its workers is found.
    pub abandoned: u32,
    /// Whether it belongs to an ordered group: its key, or else its name. A group runs in order,
    /// and after one that is left for redelivery, those waiting behind it are released.
    pub grouped: bool,
}

impl Lease {
    /// A first delivery that belongs to no group.
    pub const fn new(id: LeaseId) -> Self {
        Self { id, abandoned: 0, grouped: false }
    }
}

/// The answer of [`Leases::terms`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseTerms {
    /// How long a lease lasts from its delivery or renewal. Renewal starts at about a third of it.
    pub duration: Duration,
    /// Settlements wait until this many are ready, or until `linger` has passed.
    pub batch: usize,
    /// How long a settlement may wait for others. Zero sends whatever is ready at once.
    pub linger: Duration,
}

impl LeaseTerms {
    /// Leases of this length, whose settlements never wait.
    pub const fn new(duration: Duration) -> Self {
        Self { duration, batch: 1, linger: Duration::ZERO }
    }
}

/// How a lease ends. Broadcast uses the first two, and job queues all but `Leave`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// Delete it.
    Complete,
    /// Stop holding it, so that the broker delivers it again in its own time.
    Leave,
    /// Replace it with a new job on the same queue, whose `abandoned` count starts at zero.
    Retry {
        /// What to store.
        body: Bytes,
        /// As [`NewJob::delay`](super::NewJob::delay), and within the driver's limit.
        delay: Duration,
    },
    /// Replace it with this dead letter.
    Bury(DeadJob),
}

/// What a driver must remember about each open lease, such as a receipt handle.
#[derive(Debug)]
pub struct Ledger<T>(Mutex<(u64, HashMap<LeaseId, T>)>);

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Ledger<T> {
    /// Opens a lease under a new id.
    pub fn open(&self, receipt: T) -> LeaseId {
        let (last, open) = &mut *self.0.lock();
        *last += 1;
        open.insert(LeaseId(*last), receipt);
        LeaseId(*last)
    }

    /// The receipts of those `ids` that are open, each with its position in `ids`.
    pub fn find(&self, ids: impl IntoIterator<Item = LeaseId>) -> Vec<(usize, T)>
    where
        T: Clone,
    {
        let (_, open) = &*self.0.lock();
        let found = |(position, id)| Some((position, open.get(&id)?.clone()));
        ids.into_iter().enumerate().filter_map(found).collect()
    }

    /// Forgets one lease.
    pub fn take(&self, id: LeaseId) -> Option<T> {
        self.0.lock().1.remove(&id)
    }

    /// Forgets the leases of a batch, except those that `outcome` says will be tried again.
    pub fn close(&self, ids: impl IntoIterator<Item = LeaseId>, outcome: &Result<(), BatchError>) {
        let (_, open) = &mut *self.0.lock();
        for (position, id) in ids.into_iter().enumerate() {
            let error = outcome.as_ref().err().and_then(|failed| failed.get(position));
            if !error.is_some_and(crate::Error::is_retryable) {
                open.remove(&id);
            }
        }
    }
}
