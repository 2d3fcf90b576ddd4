//! The limits that Mosquitto announces, and those that it keeps to itself.

use tidewire::{ErrorKind, Publisher, connect, driver::Acceptance};
use tidewire_integration::{Broker, Kind};

use crate::tail::{Tail, message};

async fn broker_with(setting: &str) -> Broker {
    Broker::builder(Kind::Mqtt).config(setting).start().await
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_message_over_the_brokers_packet_limit_is_refused_before_it_is_sent() {
    let broker = broker_with("max_packet_size 10000").await;
    let proxy = broker.proxy().await;
    let driver = connect(&broker.url_through(&proxy)).await.unwrap();
    let limit = driver.guarantees().max_message_size;
    assert_eq!(limit, 10_000 - 640);
    let mut tail = Tail::start(&connect(&broker.url()).await.unwrap(), &["#"]).await.unwrap();

    let escaped = message("a", "").with_metadata("k", "\n".repeat(5000)).unwrap();
    let largest = message(&"n".repeat(190), vec![0; limit]);
    let batch = [escaped, message("a", vec![0; limit + 1]), largest.clone()];
    let failed = Publisher::new(driver).send_all(batch).await.unwrap_err();
    let kinds: Vec<_> = failed.into_iter().map(|(at, error)| (at, error.kind())).collect();
    assert_eq!(kinds, [(0, ErrorKind::TooLarge), (1, ErrorKind::TooLarge)]);
    assert_eq!(tail.message().await, largest);
    assert_eq!(proxy.connections(), 1);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_message_over_an_unannounced_limit_fails_alone_and_for_good() {
    let broker = broker_with("message_size_limit 100").await;
    let publisher = Publisher::new(connect(&broker.url()).await.unwrap());
    let batch = [message("a", vec![0; 101]), message("a", vec![0; 100])];
    let failed = publisher.send_all(batch).await.unwrap_err();
    assert!(matches!(failed.failures(), [(0, error)] if !error.is_retryable()), "{failed}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_broker_without_qos_1_is_used_only_on_request() {
    let broker = broker_with("max_qos 0").await;
    let error = connect(&broker.url()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("qos=0"), "{error}");

    let driver = connect(&format!("{}?qos=0", broker.url())).await.unwrap();
    assert_eq!(driver.guarantees().acceptance, Acceptance::Written);
    let mut tail = Tail::start(&driver, &["a"]).await.unwrap();
    Publisher::new(driver).send(message("a", "1")).await.unwrap();
    assert_eq!(tail.message().await, message("a", "1"));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_stalled_link_loses_nothing_to_mosquittos_default_queue_limit() {
    let broker = broker_with("max_queued_messages 1000").await;
    let proxy = broker.proxy().await;
    let slow = connect(&broker.url_through(&proxy)).await.unwrap();
    let mut tail = Tail::start(&slow, &["a"]).await.unwrap();
    let publisher = Publisher::new(connect(&broker.url()).await.unwrap());

    let burst: Vec<_> = (0..3000).map(|n| message("a", n.to_string())).collect();
    proxy.delay(crate::tail::PATIENCE);
    publisher.send_all(burst.clone()).await.unwrap();
    proxy.restore();
    for sent in burst {
        assert_eq!(tail.message().await, sent);
    }
}
