//! Confirmed publishing, for broadcasts and jobs alike.
//!
//! Order holds only within a channel, and a refusal closes the channel for all that are on it. So
//! each batch says which [`Lane`] it needs.

use std::{
    collections::{HashMap, HashSet},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{MaybeDone, maybe_done},
};
use lapin::{BasicProperties, Channel, Confirmation, options::BasicPublishOptions};
use parking_lot::Mutex;
use tidewire_core::{
    BatchError, Error, ErrorKind,
    driver::{CONNECT_TIMEOUT, Connection, Link, Sending},
};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{
    connection::{Endpoint, HEARTBEAT, Session, round_trip},
    error,
    topology::{self, Declaration},
};

/// Several batches at once, so that the broker has work while confirms are on their way.
pub(crate) const SENDING: Sending =
    Sending::Gathered { max_entries: 512, max_bytes: 256 << 10, in_flight: 4 };

/// Enough for the batches that are usually under way at once.
const IDLE_CHANNELS: usize = 16;

/// The channel that a batch goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// The common one, behind the batches that were begun earlier.
    InOrder,
    /// One that it has to itself, so that every refusal and returned message is its own.
    Alone,
}

/// A message on its way to the broker.
pub(crate) trait Outgoing: Sync {
    const LANE: Lane;
    /// Whether it is an error if no queue takes it.
    const MANDATORY: bool;

    /// The exchange and the routing key.
    fn route(&self) -> (&str, String);
    fn body(&self) -> &[u8];
    fn properties(&self) -> BasicProperties;
    /// What it means when a queue refuses it.
    fn refused() -> Error;
}

/// A driver's way to its broker, with the connection that it publishes on. Nothing consumes on that
/// one, because a broker that is short of memory stops reading from publishers.
#[derive(Debug)]
pub(crate) struct Sender {
    endpoint: Endpoint,
    link: Link<Line>,
}

#[derive(Debug)]
struct Line {
    session: Session,
    common: tokio::sync::Mutex<Option<Channel>>,
    idle: Mutex<Vec<Channel>>,
    declared: Mutex<HashSet<Declaration>>,
    declaring: tokio::sync::Mutex<()>,
}

impl Connection for Line {
    fn is_open(&self) -> bool {
        self.session.is_open()
    }
}

impl Sender {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, link: Link::default() }
    }

    /// Opens another connection, for receiving.
    pub(crate) async fn connect(&self, role: &str, heartbeat: Duration) -> Result<Session, Error> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        self.link.attempt(deadline, self.endpoint.connect(role, heartbeat)).await
    }

    /// A token that is cancelled when the driver closes.
    pub(crate) fn closing(&self) -> CancellationToken {
        self.link.closing()
    }

    pub(crate) async fn close(&self) {
        if let Some(line) = self.link.close() {
            line.session.close().await;
        }
    }

    /// Makes a round trip, and declares what this connection has not.
    pub(crate) async fn ping(&self, needed: &[Declaration]) -> Result<(), Error> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let line = self.line(deadline).await?;
        let ping = async {
            line.declare(needed).await?;
            let channel = line.channel().await?;
            round_trip(&channel).await?;
            line.keep(channel);
            Ok(())
        };
        self.within(&line, deadline, ping).await
    }

    /// Declares what the connection has not, unless a publish has since found something missing.
    pub(crate) async fn declare(
        &self,
        needed: &[Declaration],
        deadline: Instant,
    ) -> Result<(), Error> {
        let line = self.line(deadline).await?;
        self.within(&line, deadline, line.declare(needed)).await
    }

    /// Publishes in order, and waits for every confirm.
    pub(crate) async fn send<T: Outgoing>(
        &self,
        batch: &[T],
        deadline: Instant,
    ) -> Result<(), BatchError> {
        let attempted = self.attempt(batch, T::LANE, deadline).await;
        let mut failures = attempted.map_err(|error| BatchError::all(batch.len(), error))?;
        let had_company = batch.len() > 1 || T::LANE == Lane::InOrder;
        if had_company && failures.iter().any(|(_, error)| !error.is_retryable()) {
            self.find_culprits(batch, &mut failures, deadline).await;
        }
        BatchError::check(failures)
    }

    /// The broker refuses a message by closing the channel, and does not say which one it was. So
    /// each unconfirmed one is sent again alone.
    async fn find_culprits<T: Outgoing>(
        &self,
        batch: &[T],
        failures: &mut Vec<(usize, Error)>,
        deadline: Instant,
    ) {
        let mut denied: HashMap<_, Error> = HashMap::new();
        for (position, _) in std::mem::take(failures) {
            let alone = &batch[position..=position];
            let route = batch[position].route();
            let failure = match denied.get(&route) {
                Some(denial) => Some(denial.clone()),
                None => match self.attempt(alone, Lane::Alone, deadline).await {
                    Ok(mut failed) => failed.pop().map(|(_, error)| error),
                    Err(error) => Some(unconfirmed(error)),
                },
            };
            if let Some(error) = failure {
                if error.kind() == ErrorKind::Unauthorized {
                    denied.insert(route, error.clone());
                }
                failures.push((position, error));
            }
        }
    }

    /// The entries that failed, or an error if nothing was sent.
    async fn attempt<T: Outgoing>(
        &self,
        batch: &[T],
        lane: Lane,
        deadline: Instant,
    ) -> Result<Vec<(usize, Error)>, Error> {
        if Instant::now() >= deadline {
            return Err(Error::new(ErrorKind::Timeout, "the deadline passed before sending"));
        }
        let line = self.line(deadline).await?;
        let channel = match lane {
            Lane::InOrder => self.within(&line, deadline, line.common()).await?,
            Lane::Alone => self.within(&line, deadline, line.channel()).await?,
        };
        let replies = pipeline(&channel, batch, deadline).await;
        if replies.iter().any(Option::is_none) {
            self.give_up(&line);
        } else if lane == Lane::Alone {
            line.keep(channel);
        }
        let failures = failures(batch, replies);
        if !failures.is_empty() {
            // An exchange or a queue may have been deleted.
            line.declared.lock().clear();
        }
        Ok(failures)
    }

    async fn line(&self, deadline: Instant) -> Result<Arc<Line>, Error> {
        let connect = async || {
            Ok(Line {
                session: self.endpoint.connect("publisher", HEARTBEAT).await?,
                common: Default::default(),
                idle: Mutex::default(),
                declared: Mutex::default(),
                declaring: Default::default(),
            })
        };
        let line = self.link.get(deadline, connect).await?;
        if line.session.is_blocked() {
            let text = "RabbitMQ is blocking publishers, because it is short of memory or disk";
            return Err(Error::new(ErrorKind::Unavailable, text));
        }
        Ok(line)
    }

    async fn within<T>(
        &self,
        line: &Arc<Line>,
        deadline: Instant,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        timeout_at(deadline, request).await.unwrap_or_else(|_| {
            self.give_up(line);
            Err(error::silent())
        })
    }

    /// Lets go of a connection that went silent, unless the broker said why. A new one would only
    /// press one more batch on a broker that has no room.
    fn give_up(&self, line: &Arc<Line>) {
        if !line.session.is_blocked() {
            self.link.discard(line);
        }
    }
}

