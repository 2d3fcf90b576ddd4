//! Tidewire's in-process driver: broadcast and job queues with no broker.
//!
//! Broadcast is bounded and pushes back. A publish is accepted once the message is in the buffer of
//! every consumer that wants it; if one is full, it waits, and none gets the message until all can.
//! Nothing is retained or redelivered. Job queues are bounded, and end with the process.
#![cfg_attr(docsrs, feature(doc_cfg))]

mod config;
mod publish;
mod queue;
#[cfg(feature = "webhook")]
mod receipts;
mod subscription;

pub use config::Builder;
#[cfg(feature = "webhook")]
pub use receipts::Receipts;
