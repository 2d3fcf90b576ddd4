//! Clients with none of our code can take either side.

use serde::{Deserialize, Serialize};
use tidewire::{Consumer, Publisher, Topic};
use tidewire_integration::{Broker, Kind, Process, Signal, Transport};
use tokio::sync::mpsc;

use crate::site::{Site, run, start, succeeded};
use crate::volume::next;

/// The broker's ordinary client, publishing `payload` or else subscribing.
fn plain(transport: Transport, site: &Site, name: &str, payload: Option<&str>) -> Process {
    let (topic, label) = (name.replace('.', "/"), transport.to_string());
    let mut command = match (transport, payload) {
        (Transport::Redis, Some(_)) => vec!["redis-cli", "PUBLISH", name],
        (Transport::Redis, None) => vec!["redis-cli", "SUBSCRIBE", name],
        (Transport::Mqtt, Some(_)) => vec!["mosquitto_pub", "-q", "1", "-t", &topic, "-m"],
        (Transport::Mqtt, None) => vec!["stdbuf", "-oL", "mosquitto_sub", "-d", "-t", &topic],
        _ => vec!["python", "-c", include_str!("plain.py"), &label, &site.own, name],
    };
    command.extend(payload);
    site.broker.spawn(&command)
}

on!(every_transport: a_plain_client_exchanges_messages_with_the_tools);
async fn a_plain_client_exchanges_messages_with_the_tools(transport: Transport) {
    let site = Site::on(transport).await;
    let name = format!("{}.created", site.own);

    let mut tail = start("tail", &[&site.url, &format!("{}.*", site.own)]).await;
    succeeded(plain(transport, &site, &name, Some(r#"{"id":1}"#)).finish().await);
    assert_eq!(tail.line().await, format!("{name}\t{{\"id\":1}}"));
    tail.signal(Signal::Terminate);
    succeeded(tail.finish().await);

    let mut subscriber = plain(transport, &site, &name, None);
    while !subscriber.line().await.to_lowercase().starts_with("subscribe") {}
    succeeded(run("publish", &[&site.url, &name], "{\"id\":2}\n").await);
    // The command-line clients print lines of their own around a payload.
    let payload = loop {
        let line = subscriber.line().await;
        if line.contains('{') {
            break line;
        }
    };
    assert_eq!(payload, r#"{"id":2}"#);
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u32,
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn redis_cli_exchanges_plain_json_with_typed_code() {
    const ORDER_CREATED: Topic<Order> = Topic::new("orders.created");
    let broker = Broker::builder(Kind::Redis).shared().await;
    let driver = tidewire::connect(&broker.url()).await.unwrap();
    let (consumer, (heard, mut orders)) =
        (Consumer::new(driver.clone()), mpsc::unbounded_channel());
    consumer.listen(&ORDER_CREATED, |order| async move { Ok(heard.send(order)?) });
    let _running = consumer.start().await.unwrap();

    broker.exec(&["redis-cli", "PUBLISH", "orders.created", r#"{"id":1}"#]).await;
    assert_eq!(next(&mut orders).await, Order { id: 1 });

    let mut subscriber = broker.spawn(&["redis-cli", "SUBSCRIBE", "orders.created"]);
    for line in ["subscribe", "orders.created", "1"] {
        assert_eq!(subscriber.line().await, line);
    }
    Publisher::new(driver).publish(&ORDER_CREATED, &Order { id: 2 }).await.unwrap();
    for line in ["message", "orders.created", r#"{"id":2}"#] {
        assert_eq!(subscriber.line().await, line);
    }
}
