//! The events of broadcast and of every transport. None holds a payload or metadata,
//! but a [`Failure`] keeps the application's cause, which can quote them.

use tidewire_core::{Error, Name, consumer::Failure};

/// Declares a public event type with its topic.
macro_rules! event {
    ($(#[$doc:meta])* $name:ident = $topic:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[doc = concat!("\n\nTopic: `", $topic, "`.")]
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $crate::events::Event for $name {
            const TOPIC: &'static str = $topic;
        }
    };
}
pub(crate) use event;

event! {
    /// One listener failed, could not decode, or panicked. A delivery emits one for each, in order.
    ListenerFailed = "broadcast.listener.failed" {
        /// The message's id, if it has one.
        id: Option<String>,
        /// The message's name.
        name: Name,
        /// The cause. Treat it as sensitive.
        error: Failure,
    }
}

event! {
    /// Messages were lost because a buffer was full.
    MessagesDropped = "broadcast.messages.dropped" {
        /// How many this time.
        count: u64,
        /// How many since the consumer started.
        total: u64,
    }
}

event! {
    /// Something arrived that is not a message. The run goes on.
    MalformedMessage = "broadcast.message.malformed" {
        /// What is wrong with it.
        error: Error,
    }
}

event! {
    /// A transport that redelivers is deleting a message that was not handled.
    MessageDiscarded = "broadcast.message.discarded" {
        /// The message's name, unless it was malformed.
        name: Option<Name>,
        /// The message's id, if it has one.
        id: Option<String>,
        /// Why another delivery would not help.
        reason: DiscardReason,
    }
}

/// Why a [`MessageDiscarded`] was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DiscardReason {
    /// It was not a message.
    Malformed,
    /// Every listener that failed did so permanently.
    PermanentFailure,
}

event! {
    /// The broker was lost, and is being sought again. Emitted once per outage and side.
    Disconnected = "transport.disconnected" {
        /// Who noticed.
        side: Side,
        /// How it showed.
        error: Error,
    }
}

event! {
    /// An outage is over: the subscriptions are in place again, or a send has succeeded.
    Reconnected = "transport.reconnected" {
        /// Who noticed.
        side: Side,
    }
}

/// The direction that a connection serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// A publisher's or dispatcher's.
    Sending,
    /// A consumer's or worker's.
    Receiving,
}

event! {
    /// The broker reported a problem that belongs to no call, such as a denial on NATS.
    BrokerError = "transport.error" {
        /// What it said.
        error: Error,
    }
}

event! {
    /// Leases could not be settled, renewed or released, so their messages may be delivered again.
    SettlementFailed = "transport.settlement.failed" {
        /// How many.
        count: usize,
        /// The first of their errors.
        error: Error,
    }
}
