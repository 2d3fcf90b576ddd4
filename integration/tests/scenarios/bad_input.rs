//! Bad input makes a tool exit promptly with an error that names the cause and shows no secret.

use std::time::{Duration, Instant};

use tidewire_integration::{Broker, Kind, Signal, Transport, with_option};
use tokio::net::TcpSocket;

use crate::site::{Site, run, start, succeeded};

const SECRET: &str = "hunter2secret";
/// Far above the time to connect, and far below that of a client which keeps trying.
const PROMPTLY: Duration = Duration::from_secs(30);

/// Runs a tool that must fail with one of `causes` in its message.
async fn fails(tool: &str, arguments: [&str; 2], input: impl Into<Vec<u8>>, causes: &[&str]) {
    let started = Instant::now();
    let finished = run(tool, &arguments, input).await;
    let (took, error) = (started.elapsed(), finished.stderr.lines().last().unwrap_or_default());
    assert_eq!((finished.status.code(), &*finished.stdout), (Some(1), ""), "{tool}: {finished:?}");
    assert!(causes.iter().any(|cause| error.to_lowercase().contains(cause)), "{tool}: {error}");
    assert!(!finished.stderr.contains(SECRET), "{tool} showed the secret: {finished:?}");
    assert!(took < PROMPTLY, "{tool} took {took:?}");
    if tool == "publish" {
        figures!("after {took:.1?}, {error}");
    }
}

async fn every_tool_fails(transport: Transport, url: &str, causes: &[&str]) {
    fails("publish", [url, "notes.added"], "note\n", causes).await;
    fails("tail", [url, "#"], "", causes).await;
    if transport.has_queues() {
        fails("jobs", ["enqueue", url], "note\n", causes).await;
        fails("jobs", ["work", url], "", causes).await;
    }
}

/// A URL with the secret in it, for a port that is held and never listens.
fn nowhere(transport: Transport) -> (String, TcpSocket) {
    let port = TcpSocket::new_v4().unwrap();
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = port.local_addr().unwrap();
    let url = match transport {
        Transport::Sqs | Transport::Sns => transport.url(&format!("http://{address}"), "notes"),
        Transport::RabbitMq => format!("amqp://{address}"),
        _ => format!("{transport}://{address}"),
    };
    (url.replacen("://", &format!("://app:{SECRET}@"), 1), port)
}

on!([redis]: an_invalid_name_is_refused_before_connecting);
async fn an_invalid_name_is_refused_before_connecting(transport: Transport) {
    let (url, _port) = nowhere(transport);
    for name in ["orders created", "orders..created", "orders.*", ""] {
        fails("publish", [&url, name], "note\n", &["invalid name"]).await;
    }
    fails("tail", [&url, "orders.#.created"], "", &["invalid pattern"]).await;
}

on!(every_transport: a_misspelt_option_is_named);
async fn a_misspelt_option_is_named(transport: Transport) {
    let (url, _port) = nowhere(transport);
    every_tool_fails(
        transport,
        &with_option(&url, &format!("prefx={SECRET}")),
        &["option \"prefx\""],
    )
    .await;
}

on!(every_transport: an_unreachable_broker_is_named);
async fn an_unreachable_broker_is_named(transport: Transport) {
    let (url, _port) = nowhere(transport);
    every_tool_fails(transport, &url, &["connection refused"]).await;
}

// moto takes any key.
on!([redis, nats, rabbitmq, mqtt]: a_wrong_password_is_named);
async fn a_wrong_password_is_named(transport: Transport) {
    let broker = match transport.kind() {
        // It has a login already, and is slow to start.
        Kind::RabbitMq => Broker::builder(Kind::RabbitMq),
        kind => Broker::builder(kind).login("guest", "guest"),
    };
    let url = broker.shared().await.url_as("guest", SECRET);
    every_tool_fails(transport, &url, &["password", "authoriz", "login"]).await;
}

on!(every_transport: publish_stops_at_an_oversized_line);
async fn publish_stops_at_an_oversized_line(transport: Transport) {
    let url = Site::on(transport).await.prefixed_url();
    let limit = tidewire::connect(&url).await.unwrap().guarantees().max_message_size;
    let mut tail = start("tail", &[&url, "#"]).await;

    let input = format!("before\n{SECRET}{}\nafter\n", "x".repeat(limit));
    fails("publish", [&url, "notes.added"], input, &["line 2: it is too large"]).await;

    assert_eq!(tail.line().await, "notes.added\tbefore");
    tail.signal(Signal::Terminate);
    assert_eq!(succeeded(tail.finish().await).stdout, "");
}
