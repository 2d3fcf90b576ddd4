//! Waiting on signals, under a deadline that says what never happened.

use std::{any::type_name, sync::Arc, time::Duration};

use tidewire::Events;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::PATIENCE;

/// The output of `future`, which should lead to `what`.
pub(crate) async fn within<T>(what: &str, future: impl Future<Output = T>) -> Result<T, String> {
    timeout(PATIENCE, future).await.map_err(|_| format!("gave up waiting for {what}"))
}

/// Polls a state that has no signal of its own, such as a health counter.
pub(crate) async fn eventually(what: &str, holds: impl Fn() -> bool) -> Result<(), String> {
    within(what, async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    })
    .await
}

/// A shared list that can be waited on.
#[derive(Clone)]
pub(crate) struct Log<T> {
    what: Arc<str>,
    entries: watch::Sender<Vec<T>>,
}

impl<T: Clone + Send + Sync + 'static> Log<T> {
    /// `what` names the entries, in the plural.
    pub(crate) fn new(what: impl Into<Arc<str>>) -> Self {
        Self { what: what.into(), entries: watch::Sender::default() }
    }

    /// The events of type `T` from now on.
    pub(crate) fn of_events(events: &Events) -> Self
    where
        T: tidewire::events::Event,
    {
        let log = Self::new(format!("{} events", type_name::<T>()));
        let writer = log.clone();
        events.listen(move |event: &T| writer.push(event.clone()));
        log
    }

    pub(crate) fn push(&self, entry: T) {
        self.entries.send_modify(|entries| entries.push(entry));
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.entries.borrow().clone()
    }

    /// The entries, once there are at least `count`.
    pub(crate) async fn reach(&self, count: usize) -> Result<Vec<T>, String> {
        self.until(&format!("{count} {}", self.what), |entries| entries.len() >= count).await
    }

    /// The entries, once they show `what`.
    pub(crate) async fn until(
        &self,
        what: &str,
        holds: impl Fn(&[T]) -> bool,
    ) -> Result<Vec<T>, String> {
        let mut changes = self.entries.subscribe();
        let waiting = async { drop(changes.wait_for(|entries| holds(entries)).await) };
        match within(what, waiting).await {
            Ok(()) => Ok(self.all()),
            Err(gave_up) => Err(format!("{gave_up}: there were {} {}", self.len(), self.what)),
        }
    }
}

/// Holds handlers until a case lets them go on.
#[derive(Clone, Default)]
pub(crate) struct Gate(CancellationToken);

impl Gate {
    pub(crate) fn open(&self) {
        self.0.cancel();
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.is_cancelled()
    }

    pub(crate) async fn pass(&self) {
        self.0.cancelled().await;
    }
}
