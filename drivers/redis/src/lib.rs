//! Tidewire's Redis driver: broadcast over Pub/Sub, and job queues on Streams.
//!
//! It works with Redis 7.0 and later, and with Valkey. Start from a [`Builder`]:
//!
//! ```no_run
//! # async fn run() -> Result<(), tidewire_core::Error> {
//! let redis = tidewire_redis::Builder::from_url("redis://127.0.0.1:6379?prefix=shop")?;
//! let broadcast = redis.clone().connect().await?;
//! let jobs = redis.connect_queue().await?;
//! # Ok(())
//! # }
//! ```
#![cfg_attr(docsrs, feature(doc_cfg))]

mod commands;
mod config;
mod connection;
mod error;
mod pipeline;
mod publish;
mod queue;
#[cfg(feature = "webhook")]
mod receipts;
mod resp;
mod routes;
mod subscription;
mod wire;

pub use config::Builder;
