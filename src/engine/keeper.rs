//! Keeps the leases of one subscription: renews them, and ends them in batches.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tidewire_core::{
    Error,
    driver::{Lease, LeaseId, Leases, Settlement},
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until, timeout},
};

use super::{
    Monitor,
    ender::{CALL_TIMEOUT, Ender},
};

/// The most leases that one call carries.
const MOST: usize = 1024;

/// How long after a delivery those that became due with it may still arrive.
const STRAGGLERS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Keeper {
    state: Mutex<State>,
    settlements_changed: Notify,
    releases_changed: Notify,
    /// How many settlements have had their first attempt.
    attempted: watch::Sender<u64>,
    /// How many retries and dead letters have not had theirs.
    unstored: watch::Sender<usize>,
}

#[derive(Default)]
struct State {
    /// When each lease that waits or runs was last granted.
    held: HashMap<LeaseId, Instant>,
    settlements: Vec<(LeaseId, Settlement)>,
    releases: Vec<LeaseId>,
    /// How many settlements were ever queued, and up to which one someone is waiting.
    queued: u64,
    awaited: u64,
    /// The subscription has ended, so no lease will be added.
    retired: bool,
    hurried: bool,
}

/// A lease that is being renewed. Dropping it unsettled releases it.
pub(super) struct Hold {
    pub(super) lease: Lease,
    pub(super) keeper: Arc<Keeper>,
    /// Whether it was screened to run first.
    pub(super) first: bool,
    settlement: Option<Settlement>,
}

impl Hold {
    pub(super) fn settle(mut self, settlement: Settlement) {
        self.settlement = Some(settlement);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.settlement.as_ref().is_some_and(stores) {
            self.keeper.unstored.send_modify(|unstored| *unstored += 1);
        }
        let mut state = self.keeper.state.lock();
        state.held.remove(&self.lease.id);
        let ended = state.retired && state.held.is_empty();
        let settled = self.settlement.is_some();
        match self.settlement.take() {
            Some(settlement) => {
                state.settlements.push((self.lease.id, settlement));
                state.queued += 1;
            }
            None => state.releases.push(self.lease.id),
        }
        drop(state);
        if settled || ended {
            self.keeper.settlements_changed.notify_one();
        }
        if !settled || ended {
            self.keeper.releases_changed.notify_one();
        }
    }
}

fn stores(settlement: &Settlement) -> bool {
    matches!(settlement, Settlement::Retry { .. } | Settlement::Bury(_))
}

impl Keeper {
    /// Takes on a lease, unless the subscription has ended; the broker then takes it back itself.
    pub(super) fn hold(
        self: &Arc<Self>,
        lease: Lease,
        granted: Instant,
        monitor: &Monitor,
    ) -> Option<Hold> {
        let mut state = self.state.lock();
        if state.retired {
            return None;
        }
        monitor.open_leases.add(1);
        state.held.insert(lease.id, granted);
        Some(Hold { lease, keeper: self.clone(), first: false, settlement: None })
    }

    /// Waits for the rest of a fetch that comes in pieces, and then until every settlement queued
    /// so far has been sent.
    pub(super) async fn flush(&self) {
        sleep_until(Instant::now() + STRAGGLERS).await;
        let queued = {
            let mut state = self.state.lock();
            state.awaited = state.queued;
            state.queued
        };
        self.settlements_changed.notify_one();
        let _ = self.attempted.subscribe().wait_for(|attempted| *attempted >= queued).await;
    }

    /// Waits until at most `most` retries and dead letters are still to be stored, and says whether
    /// there were more.
    pub(super) async fn catch_up(&self, most: usize) -> bool {
        let is_behind = *self.unstored.borrow() > most;
        if is_behind {
            let _ = self.unstored.subscribe().wait_for(|unstored| *unstored <= most).await;
        }
        is_behind
    }

    /// Stops settlements from lingering, because the process may be about to exit.
    pub(super) fn hurry(&self) {
        self.state.lock().hurried = true;
        self.settlements_changed.notify_one();
    }

