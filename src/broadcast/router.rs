//! Runs the listeners of one delivery, and joins their outcomes.

use std::sync::Arc;

use foldhash::HashMap;
use tidewire_core::{
    Message, Name,
    consumer::Failure,
    driver::{Lease, Settlement},
};

use super::routes::{Routes, Snapshot, Version};
use crate::{
    engine::{Delivery, Handler, Monitor, Outcome, Panicked, Screened, panic},
    events::{DiscardReason, Events, ListenerFailed},
};

pub(super) struct Router(pub(super) Arc<Routes>);

/// One runner's snapshots of recent names, valid until a listener is added or removed. With it a
/// delivery writes to nothing that another thread reads.
#[derive(Default)]
pub(super) struct Recent {
    version: Version,
    snapshots: HashMap<Name, Snapshot>,
    /// Names tend to come in runs, which then need no hashing.
    last: Option<(Name, Snapshot)>,
}

impl Recent {
    /// Names can be endless, with an id in each.
    const MOST: usize = 256;

    #[inline]
    fn snapshot(&mut self, routes: &Routes, name: &Name) -> &Snapshot {
        let version = routes.version();
        if version != self.version || self.snapshots.len() > Self::MOST {
            self.snapshots.clear();
            (self.version, self.last) = (version, None);
        }
        if self.last.as_ref().is_some_and(|(last, _)| last != name) {
            self.last = None;
        }
        let (_, snapshot) = self.last.get_or_insert_with(|| {
            let known = self.snapshots.entry(name.clone());
            (name.clone(), known.or_insert_with(|| routes.snapshot(name)).clone())
        });
        snapshot
    }
}

impl Handler for Router {
    type Context = ();
    type Local = Recent;

    fn screen(&self, _: Lease, message: Message, _: &Monitor) -> Screened<()> {
        Screened::Run(message, ())
    }

    async fn handle(
        &self,
        recent: &mut Recent,
        delivery: &Delivery<()>,
        monitor: &Monitor,
    ) -> Outcome {
        let message = &delivery.message;
        let listeners = recent.snapshot(&self.0, message.name());
        if listeners.is_empty() && delivery.is_leased() {
            // With no listener at all, fetching pauses; this one was already on its way.
            if self.0.is_empty() {
                return Outcome::Declined;
            }
            monitor.unmatched();
        }
        let Err(joined) = run_listeners(listeners, message, &monitor.events).await else {
            return Outcome::Handled;
        };
        if !joined.is_permanent() {
            return Outcome::Failed(Box::new(Settlement::Leave));
        }
        if delivery.is_leased() {
            monitor.discarded(Some(message), DiscardReason::PermanentFailure);
        }
        Outcome::Failed(Box::new(Settlement::Complete))
    }
}

/// Runs each listener in turn, whatever became of those before it.
#[inline]
pub(super) async fn run_listeners(
    listeners: &Snapshot,
    message: &Message,
    events: &Events,
) -> Result<(), Failure> {
    let mut failures = Vec::new();
    for listener in listeners.iter() {
        let result = panic::catch(async { listener.call(message).await }).await;
        if let Err(failure) = result.unwrap_or_else(|panicked| Err(Failure::retryable(panicked))) {
            report(message, &failure, events);
            failures.push(failure);
        }
    }
    if failures.is_empty() { Ok(()) } else { Failure::join(failures) }
}

/// The cause can quote the payload, so only the event has it.
#[cold]
fn report(message: &Message, failure: &Failure, events: &Events) {
    let class = match failure.downcast_ref::<Panicked>() {
        Some(_) => "panic",
        None if failure.is_permanent() => "permanent",
        None => "retryable",
    };
    let (name, id) = (message.name(), message.id());
    tracing::warn!(name = name.as_str(), id, class, "listener failed");
    events.emit(&ListenerFailed {
        id: id.map(Into::into),
        name: name.clone(),
        error: failure.clone(),
    });
}
