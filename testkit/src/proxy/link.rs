//! Carries the proxy's connections, each under the faults that cover it.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const CHUNK: usize = 64 << 10;
const MAX_DELAYED: usize = 32 << 20;

/// Connections are numbered as they are accepted, and a fault covers those below its bound. A bound of `u64::MAX`
/// covers future connections too; lowering it to `accepted` frees those without reviving any other.
#[derive(Debug, Clone, Copy)]
pub(super) struct Faults {
    pub(super) upstream: SocketAddr,
    pub(super) accepted: u64,
    pub(super) closed_below: u64,
    pub(super) silent_below: u64,
    pub(super) deaf_below: u64,
    pub(super) delay: Duration,
}

impl Faults {
    pub(super) fn none(upstream: SocketAddr) -> Self {
        Self {
            upstream,
            accepted: 0,
            closed_below: 0,
            silent_below: 0,
            deaf_below: 0,
            delay: Duration::ZERO,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Counters {
    pub(super) open: AtomicU64,
    pub(super) sent: AtomicU64,
    pub(super) received: AtomicU64,
}

/// Serves `listener` until dropped, which also ends every connection.
pub(super) async fn accept(
    listener: TcpListener,
    faults: watch::Sender<Faults>,
    counters: Arc<Counters>,
) {
    let mut links = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // Out of descriptors, most likely; retrying at once would spin.
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let mut number = 0;
        faults.send_if_modified(|faults| {
            number = faults.accepted;
            faults.accepted += 1;
            false
        });
        links.spawn(
            Link { number, faults: faults.subscribe(), counters: Arc::clone(&counters) }
                .run(client),
        );
        while links.try_join_next().is_some() {}
    }
}

struct Link {
    number: u64,
    faults: watch::Receiver<Faults>,
    counters: Arc<Counters>,
}

impl Link {
    async fn run(self, mut client: TcpStream) {
        self.counters.open.fetch_add(1, Ordering::Relaxed);
        // An error on either socket closes both, which is all that a peer can be told.
        let _ = self.unless(|faults| faults.closed_below, self.forward(&mut client)).await;
        self.counters.open.fetch_sub(1, Ordering::Relaxed);
    }

    async fn forward(&self, client: &mut TcpStream) -> io::Result<()> {
        let silent = |faults: &Faults| faults.silent_below;
        let deaf = |faults: &Faults| faults.silent_below.max(faults.deaf_below);

        // A black hole waits before and after the connect: cancelling it would show the broker a close.
        self.stall(silent, async {}).await;
        let upstream = self.faults.borrow().upstream;
        let connected = TcpStream::connect(upstream).await;
        self.stall(silent, async {}).await;

        let mut broker = connected?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;

        let (from_client, to_client) = client.split();
        let (from_broker, to_broker) = broker.split();
        tokio::try_join!(
            self.stall(silent, self.pump(from_client, to_broker, &self.counters.sent)),
            self.stall(deaf, self.pump(from_broker, to_client, &self.counters.received)),
        )?;
        Ok(())
    }

    /// Runs `work` unless, or until, the fault with this bound covers the connection.
    async fn unless<T>(
        &self,
        bound: impl Fn(&Faults) -> u64,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut faults = self.faults.clone();
        tokio::select! {
            biased;
            _ = faults.wait_for(|faults| self.number < bound(faults)) => None,
            output = work => Some(output),
        }
    }

    /// Like `unless`, but never returns once covered, so that the sockets stay open.
    async fn stall<T>(&self, bound: impl Fn(&Faults) -> u64, work: impl Future<Output = T>) -> T {
        match self.unless(bound, work).await {
            Some(output) => output,
            None => std::future::pending().await,
        }
    }

    /// Copies one direction, and passes its end on after the same delay as its bytes.
    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        passed: &AtomicU64,
    ) -> io::Result<()> {
        let mut faults = self.faults.clone();
        let mut buffer = vec![0; CHUNK];
        let mut held = VecDeque::<(Instant, Vec<u8>)>::new();
        let mut held_bytes = 0;
        let mut ended = false;
        loop {
            let (changed, delay) = {
                let faults = faults.borrow_and_update();
                (faults.has_changed(), faults.delay)
            };
            if changed {
                // A busy link could otherwise pass more bytes before `unless` gets to see the new fault.
                tokio::task::yield_now().await;
            }
            if let Some((_, chunk)) = held.pop_front_if(|(arrived, _)| arrived.elapsed() >= delay) {
                if chunk.is_empty() {
                    return to.shutdown().await;
                }
                held_bytes -= chunk.len();
                passed.fetch_add(chunk.len() as u64, Ordering::Relaxed);
                to.write_all(&chunk).await?;
                continue;
            }
            let wait = held.front().map(|(arrived, _)| delay.saturating_sub(arrived.elapsed()));
            tokio::select! {
                Ok(()) = faults.changed() => faults.mark_changed(),
                read = from.read(&mut buffer), if !ended && held_bytes < MAX_DELAYED => {
                    let length = read?;
                    ended = length == 0;
                    held_bytes += length;
                    held.push_back((Instant::now(), buffer[..length].to_vec()));
                }
                () = sleep(wait.unwrap_or_default()), if wait.is_some() => {}
                else => return Ok(()),
            }
        }
    }
}
