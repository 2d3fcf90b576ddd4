//! Gathers concurrent callers into batches. A task exists only while there is something to send,
//! and no timer holds a batch back: callers gather while the batch before theirs is under way.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, OnceLock},
};

use futures_util::{StreamExt, future::select, stream::FuturesUnordered};
use parking_lot::Mutex;
use tidewire_core::{BatchError, Error, ErrorKind};
use tokio::{sync::Notify, task::yield_now, time::Instant};

use super::sender::{Sink, Wire};

pub(super) struct Gather<S: Sink> {
    wire: Arc<Wire<S>>,
    in_flight: usize,
    state: Mutex<State<S::Item>>,
    opened: Notify,
    gathered: Notify,
}

struct State<T> {
    waiting: VecDeque<Batch<T>>,
    flushing: bool,
    /// How long the next batch is expected to become.
    crowd: usize,
}

impl<T> State<T> {
    /// Whether the next batch is still open, and smaller than it is likely to become.
    fn expects_company(&self) -> bool {
        let gathered = self.waiting.front().map_or(0, |batch| batch.items.len());
        self.waiting.len() <= 1 && self.crowd > gathered.max(1)
    }
}

struct Batch<T> {
    /// `None` where the caller has gone away.
    items: Vec<Option<T>>,
    bytes: usize,
    opened: Instant,
    promise: Promise,
}

#[derive(Default)]
struct Verdict {
    result: OnceLock<Result<(), BatchError>>,
    known: Notify,
}

/// Answers a batch's callers when dropped, so that they hear even if the runtime ends or the driver
/// panics.
struct Promise {
    verdict: Arc<Verdict>,
    len: usize,
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.verdict.result.get_or_init(|| {
            let error = Error::new(ErrorKind::OutcomeUnknown, "the sending task ended early");
            Err(BatchError::all(self.len, error))
        });
        self.verdict.known.notify_waiters();
    }
}

/// One caller's place in a batch. Dropping it withdraws the item if it has not been sent.
pub(super) struct Place<'a, S: Sink> {
    gather: &'a Gather<S>,
    verdict: Arc<Verdict>,
    position: usize,
}

impl<S: Sink> Gather<S> {
    pub(super) fn new(wire: Arc<Wire<S>>, in_flight: usize) -> Arc<Self> {
        let state = Mutex::new(State { waiting: VecDeque::new(), flushing: false, crowd: 1 });
        Arc::new(Self { wire, in_flight, state, opened: Notify::new(), gathered: Notify::new() })
    }

    pub(super) fn join(self: &Arc<Self>, item: S::Item) -> Place<'_, S> {
        let now = Instant::now();
        let mut state = self.state.lock();
        // A batch has the deadline of its first entry, so it must not stay open for long.
        let has_room = |batch: &mut Batch<S::Item>| {
            !self.wire.limit.is_reached(batch.items.len(), batch.bytes)
                && now < batch.opened + self.wire.timeout / 32
        };
        let open = state.waiting.pop_back_if(has_room);
        let is_new = open.is_none();
        let mut batch = open.unwrap_or_else(|| Batch {
            items: Vec::with_capacity(state.crowd),
            bytes: 0,
            opened: now,
            promise: Promise { verdict: Arc::default(), len: 0 },
        });
        let place = Place {
            gather: self,
            verdict: batch.promise.verdict.clone(),
            position: batch.items.len(),
        };
        batch.bytes += S::size(&item);
        batch.items.push(Some(item));
        batch.promise.len += 1;
        let is_gathered = batch.items.len() == state.crowd && !is_new;
        state.waiting.push_back(batch);
        let was_flushing = std::mem::replace(&mut state.flushing, true);
        drop(state);
        if !was_flushing {
            tokio::spawn(Flusher { gather: self.clone(), finished: false }.run());
        } else if is_new && self.in_flight > 1 {
            self.opened.notify_one();
        } else if is_gathered {
            self.gathered.notify_waiters();
        }
        place
    }

    /// Expects each present caller again. Where several batches may be under way, each gets a share
    /// of them, so that the broker works on one while the callers of another prepare theirs.
    fn forecast(&self, under_way: usize) {
        const WORTH_A_WRITE: usize = 16;
        let mut state = self.state.lock();
        let callers = under_way + state.waiting.front().map_or(0, |batch| batch.items.len());
        state.crowd = (callers / self.in_flight).max(callers.min(WORTH_A_WRITE));
    }

    /// Under steady load, the batch at the front after an outage is always about to run out of
    /// time, too soon to connect. So the oldest fail unsent, in favour of one that has a chance.
    #[cold]
    fn shed_stale(&self, waiting: &mut VecDeque<Batch<S::Item>>) {
        let (now, timeout) = (Instant::now(), self.wire.timeout);
        let is_stale = |batch: &Batch<S::Item>| now > batch.opened + timeout / 2;
        let is_hopeless = |batch: &Batch<S::Item>| now > batch.opened + timeout / 4 * 3;
        if !waiting.front().is_some_and(is_hopeless) || waiting.back().is_some_and(is_stale) {
            return;
        }
        let text = "not sent, because the broker has been unreachable for most of the deadline";
        while let Some(Batch { promise, .. }) = waiting.pop_front_if(|batch| is_stale(batch)) {
            let failed = BatchError::all(promise.len, Error::new(ErrorKind::Unavailable, text));
            promise.verdict.result.get_or_init(|| Err(failed));
        }
    }

    /// Returns the kept promise, which wakes the callers when it is dropped.
    async fn send(&self, Batch { items, opened, promise, .. }: Batch<S::Item>) -> Promise {
        let (positions, items): (Vec<_>, Vec<_>) = items
            .into_iter()
            .enumerate()
            .filter_map(|(position, item)| Some((position, item?)))
            .unzip();
        let mut result = Ok(());
        if !items.is_empty()
            && let Err(failed) = self.wire.transmit(&items, opened + self.wire.timeout).await
        {
            result = BatchError::check(
                failed.into_iter().map(|(index, error)| (positions[index], error)),
            );
        }
        promise.verdict.result.get_or_init(|| result);
        promise
    }
}

