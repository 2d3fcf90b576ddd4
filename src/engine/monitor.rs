//! Counts, logs and emits what happens to a run, so that nothing visible is lost in silence.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::Serialize;
use tidewire_core::{BatchError, Error, Message};
use tokio::{sync::Notify, time::Instant};

use super::run::Control;
use crate::events::{
    BrokerError, DiscardReason, Disconnected, Events, MalformedMessage, MessageDiscarded,
    MessagesDropped, Reconnected, SettlementFailed, Side,
};

/// A snapshot of a running consumer or worker. Counts are since its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// Whether the broker has its subscriptions, and it has not stopped. Use it as the readiness.
    pub connected: bool,
    /// Deliveries that are waiting in its buffer or running.
    pub in_flight: usize,
    /// Deliveries that succeeded, also those that no listener matched.
    pub handled: u64,
    /// Deliveries that failed.
    pub failed: u64,
    /// Messages lost to a full buffer.
    pub dropped: u64,
    /// Arrivals that were not messages.
    pub malformed: u64,
    /// Messages deleted unhandled from a transport that redelivers: unmatched, malformed, or failed
    /// permanently.
    pub discarded: u64,
    /// Subscriptions made again after a loss.
    pub reconnects: u64,
}

/// Reads a run's [`Health`] from anywhere, such as a readiness endpoint. It does not keep the run going.
#[derive(Clone)]
pub struct HealthProbe(pub(super) Arc<dyn Control>);

impl HealthProbe {
    /// The state now. It makes no call on the broker.
    pub fn health(&self) -> Health {
        let (tally, monitor) = (self.0.tally(), self.0.monitor());
        Health {
            connected: monitor.down.load(SeqCst) == 0 && !self.0.lifecycle().stop.is_cancelled(),
            in_flight: tally.waiting + tally.running,
            handled: tally.handled,
            failed: tally.failed,
            dropped: monitor.dropped.load(SeqCst),
            malformed: monitor.malformed.load(SeqCst),
            discarded: monitor.discarded.load(SeqCst),
            reconnects: monitor.reconnects.load(SeqCst),
        }
    }
}

impl fmt::Debug for HealthProbe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.health().fmt(f)
    }
}

#[derive(Default)]
pub(crate) struct Monitor {
    pub(crate) events: Events,
    pub(super) open_leases: Outstanding,
    /// Subscriptions that are being made again.
    down: AtomicUsize,
    dropped: AtomicU64,
    malformed: AtomicU64,
    discarded: AtomicU64,
    reconnects: AtomicU64,
    drops_logged: Mutex<Option<Instant>>,
}

impl Monitor {
    pub(super) fn new(events: Events) -> Self {
        Self { events, ..Self::default() }
    }

    pub(super) fn subscription_lost(&self, error: &Error) {
        self.down.fetch_add(1, SeqCst);
        disconnected(&self.events, Side::Receiving, error);
    }

    pub(super) fn subscription_restored(&self) {
        self.down.fetch_sub(1, SeqCst);
        self.reconnects.fetch_add(1, SeqCst);
        reconnected(&self.events, Side::Receiving);
    }

    pub(super) fn dropped(&self, count: u64) {
        let total = self.dropped.fetch_add(count, SeqCst) + count;
        let mut logged = self.drops_logged.lock();
        let is_due = logged.is_none_or(|at| at.elapsed() >= Duration::from_secs(1));
        if is_due {
            *logged = Some(Instant::now());
        }
        drop(logged);
        if is_due {
            tracing::warn!(total, "messages dropped: the listeners are not keeping up");
        }
        self.events.emit(&MessagesDropped { count, total });
    }

    pub(super) fn malformed(&self, error: Error) {
        self.malformed.fetch_add(1, SeqCst);
        tracing::warn!(%error, "malformed message");
        self.events.emit(&MalformedMessage { error });
    }

    pub(super) fn broker_error(&self, error: Error) {
        tracing::warn!(%error, "the broker reported an error");
        self.events.emit(&BrokerError { error });
    }

    /// A leased message is being deleted because no listener wants it.
    pub(crate) fn unmatched(&self) {
        self.discarded.fetch_add(1, SeqCst);
    }

    /// A leased message is being deleted although it was not handled.
    pub(crate) fn discarded(&self, message: Option<&Message>, reason: DiscardReason) {
        self.discarded.fetch_add(1, SeqCst);
        let (name, id) =
            (message.map(|message| message.name().clone()), message.and_then(Message::id));
        tracing::warn!(
            name = name.as_ref().map(|name| name.as_str()),
            id,
            ?reason,
            "message deleted unhandled"
        );
        self.events.emit(&MessageDiscarded { name, id: id.map(Into::into), reason });
    }

    pub(super) fn settlement_failed(&self, verb: &str, failed: &BatchError) {
        let (count, error) = (failed.failures().len(), failed.first().clone());
        tracing::warn!(count, %error, "could not {verb} leases, so their messages may be delivered again");
        self.events.emit(&SettlementFailed { count, error });
    }
}

pub(super) fn disconnected(events: &Events, side: Side, error: &Error) {
    tracing::warn!(?side, %error, "lost the broker; reconnecting");
    events.emit(&Disconnected { side, error: error.clone() });
}

pub(super) fn reconnected(events: &Events, side: Side) {
    tracing::info!(?side, "reconnected to the broker");
    events.emit(&Reconnected { side });
}

/// A count whose return to zero can be awaited.
#[derive(Default)]
pub(super) struct Outstanding {
    count: AtomicUsize,
    none: Notify,
}

impl Outstanding {
    pub(super) fn add(&self, count: usize) {
        self.count.fetch_add(count, SeqCst);
    }

    pub(super) fn remove(&self, count: usize) {
        if self.count.fetch_sub(count, SeqCst) == count {
            self.none.notify_waiters();
        }
    }

    pub(super) async fn none(&self) {
        let none = self.none.notified();
        if self.count.load(SeqCst) > 0 {
            none.await;
        }
    }
}
