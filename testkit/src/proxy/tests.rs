use std::io::ErrorKind;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::FaultProxy;

const PATIENCE: Duration = Duration::from_secs(30);
const QUIET: Duration = Duration::from_millis(100);

struct Network {
    broker: TcpListener,
    proxy: FaultProxy,
}

impl Network {
    async fn new() -> Self {
        let broker = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = FaultProxy::start(broker.local_addr().unwrap()).await.unwrap();
        Self { broker, proxy }
    }

    async fn dial(&self) -> TcpStream {
        let before = self.proxy.connections();
        let client = TcpStream::connect(self.proxy.address()).await.unwrap();
        while self.proxy.connections() == before {
            tokio::task::yield_now().await;
        }
        client
    }

    /// The client's and the broker's end of a new connection.
    async fn link(&self) -> (TcpStream, TcpStream) {
        (self.dial().await, timeout(PATIENCE, self.broker.accept()).await.unwrap().unwrap().0)
    }

    async fn assert_new_links_work(&self) {
        let (mut client, mut broker) = self.link().await;
        assert_passes(&mut client, &mut broker, b"ping").await;
        assert_passes(&mut broker, &mut client, b"pong").await;
    }
}

async fn assert_passes(from: &mut TcpStream, to: &mut TcpStream, bytes: &[u8]) {
    let mut received = vec![0; bytes.len()];
    let both = async { tokio::try_join!(from.write_all(bytes), to.read_exact(&mut received)) };
    timeout(PATIENCE, both).await.unwrap().unwrap();
    assert!(received == bytes, "the bytes changed on the way");
}

async fn assert_silent(stream: &mut TcpStream) {
    let read = timeout(QUIET, stream.read(&mut [0])).await;
    assert!(read.is_err(), "expected silence, got {read:?}");
}

async fn assert_closed(stream: &mut TcpStream) {
    let read = timeout(PATIENCE, stream.read(&mut [0])).await.unwrap();
    assert!(matches!(read, Ok(0) | Err(_)), "expected a close, got {read:?}");
}

#[tokio::test]
async fn forwards_and_counts_both_directions() {
    let network = Network::new().await;
    let (mut client, mut broker) = network.link().await;
    assert_passes(&mut client, &mut broker, b"request").await;
    assert_passes(&mut broker, &mut client, b"ok").await;

    let proxy = &network.proxy;
    assert!(proxy.address().ip().is_loopback());
    assert_eq!((proxy.connections(), proxy.open_connections()), (1, 1));
    assert_eq!((proxy.bytes_sent(), proxy.bytes_received()), (7, 2));
}

#[tokio::test]
async fn a_half_close_leaves_the_other_direction_open() {
    let network = Network::new().await;
    let (mut client, mut broker) = network.link().await;
    client.shutdown().await.unwrap();
    assert_closed(&mut broker).await;
    assert_passes(&mut broker, &mut client, b"bye").await;
}

#[tokio::test]
async fn a_cut_closes_both_ends_and_admits_new_connections() {
    let network = Network::new().await;
    let (mut client, mut broker) = network.link().await;
    network.proxy.cut();
    client.write_all(b"too late").await.unwrap();
    assert_closed(&mut client).await;
    assert_closed(&mut broker).await;
    assert_eq!(network.proxy.open_connections(), 0);
    network.assert_new_links_work().await;
}

#[tokio::test]
async fn refusal_lasts_until_restored() {
    let network = Network::new().await;
    let (mut client, _broker) = network.link().await;
    network.proxy.refuse();
    network.proxy.cut();
    assert_closed(&mut client).await;
    assert_closed(&mut network.dial().await).await;
    network.proxy.restore();
    network.assert_new_links_work().await;
    assert_eq!(network.proxy.connections(), 3);
}

#[tokio::test]
async fn black_holed_connections_stay_open_and_silent_for_good() {
    let network = Network::new().await;
    let (mut client, mut broker) = network.link().await;
    network.proxy.black_hole();
    let mut latecomer = network.dial().await;
    network.proxy.restore();
    network.assert_new_links_work().await;

    client.write_all(b"lost").await.unwrap();
    broker.write_all(b"lost").await.unwrap();
    assert_silent(&mut broker).await;
    drop(broker);
    assert_silent(&mut client).await;
    assert_silent(&mut latecomer).await;

    network.proxy.cut();
    assert_closed(&mut client).await;
    assert_closed(&mut latecomer).await;
}

#[tokio::test]
async fn withheld_replies_do_not_stop_requests() {
    let network = Network::new().await;
    let (mut client, mut broker) = network.link().await;
    network.proxy.withhold_replies();
    broker.write_all(b"lost").await.unwrap();
    assert_passes(&mut client, &mut broker, b"request").await;
    network.proxy.restore();
    assert_silent(&mut client).await;
    network.assert_new_links_work().await;
}

#[tokio::test]
async fn a_delay_keeps_order_and_is_paid_once_for_a_whole_burst() {
    let delay = Duration::from_millis(500);
    let network = Network::new().await;
    let (mut client, mut broker) = network.link().await;
    // 128 full chunks: delaying them one after another would outlast PATIENCE.
    let burst: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat((8 << 20) / 251);

    network.proxy.delay(delay);
    let start = Instant::now();
    assert_passes(&mut client, &mut broker, &burst).await;
    assert!(start.elapsed() >= delay);

    let start = Instant::now();
    assert_passes(&mut broker, &mut client, b"ok").await;
    assert!(start.elapsed() >= delay);
}

#[tokio::test]
async fn restoring_releases_delayed_bytes() {
    let network = Network::new().await;
    let (mut client, mut broker) = network.link().await;
    network.proxy.delay(Duration::from_secs(3600));
    client.write_u8(7).await.unwrap();
    assert_silent(&mut broker).await;
    network.proxy.restore();
    assert_eq!(timeout(PATIENCE, broker.read_u8()).await.unwrap().unwrap(), 7);
}

#[tokio::test]
async fn retargeting_moves_only_new_connections() {
    let mut network = Network::new().await;
    let (mut client, mut broker) = network.link().await;
    network.broker = TcpListener::bind("127.0.0.1:0").await.unwrap();
    network.proxy.retarget(network.broker.local_addr().unwrap()).unwrap();
    network.assert_new_links_work().await;
    assert_passes(&mut client, &mut broker, b"still here").await;
}

#[tokio::test]
async fn dropping_the_proxy_closes_its_connections() {
    let network = Network::new().await;
    let (mut client, mut broker) = network.link().await;
    drop(network.proxy);
    assert_closed(&mut client).await;
    assert_closed(&mut broker).await;
}

#[tokio::test]
async fn an_upstream_that_is_not_loopback_is_refused() {
    let unspecified = "0.0.0.0:0".parse().unwrap();
    assert_eq!(FaultProxy::start(unspecified).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(
        Network::new().await.proxy.retarget(unspecified).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}
