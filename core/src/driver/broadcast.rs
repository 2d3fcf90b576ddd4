use std::{fmt::Debug, sync::Arc};

use async_trait::async_trait;
use tokio::time::Instant;

use super::{Guarantees, Leases};
use crate::{BatchError, Error, Filter, Message, consumer::Inbox};

/// A broadcast transport.
///
/// Any call may be dropped before it returns, and must leave the driver usable and leak nothing.
#[async_trait]
pub trait Driver: Debug + Send + Sync + 'static {
    /// What this transport promises. It does not change.
    fn guarantees(&self) -> Guarantees;

    /// The `messaging.system` of its spans and metrics, such as `rabbitmq`.
    fn system(&self) -> &'static str {
        "custom"
    }

    /// How [`publish`](Self::publish) wants to be called. It does not change.
    fn sending(&self) -> Sending {
        Sending::GATHERED
    }

    /// Publishes a batch in order, and returns once each entry is accepted or has failed.
    ///
    /// The batch is not empty, and no entry is over [`Guarantees::max_message_size`]. Try once: a
    /// lost connection may be replaced on the way in, but back-off is the caller's. Return by
    /// `deadline`, with `OutcomeUnknown` for what was sent and not confirmed, and `Unavailable` or
    /// `Timeout` for what was not sent. A call that overruns is dropped, and counts as unknown.
    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError>;

    /// With [`Sending::Direct`], publishes one message if that takes no waiting. `None` means that
    /// nothing happened, and [`publish`](Self::publish) is called instead.
    fn try_publish(&self, _message: &Message) -> Option<Result<(), Error>> {
        None
    }

    /// Starts putting the messages that match `interest` into `inbox`, one copy of each. Others may
    /// come along, and are ignored.
    ///
    /// Returns once the broker has the subscriptions: whatever any client publishes afterwards
    /// arrives. The subscription lasts for one connection; when that fails, call [`Inbox::lost`].
    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error>;

    /// Makes a round trip to the broker, reconnecting first if need be.
    async fn ping(&self) -> Result<(), Error>;

    /// Closes the connections. Live subscriptions are lost with [`Error::closed`], and so is every
    /// later call. Closing twice is fine.
    async fn close(&self) -> Result<(), Error>;
}

/// A live intake of messages or jobs. Dropping it frees its tasks and sockets without waiting.
///
/// Its methods are called one at a time, though its [`Leases`] may be in use meanwhile. An error
/// from any of them counts as [`Inbox::lost`].
#[async_trait]
pub trait Subscription: Send + Sync + 'static {
    /// Changes what is received, and returns once the broker has the change. A name that is in both
    /// the old and the new interest is neither missed nor doubled meanwhile. Not called for queues.
    async fn update(&self, _interest: &Interest) -> Result<(), Error> {
        Ok(())
    }

    /// Makes a round trip on the connection that receives. It is called every few seconds under a
    /// deadline, which is how a half-open link is noticed.
    async fn ping(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Stops receiving, and returns once all that the broker had already sent is in the inbox. A
    /// poll that is under way is allowed to return. Leases can still be settled afterwards.
    async fn stop(&self) -> Result<(), Error>;

    /// The leases of what this puts into the inbox, if the transport redelivers. They are used
    /// until the last one has ended, also after a stop or a loss, and this is not dropped before.
    fn leases(&self) -> Option<&dyn Leases> {
        None
    }
}

/// The distinct patterns that a consumer's listeners want, oldest first. It may be empty, and then
/// a transport that retains messages must stop fetching.
pub type Interest = [Filter];

/// How publishes reach a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sending {
    /// Each caller calls the driver from its own task: for transports with no round trip to share.
    Direct,
    /// Concurrent callers are gathered into batches, which another task sends. A lone caller is
    /// sent at once.
    Gathered {
        /// The most entries in a batch.
        max_entries: usize,
        /// A batch takes no further entry once it holds this many bytes.
        max_bytes: usize,
        /// How many batches may be under way at once. They are first polled in order.
        in_flight: usize,
    },
}

impl Sending {
    /// What suits a broker behind one pipelined connection.
    pub const GATHERED: Self =
        Self::Gathered { max_entries: 1024, max_bytes: 256 << 10, in_flight: 1 };
}
