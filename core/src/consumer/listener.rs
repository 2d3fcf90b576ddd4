use std::pin::Pin;

use super::Failure;
use crate::Message;

/// The work that a [`Listener`] does for one message.
pub type Handling = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send>>;

/// Something that handles messages. Consumers and workers make one from each closure given to them.
pub trait Listener: Send + Sync + 'static {
    /// Starts handling `message`. May be called for several messages at once.
    fn call(&self, message: &Message) -> Handling;
}

impl<F: Fn(&Message) -> Handling + Send + Sync + 'static> Listener for F {
    fn call(&self, message: &Message) -> Handling {
        self(message)
    }
}
