use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::Request;
use serde_json::Value;
use tidewire::providers::standard_webhooks::StandardWebhooks;
use tidewire_integration::{Broker, Kind, Process, Signal, unique_prefix};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const SECRET: &str = "whsec_dGhlIG5ld2VzdCB0ZXN0IHNlY3JldA==\n";

/// A running example, and its address.
async fn start(name: &str, arguments: &[&str]) -> (Process, String) {
    let mut command = Process::example_command(name);
    command.args(arguments).env("WEBHOOK_SECRET", SECRET).env("ADDRESS", "127.0.0.1:0");
    let mut process = Process::spawn(&mut command);
    process.ready().await;
    let address =
        process.stderr().lines().find_map(|line| Some(line.strip_prefix("listening on ")?.into()));
    (process, address.unwrap())
}

async fn finish(process: Process) -> String {
    process.signal(Signal::Terminate);
    let finished = process.finish().await;
    assert!(finished.status.success(), "{}", finished.stderr);
    finished.stdout
}

/// The status and the body of the response.
async fn send(address: &str, path: &str, request: Request<Bytes>) -> (u16, String) {
    let (method, len) = (request.method(), request.body().len());
    let mut head = format!("{method} {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n");
    for (name, value) in request.headers() {
        head += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    head += &format!("Content-Length: {len}\r\n\r\n");
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(&[head.as_bytes(), request.body()].concat()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

fn signed(id: &str, body: &'static str) -> Request<Bytes> {
    StandardWebhooks::new(SECRET).unwrap().sign(id, body, SystemTime::now()).unwrap()
}

#[tokio::test]
async fn webhook_server_prints_one_line_for_each_accepted_delivery() {
    let (server, address) = start("webhook_server", &["standard-webhooks", "127.0.0.1:0"]).await;
    for (request, status) in [
        (signed("1", r#"{"type":"a.b"}"#), 200),
        (signed("1", r#"{"type":"a.b"}"#), 200),
        (signed("2", "{}").map(|_| "forged".into()), 400),
        (signed("3", r#"{"type":"two\nlines"}"#), 200),
    ] {
        assert_eq!(send(&address, "/", request).await.0, status);
    }
    assert_eq!(finish(server).await, "1\ta.b\n3\ttwo lines\n");
}

#[tokio::test]
async fn webhook_server_names_what_is_wrong_with_its_input() {
    for (provider, address, secret, fault) in [
        ("paypal", "127.0.0.1:0", SECRET, "unknown provider"),
        ("svix", "127.0.0.1", SECRET, "cannot listen"),
        ("svix", "127.0.0.1:0", "whsec_hidden!", "base64"),
    ] {
        let mut command = Process::example_command("webhook_server");
        let command = command.args([provider, address]).env("WEBHOOK_SECRET", secret);
        let finished = Process::spawn(command).finish().await;
        assert!(
            !finished.status.success() && finished.stderr.contains(fault),
            "{}",
            finished.stderr
        );
        assert!(!finished.stderr.contains("hidden"));
    }
}

async fn tell_the_whole_story(url: &str) {
    let (mut orders, address) = start("orders", &[url]).await;
    let id = unique_prefix();
    for _ in 0..2 {
        let request = signed(&id, r#"{"type":"order.paid","data":{"id":"o-7"}}"#);
        assert_eq!(send(&address, "/webhooks", request).await.0, 200);
    }
    assert_eq!(orders.line().await, "worker: fulfilling order \"o-7\"");
    assert_eq!(orders.line().await, "consumer: order \"o-7\" was fulfilled");

    let (status, body) = send(&address, "/health", Request::default()).await;
    let health: Value = serde_json::from_str(&body).unwrap();
    assert!(
        status == 200
            && ["worker", "consumer"].iter().all(|part| health[part]["connected"] == true)
    );
    assert_eq!(finish(orders).await, "");
}

#[tokio::test]
async fn orders_runs_a_duplicated_webhook_once_in_memory() {
    tell_the_whole_story("memory://").await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn orders_runs_a_duplicated_webhook_once_on_redis() {
    let broker = Broker::shared(Kind::Redis).await;
    tell_the_whole_story(&format!("{}?prefix={}", broker.url(), unique_prefix())).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn orders_is_not_ready_during_an_outage() {
    let broker = Broker::shared(Kind::Redis).await;
    let proxy = broker.proxy().await;
    let url = format!("{}?prefix={}", broker.url_through(&proxy), unique_prefix());
    let (orders, address) = start("orders", &[&url]).await;
    let health_once = async |wanted| {
        let mut ticks = tokio::time::interval(Duration::from_millis(50));
        for _ in 0..1200 {
            ticks.tick().await;
            let (status, body) = send(&address, "/health", Request::default()).await;
            if status == wanted {
                return serde_json::from_str::<Value>(&body).unwrap();
            }
        }
        panic!("/health never answered {wanted}");
    };

    proxy.refuse();
    health_once(503).await;
    proxy.restore();
    assert_eq!(health_once(200).await["consumer"]["reconnects"], 1);
    finish(orders).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn orders_stops_its_worker_before_its_consumer_and_its_drivers_last() {
    let broker = Broker::shared(Kind::Redis).await;
    let proxy = broker.proxy().await;
    let url = format!("{}?prefix={}", broker.url_through(&proxy), unique_prefix());
    let (mut orders, address) = start("orders", &[&url]).await;

    // On a slow link the job's publish is still under way when the signal comes.
    proxy.delay(Duration::from_millis(500));
    let request = signed(&unique_prefix(), r#"{"type":"order.paid","data":{"id":"o-7"}}"#);
    let stop = async {
        assert_eq!(orders.line().await, "worker: fulfilling order \"o-7\"");
        finish(orders).await
    };
    let ((status, _), rest) = tokio::join!(send(&address, "/webhooks", request), stop);
    assert_eq!((status, rest.as_str()), (200, "consumer: order \"o-7\" was fulfilled\n"));
}
