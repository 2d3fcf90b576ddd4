//! Counts what reaches the handlers. A process runs one trial, so the count is global.

use std::{
    hint::black_box,
    sync::{
        LazyLock, Mutex,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Instant,
};

use tokio::sync::Notify;

use crate::Order;

#[repr(align(128))]
pub(crate) struct Counter(pub(crate) AtomicU64);

static ARRIVED: Counter = Counter(AtomicU64::new(0));
/// The lowest count that someone waits for.
static AWAITED: Counter = Counter(AtomicU64::new(u64::MAX));
static REACHED: Notify = Notify::const_new();

pub(crate) static TIMING: AtomicBool = AtomicBool::new(false);
pub(crate) static LATENCIES: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Nanoseconds since the first call.
pub(crate) fn now() -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_nanos() as u64
}

/// The whole work of a handler.
#[inline]
pub fn arrived(order: &Order) {
    if TIMING.load(Relaxed) {
        LATENCIES.lock().expect("no holder panics").push(now() - order.mark());
    }
    count(order);
}

#[inline]
pub(crate) fn count<T>(value: &T) {
    black_box(value);
    if ARRIVED.0.fetch_add(1, SeqCst) + 1 >= AWAITED.0.load(SeqCst) {
        AWAITED.0.store(u64::MAX, SeqCst);
        REACHED.notify_waiters();
    }
}

pub(crate) fn total() -> u64 {
    ARRIVED.0.load(Relaxed)
}

pub(crate) async fn reach(count: u64) {
    loop {
        let reached = REACHED.notified();
        AWAITED.0.fetch_min(count, SeqCst);
        if ARRIVED.0.load(SeqCst) >= count {
            return;
        }
        reached.await;
    }
}
