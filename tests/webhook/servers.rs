//! The receiver behind real servers, on loopback.

use std::{net::SocketAddr, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tidewire::{providers::github::GitHub, webhook::Receiver};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tower_http::limit::RequestBodyLimitLayer;

use crate::fixture::Rig;

const HEAD: &str = "POST / HTTP/1.1\r\nHost: test\r\nID: 1\r\nType: order\r\n";

async fn serve(app: axum::Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

fn app(receiver: Receiver) -> axum::Router {
    axum::Router::new().route_service("/", receiver)
}

async fn status(address: SocketAddr, request: impl AsRef<[u8]>) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_ref()).await.unwrap();
    let line = BufReader::new(stream).lines().next_line().await.unwrap().unwrap();
    line.split(' ').nth(1).unwrap().into()
}

#[tokio::test]
async fn under_plain_hyper_a_hang_up_does_not_cut_off_acceptance() {
    let rig = Rig::new();
    let receiver = rig.scripted().build().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let socket = TokioIo::new(listener.accept().await.unwrap().0);
    let service = TowerToHyperService::new(receiver.clone());
    let connection = tokio::spawn(http1::Builder::new().serve_connection(socket, service));

    client.write_all(format!("{HEAD}Content-Length: 4\r\n\r\nwait").as_bytes()).await.unwrap();
    rig.until_handling(1).await;
    drop(client);
    assert!(connection.await.unwrap().is_err());

    rig.gate.add_permits(1);
    assert_eq!(receiver.shutdown(Duration::from_secs(60)).await.abandoned, 0);
    assert_eq!(rig.receipts(), ["test:MQ"]);
}

#[tokio::test]
async fn a_declared_gigabyte_is_refused_unread_and_broken_chunks_are_400() {
    let address = serve(app(Rig::new().scripted().build().unwrap())).await;
    assert_eq!(status(address, format!("{HEAD}Content-Length: 1073741824\r\n\r\n")).await, "413");
    assert_eq!(
        status(address, format!("{HEAD}Transfer-Encoding: chunked\r\n\r\nzz\r\n")).await,
        "400"
    );
}

#[tokio::test]
async fn half_a_body_gets_503() {
    let receiver = Rig::new().scripted().read_timeout(Duration::from_millis(20)).build().unwrap();
    let address = serve(app(receiver)).await;
    assert_eq!(status(address, format!("{HEAD}Content-Length: 8\r\n\r\nhalf")).await, "503");
}

#[tokio::test]
async fn an_outer_limit_around_axum_gives_413() {
    let rig = Rig::new();
    let address =
        serve(app(rig.scripted().build().unwrap()).layer(RequestBodyLimitLayer::new(3))).await;
    let request = format!("{HEAD}Transfer-Encoding: chunked\r\n\r\n4\r\nfour\r\n0\r\n\r\n");
    assert_eq!(status(address, request).await, "413");
    assert_eq!(rig.diagnostics(), ["rejected body_too_large 413"]);
}

#[tokio::test]
async fn a_five_megabyte_github_push_passes_axum_with_the_defaults() {
    let (rig, github) = (Rig::new(), GitHub::new("secret").unwrap());
    let body = format!(r#"{{"commits":"{}"}}"#, "x".repeat(5_000_000));
    let signed = github.sign("1", "push", body.clone()).unwrap();
    let headers = signed
        .headers()
        .iter()
        .map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
    let request = format!(
        "{HEAD}{}Content-Length: {}\r\n\r\n{body}",
        headers.collect::<String>(),
        body.len()
    );
    assert_eq!(status(serve(app(rig.catch_all(github))).await, request).await, "200");
    assert!(rig.handled()[0].payload == body);
}
