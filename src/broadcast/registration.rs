//! A listener's place in its consumer, and how it learns that the broker knows of it.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use tidewire_core::{
    Error, ErrorKind, Filter,
    consumer::Inbox,
    driver::{Driver, Subscription},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::routes::{Routes, Version};
use crate::engine::Source;

/// What the broker knows of a consumer's latest run.
#[derive(Clone, Default)]
pub(super) struct Readiness {
    /// The run's stop signal, once there has been a run.
    pub(super) stop: Option<CancellationToken>,
    pub(super) subscribed: Version,
}

/// One listener's place in a [`Consumer`](super::Consumer). Dropping it does nothing.
#[derive(Clone)]
pub struct Registration {
    pub(super) routes: Weak<Routes>,
    pub(super) readiness: watch::Receiver<Readiness>,
    pub(super) filter: Filter,
    pub(super) listener: Version,
    pub(super) wanted_since: Version,
}

impl Registration {
    /// Removes the listener from later deliveries. Calling it again does nothing.
    ///
    /// A delivery that has already captured the listener still runs it: this neither waits for that
    /// nor cancels it.
    pub fn unsubscribe(&self) {
        if let Some(routes) = self.routes.upgrade() {
            routes.remove(&self.filter, self.listener);
        }
    }

    /// Waits until the broker has the listener's subscription, so that whatever is published
    /// afterwards reaches it. That includes waiting for the consumer's first start, and through an
    /// outage. The error is `Closed`, if the consumer has stopped.
    pub async fn ready(&self) -> Result<(), Error> {
        let mut readiness = self.readiness.clone();
        loop {
            let Readiness { stop, subscribed } = readiness.borrow_and_update().clone();
            let stop = stop.unwrap_or_default();
            if subscribed >= self.wanted_since && !stop.is_cancelled() {
                return Ok(());
            }
            if !matches!(stop.run_until_cancelled(readiness.changed()).await, Some(Ok(()))) {
                return Err(Error::new(ErrorKind::Closed, "the consumer has stopped"));
            }
        }
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registration").field(&self.filter).finish()
    }
}

/// Keeps a driver's subscription in step with the routes, for one run.
pub(super) struct Subscriber {
    pub(super) driver: Arc<dyn Driver>,
    pub(super) routes: Arc<Routes>,
    pub(super) changes: watch::Receiver<()>,
    pub(super) readiness: watch::Sender<Readiness>,
    pub(super) stop: CancellationToken,
}

impl Subscriber {
    fn announce(&self, subscribed: Version) {
        // A run that was stopped may already have a successor.
        self.readiness.send_modify(|readiness| {
            if !self.stop.is_cancelled() {
                readiness.subscribed = subscribed;
            }
        });
    }
}

impl Source for Subscriber {
    async fn subscribe(&mut self, inbox: Arc<dyn Inbox>) -> Result<Box<dyn Subscription>, Error> {
        self.changes.mark_unchanged();
        let (interest, version) = self.routes.interest();
        self.driver.subscribe(&interest, inbox).await.inspect(|_| self.announce(version))
    }

    async fn changed(&mut self) {
        // The sender is in `routes`, so it outlives this.
        let _ = self.changes.changed().await;
    }

    async fn update(&mut self, subscription: &dyn Subscription) -> Result<(), Error> {
        let (interest, version) = self.routes.interest();
        subscription.update(&interest).await.inspect(|()| self.announce(version))
    }

    fn lost(&mut self) {
        self.announce(Version::default());
    }
}
