//! The jobs that a worker's connection holds. The connection is the lease: the broker takes them
//! back when it ends, and not before.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use lapin::{Channel, message::Delivery, options::BasicAckOptions};
use parking_lot::Mutex;
use tidewire_core::{
    BatchError, Bytes, Error, ErrorKind, Message, async_trait,
    consumer::Leased,
    driver::{Lease, LeaseId, LeaseTerms, Leases, Settlement},
    name::QueueName,
};
use tokio::{
    sync::{RwLock, RwLockWriteGuard},
    time::{Instant, sleep_until},
};

use super::{
    layout::Place,
    store::{self, Entry, STORE_TIMEOUT, Store},
};
use crate::connection::Session;

/// A channel holds back a burst of acknowledgements until the queue has caught up, and forgets
/// them if it closes first. Nothing tells when that is over, so closing waits this long.
const BURST_GRACE: Duration = Duration::from_millis(250);
const BURST: usize = 8;

pub(super) struct Held {
    pub(super) channel: Channel,
    session: Arc<Session>,
    store: Arc<Store>,
    queue: QueueName,
    lease: Duration,
    state: Mutex<State>,
    acknowledging: RwLock<()>,
    finished: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// By delivery tag: the body and its `abandoned` count, or `None` for a job that is still to be
    /// read from another consumer of the channel.
    open: BTreeMap<u64, Option<(Bytes, u32)>>,
    highest: u64,
    stopped: bool,
    last_burst: Option<Instant>,
}

impl Held {
    pub(super) fn new(
        session: Arc<Session>,
        channel: Channel,
        store: Arc<Store>,
        queue: QueueName,
        lease: Duration,
    ) -> Self {
        let (state, acknowledging, finished) = Default::default();
        Self { channel, session, store, queue, lease, state, acknowledging, finished }
    }

    pub(super) fn open(&self, delivery: Delivery) -> Leased {
        let (tag, abandoned) = (delivery.delivery_tag, store::abandoned(&delivery));
        let body = Bytes::from(delivery.data);
        let mut state = self.state.lock();
        let skipped = state.highest + 1..tag;
        state.open.extend(skipped.map(|tag| (tag, None)));
        state.open.insert(tag, Some((body.clone(), abandoned)));
        state.highest = state.highest.max(tag);
        Leased {
            lease: Lease { abandoned, ..Lease::new(LeaseId(tag)) },
            message: Ok(Message::new(self.queue.clone().into(), body)),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().open.len()
    }

    /// How many jobs were settled since the last call.
    pub(super) fn take_finished(&self) -> usize {
        self.finished.swap(0, Relaxed)
    }

    /// Holds back acknowledgements, and with them the broker's next deliveries.
    pub(super) async fn freeze(&self) -> RwLockWriteGuard<'_, ()> {
        self.acknowledging.write().await
    }

    /// Notes that no more jobs will come, so that the connection ends with the last lease.
    pub(super) async fn stop(&self) {
        self.state.lock().stopped = true;
        self.close_if_done().await;
    }

    pub(super) fn is_done(&self) -> bool {
        let state = self.state.lock();
        state.stopped && state.open.is_empty()
    }

    async fn close_if_done(&self) {
        if !self.is_done() {
            return;
        }
        let last_burst = self.state.lock().last_burst;
        if let Some(at) = last_burst {
            sleep_until(at + BURST_GRACE).await;
        }
        self.session.close().await;
    }

