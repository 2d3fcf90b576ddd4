//! The contract between Tidewire and a transport, and the pieces that drivers share.
//!
//! A driver only translates to its broker. Gathering publishes into batches, deadlines, retries,
//! reconnection with back-off, heartbeats, buffering, routing, lease renewal and shutdown are done
//! once, by the `tidewire` crate, for every driver.
//!
//! | To offer | Implement |
//! |---|---|
//! | broadcast | [`Driver`] and [`Subscription`] |
//! | broadcast with redelivery | those, and [`Leases`] |
//! | job queues | [`QueueDriver`], [`Subscription`] and [`Leases`] |
//!
//! Declare what the transport does in [`Guarantees`], and `tidewire-testkit` holds it to that.
//!
//! # Errors steer the engine
//!
//! | Kind | From a publish | From a subscription |
//! |---|---|---|
//! | `Unavailable` | certainly not accepted: sent again until the deadline | subscribe again |
//! | `OutcomeUnknown` | sent again only if [`Guarantees::resends`] | subscribe again |
//! | `Full`, `Timeout` | returned to the caller | subscribe again |
//! | any other | returned to the caller | the run ends |

mod broadcast;
pub mod envelope;
mod guarantees;
pub mod headers;
mod leases;
mod link;
mod overlap;
mod prefix;
mod queue;
#[cfg(feature = "tls")]
mod tls;
mod url;

#[cfg(feature = "tls")]
pub use self::tls::Tls;
pub use self::{
    broadcast::{Driver, Interest, Sending, Subscription},
    guarantees::{Acceptance, Distribution, Guarantees, OnShutdown, Order, Overflow, Retention},
    leases::{Lease, LeaseId, LeaseTerms, Leases, Ledger, Settlement},
    link::{CONNECT_TIMEOUT, Connection, Link},
    overlap::{Changes, SubscriptionId, Subscriptions},
    prefix::Prefix,
    queue::{DeadAction, DeadJob, NewJob, QueueDriver, Selection},
    url::{Credentials, Server, Url},
};
