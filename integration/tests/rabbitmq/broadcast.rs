//! The wire format as other clients see it, and what they can do to a consumer.

use futures_util::{StreamExt, future::try_join_all};
use lapin::{
    BasicProperties,
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable},
};
use tidewire_core::ErrorKind;
use tidewire_integration::direct::{eventually, message};

use crate::{
    probe::Probe,
    site::{Site, publish},
};

fn table(entries: &[(&str, &str)]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert((*name).into(), AMQPValue::LongString((*value).into()));
    }
    table
}

/// Binds a new exclusive queue to `key` as a plain client, and consumes it.
async fn plain_consumer(site: &Site, key: &str) -> lapin::Consumer {
    let raw = site.raw().await;
    let queue = raw.queue_declare("".into(), QueueDeclareOptions::exclusive(), Default::default());
    let (queue, key) = (queue.await.unwrap().name().clone(), site.name(key).into());
    let bound =
        raw.queue_bind(queue.clone(), "tidewire".into(), key, Default::default(), table(&[]));
    bound.await.unwrap();
    raw.basic_consume(queue, "".into(), Default::default(), table(&[])).await.unwrap()
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_plain_client_gets_the_payload_as_the_body_and_the_id_as_message_id() {
    let site = Site::new().await;
    let driver = site.broadcast("").await;
    let mut consumer = plain_consumer(&site, "orders.*").await;
    let sent = message("orders.created", r#"{"id":1}"#).with_id("o-1").unwrap();
    let sent = sent.with_key("k").unwrap().with_metadata("Tenant", "a\nb").unwrap();

    publish(&driver, &[sent]).await.unwrap();

    let delivery = eventually(consumer.next()).await.unwrap().unwrap();
    assert_eq!(delivery.routing_key.as_str(), site.name("orders.created"));
    assert_eq!(delivery.data, br#"{"id":1}"#);
    let headers = table(&[("tidewire-key", "k"), ("tenant", "a%0Ab")]);
    let expected = BasicProperties::default().with_message_id("o-1".into()).with_headers(headers);
    assert_eq!(delivery.properties, expected);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn batches_that_are_under_way_together_keep_their_order() {
    let driver = Site::new().await.broadcast("").await;
    let probe = Probe::listen(&driver).await;
    driver.ping().await.unwrap();
    let sent: Vec<_> = (0..2000).map(|number| message("a", format!("{number}"))).collect();

    try_join_all(sent.chunks(250).map(|batch| publish(&driver, batch))).await.unwrap();

    probe.until(|state| state.messages.len() == sent.len()).await;
    assert!(probe.state().messages.iter().eq(&sent));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn malformed_and_oversized_input_does_not_stop_a_consumer() {
    let site = Site::new().await;
    let probe = Probe::listen(&site.broadcast("&max_message_size=1000").await).await;
    let with = |value: &str| BasicProperties::default().with_headers(table(&[("Tenant", value)]));

    site.publish_raw("not a name", b"", Default::default()).await;
    site.publish_raw("a", b"", with(&"x".repeat(9000))).await;
    site.publish_raw("big", &[0; 300_000], Default::default()).await;
    site.publish_raw("b", b"{}", with("acme").with_message_id("o-2".into())).await;

    assert_eq!(probe.message().await.payload().len(), 300_000);
    let expected = message("b", "{}").with_id("o-2").unwrap();
    assert_eq!(probe.message().await, expected.with_metadata("tenant", "acme").unwrap());
    assert_eq!(probe.state().malformed, 2);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn publishers_and_consumers_outlive_the_deletion_of_their_exchange() {
    let site = Site::new().await;
    let driver = site.broadcast(&format!("&exchange={}", site.prefix)).await;
    let (early, late) = (Probe::listen(&driver).await, Probe::listen(&driver).await);
    site.raw()
        .await
        .exchange_delete(site.prefix.as_str().into(), Default::default())
        .await
        .unwrap();

    let error = early.subscription.ping().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    let batch = vec![message("a", "hello"); 100];
    let failed = publish(&driver, &batch).await.unwrap_err();
    assert_eq!(failed.failures().len(), 100);
    assert!(failed.failures().iter().all(|(_, error)| error.is_retryable()), "{failed}");

    publish(&driver, &batch).await.unwrap();
    late.subscription.ping().await.unwrap();
    publish(&driver, &[message("a", "again")]).await.unwrap();
    assert_eq!(late.message().await.payload(), "again");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_refusal_by_another_clients_full_queue_is_not_success() {
    let site = Site::new().await;
    let (driver, raw) = (site.broadcast("").await, site.raw().await);
    let mut limit = table(&[("x-overflow", "reject-publish")]);
    limit.insert("x-max-length".into(), AMQPValue::LongInt(1));
    let queue = raw.queue_declare("".into(), QueueDeclareOptions::exclusive(), limit);
    let (queue, key) = (queue.await.unwrap().name().clone(), site.name("a").into());
    raw.queue_bind(queue, "tidewire".into(), key, Default::default(), table(&[])).await.unwrap();

    let failed =
        publish(&driver, &["a", "a", "b"].map(|name| message(name, ""))).await.unwrap_err();

    assert_eq!(failed.failures().len(), 1);
    assert_eq!(failed.get(1).unwrap().kind(), ErrorKind::Full);
}
