//! The ways to reach a broker, for tests that are the same on all of them.

use std::fmt;
use std::str::FromStr;

use crate::{Kind, aws};

/// A network driver, with SNS and SQS told apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// Redis Pub/Sub and Streams.
    Redis,
    /// NATS and JetStream.
    Nats,
    /// RabbitMQ.
    RabbitMq,
    /// MQTT 5.
    Mqtt,
    /// An SQS queue.
    Sqs,
    /// An SNS topic with one subscribed queue.
    Sns,
}

impl Transport {
    /// Every one.
    pub const ALL: [Self; 6] =
        [Self::Redis, Self::Nats, Self::RabbitMq, Self::Mqtt, Self::Sqs, Self::Sns];

    /// The broker that serves it.
    pub fn kind(self) -> Kind {
        match self {
            Self::Redis => Kind::Redis,
            Self::Nats => Kind::Nats,
            Self::RabbitMq => Kind::RabbitMq,
            Self::Mqtt => Kind::Mqtt,
            Self::Sqs | Self::Sns => Kind::Aws,
        }
    }

    /// Whether it can hold jobs.
    pub fn has_queues(self) -> bool {
        !matches!(self, Self::Mqtt | Self::Sns)
    }

    /// The URL with default settings for the broker at `endpoint`, a [`Broker::url`](crate::Broker::url).
    ///
    /// On AWS it provisions a queue, and a topic, called `resource`.
    pub fn url(self, endpoint: &str, resource: &str) -> String {
        match self {
            Self::Sqs => aws::url(&format!("sqs://{resource}?provision=true"), endpoint),
            Self::Sns => {
                aws::url(&format!("sns://{resource}?queue={resource}&provision=true"), endpoint)
            }
            _ => endpoint.to_owned(),
        }
    }
}

/// Adds `option`, such as `lease=2`, to a URL that may have others.
pub fn with_option(url: &str, option: &str) -> String {
    format!("{url}{}{option}", if url.contains('?') { '&' } else { '?' })
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Transport {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        let found =
            Self::ALL.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| anyhow::anyhow!("unknown broker `{name}`"))
    }
}