/// The task that sends the waiting batches.
struct Flusher<S: Sink> {
    gather: Arc<Gather<S>>,
    finished: bool,
}

impl<S: Sink> Flusher<S> {
    async fn run(mut self) {
        let gather = &*self.gather;
        let mut under_way = FuturesUnordered::new();
        let mut entries_under_way = 0;
        loop {
            // The callers of the last batch have just been woken. Letting them run first makes one
            // batch of them again, instead of a batch of one and then the rest. The last of them
            // ends the wait, so that it does not include whatever else is ready to run.
            let gathered = gather.gathered.notified();
            if gather.state.lock().expects_company() {
                select(pin!(gathered), pin!(yield_now())).await;
            }
            {
                let mut state = gather.state.lock();
                if gather.wire.is_down() {
                    gather.shed_stale(&mut state.waiting);
                }
                while under_way.len() < gather.in_flight
                    && let Some(batch) = state.waiting.pop_front()
                {
                    entries_under_way += batch.items.len();
                    under_way.push(gather.send(batch));
                }
                if under_way.is_empty() {
                    state.flushing = false;
                    self.finished = true;
                    return;
                }
            }
            let has_capacity = under_way.len() < gather.in_flight;
            tokio::select! {
                biased;
                Some(answered) = under_way.next() => {
                    gather.forecast(entries_under_way);
                    entries_under_way -= answered.len;
                }
                () = gather.opened.notified(), if has_capacity => {}
            }
        }
    }
}

impl<S: Sink> Drop for Flusher<S> {
    fn drop(&mut self) {
        if !self.finished {
            let mut state = self.gather.state.lock();
            state.flushing = false;
            state.waiting.clear();
        }
    }
}

impl<S: Sink> Place<'_, S> {
    pub(super) async fn outcome(self) -> Result<(), Error> {
        loop {
            let known = self.verdict.known.notified();
            if let Some(result) = self.verdict.result.get() {
                let error = result.as_ref().err().and_then(|failed| failed.get(self.position));
                return error.cloned().map_or(Ok(()), Err);
            }
            known.await;
        }
    }
}

impl<S: Sink> Drop for Place<'_, S> {
    fn drop(&mut self) {
        if self.verdict.result.get().is_some() {
            return;
        }
        let mut state = self.gather.state.lock();
        if let Some(batch) = state
            .waiting
            .iter_mut()
            .rfind(|batch| Arc::ptr_eq(&batch.promise.verdict, &self.verdict))
        {
            batch.items[self.position] = None;
        }
    }
}
