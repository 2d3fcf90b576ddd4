//! shove's job queues.

use std::{future::pending, sync::LazyLock, time::Duration};

use anyhow::{Result, bail};
use harness::{Load, Measured, Order, arrived, drive};
use shove::{
    ConsumerOptions, JsonCodec, MessageHandler, MessageMetadata, Nats, Outcome, QueueTopology,
    RabbitMq, Redis, Topic, TopologyBuilder,
    nats::NatsConfig,
    rabbitmq::RabbitMqConfig,
    redis::{RedisConfig, RedisMode},
};

use crate::{
    Broker,
    queues::{self, QUEUE},
};

struct Jobs;

impl Topic for Jobs {
    type Message = Order;
    type Codec = JsonCodec;

    fn topology() -> &'static QueueTopology {
        static TOPOLOGY: LazyLock<QueueTopology> =
            LazyLock::new(|| TopologyBuilder::new(QUEUE).build());
        &TOPOLOGY
    }
}

struct Handler;

impl MessageHandler<Jobs> for Handler {
    type Context = ();

    async fn handle(&self, order: Order, _: MessageMetadata, (): &()) -> Outcome {
        arrived(&order);
        Outcome::Ack
    }
}

/// A macro, because the bounds on a backend are private to shove.
macro_rules! trial {
    ($load:expr, $backend:ty, $config:expr, declare: $declare:expr) => {{
        let broker = shove::Broker::<$backend>::new($config).await?;
        if $declare {
            broker.topology().declare::<Jobs>().await?;
        }
        let mut workers = broker.consumer_supervisor();
        let options = ConsumerOptions::<$backend>::new().with_prefetch_count(1024);
        workers.register::<Jobs, _>(Handler, options.with_concurrent_processing(true))?;
        tokio::spawn(workers.run_until_timeout(pending(), Duration::ZERO));
        let publisher = broker.publisher().await?;
        let trial = drive($load, |mut feed| {
            let publisher = publisher.clone();
            async move {
                while let Some(order) = feed.order().await {
                    publisher.publish::<Jobs>(order).await?;
                }
                Ok(())
            }
        });
        trial.await?.end()
    }};
}

pub async fn jobs(broker: Broker, load: &Load) -> Result<Measured> {
    let url = load.url.clone();
    queues::renew(broker, &url).await?;
    let measured = match broker {
        Broker::Redis => {
            trial!(load, Redis, RedisConfig::new(RedisMode::Standalone { url }), declare: true)
        }
        Broker::Nats => trial!(load, Nats, NatsConfig::new(&url), declare: true),
        // It would declare a classic queue in place of the quorum queue.
        Broker::RabbitMq => trial!(load, RabbitMq, RabbitMqConfig::new(&url), declare: false),
        Broker::Memory | Broker::Mqtt => bail!("{broker:?} has no durable queue"),
    };
    queues::renew(broker, &load.url).await?;
    measured
}
