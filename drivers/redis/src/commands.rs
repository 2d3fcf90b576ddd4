//! Commands whose replies are read, sent through the `redis` crate's multiplexed connection.

use std::io;

use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo, RedisResult, ScriptInvocation,
    aio::MultiplexedConnection,
};
use tidewire_core::{
    Error, ErrorKind,
    driver::{Connection, Link},
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    connection::{Endpoint, REPLY_TIMEOUT},
    error,
};

/// One connection that any number of tasks share, opened on first use and replaced once it fails.
///
/// Each call tries once, is safe to drop, and waits for its reply for [`REPLY_TIMEOUT`].
#[derive(Debug)]
pub(crate) struct Commands {
    endpoint: Endpoint,
    link: Link<Multiplexed>,
}

#[derive(Debug)]
struct Multiplexed {
    handle: MultiplexedConnection,
    task: AbortOnDropHandle<()>,
    /// When the server was first asked for something since it last answered. It shows a half-open
    /// link even if every caller gives up before its timeout.
    silent_since: Mutex<Option<Instant>>,
}

impl Connection for Multiplexed {
    // It takes no more calls well before the first of them times out. Otherwise the worker that
    // replaces one lost to the same silence could send its settlements here, and lose its leases.
    fn is_open(&self) -> bool {
        !self.task.is_finished()
            && self.silent_since.lock().is_none_or(|since| since.elapsed() < REPLY_TIMEOUT / 2)
    }
}

impl Commands {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, link: Link::default() }
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        self.request(|mut handle| async move { command.query_async(&mut handle).await }).await
    }

    /// Runs a script, which is loaded first if the server does not have it.
    pub(crate) async fn invoke<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, Error> {
        self.request(|mut handle| async move { script.invoke_async(&mut handle).await }).await
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        self.query(&redis::cmd("PING")).await.map_err(error::of_ping)
    }

    /// Makes every later call fail with `Closed`. Those under way finish.
    pub(crate) fn close(&self) {
        self.link.close();
    }

    async fn request<T, F: Future<Output = RedisResult<T>>>(
        &self,
        send: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T, Error> {
        let connection = self.link.get(Instant::now() + REPLY_TIMEOUT, || self.connect()).await?;
        connection.silent_since.lock().get_or_insert_with(Instant::now);
        let outcome =
            match tokio::time::timeout(REPLY_TIMEOUT, send(connection.handle.clone())).await {
                Ok(reply) => reply.map_err(error::of_command),
                Err(_) => Err(error::unanswered(io::ErrorKind::TimedOut.into())),
            };
        match outcome.as_ref().map_err(Error::kind) {
            // After a failover, only a new connection finds the new primary.
            Err(ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) => {
                self.link.discard(&connection)
            }
            _ => *connection.silent_since.lock() = None,
        }
        outcome
    }

    async fn connect(&self) -> Result<Multiplexed, Error> {
        let stream = self.endpoint.dial().await?;
        let signed_in = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (handle, task) = MultiplexedConnection::new_with_config(&signed_in, stream, config)
            .await
            .map_err(error::of_command)?;
        let task = AbortOnDropHandle::new(tokio::spawn(task));
        Ok(Multiplexed { handle, task, silent_since: Mutex::new(None) })
    }
}
