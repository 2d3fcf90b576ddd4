//! Tidewire's MQTT 5 driver: broadcast on clean sessions, at QoS 1 or 0.
//!
//! Applications reach it through `tidewire::connect("mqtt://…")`, or through [`Builder`].

mod config;
mod connection;
mod disjoint;
mod error;
mod frame;
mod outbox;
mod publish;
mod socket;
mod subscription;
mod wire;

pub use config::{Builder, Qos};
