//! Brokers that announce other limits than Mosquitto, or answer late, out of order or never.

use std::{sync::Arc, time::Duration};

use rumqttc::v5::mqttbytes::v5::*;
use tidewire::{Driver, Error, ErrorKind, Publisher};
use tokio::{join, net::TcpListener, sync::oneshot, task, time};

use crate::{
    peer::{Peer, plain},
    tail::{PATIENCE, Tail, message},
};

const RECEIVE_MAXIMUM_3: &[u8] = &[0x21, 0, 3];
const KEEP_ALIVE_1: &[u8] = &[0x13, 0, 1];
const NO_SUBSCRIPTION_IDS: &[u8] = &[0x29, 0];

struct Script {
    listener: TcpListener,
    connack: Vec<u8>,
}

impl Script {
    async fn answering(connack: &[u8]) -> Self {
        Self { listener: TcpListener::bind("127.0.0.1:0").await.unwrap(), connack: connack.into() }
    }

    async fn announcing(properties: &[u8]) -> Self {
        let len = properties.len() as u8;
        Self::answering(&[&[0x20, 3 + len, 0, 0, len], properties].concat()).await
    }

    async fn accept(&self) -> (Peer, Connect) {
        let (mut peer, connect) = Peer::accept(&self.listener).await;
        peer.write(&self.connack).await;
        (peer, connect)
    }

    async fn dial(&self) -> Result<Arc<dyn Driver>, Error> {
        tidewire::connect(&format!("mqtt://{}", self.listener.local_addr().unwrap())).await
    }

    /// A driver, and the other end of its connection for publishing.
    async fn connect(&self) -> (Arc<dyn Driver>, Peer) {
        let (driver, (peer, _)) = join!(self.dial(), self.accept());
        (driver.unwrap(), peer)
    }

    /// Starts a consumer, and answers its one subscription with `code`.
    async fn tail(&self, patterns: &[&str], code: u8) -> (Result<Tail, Error>, Peer, Subscribe) {
        let (driver, _) = self.connect().await;
        let serve = async {
            let (mut peer, _) = self.accept().await;
            (peer.answer_subscribe(code).await, peer)
        };
        let (tail, (subscribe, peer)) = join!(Tail::start(&driver, patterns), serve);
        (tail, peer, subscribe)
    }
}

/// Until the result is dropped, time moves only when the test advances it. A blocking task is what
/// keeps Tokio from skipping ahead while the test waits for a socket.
fn freeze_time() -> std::sync::mpsc::Sender<()> {
    let (guard, dropped) = std::sync::mpsc::channel();
    task::spawn_blocking(move || dropped.recv_timeout(PATIENCE));
    time::pause();
    guard
}

#[tokio::test]
async fn each_connection_is_a_clean_session_of_its_own_that_limits_nothing() {
    let script = Script::announcing(&[]).await;
    let (_, _, (_, first), (_, second)) =
        join!(script.dial(), script.dial(), script.accept(), script.accept());
    assert_ne!(first.client_id, second.client_id);
    assert!(first.clean_start && first.client_id.len() == 23, "{first:?}");
    let expected = ConnectProperties { receive_maximum: Some(65_535), ..ConnectProperties::new() };
    assert_eq!(first.properties, Some(expected));
}

#[tokio::test]
async fn a_broker_that_speaks_only_mqtt_3_is_refused_as_such() {
    let script = Script::answering(&[0x20, 2, 0, 1]).await;
    let error = join!(script.dial(), script.accept()).0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("MQTT 5"), "{error}");
}

#[tokio::test]
async fn the_window_is_kept_full_and_never_overrun() {
    let (driver, mut broker) = Script::announcing(RECEIVE_MAXIMUM_3).await.connect().await;
    let publisher = Publisher::new(driver);
    let serve = async {
        let mut open = vec![broker.published().await, broker.published().await];
        for n in 2..10 {
            open.push(broker.published().await);
            assert_eq!(open[2].payload, n.to_string());
            assert!(!broker.unread.starts_with(&[0x32]), "a fourth publish came along");
            broker.acknowledge(&open.remove(0), 0).await;
        }
        for publish in open {
            broker.acknowledge(&publish, 0).await;
        }
    };
    join!(publisher.send_all((0..10).map(|n| message("a", n.to_string()))), serve).0.unwrap();
}

