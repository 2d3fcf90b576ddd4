//! Gives a peer an empty job queue that is as durable as Tidewire's.

use anyhow::{Result, bail};
use async_nats::jetstream::{
    self,
    stream::{Config, RetentionPolicy},
};
use lapin::{
    Connection, ConnectionProperties,
    options::{QueueDeclareOptions, QueueDeleteOptions},
    types::{AMQPValue, FieldTable},
};

use crate::Broker;

pub(crate) const QUEUE: &str = "peer-jobs";

/// Empties it. That is done after a trial too, or what a peer leaves would burden the next one.
pub(crate) async fn renew(broker: Broker, url: &str) -> Result<()> {
    match broker {
        Broker::Redis => {
            let mut redis = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
            redis::cmd("DEL").arg(QUEUE).exec_async(&mut redis).await?;
        }
        Broker::Nats => {
            let jetstream = jetstream::new(async_nats::connect(url).await?);
            // The first trial has none to delete.
            _ = jetstream.delete_stream(QUEUE).await;
            let retention = RetentionPolicy::WorkQueue;
            let (name, subjects) = (QUEUE.into(), vec![QUEUE.into()]);
            jetstream
                .create_stream(Config { name, subjects, retention, ..Config::default() })
                .await?;
        }
        Broker::RabbitMq => {
            let connection = Connection::connect(url, ConnectionProperties::default()).await?;
            let channel = connection.create_channel().await?;
            channel.queue_delete(QUEUE.into(), QueueDeleteOptions::default()).await?;
            let mut quorum = FieldTable::default();
            quorum.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
            channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), quorum).await?;
        }
        Broker::Memory | Broker::Mqtt => bail!("{broker:?} has no durable queue"),
    }
    Ok(())
}
