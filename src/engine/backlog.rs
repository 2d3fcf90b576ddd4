//! The bounded buffer between a run's drivers and its runners.
//!
//! Drivers append to one side and runners take from the other, each under its own lock, and a runner
//! that runs dry swaps the two. So the sides meet once per batch, not once per message.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tidewire_core::Message;
use tokio::sync::{Notify, Semaphore};
use tracing::Span;

use super::{
    delivery::{Delivery, weight},
    pace::Pace,
    schedule::{Lane, Schedule},
};

/// Payloads up to this size are copied into shared chunks. The copy is cheaper than freeing another
/// thread's allocation, and lets go of the read buffer that a small slice would pin.
const SMALL: usize = 1 << 10;
const CHUNK: usize = 16 << 10;

/// Keeps what one side writes off the cache lines that the other side reads.
#[repr(align(128))]
struct Apart<T>(T);

pub(super) struct Backlog<C> {
    intake: Apart<Mutex<Intake<C>>>,
    outlet: Apart<Mutex<Outlet<C>>>,
    /// The weight ever admitted and ever taken out. Both wrap; their difference is what is buffered.
    admitted: Apart<AtomicUsize>,
    freed: Apart<AtomicUsize>,
    /// Runners that wait on `work` and have not been given a permit.
    sleepers: Apart<AtomicUsize>,
    work: Semaphore,
    /// Signals freed room to senders, and demand to fetchers.
    room: Notify,
    demand: Notify,
    pub(super) limit: usize,
    pub(super) concurrency: usize,
}

struct Intake<C> {
    queue: VecDeque<Delivery<C>>,
    chunk: BytesMut,
    open: bool,
}

struct Outlet<C> {
    schedule: Schedule<C>,
    tally: Tally,
    /// Weight that has been taken out and not yet added to `freed`.
    unreported: usize,
    pace: Pace,
    takes_leases: bool,
    fetcher_waits: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) waiting: usize,
    pub(super) running: usize,
    pub(super) handled: u64,
    pub(super) failed: u64,
}

/// What a runner did since it last asked for work.
#[derive(Clone, Copy)]
pub(super) enum Done {
    Nothing,
    Handled,
    Failed,
    Declined,
}

pub(super) enum Next<C> {
    Run(Delivery<C>),
    Sleep,
    Finish,
}

impl<C: Default> Backlog<C> {
    pub(super) fn new(limit: usize, concurrency: usize) -> Self {
        Self {
            intake: Apart(Mutex::new(Intake {
                queue: VecDeque::new(),
                chunk: BytesMut::new(),
                open: true,
            })),
            outlet: Apart(Mutex::new(Outlet {
                schedule: Schedule::new(concurrency),
                tally: Tally::default(),
                unreported: 0,
                pace: Pace::new(),
                takes_leases: true,
                fetcher_waits: false,
            })),
            admitted: Apart(0.into()),
            freed: Apart(0.into()),
            sleepers: Apart(0.into()),
            work: Semaphore::new(0),
            room: Notify::new(),
            demand: Notify::new(),
            limit,
            concurrency,
        }
    }

