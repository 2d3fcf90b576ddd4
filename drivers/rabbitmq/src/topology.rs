//! Exchanges, queues and bindings as data, so that a connection can remember what it declared.
//!
//! Every queue is durable or exclusive and names its type: RabbitMQ 4.3 refuses any other, and a
//! virtual host may have a default type of its own.

use lapin::{
    Channel, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use tidewire_core::{Error, ErrorKind};
use uuid::Uuid;

use crate::{connection::Session, error};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Declaration {
    /// A durable exchange.
    Exchange {
        name: String,
        kind: &'static str,
    },
    /// A classic queue that ends with the connection.
    ExclusiveQueue {
        name: String,
        arguments: Arguments,
    },
    QuorumQueue {
        name: String,
        arguments: Arguments,
    },
    Binding {
        exchange: String,
        to: Destination,
        key: String,
        arguments: Arguments,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Destination {
    Queue(String),
    Exchange(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Arguments(Vec<(String, Argument)>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Argument {
    Text(String),
    Number(i64),
}

impl Arguments {
    pub(crate) fn text(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.push((name.into(), Argument::Text(value.into())));
        self
    }

    pub(crate) fn number(mut self, name: &str, value: impl TryInto<i64>) -> Self {
        self.0.push((name.into(), Argument::Number(value.try_into().unwrap_or(i64::MAX))));
        self
    }

    pub(crate) fn table(&self) -> FieldTable {
        let mut table = FieldTable::default();
        for (name, value) in &self.0 {
            let value = match value {
                Argument::Text(text) => AMQPValue::LongString(text.as_str().into()),
                Argument::Number(number) => AMQPValue::LongLongInt(*number),
            };
            table.insert(name.as_str().into(), value);
        }
        table
    }
}

impl Declaration {
    /// Routes what `exchange` gets under `key` to `queue`.
    pub(crate) fn binding(exchange: &str, key: &str, queue: &str) -> Self {
        let to = Destination::Queue(queue.into());
        Self::Binding {
            exchange: exchange.into(),
            to,
            key: key.into(),
            arguments: Arguments::default(),
        }
    }

    pub(crate) async fn apply(&self, channel: &Channel) -> Result<(), Error> {
        let queue = async |name: &str, options, arguments: &Arguments, kind| {
            let arguments = arguments.clone().text("x-queue-type", kind).table();
            channel.queue_declare(name.into(), options, arguments).await.map(drop)
        };
        match self {
            Self::Exchange { name, kind } => declare_exchange(channel, name, kind, false).await,
            Self::ExclusiveQueue { name, arguments } => {
                queue(name, QueueDeclareOptions::exclusive(), arguments, "classic").await
            }
            Self::QuorumQueue { name, arguments } => {
                queue(name, QueueDeclareOptions::durable(), arguments, "quorum").await
            }
            Self::Binding { exchange, to, key, arguments } => {
                let (from, key, table) =
                    (exchange.as_str().into(), key.as_str().into(), arguments.table());
                match to {
                    Destination::Queue(to) => {
                        let to = to.as_str().into();
                        channel.queue_bind(to, from, key, Default::default(), table).await
                    }
                    Destination::Exchange(to) => {
                        let to = to.as_str().into();
                        channel.exchange_bind(to, from, key, Default::default(), table).await
                    }
                }
            }
        }
        .map_err(error::of_request)
    }
}

async fn declare_exchange(
    channel: &Channel,
    name: &str,
    kind: &str,
    passive: bool,
) -> lapin::Result<()> {
    let options = ExchangeDeclareOptions { durable: true, passive, ..Default::default() };
    let kind = ExchangeKind::Custom(kind.into());
    channel.exchange_declare(name.into(), kind, options, FieldTable::default()).await
}

/// Declares these in order, on a channel of their own, since a refusal closes it.
pub(crate) async fn declare(session: &Session, declarations: &[Declaration]) -> Result<(), Error> {
    let mut channel = session.channel().await?;
    let mut created = None;
    for declaration in declarations {
        if let Declaration::QuorumQueue { name, .. } = declaration
            && count_ready(&channel, name).await.is_err()
        {
            created = Some(name);
            channel = session.channel().await?;
        }
        match (declaration.apply(&channel).await, declaration) {
            // A user who may not create an exchange may still use one that exists.
            (Err(refusal), Declaration::Exchange { name, kind })
                if refusal.kind() == ErrorKind::Unauthorized =>
            {
                channel = session.channel().await?;
                declare_exchange(&channel, name, kind, true).await.map_err(|cause| {
                    if cause.is_amqp_soft_error() { refusal } else { error::of_request(cause) }
                })?;
            }
            (outcome, _) => outcome?,
        }
    }
    if let Some(name) = created {
        // What was asked for exists, so a failure here, such as a limit on queues, is not an error.
        let _ = flush_registry(&channel, name).await;
    }
    Ok(())
}

/// RabbitMQ 3.10 keeps its record of the newest quorum queue in memory for about a second. A crash
/// in that time loses the queue's confirmed messages, and leaves it without a leader for good.
/// Creating another queue writes the record out.
async fn flush_registry(channel: &Channel, newest: &str) -> Result<(), Error> {
    let name = format!("{newest}.{}", Uuid::now_v7().simple());
    let arguments = Arguments::default().number("x-expires", 60_000);
    Declaration::QuorumQueue { name: name.clone(), arguments }.apply(channel).await?;
    channel.queue_delete(name.into(), Default::default()).await.map(drop).map_err(error::of_request)
}

/// How many messages wait in `queue`. If there is no such queue, the broker closes the channel.
pub(crate) async fn count_ready(channel: &Channel, queue: &str) -> Result<usize, Error> {
    let passive = QueueDeclareOptions::default().passive();
    let found = channel.queue_declare(queue.into(), passive, FieldTable::default()).await;
    Ok(found.map_err(error::of_request)?.message_count() as usize)
}
