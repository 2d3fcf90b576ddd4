//! Tidewire's RabbitMQ driver: broadcast over a topic exchange, and job queues on quorum queues.
//!
//! It works with RabbitMQ 3.10 and later, and needs no plugin. Start from a [`Builder`]:
//!
//! ```no_run
//! # async fn run() -> Result<(), tidewire_core::Error> {
//! let rabbit = tidewire_rabbitmq::Builder::from_url("amqp://app:secret@127.0.0.1?prefix=shop")?;
//! let broadcast = rabbit.clone().connect().await?;
//! let jobs = rabbit.connect_queue().await?;
//! # Ok(())
//! # }
//! ```

mod config;
mod confirm;
mod connection;
mod error;
mod feed;
mod publish;
mod queue;
mod subscription;
mod topology;
mod window;
mod wire;

pub use config::Builder;
