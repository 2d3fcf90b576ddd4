//! A loopback TCP proxy that breaks connections on demand.

mod link;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::link::{Counters, Faults};

/// Stands between a client and a broker on this machine, and breaks the link as a network would.
///
/// The proxy keeps one address on `127.0.0.1` for its whole life, and runs on the runtime that started it. Dropping
/// it closes every connection. A fault covers whatever is sent after the call that sets it has returned.
///
/// | Call | Connections that are open | New connections, until [`restore`](Self::restore) |
/// |---|---|---|
/// | [`cut`](Self::cut) | closed | work |
/// | [`refuse`](Self::refuse) | closed | closed at once |
/// | [`black_hole`](Self::black_hole) | open and silent for good | open and silent for good |
/// | [`withhold_replies`](Self::withhold_replies) | never hear the broker again | never hear the broker |
/// | [`delay`](Self::delay) | slow until restored | slow until restored |
///
/// ```
/// use tidewire_testkit::FaultProxy;
/// use tokio::io::AsyncReadExt;
/// use tokio::net::{TcpListener, TcpStream};
///
/// # #[tokio::main]
/// # async fn main() -> std::io::Result<()> {
/// let broker = TcpListener::bind("127.0.0.1:0").await?;
/// let proxy = FaultProxy::start(broker.local_addr()?).await?;
///
/// let mut client = TcpStream::connect(proxy.address()).await?;
/// let _accepted = broker.accept().await?;
///
/// proxy.cut();
/// assert_eq!(client.read(&mut [0]).await?, 0);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct FaultProxy {
    address: SocketAddr,
    faults: watch::Sender<Faults>,
    counters: Arc<Counters>,
    _accepting: AbortOnDropHandle<()>,
}

impl FaultProxy {
    /// Listens on a free loopback port and forwards to `upstream`, which need not be up yet.
    ///
    /// # Errors
    ///
    /// If `upstream` is not a loopback address, or no port can be bound.
    pub async fn start(upstream: SocketAddr) -> io::Result<Self> {
        let faults = watch::Sender::new(Faults::none(loopback(upstream)?));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let counters = Arc::<Counters>::default();
        let accepting = tokio::spawn(link::accept(listener, faults.clone(), Arc::clone(&counters)));
        Ok(Self { address, faults, counters, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every open connection, black-holed ones too, and discards what they had in flight.
    pub fn cut(&self) {
        self.faults
            .send_modify(|faults| faults.closed_below = faults.closed_below.max(faults.accepted));
    }

    /// Like [`cut`](Self::cut), and closes each new connection before its first byte until restored.
    pub fn refuse(&self) {
        self.faults.send_modify(|faults| faults.closed_below = u64::MAX);
    }

    /// Lets nothing pass in either direction, not even a close, so only a timeout can reveal the loss.
    ///
    /// The proxy stops reading, so a writer blocks once the socket's buffers are full.
    pub fn black_hole(&self) {
        self.faults.send_modify(|faults| faults.silent_below = u64::MAX);
    }

    /// A black hole in one direction: the broker gets what clients send, and they never learn of it.
    pub fn withhold_replies(&self) {
        self.faults.send_modify(|faults| faults.deaf_below = u64::MAX);
    }

    /// Holds bytes for `each_way` in both directions, keeping their order, with up to 32 MiB in flight.
    ///
    /// A change also applies to bytes that are being held, so a long delay and a restore make a stall that heals.
    pub fn delay(&self, each_way: Duration) {
        self.faults.send_modify(|faults| faults.delay = each_way);
    }

    /// Ends the delay and lets new connections work. Those that were black-holed stay so.
    pub fn restore(&self) {
        self.faults.send_modify(|faults| {
            for bound in
                [&mut faults.closed_below, &mut faults.silent_below, &mut faults.deaf_below]
            {
                *bound = faults.accepted.min(*bound);
            }
            faults.delay = Duration::ZERO;
        });
    }

    /// Sends new connections to `upstream`, and leaves the open ones where they are.
    ///
    /// # Errors
    ///
    /// If `upstream` is not a loopback address.
    pub fn retarget(&self, upstream: SocketAddr) -> io::Result<()> {
        let upstream = loopback(upstream)?;
        self.faults.send_modify(|faults| faults.upstream = upstream);
        Ok(())
    }

    /// How many connections clients have made so far, refused ones included.
    pub fn connections(&self) -> u64 {
        self.faults.borrow().accepted
    }

    /// How many connections the proxy holds now. A black-holed one counts until it is cut.
    pub fn open_connections(&self) -> u64 {
        self.counters.open.load(Ordering::Relaxed)
    }

    /// Bytes passed from clients to the broker so far.
    pub fn bytes_sent(&self) -> u64 {
        self.counters.sent.load(Ordering::Relaxed)
    }

    /// Bytes passed from the broker to clients so far.
    pub fn bytes_received(&self) -> u64 {
        self.counters.received.load(Ordering::Relaxed)
    }
}

fn loopback(upstream: SocketAddr) -> io::Result<SocketAddr> {
    if upstream.ip().is_loopback() {
        return Ok(upstream);
    }
    Err(io::Error::new(
        io::ErrorKind::InvalidInput,
        format!("{upstream} is not a loopback address"),
    ))
}
