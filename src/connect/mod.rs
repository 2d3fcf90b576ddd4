//! From a URL to a driver. The only module that names the driver crates.

#[cfg(feature = "webhook")]
mod receipts;

use std::sync::Arc;

use tidewire_core::{
    Error, ErrorKind,
    driver::{Driver, QueueDriver, Url},
};

#[cfg(feature = "webhook")]
pub use self::receipts::connect_receipts;

/// Each feature that brings a driver, with its URL schemes.
const SCHEMES: [(&str, &[&str]); 6] = [
    ("memory", &["memory"]),
    ("redis", &["redis", "rediss"]),
    ("nats", &["nats", "tls"]),
    ("rabbitmq", &["amqp", "amqps"]),
    ("mqtt", &["mqtt", "mqtts"]),
    ("aws", &["sns", "sqs"]),
];

/// Connects to a broker for broadcast. It fails fast, and names the cause.
///
/// | Scheme | Feature |
/// |---|---|
/// | `memory://` | `memory` |
/// | `redis://`, `rediss://` | `redis` |
/// | `nats://`, `tls://` | `nats` |
/// | `amqp://`, `amqps://` | `rabbitmq` |
/// | `mqtt://`, `mqtts://` | `mqtt` |
/// | `sns://TOPIC?queue=QUEUE`, `sqs://QUEUE` | `aws` |
///
/// Each driver's `Builder` lists its options. One that it does not know is an error.
pub async fn connect(url: &str) -> Result<Arc<dyn Driver>, Error> {
    match feature_of(url)? {
        #[cfg(feature = "memory")]
        "memory" => Ok(tidewire_memory::Builder::from_url(url)?.build()),
        #[cfg(feature = "redis")]
        "redis" => tidewire_redis::Builder::from_url(url)?.connect().await,
        #[cfg(feature = "nats")]
        "nats" => tidewire_nats::Builder::from_url(url)?.connect().await,
        #[cfg(feature = "rabbitmq")]
        "rabbitmq" => tidewire_rabbitmq::Builder::from_url(url)?.connect().await,
        #[cfg(feature = "mqtt")]
        "mqtt" => tidewire_mqtt::Builder::from_url(url)?.connect().await,
        #[cfg(feature = "aws")]
        "aws" => tidewire_aws::Builder::from_url(url)?.connect().await,
        feature => Err(feature_is_off(feature)),
    }
}

/// Connects to a broker for job queues, as [`connect`] does. MQTT and SNS have none.
pub async fn connect_queue(url: &str) -> Result<Arc<dyn QueueDriver>, Error> {
    match feature_of(url)? {
        #[cfg(feature = "memory")]
        "memory" => Ok(tidewire_memory::Builder::from_url(url)?.build_queue()),
        #[cfg(feature = "redis")]
        "redis" => tidewire_redis::Builder::from_url(url)?.connect_queue().await,
        #[cfg(feature = "nats")]
        "nats" => tidewire_nats::Builder::from_url(url)?.connect_queue().await,
        #[cfg(feature = "rabbitmq")]
        "rabbitmq" => tidewire_rabbitmq::Builder::from_url(url)?.connect_queue().await,
        #[cfg(feature = "aws")]
        "aws" => tidewire_aws::Builder::from_url(url)?.connect_queue().await,
        "mqtt" => {
            let text = "MQTT cannot hold job queues; use Redis, NATS, RabbitMQ or SQS";
            Err(Error::new(ErrorKind::Unsupported, text))
        }
        feature => Err(feature_is_off(feature)),
    }
}

/// The feature whose driver takes `url`.
fn feature_of(url: &str) -> Result<&'static str, Error> {
    let url = Url::parse(url)?;
    let found = SCHEMES.iter().find(|(_, schemes)| schemes.contains(&url.scheme()));
    found.map(|(feature, _)| *feature).ok_or_else(|| {
        let known = SCHEMES.map(|(_, schemes)| schemes.join(", ")).join(", ");
        Error::new(
            ErrorKind::InvalidConfig,
            format!("invalid URL: unknown scheme `{}`; use one of: {known}", url.scheme()),
        )
    })
}

fn feature_is_off(feature: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("this URL needs the `{feature}` feature of the `tidewire` crate, which is off"),
    )
}
