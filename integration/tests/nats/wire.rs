//! What plain clients see and send.

use std::time::Duration;

use async_nats::HeaderMap;
use futures_util::StreamExt;
use tidewire::connect;
use tidewire_core::{ErrorKind, consumer::Notice, driver::Settlement};
use tidewire_integration::{
    Broker, Kind, Seen, Tap,
    direct::{deadline, eventually, job, message},
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::server::{Corner, publish, subscribe};

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_plain_client_sees_the_payload_as_the_body_and_the_rest_as_headers() {
    let corner = Corner::new().await;
    let mut plain = subscribe(&corner.client().await, format!("{}.>", corner.prefix)).await;
    let bare = message("orders.created", r#"{"id":1}"#);
    let full = bare.clone().with_id("o-1").unwrap().with_key("k").unwrap();
    let full = full.with_metadata("Note", "one\r\nNats-Rollup: all").unwrap();
    corner.driver().await.publish(&[bare, full], deadline()).await.unwrap();

    let bare = eventually(plain.next()).await.unwrap();
    assert_eq!(bare.subject.as_str(), format!("{}.orders.created", corner.prefix));
    assert_eq!((&bare.payload[..], bare.headers, bare.reply), (&br#"{"id":1}"#[..], None, None));
    let headers = eventually(plain.next()).await.unwrap().headers.unwrap();
    let values =
        ["tidewire-id", "tidewire-key", "note"].map(|name| headers.get(name).unwrap().as_str());
    assert_eq!((values, headers.len()), (["o-1", "k", "one%0D%0ANats-Rollup: all"], 3));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_plain_clients_headers_become_metadata_and_its_bad_messages_are_reported() {
    let corner = Corner::new().await;
    let mut tap = Tap::listen(&*corner.driver().await, &["orders.*"]).await.unwrap();
    let client = corner.client().await;
    let send = async |name: &str, headers: &[(&str, &str)]| {
        let parse = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let headers: HeaderMap = headers.iter().map(parse).collect();
        let subject = format!("{}.{name}", corner.prefix);
        client.publish_with_headers(subject, headers, "{}".into()).await.unwrap();
    };
    send("orders.créé", &[]).await;
    send("orders.created", &[("note", &"x".repeat(9000))]).await;
    send("orders.created", &[("Tenant", "acme"), ("Nats-Msg-Id", "7")]).await;

    for _ in 0..2 {
        let seen = tap.next().await;
        assert!(matches!(seen, Seen::Notice(Notice::Malformed(_))), "{seen:?}");
    }
    let expected = message("orders.created", "{}").with_metadata("tenant", "acme").unwrap();
    assert_eq!(tap.message().await, expected);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_header_block_that_the_client_cannot_parse_is_a_retryable_loss() {
    let corner = Corner::new().await;
    let mut tap = Tap::listen(&*corner.driver().await, &["orders"]).await.unwrap();
    let mut socket = TcpStream::connect(corner.broker.address()).await.unwrap();
    let lines = format!(
        "CONNECT {{\"headers\":true}}\r\nHPUB {}.orders 8 8\r\nHTTP\r\n\r\n\r\n",
        corner.prefix
    );
    socket.write_all(lines.as_bytes()).await.unwrap();
    assert_eq!(tap.lost().await.kind(), ErrorKind::Unavailable);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn everything_without_a_prefix_shows_no_plumbing() {
    let corner = Corner::on(Broker::start(Kind::Nats).await);
    let driver = connect(&corner.broker.url()).await.unwrap();
    let mut everything = Tap::listen(&*driver, &["#"]).await.unwrap();

    let queue = corner.queue().await;
    let mut worker = Tap::work_greedily(&*queue).await.unwrap();
    queue.enqueue(&[job("later", Duration::from_millis(1))], deadline()).await.unwrap();
    let (lease, _) = worker.job().await;
    let leases = worker.leases();
    leases.settle(&[(lease.id, Settlement::Complete)]).await.unwrap();
    corner.jetstream().await.get_stream(corner.stream("ready")).await.unwrap();
    connect(&format!("{}?inbox_prefix=replies", corner.broker.url())).await.unwrap();

    publish(&driver, "last").await.unwrap();
    assert_eq!(everything.message().await.name(), &"last");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn everything_under_a_prefix_is_sent_no_job_traffic() {
    let corner = Corner::new().await;
    let mut plain = subscribe(&corner.client().await, format!("{}.>", corner.prefix)).await;
    let queue = corner.queue().await;
    let mut worker = Tap::work_greedily(&*queue).await.unwrap();
    queue.enqueue(&[job("now", Duration::ZERO)], deadline()).await.unwrap();
    worker.job().await;

    publish(&corner.driver().await, "last").await.unwrap();
    let first = eventually(plain.next()).await.unwrap();
    assert_eq!(first.subject.as_str(), format!("{}.last", corner.prefix));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_size_limit_follows_the_server_and_an_inflated_message_fails_alone() {
    let corner = Corner::on(Broker::builder(Kind::Nats).config("max_payload: 8192").start().await);
    let driver = corner.driver().await;
    assert_eq!(driver.guarantees().max_message_size, 8192 - 512);
    let mut tap = Tap::listen(&*driver, &["a"]).await.unwrap();

    let inflated = message("a", "").with_metadata("lines", "\n".repeat(4000)).unwrap();
    let largest = message("a", vec![7; 8192 - 512]);
    let failed = driver.publish(&[inflated, largest.clone()], deadline()).await.unwrap_err();
    assert_eq!((failed.failures().len(), failed.get(0).unwrap().kind()), (1, ErrorKind::TooLarge));
    assert_eq!(tap.message().await, largest);

    let full = vec![7; 8192];
    let subject = format!("{}.a", corner.prefix);
    let client = corner.client().await;
    client.publish(subject, full.clone().into()).await.unwrap();
    assert_eq!(tap.message().await.payload(), &full);
}
