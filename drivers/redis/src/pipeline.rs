//! The connection that publishes and enqueues: one write and one round trip for each batch.
//!
//! The caller's own task writes and reads, so no other task has to be woken in between.

use std::{
    io,
    pin::Pin,
    task::{Context, Waker},
};

use bytes::{Buf, BytesMut};
use tidewire_core::{
    BatchError, Error, ErrorKind,
    driver::{Connection, Link},
};
use tokio::{
    io::{AsyncRead, ReadBuf},
    sync::Mutex,
    time::{Instant, timeout_at},
};

use crate::{
    connection::{Endpoint, REPLY_TIMEOUT, Socket, send},
    error, resp,
};

/// A write buffer that grew past this is not kept for the next batch.
const KEPT_BUFFER: usize = 2 << 20;

/// Sends batches of commands whose replies matter only if they are errors.
#[derive(Debug)]
pub(crate) struct Pipeline {
    pub(crate) endpoint: Endpoint,
    pub(crate) link: Link<Slot>,
}

/// A batch takes the socket out, and puts it back only after its last reply. So a call that fails
/// or is dropped closes the connection, and no batch can read the replies of another.
pub(crate) struct Slot(Mutex<Option<Socket>>);

impl Connection for Slot {
    fn is_open(&self) -> bool {
        let Ok(mut idle) = self.0.try_lock() else { return true };
        // Nothing is owed on an idle connection, so whatever can be read is its end.
        idle.take_if(|socket| {
            let mut context = Context::from_waker(Waker::noop());
            Pin::new(&mut socket.stream)
                .poll_read(&mut context, &mut ReadBuf::new(&mut [0]))
                .is_ready()
        });
        idle.is_some()
    }
}

impl std::fmt::Debug for Slot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Slot")
    }
}

impl Pipeline {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, link: Link::default() }
    }

    /// Sends the one command that `pack` writes for each entry, and reports those that failed.
    pub(crate) async fn run<T>(
        &self,
        batch: &[T],
        deadline: Instant,
        mut pack: impl FnMut(&mut BytesMut, &T),
    ) -> Result<(), BatchError> {
        let (mut sent, mut answered, mut failures) = (false, 0, Vec::new());
        let exchange = async {
            let dial =
                || async { Ok(Slot(Mutex::new(Some(Socket::new(self.endpoint.dial().await?))))) };
            let slot = self.link.get(deadline, dial).await?;
            let mut turn = slot.0.lock().await;
            let gone = || error::disconnected(io::ErrorKind::ConnectionAborted.into());
            let mut socket = turn.take().ok_or_else(gone)?;

            batch.iter().for_each(|entry| pack(&mut socket.output, entry));
            let oversized = socket.output.len() > KEPT_BUFFER;
            sent = true;
            send(&mut socket.stream, &mut socket.output).await.map_err(error::unanswered)?;
            if oversized {
                socket.output = BytesMut::new();
            }
            while answered < batch.len() {
                let frame = socket.reply().await.map_err(error::unanswered)?;
                if frame.is_error {
                    failures.push((answered, error::refusal(frame.read(&socket.input)[0])));
                }
                socket.input.advance(frame.len);
                answered += 1;
            }
            // After a failover, only a new connection finds the new primary.
            if !failures.iter().any(|(_, error)| error.kind() == ErrorKind::Unavailable) {
                *turn = Some(socket);
            }
            Ok(())
        };
        let cause = match timeout_at(deadline, exchange).await {
            Ok(Ok(())) => return BatchError::check(failures),
            Ok(Err(error)) => error,
            Err(_) if sent => error::unanswered(io::ErrorKind::TimedOut.into()),
            Err(_) => {
                Error::new(ErrorKind::Timeout, "timed out waiting for the connection to Redis")
            }
        };
        failures.extend((answered..batch.len()).map(|position| (position, cause.clone())));
        BatchError::check(failures)
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        let ping = |out: &mut BytesMut, _: &()| resp::command(out, &[b"PING"]);
        let outcome = self.run(&[()], Instant::now() + REPLY_TIMEOUT, ping).await;
        outcome.map_err(|failed| error::of_ping(failed.first().clone()))
    }
}
