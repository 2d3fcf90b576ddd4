//! The vocabulary and contracts of Tidewire: all that a driver depends on.
//!
//! Applications use the `tidewire` crate, which re-exports what they need from here. To add a
//! transport, start at the [`driver`] module.
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod consumer;
pub mod driver;
mod error;
mod message;
mod metadata;
pub mod name;
#[cfg(feature = "webhook")]
pub mod receiver;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use error::{BatchError, BoxError, Error, ErrorKind};
pub use message::Message;
pub use metadata::Metadata;
pub use name::{Filter, Name};
