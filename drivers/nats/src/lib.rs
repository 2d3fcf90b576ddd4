//! Tidewire's NATS driver: broadcast on Core NATS, and job queues on JetStream.
//!
//! Applications reach it through `tidewire::connect` with a `nats://` or `tls://` URL, or through
//! the [`Builder`]. It needs server 2.9 or later.

mod call;
mod config;
mod connection;
mod error;
mod publish;
mod queue;
mod subscription;
mod wire;

pub use config::Builder;
