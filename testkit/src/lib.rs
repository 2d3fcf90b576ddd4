//! Conformance suites, fakes and a fault proxy for Tidewire drivers and applications.
//!
//! | To | Use |
//! |---|---|
//! | see what an application publishes or dispatches, and make that fail | [`FakeDriver`], [`FakeQueue`] |
//! | hold a driver to its guarantees | a [`Harness`], with [`broadcast_suite!`] or [`queue_suite!`] |
//! | break the link to a real broker | [`FaultProxy`] |
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod broadcast;
mod fakes;
mod harness;
mod proxy;
pub mod queue;
#[cfg(feature = "webhook")]
pub mod receipts;
mod suite;

pub use fakes::{Dispatched, FakeDriver, FakeQueue};
pub use harness::{Client, Harness, Scale};
pub use proxy::FaultProxy;

/// What the macros expand to, so that their callers need no other dependency.
#[doc(hidden)]
pub mod __private {
    pub use tidewire_core::driver::{Driver, QueueDriver};

    pub use crate::suite::block_on;
}
