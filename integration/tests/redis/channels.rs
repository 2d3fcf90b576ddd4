//! Pub/Sub as a plain client sees it, and what a plain client may send.

use futures_util::StreamExt;
use tidewire_core::{ErrorKind, consumer::Notice};
use tidewire_integration::{
    Broker, Kind, Seen, Tap,
    direct::{deadline, eventually, filters, message},
};

use crate::fixture::Fixture;

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_plain_client_sees_the_payload_itself_unless_there_are_attributes() {
    let redis = Fixture::shared().await;
    let mut plain = redis.client.get_async_pubsub().await.unwrap();
    plain.subscribe(redis.channel("orders.created")).await.unwrap();

    let bare = message("orders.created", r#"{"id":1}"#);
    let full = bare.clone().with_id("o-1").unwrap().with_metadata("tenant", "acme").unwrap();
    redis.driver().await.publish(&[bare, full], deadline()).await.unwrap();

    let bodies = plain.on_message().map(|sent| sent.get_payload::<String>().unwrap());
    let envelope = r#"{"$tidewire":1,"name":"orders.created","id":"o-1","metadata":{"tenant":"acme"},"payload":{"id":1}}"#;
    assert_eq!(eventually(bodies.take(2).collect::<Vec<_>>()).await, [r#"{"id":1}"#, envelope]);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_plain_client_may_write_an_envelope_in_any_order_and_spacing() {
    let redis = Fixture::shared().await;
    let mut tap = Tap::listen(&*redis.driver().await, &["a"]).await.unwrap();
    let body = "{ \"payload\": [1], \"id\": \"x\",\r\n \"$tidewire\": 1 }\n";
    redis.run::<()>(&["PUBLISH", &redis.channel("a"), body]).await;
    assert_eq!(tap.message().await, message("a", "[1]").with_id("x").unwrap());
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_malformed_envelope_is_reported_once_and_a_foreign_channel_not_at_all() {
    let redis = Fixture::shared().await;
    let mut tap = Tap::listen(&*redis.driver().await, &["a.*", "*.b"]).await.unwrap();
    let malformed = r#"{"$tidewire":1,"payload_base64":"secret!"}"#;
    for name in ["a.not ours", "a.x.y", "a..", "a.b"] {
        redis.run::<()>(&["PUBLISH", &redis.channel(name), malformed]).await;
    }
    redis.run::<()>(&["PUBLISH", &redis.channel("a.b"), "fine"]).await;

    let Seen::Notice(Notice::Malformed(error)) = tap.next().await else { panic!("no report") };
    assert_eq!(error.kind(), ErrorKind::Malformed);
    assert!(
        error.to_string().contains("`a.b`") && !error.to_string().contains("secret"),
        "{error}"
    );
    assert_eq!(tap.message().await, message("a.b", "fine"));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_message_over_our_own_limit_still_arrives_from_a_plain_client() {
    let redis = Fixture::shared().await;
    let driver = redis.builder().max_message_size(100_000).connect().await.unwrap();
    let mut tap = Tap::listen(&*driver, &["a"]).await.unwrap();
    for size in [99_999, 100_000, 100_001, 3_000_000] {
        for body in ["x".repeat(size), "small".into()] {
            redis.run::<()>(&["PUBLISH", &redis.channel("a"), &body]).await;
            assert_eq!(tap.message().await, message("a", &body));
        }
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_message_too_large_to_hold_is_counted_and_the_next_arrives() {
    let unlimited = Broker::builder(Kind::Redis).config("client-output-buffer-limit pubsub 0 0 0");
    let redis = Fixture::on(unlimited.start().await).await;
    let mut tap = Tap::listen(&*redis.driver().await, &["a"]).await.unwrap();
    for body in ["x".repeat(33 << 20), "small".into()] {
        redis.run::<()>(&["PUBLISH", &redis.channel("a"), &body]).await;
    }
    assert!(matches!(tap.next().await, Seen::Notice(Notice::Dropped(1))));
    assert_eq!(tap.message().await, message("a", "small"));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_glob_that_two_patterns_share_stays_until_both_are_gone() {
    let redis = Fixture::shared().await;
    let driver = redis.driver().await;
    let mut tap = Tap::listen(&*driver, &["a.*", "a.#"]).await.unwrap();
    let sent = ["a", "a.b", "a.b.c"].map(|name| message(name, "1"));
    driver.publish(&sent, deadline()).await.unwrap();
    for expected in &sent {
        assert_eq!(&tap.message().await, expected);
    }

    tap.subscription.update(&filters(&["a.*"])).await.unwrap();
    driver.publish(&sent, deadline()).await.unwrap();
    assert_eq!(tap.message().await, sent[1]);

    tap.subscription.update(&[]).await.unwrap();
    for name in ["a", "a.b"] {
        assert_eq!(redis.run::<u32>(&["PUBLISH", &redis.channel(name), "1"]).await, 0);
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_prefix_hides_another_applications_messages() {
    let (ours, theirs) = (Fixture::shared().await, Fixture::shared().await);
    let driver = ours.driver().await;
    let mut tap = Tap::listen(&*driver, &["#"]).await.unwrap();
    theirs.driver().await.publish(&[message("a", "theirs")], deadline()).await.unwrap();
    ours.run::<()>(&["PUBLISH", &format!("{}x.a", ours.prefix), "longer prefix"]).await;
    driver.publish(&[message("a", "ours")], deadline()).await.unwrap();
    assert_eq!(tap.message().await, message("a", "ours"));
}
