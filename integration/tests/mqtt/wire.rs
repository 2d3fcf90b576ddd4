//! What plain clients see, and what becomes of what they send.

use std::sync::Arc;

use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{Publish, PublishProperties},
};
use tidewire::{Driver, ErrorKind, Publisher, connect};
use tidewire_integration::{Broker, Kind, unique_prefix};

use crate::{
    peer::{Peer, plain},
    tail::{Tail, message},
};

/// A driver under a prefix of its own, a plain client, and the prefix as a topic.
async fn stage(options: &str) -> (Arc<dyn Driver>, Peer, String) {
    let (broker, prefix) = (Broker::shared(Kind::Mqtt).await, unique_prefix());
    let driver = connect(&format!("{}?prefix={prefix}.eu&{options}", broker.url())).await.unwrap();
    (driver, Peer::client(&broker).await, format!("{prefix}/eu"))
}

fn user_properties(pairs: &[(&str, &str)]) -> Option<PublishProperties> {
    let user_properties = pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Some(PublishProperties { user_properties, ..Default::default() })
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_message_is_a_topic_a_payload_and_user_properties_in_both_directions() {
    let (driver, mut client, root) = stage("").await;
    let bare = message("orders.created", r#"{"id":1}"#);
    let full = bare.clone().with_id("o-1").unwrap().with_key("acme").unwrap();
    let full = full.with_metadata("note", "two\nlines").unwrap();
    let pairs = [("tidewire-id", "o-1"), ("tidewire-key", "acme"), ("note", "two%0Alines")];
    let packet = plain(&format!("{root}/orders/created"), r#"{"id":1}"#);

    let mut observer = Peer::client(&Broker::shared(Kind::Mqtt).await).await;
    observer.subscribe(&format!("{root}/#")).await;
    Publisher::new(driver.clone()).send_all([bare.clone(), full.clone()]).await.unwrap();
    let mut tail = Tail::start(&driver, &["orders.*"]).await.unwrap();

    for (message, properties) in [(bare, None), (full, user_properties(&pairs))] {
        let expected = Publish { qos: QoS::AtLeastOnce, properties, ..packet.clone() };
        assert_eq!(Publish { pkid: 0, ..observer.published().await }, expected);
        client.publish(expected).await;
        assert_eq!(tail.message().await, message);
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_retained_message_arrives_when_it_is_published_and_is_never_replayed() {
    let (driver, mut client, root) = stage("").await;
    let retained = |payload| Publish { retain: true, ..plain(&format!("{root}/state"), payload) };
    client.publish(retained("old")).await;
    let mut tail = Tail::start(&driver, &["#"]).await.unwrap();
    client.publish(retained("new")).await;
    assert_eq!(tail.message().await, message("state", "new"));
    client.publish(retained("")).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn what_is_no_message_is_reported_and_the_next_one_arrives() {
    let (driver, mut client, root) = stage("").await;
    let mut tail = Tail::start(&driver, &["#"]).await.unwrap();
    let good = plain(&format!("{root}/a"), "next");
    let topics = ["v1.2", "a b", "é/x", "a//b", "", &"n".repeat(60_000)];
    let bad_topics = topics.map(|topic| plain(&format!("{root}/{topic}"), "secret"));
    let long = "secret".repeat(10_000);
    let properties = [&[("tidewire-id", &long[..200])][..], &[("k", &*long)], &[("k", &*long); 30]];
    let bad_properties =
        properties.map(|pairs| Publish { properties: user_properties(pairs), ..good.clone() });

    // `#` also matches its parent, which is the prefix alone and no name of ours.
    client.publish(plain(&root, "")).await;
    for bad in bad_topics.into_iter().chain(bad_properties) {
        client.publish(bad).await;
        client.publish(good.clone()).await;
        let error = tail.trouble().await;
        assert_eq!(error.kind(), ErrorKind::Malformed, "{error}");
        assert!(!error.to_string().contains("secret"), "{error}");
        assert_eq!(tail.message().await, message("a", "next"));
    }
    assert!(tail.troubles.is_empty());
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn an_oversized_message_is_reported_once_and_the_next_one_arrives() {
    const LIMIT: usize = 20_000;
    let (driver, mut client, root) = stage(&format!("max_message_size={LIMIT}")).await;
    let mut tail = Tail::start(&driver, &["a.*", "*.big"]).await.unwrap();
    for size in [LIMIT - 1, LIMIT, LIMIT + 1, 1_900_000] {
        client.publish(plain(&format!("{root}/a/big"), vec![7; size])).await;
        client.publish(plain(&format!("{root}/a/small"), "next")).await;
        if size > LIMIT {
            let error = tail.trouble().await;
            assert!(error.to_string().contains(&format!("too large: {size} bytes")), "{error}");
        } else {
            for _listener in 0..2 {
                assert_eq!(tail.message().await, message("a.big", vec![7; size]));
            }
        }
        assert_eq!(tail.message().await, message("a.small", "next"));
    }
    assert!(tail.troubles.is_empty());
}