#[tokio::test]
async fn a_withheld_acknowledgement_fails_only_its_publish_and_the_connection_is_replaced() {
    let script = Script::announcing(&[]).await;
    let (driver, mut broker) = script.connect().await;
    let publisher = Publisher::builder(driver).timeout(Duration::from_secs(2)).build();
    let _frozen = freeze_time();

    let (answered, others_returned) = oneshot::channel();
    let withheld = publisher.send(message("withheld", ""));
    let others = async {
        let batch = [message("granted", ""), message("denied", "")];
        answered.send(publisher.send_all(batch).await.unwrap_err()).unwrap();
    };
    let serve = async {
        for _ in 0..3 {
            let publish = broker.published().await;
            match &publish.topic[..] {
                b"granted" => broker.acknowledge(&publish, 0x10).await,
                b"denied" => broker.acknowledge(&publish, 0x87).await,
                _ => {}
            }
        }
        let failed = others_returned.await.unwrap();
        assert!(matches!(failed.failures(), [(1, e)] if e.kind() == ErrorKind::Unauthorized));
        time::advance(Duration::from_millis(1950)).await;
    };
    assert_eq!(join!(withheld, others, serve).0.unwrap_err().kind(), ErrorKind::OutcomeUnknown);

    let serve = async {
        let (mut broker, _) = script.accept().await;
        let publish = broker.published().await;
        broker.acknowledge(&publish, 0).await;
        (publish, broker)
    };
    let (sent, (publish, _)) = join!(publisher.send(message("next", "")), serve);
    assert!(sent.is_ok() && publish.topic == "next", "{sent:?} {publish:?}");
}

#[tokio::test]
async fn an_idle_connection_pings_within_the_brokers_keep_alive() {
    let _frozen = freeze_time();
    let (_driver, mut broker) = Script::announcing(KEEP_ALIVE_1).await.connect().await;
    let start = time::Instant::now();
    for second in 1..=30 {
        task::yield_now().await;
        time::advance(Duration::from_secs(1)).await;
        assert_eq!(broker.next().await, Some(Packet::PingReq(PingReq)));
        assert_eq!(start.elapsed(), Duration::from_secs(second));
        broker.send(Packet::PingResp(PingResp)).await;
    }
}

#[tokio::test]
async fn an_idle_connection_is_given_up_when_its_pings_go_unanswered() {
    let _frozen = freeze_time();
    let (_driver, mut broker) = Script::announcing(&[]).await.connect().await;
    let start = time::Instant::now();
    for expected in [Some(Packet::PingReq(PingReq)), Some(Packet::PingReq(PingReq)), None] {
        task::yield_now().await;
        time::advance(Duration::from_millis(4010)).await;
        assert_eq!(broker.next().await, expected);
    }
    assert!(start.elapsed() < Duration::from_secs(15));
}

#[tokio::test]
async fn a_refused_subscription_fails_the_start() {
    let error = Script::announcing(&[]).await.tail(&["a.*"], 0x87).await.0.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unauthorized);
    assert!(error.to_string().contains("a/+"), "{error}");
}

#[tokio::test]
async fn a_disconnect_without_properties_gives_its_reason() {
    let (tail, mut broker, _) = Script::announcing(&[]).await.tail(&["a"], 1).await;
    broker.write(&[0xE0, 1, 0x8B]).await;
    let error = tail.unwrap().trouble().await;
    assert!(error.is_retryable() && error.to_string().contains("shutting down"), "{error}");
}

#[tokio::test]
async fn without_identifiers_nested_patterns_share_one_subscription() {
    let script = Script::announcing(NO_SUBSCRIPTION_IDS).await;
    let (tail, mut broker, subscribe) = script.tail(&["a.b", "a.#"], 1).await;
    assert_eq!((&*subscribe.filters[0].path, subscribe.properties), ("a/#", None));

    let mut tail = tail.unwrap();
    broker.send(Packet::Publish(plain("a/b", "both"))).await;
    broker.send(Packet::Publish(plain("a/c", "one"))).await;
    for expected in [message("a.b", "both"), message("a.b", "both"), message("a.c", "one")] {
        assert_eq!(tail.message().await, expected);
    }
}

#[tokio::test]
async fn without_identifiers_a_partial_overlap_is_refused() {
    let script = Script::announcing(NO_SUBSCRIPTION_IDS).await;
    let (driver, _) = script.connect().await;
    let error = join!(Tail::start(&driver, &["a.*.c", "a.b.*"]), script.accept()).0.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("`a.b.*` beside `a.*.c`"), "{error}");
}

#[tokio::test]
async fn a_shutdown_waits_for_messages_that_follow_the_unsuback() {
    let (tail, mut broker, _) = Script::announcing(&[]).await.tail(&["a"], 1).await;
    let Tail { running, messages, .. } = tail.unwrap();
    let serve = async {
        let Packet::Unsubscribe(unsubscribe) = broker.request().await else {
            panic!("no UNSUBSCRIBE")
        };
        let [high, low] = unsubscribe.pkid.to_be_bytes();
        broker.write(&[0xB0, 4, high, low, 0, 0]).await;
        let mut queued = 3;
        while broker.next().await.is_some() {
            if queued > 0 {
                broker.send(Packet::Publish(plain("a", "late"))).await;
                queued -= 1;
            }
            broker.send(Packet::PingResp(PingResp)).await;
        }
    };
    join!(running.shutdown(PATIENCE), serve).0.unwrap();
    assert_eq!(messages.len(), 3);
}