    /// The weight that is buffered.
    #[inline]
    pub(super) fn used(&self) -> usize {
        let freed = self.freed.0.load(SeqCst);
        self.admitted.0.load(SeqCst).wrapping_sub(freed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.work.is_closed()
    }

    /// Waits until `has_room`, which is asked again whenever room is freed or the intake closes.
    pub(super) async fn wait_for_room(&self, has_room: impl Fn() -> bool) {
        loop {
            let freed = self.room.notified();
            if has_room() {
                return;
            }
            freed.await;
        }
    }

    /// Admits messages while less than `limit` is buffered, and returns how many did not fit.
    #[inline]
    pub(super) fn push(&self, messages: &[Message], span: Option<&Span>, limit: usize) -> usize {
        let mut intake = self.intake.0.lock();
        if !intake.open {
            return 0;
        }
        let (used, mut added, mut left) = (self.used(), 0, messages.len());
        for message in messages {
            if used + added >= limit {
                break;
            }
            added += weight(message);
            left -= 1;
            let message = match &message.payload()[..] {
                small if small.len() <= SMALL => message.with_payload(intake.keep(small)),
                // It will wait, and may be a slice that pins many times the bytes it is charged for.
                large if used + added > limit / 16 => message.with_payload(large.to_vec()),
                _ => message.clone(),
            };
            let span = span.map(|span| Box::new(span.clone()));
            intake.queue.push_back(Delivery { message, context: C::default(), span, hold: None });
        }
        self.admitted.0.fetch_add(added, SeqCst);
        drop(intake);
        self.wake_runner();
        left
    }

    /// Admits leased deliveries, or hands them back if the run takes no more.
    pub(super) fn push_leased(&self, deliveries: Vec<Delivery<C>>) -> Vec<Delivery<C>> {
        let mut outlet = self.outlet.0.lock();
        if !outlet.takes_leases {
            return deliveries;
        }
        let mut added = 0;
        for delivery in deliveries {
            added += weight(&delivery.message);
            outlet.pace.saw(weight(&delivery.message));
            if delivery.hold.as_ref().is_some_and(|hold| hold.first) {
                outlet.schedule.ready.push_front(delivery);
            } else {
                outlet.schedule.ready.push_back(delivery);
            }
        }
        self.admitted.0.fetch_add(added, SeqCst);
        drop(outlet);
        self.wake_runner();
        Vec::new()
    }

    /// Records what a runner has done, and gives it its next step.
    #[inline]
    pub(super) fn next(&self, done: Done, lane: &mut Lane) -> Next<C> {
        let outlet = &mut *self.outlet.0.lock();
        outlet.tally.running -= usize::from(!matches!(done, Done::Nothing));
        outlet.tally.handled += u64::from(matches!(done, Done::Handled));
        outlet.tally.failed += u64::from(matches!(done, Done::Failed));
        let next = loop {
            if let Some(delivery) = outlet.schedule.next(lane) {
                outlet.tally.running += 1;
                outlet.unreported += weight(&delivery.message);
                self.share_out(outlet);
                break Next::Run(delivery);
            }
            let mut intake = self.intake.0.lock();
            if !intake.queue.is_empty() {
                std::mem::swap(&mut intake.queue, &mut outlet.schedule.ready);
            } else if intake.open {
                // Counted under both locks, so whoever admits next sees it.
                self.sleepers.0.fetch_add(1, SeqCst);
                intake.queue.shrink_to(1024);
                outlet.schedule.ready.shrink_to(1024);
                break Next::Sleep;
            } else {
                break Next::Finish;
            }
        };
        if outlet.unreported > (self.limit / 16).min(64 << 10) || !matches!(next, Next::Run(_)) {
            self.free(std::mem::take(&mut outlet.unreported));
        }
        if outlet.fetcher_waits && self.wanted(outlet) > 0 {
            outlet.fetcher_waits = false;
            self.demand.notify_waiters();
        }
        next
    }

    /// Waits after [`Next::Sleep`].
    pub(super) async fn sleep(&self) {
        if let Ok(permit) = self.work.acquire().await {
            permit.forget();
        }
    }

    /// Admission wakes one runner, and each wakes the next while there is work left.
    #[inline]
    fn share_out(&self, outlet: &Outlet<C>) {
        if self.concurrency > 1
            && self.sleepers.0.load(SeqCst) > 0
            && !(outlet.schedule.ready.is_empty() && self.intake.0.lock().queue.is_empty())
        {
            self.wake_runner();
        }
    }

    #[inline]
    fn wake_runner(&self) {
        if self.sleepers.0.fetch_update(SeqCst, SeqCst, |sleepers| sleepers.checked_sub(1)).is_ok()
        {
            self.work.add_permits(1);
        }
    }

    fn free(&self, weight: usize) {
        if weight > 0 {
            self.freed.0.fetch_add(weight, SeqCst);
            self.room.notify_waiters();
        }
    }

    /// Waits until leased deliveries should be fetched, and says how many.
    pub(super) async fn demand(&self) -> usize {
        loop {
            let signal = self.demand.notified();
            {
                let mut outlet = self.outlet.0.lock();
                match self.wanted(&mut outlet) {
                    0 => outlet.fetcher_waits = true,
                    wanted => return wanted,
                }
            }
            signal.await;
        }
    }

    fn wanted(&self, outlet: &mut Outlet<C>) -> usize {
        let ahead = outlet.pace.ahead(outlet.tally.handled + outlet.tally.failed, self.limit / 4);
        let idle = self.concurrency - outlet.tally.running;
        let ready = outlet.schedule.ready.len();
        // Deliveries stuck behind their keys feed no idle runner, but they must not pile up either.
        let clogged = outlet.schedule.blocked() >= 10 * self.concurrency + ahead;
        if !outlet.takes_leases || clogged || ready > idle + ahead / 2 || self.used() >= self.limit
        {
            return 0;
        }
        idle + ahead - ready
    }

    /// Takes out the waiting deliveries that `picked` chooses.
    pub(super) fn extract(&self, picked: impl Fn(&Delivery<C>) -> bool) -> Vec<Delivery<C>> {
        let mut outlet = self.outlet.0.lock();
        outlet.schedule.ready.append(&mut self.intake.0.lock().queue);
        let taken = outlet.schedule.extract(picked);
        drop(outlet);
        self.free(taken.iter().map(|delivery| weight(&delivery.message)).sum());
        self.demand.notify_waiters();
        taken
    }

    pub(super) fn refuse_leases(&self) {
        self.outlet.0.lock().takes_leases = false;
    }

    /// Admits nothing more. The runners finish once they have run what is there.
    pub(super) fn close(&self) {
        self.refuse_leases();
        self.intake.0.lock().open = false;
        self.work.close();
        self.room.notify_waiters();
    }

    /// Counts the deliveries of runners that were aborted as no longer running, and returns them.
    pub(super) fn write_off_running(&self) -> usize {
        std::mem::take(&mut self.outlet.0.lock().tally.running)
    }

    pub(super) fn tally(&self) -> Tally {
        let outlet = self.outlet.0.lock();
        let waiting = outlet.schedule.ready.len()
            + outlet.schedule.blocked()
            + self.intake.0.lock().queue.len();
        Tally { waiting, ..outlet.tally }
    }
}

impl<C> Intake<C> {
    #[inline]
    fn keep(&mut self, payload: &[u8]) -> Bytes {
        if self.chunk.capacity() < payload.len() && !self.chunk.try_reclaim(CHUNK) {
            self.chunk = BytesMut::with_capacity(CHUNK);
        }
        self.chunk.extend_from_slice(payload);
        self.chunk.split().freeze()
    }
}
