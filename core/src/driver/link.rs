use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{Error, ErrorKind};

/// How long one attempt to connect may take, handshakes included.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection that a [`Link`] can hold.
pub trait Connection: Send + Sync {
    /// False once the connection is known to have ended. Noticing that before a send is what lets a
    /// publish after a broker's restart succeed, instead of ending in `OutcomeUnknown`.
    fn is_open(&self) -> bool;
}

/// A driver's shared connection, replaced on demand by one caller at a time, and its closed state.
#[derive(Debug)]
pub struct Link<C> {
    current: Mutex<Option<Arc<C>>>,
    connecting: tokio::sync::Mutex<()>,
    closed: CancellationToken,
}

impl<C> Default for Link<C> {
    fn default() -> Self {
        Self {
            current: Mutex::new(None),
            connecting: Default::default(),
            closed: CancellationToken::new(),
        }
    }
}

impl<C: Connection> Link<C> {
    /// The open connection, or else a new one from `connect`, which gets until `deadline` and at
    /// most [`CONNECT_TIMEOUT`]. Running out of time is `Unavailable`.
    pub async fn get<F>(
        &self,
        deadline: Instant,
        connect: impl FnOnce() -> F,
    ) -> Result<Arc<C>, Error>
    where
        F: Future<Output = Result<C, Error>>,
    {
        if let Some(connection) = self.peek() {
            return Ok(connection);
        }
        // Boxed, so that the handshake's large state is not part of every publish.
        let replace = Box::pin(async {
            let began = Instant::now();
            let _turn = self.connecting.lock().await;
            if let Some(connection) = self.peek() {
                return Ok(connection);
            }
            // Under steady load the next in line is always about to run out of time, and none of
            // them would ever finish a handshake.
            if began.elapsed() > deadline.duration_since(began).min(CONNECT_TIMEOUT) / 2 {
                return Err(timed_out());
            }
            let connection = Arc::new(connect().await?);
            let mut current = self.current.lock();
            self.check_open()?;
            Ok(current.insert(connection).clone())
        });
        self.attempt(deadline, replace).await
    }

    /// The connection, if there is one and it is open.
    pub fn peek(&self) -> Option<Arc<C>> {
        self.current.lock().clone().filter(|connection| connection.is_open())
    }
}

impl<C> Link<C> {
    /// Runs an attempt to connect, also one for a subscription's own connection, until `deadline`,
    /// [`CONNECT_TIMEOUT`] or the driver's closing.
    pub async fn attempt<T>(
        &self,
        deadline: Instant,
        connect: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let bounded = timeout_at(deadline.min(Instant::now() + CONNECT_TIMEOUT), connect);
        let finished = self.closed.run_until_cancelled(bounded).await.ok_or_else(Error::closed)?;
        finished.map_err(|_| timed_out())?
    }

    /// Lets go of a connection that failed or went silent, unless it was replaced already.
    pub fn discard(&self, connection: &Arc<C>) {
        self.current.lock().take_if(|current| Arc::ptr_eq(current, connection));
    }

    /// Marks the driver closed, and hands over the connection for a last goodbye.
    pub fn close(&self) -> Option<Arc<C>> {
        self.closed.cancel();
        self.current.lock().take()
    }

    /// A token that is cancelled when the driver closes. Cancelling it affects nothing else.
    pub fn closing(&self) -> CancellationToken {
        self.closed.child_token()
    }

    /// [`Error::closed`] if the driver is closed.
    pub fn check_open(&self) -> Result<(), Error> {
        if self.closed.is_cancelled() { Err(Error::closed()) } else { Ok(()) }
    }
}

fn timed_out() -> Error {
    Error::new(ErrorKind::Unavailable, "timed out connecting to the broker")
}
