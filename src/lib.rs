//! Typed events, durable jobs and webhooks for Rust services.
//!
//! | To | Start at |
//! |---|---|
//! | publish events and listen to them | [`connect`], [`Publisher`], [`Consumer`] |
//! | run work that must not be lost | [`connect_queue`], [`queue`] |
//! | receive webhooks | the `webhook` and `providers` modules, behind their features |
//! | watch failures and outages | [`events`], [`Running::health`] |
//! | know what a transport promises, or add one | [`driver`] |
//!
//! ```
//! use std::time::Duration;
//! use tidewire::{Consumer, Publisher, Topic};
//!
//! const ORDER_CREATED: Topic<u64> = Topic::new("orders.created");
//!
//! # #[tokio::main] async fn main() -> Result<(), tidewire::Error> {
//! let driver = tidewire::connect("memory://").await?;
//!
//! let consumer = Consumer::new(driver.clone());
//! consumer.listen(&ORDER_CREATED, |id| async move {
//!     println!("order {id} was created");
//!     Ok(())
//! });
//! let running = consumer.start().await?;
//!
//! Publisher::new(driver.clone()).publish(&ORDER_CREATED, &1).await?;
//!
//! running.shutdown(Duration::from_secs(30)).await?;
//! driver.close().await
//! # }
//! ```
//!
//! Each broker is a feature: `memory` (the only default), `redis`, `nats`, `rabbitmq`, `mqtt` and
//! `aws`. So are `webhook`, each provider, and `opentelemetry`; `full` turns on all of them.
#![cfg_attr(docsrs, feature(doc_cfg))]

mod broadcast;
pub mod codec;
mod connect;
mod engine;
pub mod driver {
    //! The contract between Tidewire and a transport, and what each transport [guarantees](Guarantees).
    //!
    //! A driver crate of its own needs only [`tidewire_core::driver`], where the contract is explained.

    pub use tidewire_core::{
        async_trait,
        consumer::{Inbox, Leased, Notice, Room},
        driver::*,
    };
}
pub mod events;
mod handler;
#[cfg(any(test, doctest))]
mod manual;
pub mod queue;
#[cfg(feature = "webhook")]
pub mod webhook;

#[cfg(feature = "aws")]
pub use tidewire_aws as aws;
pub use tidewire_core::{
    BatchError, BoxError, Bytes, Error, ErrorKind, Filter, Message, Metadata, Name,
    consumer::{Failure, Handling, Listener, ResultExt},
    driver::Driver,
};
#[cfg(feature = "memory")]
pub use tidewire_memory as memory;
#[cfg(feature = "mqtt")]
pub use tidewire_mqtt as mqtt;
#[cfg(feature = "nats")]
pub use tidewire_nats as nats;
#[cfg(any(
    feature = "standard-webhooks",
    feature = "svix",
    feature = "resend",
    feature = "stripe",
    feature = "github",
    feature = "mailgun",
    feature = "slack",
    feature = "shopify"
))]
pub use tidewire_providers as providers;
#[cfg(feature = "rabbitmq")]
pub use tidewire_rabbitmq as rabbitmq;
#[cfg(feature = "redis")]
pub use tidewire_redis as redis;

#[cfg(feature = "webhook")]
pub use self::connect::connect_receipts;
pub use self::{
    broadcast::{
        Consumer, ConsumerBuilder, Pattern, Publisher, PublisherBuilder, Registration, Topic,
    },
    connect::{connect, connect_queue},
    engine::{Health, HealthProbe, Panicked, Report, Running},
    events::Events,
    handler::{Handler, HandlerFuture, HandlerWith},
};
