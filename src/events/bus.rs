use std::{
    any::{Any, TypeId},
    fmt,
    sync::{Arc, Weak},
};

use arc_swap::ArcSwap;

use crate::engine::panic;

/// A notification that [`Events`] carries.
pub trait Event: Any {
    /// Its stable name, for logs and metrics.
    const TOPIC: &'static str;
}

/// A synchronous, typed bus. Clones share their observers.
///
/// Observers run in registration order, on the task that the event happened on, so they should be
/// quick. They cannot change an outcome, even by panicking.
///
/// ```
/// use tidewire::{Events, events::ListenerFailed};
///
/// let events = Events::new();
/// let registration = events.listen(|failure: &ListenerFailed| eprintln!("{} failed", failure.name));
/// registration.unsubscribe();
/// ```
#[derive(Clone, Default)]
pub struct Events {
    observers: Arc<Observers>,
}

type Observers = ArcSwap<Vec<Arc<Observer>>>;
type Callback = Box<dyn Fn(&dyn Any) + Send + Sync>;

struct Observer {
    wants: TypeId,
    call: Callback,
}

/// One observer's place on an [`Events`] bus. Dropping it does nothing.
#[derive(Clone, Debug)]
pub struct EventRegistration {
    observers: Weak<Observers>,
    observer: Weak<Observer>,
}

impl Events {
    /// A bus with no observers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `observer` with every later event of type `E`.
    pub fn listen<E: Event>(
        &self,
        observer: impl Fn(&E) + Send + Sync + 'static,
    ) -> EventRegistration {
        let call =
            Box::new(move |event: &dyn Any| event.downcast_ref().into_iter().for_each(&observer));
        let observer = Arc::new(Observer { wants: TypeId::of::<E>(), call });
        self.observers.rcu(|others| others.iter().chain([&observer]).cloned().collect::<Vec<_>>());
        EventRegistration {
            observers: Arc::downgrade(&self.observers),
            observer: Arc::downgrade(&observer),
        }
    }

    pub(crate) fn emit<E: Event>(&self, event: &E) {
        for observer in
            self.observers.load().iter().filter(|observer| observer.wants == TypeId::of::<E>())
        {
            if panic::catch_sync(|| (observer.call)(event)).is_err() {
                tracing::error!(topic = E::TOPIC, "an event observer panicked");
            }
        }
    }
}

impl EventRegistration {
    /// Removes the observer from later events. Calling it again does nothing.
    pub fn unsubscribe(&self) {
        if let Some(observers) = self.observers.upgrade() {
            let stays = |other: &&Arc<Observer>| Arc::as_ptr(other) != self.observer.as_ptr();
            observers.rcu(|all| all.iter().filter(stays).cloned().collect::<Vec<_>>());
        }
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("observers", &self.observers.load().len()).finish()
    }
}
