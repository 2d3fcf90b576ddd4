use std::fmt::Debug;

use async_trait::async_trait;

use crate::{Error, Message, driver::Lease};

/// Where one subscription puts what it receives. The consumer or worker owns it, and bounds it.
///
/// A driver uses one of three ways in, which its [`Overflow`](crate::driver::Overflow) declares:
///
/// | The transport | Calls |
/// |---|---|
/// | cannot slow its sender down | [`offer`](Self::offer) |
/// | can push back | [`room`](Self::room) or [`reserve`](Self::reserve), then [`admit`](Self::admit) |
/// | leases its messages | [`demand`](Self::demand), a fetch, then [`lease`](Self::lease) |
///
/// No method runs a listener, and only the `async` ones wait. Those are safe to cancel. Small
/// payloads are copied on the way in, so they may be slices of a large read buffer. Once the
/// consumer has stopped its intake, messages are ignored and leases are released.
#[async_trait]
pub trait Inbox: Debug + Send + Sync + 'static {
    /// Admits the messages that fit. The rest are dropped, counted and reported.
    fn offer(&self, messages: &[Message]);

    /// Whether a message could be admitted now.
    fn room(&self) -> Room;

    /// Waits until [`room`](Self::room) is not [`Room::Full`]. It holds nothing, so a sender that
    /// shares this inbox with others asks `room` again.
    async fn reserve(&self);

    /// Admits the messages whether or not they fit. Their listeners run in the caller's span.
    fn admit(&self, messages: &[Message]);

    /// Waits until the handlers are about to need more, and says how many to fetch: at least one.
    /// A driver may round that up to its broker's batch size. Ask again only after the fetched
    /// messages were passed to [`lease`](Self::lease), or subtract those still being fetched.
    async fn demand(&self) -> usize;

    /// Admits leased messages. Each lease is renewed for as long as its message waits or runs, and
    /// then ends in one call of [`settle`](crate::driver::Leases::settle) or
    /// [`release`](crate::driver::Leases::release), repeated only if that fails retryably.
    fn lease(&self, deliveries: Vec<Leased>);

    /// How many messages the owner runs at once, for a broker that needs a fixed prefetch.
    fn concurrency(&self) -> usize;

    /// Tells of trouble that does not end the subscription. It is counted, logged and emitted.
    fn report(&self, notice: Notice);

    /// Ends the subscription. After a retryable error the owner subscribes afresh, with back-off;
    /// any other ends its run. Only the first call counts.
    fn lost(&self, error: Error);
}

/// The answer of [`Inbox::room`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// A message may be admitted.
    Free,
    /// Wait with [`Inbox::reserve`].
    Full,
    /// The caller is one of this inbox's own listeners and has used up their reserve. Waiting would
    /// be waiting on itself, so it must fail at once.
    Exhausted,
}

/// A message that the broker hands out again unless its lease is settled.
#[derive(Clone, Debug)]
pub struct Leased {
    /// The hold on it.
    pub lease: Lease,
    /// The message, or why it is malformed; that is reported, and the lease is completed. From a
    /// job queue: the stored body as the payload, under the queue's name.
    pub message: Result<Message, Error>,
}

/// Trouble that a subscription survives.
#[derive(Clone, Debug)]
pub enum Notice {
    /// The client or the broker dropped at least this many messages before they reached the inbox.
    Dropped(u64),
    /// Something arrived that is not a message. The error must not quote the payload.
    Malformed(Error),
    /// The broker reported a problem that belongs to no call.
    Broker(Error),
}
