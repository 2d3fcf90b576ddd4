//! Which decoder and handler an event goes to.

use foldhash::HashMap;
use tidewire_core::{
    BoxError,
    consumer::Handling,
    receiver::{Delivery, Envelope, Event},
};

use crate::{Handler, HandlerFuture};

/// Decodes an envelope, and returns the acceptance that has yet to run.
pub(super) type Binding = Box<dyn Fn(Envelope) -> Result<Handling, BoxError> + Send + Sync>;

#[derive(Default)]
pub(super) struct Bindings {
    keyed: HashMap<String, Binding>,
    catch_all: Option<Binding>,
}

impl Bindings {
    /// Adds a binding, or says what is wrong with it.
    pub(super) fn bind<T: Send + 'static, Fut: HandlerFuture>(
        &mut self,
        event: Event<T>,
        handler: impl Handler<Delivery<T>, Fut>,
    ) -> Result<(), String> {
        let key = event.key().map(str::to_owned);
        let binding: Binding = Box::new(move |envelope| {
            let (payload, handler) = (event.decode(&envelope)?, handler.clone());
            let delivery = envelope.into_delivery(payload);
            // Called inside the future, so that all of the handler belongs to the accept stage.
            Ok(Box::pin(async move { handler(delivery).await }))
        });
        match key {
            None if self.catch_all.is_some() => {
                return Err("there are two catch-all bindings".into());
            }
            None => self.catch_all = Some(binding),
            Some(key) if key.is_empty() || key.trim() != key => {
                return Err(format!("the event key {key:?} is empty or has white space around it"));
            }
            Some(key) if self.keyed.contains_key(&key) => {
                return Err(format!("the event {key:?} is bound twice"));
            }
            Some(key) => drop(self.keyed.insert(key, binding)),
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keyed.is_empty() && self.catch_all.is_none()
    }

    /// The most specific binding for `envelope`.
    pub(super) fn find(&self, envelope: &Envelope) -> Option<&Binding> {
        let exact = self.keyed.get(&envelope.event_type);
        exact.or_else(|| self.keyed.get(envelope.family.as_ref()?)).or(self.catch_all.as_ref())
    }
}
