//! The jobs of one queue. A delay and a lease are the same thing here: a job hidden until a time.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tidewire_core::{
    Bytes, Error, ErrorKind,
    driver::{DeadAction, DeadJob, Lease, LeaseId, Selection, Settlement},
};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// The bytes that all queues of a driver use. Only new jobs are refused, never a retry or dead letter.
pub(super) struct Space {
    used: AtomicUsize,
    capacity: usize,
}

impl Space {
    pub(super) fn new(capacity: usize) -> Self {
        Self { used: AtomicUsize::new(0), capacity }
    }

    fn take(&self, weight: usize) {
        self.used.fetch_add(weight, Relaxed);
    }

    fn free(&self, weight: usize) {
        self.used.fetch_sub(weight, Relaxed);
    }
}

fn weight(body: &Bytes) -> usize {
    body.len() + 128
}

struct Job {
    body: Bytes,
    abandoned: u32,
}

pub(super) struct Store {
    jobs: Mutex<Jobs>,
    changed: Notify,
    space: Arc<Space>,
}

#[derive(Default)]
struct Jobs {
    ready: VecDeque<Job>,
    hidden: HashMap<LeaseId, (Instant, Job)>,
    reveals: BTreeSet<(Instant, LeaseId)>,
    last_id: u64,
    dead: Vec<DeadJob>,
}

impl Jobs {
    fn add(&mut self, body: Bytes, delay: Duration) {
        let job = Job { body, abandoned: 0 };
        if delay.is_zero() {
            self.ready.push_back(job);
        } else {
            let id = self.new_id();
            self.hide(id, job, Instant::now() + delay);
        }
    }

    fn new_id(&mut self) -> LeaseId {
        self.last_id += 1;
        LeaseId(self.last_id)
    }

    fn hide(&mut self, id: LeaseId, job: Job, until: Instant) {
        self.hidden.insert(id, (until, job));
        self.reveals.insert((until, id));
    }

    fn unhide(&mut self, id: LeaseId) -> Option<Job> {
        let (until, job) = self.hidden.remove(&id)?;
        self.reveals.remove(&(until, id));
        Some(job)
    }

    /// Makes the jobs that are due ready, and says when the next one is.
    fn reveal(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let (until, id) = *self.reveals.first()?;
            if until > now {
                return Some(until);
            }
            let job = self.unhide(id)?;
            self.ready.push_back(job);
        }
    }
}

impl Store {
    pub(super) fn new(space: Arc<Space>) -> Self {
        Self { jobs: Mutex::default(), changed: Notify::new(), space }
    }

    /// Changes the jobs, and lets the fetchers look again.
    fn change<T>(&self, change: impl FnOnce(&mut Jobs) -> T) -> T {
        let result = change(&mut self.jobs.lock());
        self.changed.notify_waiters();
        result
    }

    pub(super) fn add(&self, body: Bytes, delay: Duration) -> Result<(), Error> {
        let Space { used, capacity } = &*self.space;
        used.fetch_update(Relaxed, Relaxed, |used| {
            Some(used + weight(&body)).filter(|used| used <= capacity)
        })
        .map_err(|_| {
            Error::new(
                ErrorKind::Full,
                format!("the in-memory queues are at their capacity of {capacity} bytes"),
            )
        })?;
        self.change(|jobs| jobs.add(body, delay));
        Ok(())
    }

    /// Waits for at least one due job, and leases up to `most`. Safe to cancel.
    pub(super) async fn lease(&self, most: usize, duration: Duration) -> Vec<(Lease, Bytes)> {
        loop {
            let changed = self.changed.notified();
            let now = Instant::now();
            let next_reveal = {
                let jobs = &mut *self.jobs.lock();
                let next_reveal = jobs.reveal(now);
                let mut leased = Vec::new();
                while leased.len() < most
                    && let Some(Job { body, abandoned }) = jobs.ready.pop_front()
                {
                    let id = jobs.new_id();
                    // Counted in advance; a release takes it back.
                    jobs.hide(
                        id,
                        Job { body: body.clone(), abandoned: abandoned + 1 },
                        now + duration,
                    );
                    leased.push((Lease { abandoned, ..Lease::new(id) }, body));
                }
                if !leased.is_empty() {
                    // The other fetchers must learn when these leases run out.
                    self.changed.notify_waiters();
                    return leased;
                }
                next_reveal
            };
            match next_reveal {
                Some(at) => drop(timeout_at(at, changed).await),
                None => changed.await,
            }
        }
    }

    pub(super) fn settle(&self, batch: &[(LeaseId, Settlement)]) {
        self.change(|jobs| {
            for (id, settlement) in
                batch.iter().filter(|(_, settlement)| *settlement != Settlement::Leave)
            {
                let Some(job) = jobs.unhide(*id) else { continue };
                match settlement {
                    Settlement::Complete | Settlement::Leave => {}
                    Settlement::Retry { body, delay } => {
                        self.space.take(weight(body));
                        jobs.add(body.clone(), *delay);
                    }
                    Settlement::Bury(dead) => {
                        self.space.take(weight(&dead.body) + dead.reason.len());
                        jobs.dead.push(dead.clone());
                    }
                }
                self.space.free(weight(&job.body));
            }
        });
    }

    pub(super) fn renew(&self, batch: &[LeaseId], duration: Duration) {
        let (mut jobs, until) = (self.jobs.lock(), Instant::now() + duration);
        for &id in batch {
            if let Some(job) = jobs.unhide(id) {
                jobs.hide(id, job, until);
            }
        }
    }

    pub(super) fn release(&self, batch: &[LeaseId]) {
        self.change(|jobs| {
            for &id in batch.iter().rev() {
                if let Some(Job { body, abandoned }) = jobs.unhide(id) {
                    jobs.ready.push_front(Job { body, abandoned: abandoned.saturating_sub(1) });
                }
            }
        });
    }

    pub(super) fn dead_letters(&self, limit: usize) -> Vec<DeadJob> {
        self.jobs.lock().dead.iter().take(limit).cloned().collect()
    }

    pub(super) fn take_dead(&self, which: &Selection, action: DeadAction) -> usize {
        self.change(|jobs| {
            let taken: Vec<_> = jobs.dead.extract_if(.., |dead| which.contains(&dead.id)).collect();
            for DeadJob { body, reason, .. } in &taken {
                self.space.free(reason.len());
                match action {
                    DeadAction::Requeue => jobs.add(body.clone(), Duration::ZERO),
                    DeadAction::Discard => self.space.free(weight(body)),
                }
            }
            taken.len()
        })
    }
}