    /// Stores each replacement, and then acknowledges every job that is not waiting for one.
    async fn replace(&self, ends: Vec<(LeaseId, Option<Entry<'_>>)>) -> Result<(), BatchError> {
        let (mut tags, mut positions, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (LeaseId(tag), replacement)) in ends.into_iter().enumerate() {
            let held = self.state.lock().open.contains_key(&tag);
            tags.push(held.then_some(tag));
            if let Some(entry) = replacement.filter(|_| held) {
                positions.push(position);
                entries.push(entry);
            }
        }
        let mut failures = Vec::new();
        if !entries.is_empty()
            && let Err(failed) = self.store.put(&entries, Instant::now() + STORE_TIMEOUT).await
        {
            for (index, error) in failed {
                tags[positions[index]] = None;
                failures.push((positions[index], error));
            }
        }
        if self.acknowledge(tags.iter().flatten().copied().collect()).await.is_err() {
            let unacknowledged = tags.iter().enumerate().filter(|(_, tag)| tag.is_some());
            failures.extend(unacknowledged.map(|(position, _)| (position, lapsed())));
        }
        self.close_if_done().await;
        BatchError::check(failures)
    }

    /// Each acknowledgement is an entry in the queue's log, so one covers as many tags as it can.
    async fn acknowledge(&self, mut tags: Vec<u64>) -> lapin::Result<()> {
        let _unfrozen = self.acknowledging.read().await;
        let mut last = None;
        {
            // Frames are queued under the lock: a tag that was covered already closes the channel.
            let mut state = self.state.lock();
            tags.retain(|tag| state.open.remove(tag).is_some());
            let oldest_open = state.open.first_key_value().map_or(u64::MAX, |(tag, _)| *tag);
            let through = tags.iter().copied().filter(|tag| *tag < oldest_open).max();
            tags.retain(|tag| *tag > oldest_open);
            let recent = state.last_burst.is_some_and(|at| at.elapsed() < BURST_GRACE);
            if tags.len() >= BURST || (recent && !tags.is_empty()) {
                state.last_burst = Some(Instant::now());
            }
            let single = tags.iter().map(|tag| (*tag, false));
            for (tag, multiple) in through.map(|tag| (tag, true)).into_iter().chain(single) {
                let mut write = Box::pin(self.channel.basic_ack(tag, BasicAckOptions { multiple }));
                last = write.as_mut().now_or_never().transpose()?.is_none().then_some(write);
            }
        }
        match last {
            Some(write) => write.await,
            None => Ok(()),
        }
    }
}

fn lapsed() -> Error {
    Error::new(
        ErrorKind::NotFound,
        "the lease ended with its connection, so the job will run again",
    )
}

#[async_trait]
impl Leases for Held {
    fn terms(&self) -> LeaseTerms {
        LeaseTerms::new(self.lease)
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        if !self.channel.status().connected() {
            let state = self.state.lock();
            let held =
                batch.iter().enumerate().filter(|(_, (id, _))| state.open.contains_key(&id.0));
            return BatchError::check(held.map(|(position, _)| (position, lapsed())));
        }
        self.finished.fetch_add(batch.len(), Relaxed);
        let mut ends = Vec::with_capacity(batch.len());
        for (id, settlement) in batch {
            let replacement = match settlement {
                Settlement::Complete => None,
                Settlement::Retry { body, delay } => {
                    Some(Entry::new(&self.queue, Place::after(*delay), body))
                }
                Settlement::Bury(job) => Some(Entry::dead(&self.queue, job)),
                Settlement::Leave => {
                    let error =
                        Error::new(ErrorKind::Unsupported, "a job cannot be left unsettled");
                    return Err(BatchError::all(batch.len(), error));
                }
            };
            ends.push((*id, replacement));
        }
        self.replace(ends).await
    }

    async fn renew(&self, _: &[LeaseId]) -> Result<(), BatchError> {
        Ok(())
    }

    // Handing a job back with a negative acknowledgement would raise its delivery count.
    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        if !self.channel.status().connected() {
            return Ok(());
        }
        let jobs: Vec<_> = {
            let state = self.state.lock();
            batch.iter().map(|id| state.open.get(&id.0).cloned().flatten()).collect()
        };
        let copies = jobs.iter().map(|job| {
            job.as_ref().map(|(body, abandoned)| Entry::released(&self.queue, body, *abandoned))
        });
        self.replace(batch.iter().copied().zip(copies).collect()).await
    }
}
