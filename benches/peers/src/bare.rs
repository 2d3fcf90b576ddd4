//! The limit of each client: a pipelined, confirmed loop with none of a library's features.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use harness::{Load, Measured, arrived, drive};
use lapin::{
    BasicProperties, Connection, ConnectionProperties,
    options::{BasicConsumeOptions, QueueDeclareOptions},
};
use rumqttc::v5::{
    AsyncClient, Event, EventLoop, MqttOptions,
    mqttbytes::{QoS, v5::Packet},
};
use serde_json::{from_slice, to_vec};
use tokio::sync::{Mutex, Semaphore};

use crate::Broker;

const TOPIC: &str = "orders.created";

pub async fn pipelined(broker: Broker, load: &Load) -> Result<Measured> {
    match broker {
        Broker::Redis => redis(load).await,
        Broker::Nats => nats(load).await,
        Broker::RabbitMq => rabbitmq(load).await,
        Broker::Mqtt => mqtt(load).await,
        Broker::Memory => bail!("memory has no client"),
    }
}

/// A payload that does not decode is not counted, which fails the trial.
fn receive(payload: &[u8]) {
    from_slice(payload).iter().for_each(arrived);
}

async fn redis(load: &Load) -> Result<Measured> {
    let client = redis::Client::open(load.url.as_str())?;
    let mut subscriber = client.get_async_pubsub().await?;
    subscriber.subscribe(TOPIC).await?;
    let messages = subscriber.into_on_message();
    tokio::spawn(messages.for_each(async |message| receive(message.get_payload_bytes())));
    let connection = client.get_multiplexed_async_connection().await?;
    let trial = drive(load, |mut feed| {
        let mut connection = connection.clone();
        async move {
            while let Some(orders) = feed.batch().await {
                let mut pipeline = redis::Pipeline::with_capacity(orders.len());
                for order in orders {
                    pipeline.publish(TOPIC, to_vec(order)?).ignore();
                }
                pipeline.exec_async(&mut connection).await?;
            }
            Ok(())
        }
    });
    trial.await?.end()
}

async fn nats(load: &Load) -> Result<Measured> {
    let client = async_nats::connect(&load.url).await?;
    let messages = client.subscribe(TOPIC).await?;
    tokio::spawn(messages.for_each(async |message| receive(&message.payload)));
    let inbox = async_nats::Subject::from(client.new_inbox());
    let echoes = Arc::new(Mutex::new(client.subscribe(inbox.clone()).await?));
    let trial = drive(load, |mut feed| {
        let (client, inbox, echoes) = (client.clone(), inbox.clone(), echoes.clone());
        async move {
            let (mut echoes, topic) =
                (echoes.lock().await, async_nats::Subject::from_static(TOPIC));
            while let Some(orders) = feed.batch().await {
                for order in orders {
                    client.publish(topic.clone(), to_vec(order)?.into()).await?;
                }
                client.publish(inbox.clone(), "".into()).await?;
                echoes.next().await.context("no echo")?;
            }
            Ok(())
        }
    });
    trial.await?.end()
}

async fn rabbitmq(load: &Load) -> Result<Measured> {
    const EXCHANGE: &str = "amq.topic";
    let connect = || Connection::connect(&load.url, ConnectionProperties::default());
    let connections = [connect().await?, connect().await?];
    let receiving = connections[0].create_channel().await?;
    let queue =
        receiving.queue_declare("".into(), QueueDeclareOptions::exclusive(), <_>::default());
    let queue = queue.await?.name().clone();
    receiving
        .queue_bind(queue.clone(), EXCHANGE.into(), TOPIC.into(), <_>::default(), <_>::default())
        .await?;
    let unacknowledged = BasicConsumeOptions { no_ack: true, ..<_>::default() };
    let messages =
        receiving.basic_consume(queue, "".into(), unacknowledged, <_>::default()).await?;
    tokio::spawn(messages.for_each(async |next| next.iter().for_each(|next| receive(&next.data))));

    let channel = connections[1].create_channel().await?;
    channel.confirm_select(<_>::default()).await?;
    let trial = drive(load, |mut feed| {
        let channel = channel.clone();
        async move {
            while let Some(orders) = feed.batch().await {
                let bodies = orders.iter().map(to_vec).collect::<Result<Vec<_>, _>>()?;
                let publish = |body| {
                    let (options, properties) = (<_>::default(), BasicProperties::default());
                    channel.basic_publish(EXCHANGE.into(), TOPIC.into(), options, body, properties)
                };
                let written: Vec<_> = bodies.iter().map(|body| publish(body)).collect();
                for confirm in futures_util::future::try_join_all(written).await? {
                    ensure!(confirm.await?.is_ack(), "a publish was refused");
                }
            }
            Ok(())
        }
    });
    trial.await?.end()
}

async fn mqtt(load: &Load) -> Result<Measured> {
    let port = load.url.rsplit(':').next().context("no port")?.parse()?;
    let connect = |id: &str| {
        let mut options = MqttOptions::new(id, "127.0.0.1", port);
        let mut network = options.network_options();
        network.set_tcp_nodelay(true);
        options.set_network_options(network).set_max_packet_size(Some(1 << 20));
        options.set_receive_maximum(Some(u16::MAX));
        let (client, events) = AsyncClient::new(options, 1024);
        let acknowledged = Arc::new(Semaphore::new(0));
        tokio::spawn(mqtt_events(events, acknowledged.clone()));
        (client, acknowledged)
    };
    let (subscriber, subscribed) = connect("bare-subscriber");
    subscriber.subscribe(TOPIC, QoS::AtLeastOnce).await?;
    subscribed.acquire().await?.forget();
    let (client, acknowledged) = connect("bare-publisher");
    let trial = drive(load, |mut feed| {
        let (client, acknowledged) = (client.clone(), acknowledged.clone());
        async move {
            while let Some(orders) = feed.batch().await {
                for order in orders {
                    client.publish(TOPIC, QoS::AtLeastOnce, false, to_vec(order)?).await?;
                }
                acknowledged.acquire_many(orders.len().try_into()?).await?.forget();
            }
            Ok(())
        }
    });
    trial.await?.end()
}

async fn mqtt_events(mut events: EventLoop, acknowledged: Arc<Semaphore>) {
    while let Ok(event) = events.poll().await {
        match event {
            Event::Incoming(Packet::Publish(message)) => receive(&message.payload),
            Event::Incoming(Packet::PubAck(_) | Packet::SubAck(_)) => acknowledged.add_permits(1),
            _ => {}
        }
    }
}
