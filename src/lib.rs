//! Typed events, durable jobs and webhooks for Rust services.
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