    /// Lets [`keep`](Self::keep) return once the last lease has ended.
    pub(super) fn retire(&self) {
        self.state.lock().retired = true;
        self.hurry();
        self.releases_changed.notify_one();
    }

    pub(super) async fn keep(&self, leases: &dyn Leases, monitor: &Monitor) {
        // Renewals and releases share a loop, so that no renewal lands after a release.
        tokio::join!(self.keep_settling(leases, monitor), self.keep_renewing(leases, monitor));
    }

    async fn keep_settling(&self, leases: &dyn Leases, monitor: &Monitor) {
        let terms = leases.terms();
        let mut ender = Ender::new(leases, monitor);
        loop {
            let is_worth_sending = |state: &State| {
                state.settlements.len() >= terms.batch
                    || state.hurried
                    || state.awaited > *self.attempted.borrow()
            };
            let due = async {
                self.until(&self.settlements_changed, |state| {
                    !state.settlements.is_empty() || state.is_over()
                })
                .await;
                terms.linger.is_zero()
                    || timeout(
                        terms.linger,
                        self.until(&self.settlements_changed, is_worth_sending),
                    )
                    .await
                    .is_ok()
            };
            let is_full = ender.meanwhile(due).await;
            let batch: Vec<_> = {
                let mut state = self.state.lock();
                let len = state.settlements.len().min(MOST);
                // What does not fill another call waits for company, unless its time is up.
                let spare = if is_full && len > terms.batch { len % terms.batch.max(1) } else { 0 };
                state.settlements.drain(..len - spare).collect()
            };
            if batch.is_empty() {
                return ender.finish().await;
            }
            let len = batch.len() as u64;
            let stored = batch.iter().filter(|(_, settlement)| stores(settlement)).count();
            ender.end(batch).await;
            self.unstored.send_modify(|unstored| *unstored -= stored);
            self.attempted.send_modify(|attempted| *attempted += len);
        }
    }

    async fn keep_renewing(&self, leases: &dyn Leases, monitor: &Monitor) {
        let duration = leases.terms().duration;
        let mut ender = Ender::new(leases, monitor);
        let mut next_sweep = Instant::now();
        loop {
            let due = async {
                tokio::select! {
                    () = self.until(&self.releases_changed, |state| !state.releases.is_empty() || state.is_over()) => {}
                    () = sleep_until(next_sweep) => {}
                }
            };
            ender.meanwhile(due).await;
            let (releases, is_over) = {
                let mut state = self.state.lock();
                (std::mem::take(&mut state.releases), state.is_over())
            };
            for batch in releases.chunks(MOST) {
                ender.end(batch.to_vec()).await;
            }
            if is_over {
                return ender.finish().await;
            }
            if Instant::now() >= next_sweep {
                next_sweep = Instant::now() + duration / 8;
                ender.meanwhile(self.renew(leases, duration, monitor)).await;
            }
        }
    }

    async fn renew(&self, leases: &dyn Leases, duration: Duration, monitor: &Monitor) {
        let now = Instant::now();
        let is_due =
            |(id, granted): (&LeaseId, &Instant)| (now >= *granted + duration / 4).then_some(*id);
        let due: Vec<_> = self.state.lock().held.iter().filter_map(is_due).collect();
        for batch in due.chunks(MOST) {
            let Ok(result) = timeout(CALL_TIMEOUT.min(duration), leases.renew(batch)).await else {
                return;
            };
            let mut state = self.state.lock();
            for (position, id) in batch.iter().enumerate() {
                let error = result.as_ref().err().and_then(|failed| failed.get(position));
                // One that failed retryably stays due, for the next sweep.
                if let Some(granted) =
                    state.held.get_mut(id).filter(|_| !error.is_some_and(Error::is_retryable))
                {
                    *granted = now;
                }
            }
            drop(state);
            if let Err(failed) = result {
                monitor.settlement_failed("renew", &failed);
            }
        }
    }

    async fn until(&self, changed: &Notify, holds: impl Fn(&State) -> bool) {
        while !holds(&self.state.lock()) {
            changed.notified().await;
        }
    }
}

impl State {
    fn is_over(&self) -> bool {
        self.retired && self.held.is_empty()
    }
}
