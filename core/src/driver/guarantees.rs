use std::time::Duration;

use crate::{Error, ErrorKind};

/// What a transport really does. The conformance kit checks each claim, and its absence.
///
/// Start from [`BROADCAST`](Self::BROADCAST) or [`QUEUE`](Self::QUEUE) with `..`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guarantees {
    /// What a successful publish proves.
    pub acceptance: Acceptance,
    /// What becomes of a message that no consumer is there for.
    pub retention: Retention,
    /// Whether a message comes again after a retryable failure.
    pub redelivery: bool,
    /// Who gets a message when there are several consumers.
    pub distribution: Distribution,
    /// Which of one publisher's messages arrive in the order that they were accepted.
    pub order: Order,
    /// Whether a message that was published once may arrive twice.
    pub duplicates: bool,
    /// Whether a publish that was sent and never confirmed is sent again.
    pub resends: bool,
    /// What happens when a consumer's buffer is full.
    pub overflow: Overflow,
    /// What a shutdown does with messages that have not started.
    pub shutdown: OnShutdown,
    /// The largest [`Message::size`](crate::Message::size), or job body. Compact JSON of this size
    /// always fits. Where base64 or escapes inflate a message past what the broker takes, the
    /// driver refuses it with `TooLarge`.
    pub max_message_size: usize,
    /// The longest delay of a job. Zero for broadcast.
    pub max_delay: Duration,
}

impl Guarantees {
    /// A typical publish/subscribe broker: confirmed, in order, and forgetful.
    pub const BROADCAST: Self = Self {
        acceptance: Acceptance::Confirmed,
        retention: Retention::None,
        redelivery: false,
        distribution: Distribution::FanOut,
        order: Order::PerName,
        duplicates: false,
        resends: false,
        overflow: Overflow::Drop,
        shutdown: OnShutdown::FinishReceived,
        max_message_size: 1 << 20,
        max_delay: Duration::ZERO,
    };

    /// A typical durable queue: stored, delivered at least once, in no promised order.
    pub const QUEUE: Self = Self {
        acceptance: Acceptance::Stored,
        retention: Retention::Broker,
        redelivery: true,
        distribution: Distribution::Competing,
        order: Order::None,
        duplicates: true,
        resends: false,
        overflow: Overflow::LeaveInBroker,
        shutdown: OnShutdown::Release,
        max_message_size: 1 << 20,
        max_delay: Duration::from_hours(365 * 24),
    };

    /// Refuses `size` bytes if that is over [`max_message_size`](Self::max_message_size).
    #[inline]
    pub fn check_size(&self, size: usize) -> Result<(), Error> {
        let limit = self.max_message_size;
        if size <= limit {
            return Ok(());
        }
        let text =
            format!("the message is too large: {size} bytes, where the driver's limit is {limit}");
        Err(Error::new(ErrorKind::TooLarge, text))
    }
}

/// What a successful publish proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acceptance {
    /// It is in the client's buffer, and is lost if the connection or the process ends.
    Buffered,
    /// It was written to the socket.
    Written,
    /// It is in the buffer of each interested consumer in this process.
    Admitted,
    /// The broker has received it.
    Confirmed,
    /// It is stored, for as long as the [`Retention`] says.
    Stored,
}

/// What becomes of a message that no consumer is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// It is lost.
    None,
    /// It waits, until this process ends.
    Process,
    /// It waits in the broker.
    Broker,
}

/// Who gets a message when there are several consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Each of them.
    FanOut,
    /// One of those that share a queue.
    Competing,
}

/// Which of one publisher's messages arrive in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// None for certain.
    None,
    /// Those with the same name.
    PerName,
    /// Those with the same key; and, among those without one, with the same name.
    PerGroup,
}

/// What happens when a consumer's buffer is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// New messages are dropped, counted and reported.
    Drop,
    /// The sender waits: the publisher in process, or else the broker, within its own limit.
    PushBack,
    /// It never fills, because messages are fetched only a little ahead of the handlers.
    LeaveInBroker,
}

/// What a shutdown does with messages that have not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnShutdown {
    /// Those in the consumer's buffer finish. Any still in the broker are lost.
    FinishAdmitted,
    /// All that were accepted before the shutdown began are received, and finish.
    FinishReceived,
    /// They go back to the broker.
    Release,
}