impl Line {
    /// Callers get it in the order in which they asked.
    async fn common(&self) -> Result<Channel, Error> {
        let mut common = self.common.lock().await;
        match common.as_ref().filter(|channel| channel.status().connected()) {
            Some(channel) => Ok(channel.clone()),
            None => Ok(common.insert(self.channel().await?).clone()),
        }
    }

    async fn channel(&self) -> Result<Channel, Error> {
        let idle = self.idle.lock().pop();
        if let Some(channel) = idle.filter(|channel| channel.status().connected()) {
            return Ok(channel);
        }
        let channel = self.session.channel().await?;
        channel.confirm_select(Default::default()).await.map_err(error::of_request)?;
        Ok(channel)
    }

    fn keep(&self, channel: Channel) {
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CHANNELS {
            idle.push(channel);
        }
    }

    async fn declare(&self, needed: &[Declaration]) -> Result<(), Error> {
        let missing = || {
            let declared = self.declared.lock();
            needed.iter().filter(|one| !declared.contains(one)).cloned().collect::<Vec<_>>()
        };
        if missing().is_empty() {
            return Ok(());
        }
        // A second declaration of a quorum queue can succeed before the first has started it.
        let _turn = self.declaring.lock().await;
        let missing = missing();
        if !missing.is_empty() {
            Box::pin(topology::declare(&self.session, &missing)).await?;
            self.declared.lock().extend(missing);
        }
        Ok(())
    }
}

/// Writes the whole batch before waiting. A reply is `None` if it did not come by the deadline.
async fn pipeline<T: Outgoing>(
    channel: &Channel,
    batch: &[T],
    deadline: Instant,
) -> Vec<Option<lapin::Result<Confirmation>>> {
    let options = BasicPublishOptions { mandatory: T::MANDATORY, immediate: false };
    let mut publishes = Vec::with_capacity(batch.len());
    for entry in batch {
        let mut publish = Box::pin(maybe_done(async move {
            let (exchange, key) = entry.route();
            let (body, properties) = (entry.body(), entry.properties());
            channel
                .basic_publish(exchange.into(), key.into(), options, body, properties)
                .await?
                .await
        }));
        // The first poll queues its frames, which fixes the order.
        publish.as_mut().now_or_never();
        publishes.push(publish);
    }
    // Starting from the last, this task is woken twice instead of once for each.
    let confirms = async {
        for publish in publishes.iter_mut().rev() {
            publish.await;
        }
    };
    let _ = timeout_at(deadline, confirms).await;
    let reply = |mut publish: Pin<Box<MaybeDone<_>>>| {
        publish.as_mut().now_or_never();
        publish.as_mut().take_output()
    };
    publishes.into_iter().map(reply).collect()
}

fn failures<T: Outgoing>(
    batch: &[T],
    replies: Vec<Option<lapin::Result<Confirmation>>>,
) -> Vec<(usize, Error)> {
    // lapin attaches a returned message to whichever confirm comes next, which need not be its own.
    let mut returned = HashSet::new();
    let mut failures = Vec::new();
    for (position, reply) in replies.into_iter().enumerate() {
        match reply {
            Some(Ok(confirmation)) => {
                if !confirmation.is_ack() {
                    failures.push((position, T::refused()));
                }
                returned.extend(confirmation.take_message().map(|returned| {
                    let message = returned.delivery;
                    (message.exchange.to_string(), message.routing_key.to_string())
                }));
            }
            Some(Err(cause)) => {
                let error = error::of_request(cause);
                failures.push((
                    position,
                    if error.is_retryable() { unconfirmed(error) } else { error },
                ));
            }
            None => failures.push((position, unconfirmed(error::silent()))),
        }
    }
    if !returned.is_empty() {
        let gone = unconfirmed(Error::new(ErrorKind::NotFound, "its queue was deleted or unbound"));
        let routes = batch.iter().map(Outgoing::route).enumerate();
        for (position, (exchange, key)) in routes {
            if returned.contains(&(exchange.to_owned(), key)) {
                failures.push((position, gone.clone()));
            }
        }
    }
    failures
}

fn unconfirmed(cause: Error) -> Error {
    Error::caused(ErrorKind::OutcomeUnknown, "the message was sent and not confirmed", cause)
}
