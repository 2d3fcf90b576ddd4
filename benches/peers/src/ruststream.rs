//! ruststream, on each of its brokers.

use anyhow::{Result, bail};
use harness::{Load, Measured, Order, arrived, drive};
use ruststream::{Broker as _, codec::JsonCodec, memory::MemoryBroker, prelude::*};
use ruststream_fred::{RedisBroker, RedisPubSub, RedisStream, stream::prelude::*};
use ruststream_lapin::{LapinBroker, LapinPublish, RabbitExchange, RabbitQueue, RabbitQuorumQueue};
use ruststream_nats::{JetStreamPublish, JetStreamSubject, NatsBroker, NatsPublish};
use ruststream_rumqttc::{MqttBroker, MqttPublish, MqttTopic, Qos};

use crate::{
    Broker,
    queues::{self, QUEUE},
};

const TOPIC: &str = "orders.created";

macro_rules! handler {
    ($name:ident, $($source:tt)+) => {
        #[subscriber($($source)+)]
        async fn $name(order: &Order) -> HandlerOutcome {
            arrived(order);
            HandlerOutcome::ack()
        }
    };
}

handler!(on_name, "orders.created");
handler!(on_channel, RedisPubSub::new(TOPIC).buffer(nonzero!(32_768)));
handler!(on_topic, MqttTopic::new(TOPIC).qos(Qos::AtLeastOnce));
handler!(
    on_exchange,
    RabbitQueue::new("peer-orders")
        .durable(false)
        .exclusive(true)
        .bind(RabbitExchange::topic("peer"), TOPIC)
        .prefetch(nonzero!(1024))
);
handler!(on_stream, RedisStream::new(QUEUE).group("workers"), workers(64));
handler!(
    on_jetstream,
    JetStreamSubject::new(QUEUE, QUEUE).durable("workers").max_ack_pending(16_384),
    workers(64)
);
handler!(on_quorum, RabbitQuorumQueue::new(QUEUE).prefetch(nonzero!(1024)), workers(64));

/// A macro, because each broker has types of its own for all of these.
macro_rules! trial {
    ($load:expr, $broker:expr, $handler:expr, $policy:expr, $to:expr) => {{
        let broker = $broker.bindable();
        let token = broker.bind($policy);
        let app = RustStream::new(AppInfo::new("bench", "1")).with_broker(broker, |routes| {
            routes.include($handler);
        });
        let running = app.start().await?;
        let publisher = running.publisher(token).await?;
        let trial = drive($load, |mut feed| {
            let publisher = publisher.clone();
            async move {
                while let Some(order) = feed.order().await {
                    publisher.message(order).with_codec(JsonCodec).to($to).publish().await?;
                }
                Ok(())
            }
        });
        trial.await?.end()
    }};
}

pub async fn broadcast(broker: Broker, load: &Load) -> Result<Measured> {
    let url = load.url.as_str();
    match broker {
        Broker::Memory => {
            trial!(load, MemoryBroker::new(), on_name, ruststream::memory::prelude::Publish, TOPIC)
        }
        Broker::Redis => {
            let policy = ruststream_fred::pubsub::prelude::Publish::new();
            trial!(load, RedisBroker::standalone(url).pool(1), on_channel, policy, TOPIC)
        }
        Broker::Nats => trial!(load, NatsBroker::new(url), on_name, NatsPublish, TOPIC),
        Broker::RabbitMq => {
            let policy = LapinPublish::default().exchange("peer").persistent(false).confirms();
            trial!(load, LapinBroker::new(url).declare_topology(true), on_exchange, policy, TOPIC)
        }
        Broker::Mqtt => {
            let broker = MqttBroker::new(url, "peer").receive_maximum(nonzero!(65_535));
            trial!(load, broker, on_topic, MqttPublish::default().qos(Qos::AtLeastOnce), TOPIC)
        }
    }
}

pub async fn jobs(broker: Broker, load: &Load) -> Result<Measured> {
    let url = load.url.as_str();
    queues::renew(broker, url).await?;
    let measured = match broker {
        Broker::Redis => {
            let broker = RedisBroker::standalone(url).pool(1);
            trial!(load, broker, on_stream.pipeline(), Publish, QUEUE)
        }
        Broker::Nats => {
            trial!(load, NatsBroker::new(url), on_jetstream, JetStreamPublish::default(), QUEUE)
        }
        Broker::RabbitMq => {
            let policy = LapinPublish::default().persistent(true).confirms();
            trial!(load, LapinBroker::new(url), on_quorum, policy, QUEUE)
        }
        Broker::Memory | Broker::Mqtt => bail!("{broker:?} has no durable queue"),
    };
    queues::renew(broker, url).await?;
    measured
}
