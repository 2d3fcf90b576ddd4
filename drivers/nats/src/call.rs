//! Round trips. The client's `flush` is not one, and its `request` keeps a waiter for ever when no
//! reply comes.

use std::{collections::HashMap, sync::atomic::Ordering, time::Duration};

use async_nats::{Message, Subject, client::traits::Publisher, message::OutboundMessage};
use parking_lot::Mutex;
use tidewire_core::{Bytes, Error};
use tokio::{
    sync::{MutexGuard, mpsc},
    time::{Instant, timeout, timeout_at},
};

use crate::{connection::Connection, error};

/// More than a ping or two, and less than the shortest refusal that a server writes.
const NOISE: u64 = 32;

/// What the server's `MSG` line adds to the subject of an echo.
const ECHO_FRAME: usize = "MSG  1 0\r\n\r\n".len();

/// The client's queue of events holds this many, and drops the rest.
const EVENT_CAPACITY: usize = 128;

/// What a call hears.
pub(crate) enum Signal {
    /// The reply to its request at this position.
    Reply(usize, Box<Message>),
    /// The server refused somebody's publish to this subject.
    Denied(String),
    /// The client has passed on all of the server's earlier complaints.
    Marker,
}

/// The open calls of a connection: `None` once it has ended.
pub(crate) struct Calls(Mutex<Option<Open>>);

#[derive(Default)]
struct Open {
    last: u64,
    calls: HashMap<u64, mpsc::UnboundedSender<Signal>>,
}

impl Default for Calls {
    fn default() -> Self {
        Self(Mutex::new(Some(Open::default())))
    }
}

impl Calls {
    pub(crate) fn close(&self) {
        self.0.lock().take();
    }

    pub(crate) fn tell_all(&self, signal: impl Fn() -> Signal) {
        for call in self.0.lock().iter().flat_map(|open| open.calls.values()) {
            call.send(signal()).ok();
        }
    }

    /// Passes a reply to its call, unless that has given up.
    pub(crate) fn answer(&self, reply: Message) -> Option<()> {
        let (call, position) = reply.subject.rsplit_once('.')?.1.split_once('-')?;
        let (call, position) = (call.parse().ok()?, position.parse().ok()?);
        self.0.lock().as_ref()?.calls.get(&call)?.send(Signal::Reply(position, reply.into())).ok()
    }
}

struct Call<'a> {
    connection: &'a Connection,
    id: u64,
    signals: mpsc::UnboundedReceiver<Signal>,
}

impl<'a> Call<'a> {
    fn open(connection: &'a Connection) -> Result<Self, Error> {
        let mut open = connection.state.calls.0.lock();
        let open = open.as_mut().ok_or_else(|| connection.state.failure())?;
        let (sender, signals) = mpsc::unbounded_channel();
        open.last += 1;
        open.calls.insert(open.last, sender);
        Ok(Self { connection, id: open.last, signals })
    }

    fn reply_subject(&self, position: usize) -> Subject {
        format!("{}.{}-{position}", self.connection.replies, self.id).into()
    }

    async fn next(&mut self) -> Result<Signal, Error> {
        self.signals.recv().await.ok_or_else(|| self.connection.state.failure())
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(open) = &mut *self.connection.state.calls.0.lock() {
            open.calls.remove(&self.id);
        }
    }
}

/// Proof that the server has dealt with what was sent since the barrier was raised.
pub(crate) struct Barrier<'a> {
    call: Call<'a>,
    received_before: u64,
    denied: Vec<String>,
    _turn: MutexGuard<'a, ()>,
}

impl Barrier<'_> {
    /// Waits until the server has dealt with everything, and its refusals are known.
    pub(crate) async fn pass(&mut self) -> Result<(), Error> {
        let echo = self.echo().await?;
        // Refusals come through another of the client's tasks, which the echo can overtake. If the
        // socket brought nothing but the echo there are none, and that is the usual case.
        let connection = self.call.connection;
        let received = connection.received() - self.received_before;
        if received <= (echo.len() + ECHO_FRAME) as u64 + NOISE {
            return Ok(());
        }
        // The server's harmless complaint about this subject takes the same way, behind them.
        let invalid = format!("{}.>.marker", connection.replies);
        loop {
            connection.client.subscribe(invalid.clone()).await.map_err(|_| error::lost())?;
            let marker = self.until(|signal| matches!(signal, Signal::Marker));
            // A full queue of events drops the marker too.
            if let Ok(heard) = timeout(Duration::from_secs(1), marker).await {
                return heard;
            }
        }
    }

    /// What became of a publish to `subject`, once the barrier was passed.
    pub(crate) fn verdict(&self, subject: &str) -> Result<(), Error> {
        if self.denied.iter().any(|denied| denied == subject) {
            Err(error::denied(subject))
        } else if self.denied.len() >= EVENT_CAPACITY {
            Err(error::unconfirmed("it refused more of the batch than the client could record"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn any_denied(&self) -> bool {
        !self.denied.is_empty()
    }

    /// The server handles a connection in order, so a message to ourselves comes back last.
    async fn echo(&mut self) -> Result<Subject, Error> {
        let subject = self.call.reply_subject(0);
        self.call.connection.send(outbound(subject.clone(), Bytes::new())).await?;
        let refused = |signal: &Signal| matches!(signal, Signal::Denied(to) if **to == *subject);
        self.until(|signal| matches!(signal, Signal::Reply(..)) || refused(signal)).await?;
        match self.denied.last() {
            Some(last) if **last == *subject => Err(error::denied(last)),
            _ => Ok(subject),
        }
    }

    async fn until(&mut self, is_last: impl Fn(&Signal) -> bool) -> Result<(), Error> {
        loop {
            let signal = self.call.next().await?;
            let last = is_last(&signal);
            if let Signal::Denied(subject) = signal {
                self.denied.push(subject);
            }
            if last {
                return Ok(());
            }
        }
    }
}

pub(crate) fn outbound(subject: impl Into<Subject>, payload: impl Into<Bytes>) -> OutboundMessage {
    OutboundMessage { subject: subject.into(), payload: payload.into(), reply: None, headers: None }
}

impl Connection {
    /// Hands a message to the client. After an error, or if this is dropped, it was not sent.
    pub(crate) async fn send(&self, message: OutboundMessage) -> Result<(), Error> {
        self.client.publish_message(message).await.map_err(error::sending)
    }

    pub(crate) async fn barrier(&self) -> Result<Barrier<'_>, Error> {
        let _turn = self.turn.lock().await;
        let received_before = self.received();
        Ok(Barrier { call: Call::open(self)?, received_before, denied: Vec::new(), _turn })
    }

    /// Makes a round trip behind everything that was sent.
    pub(crate) async fn echo(&self) -> Result<(), Error> {
        self.barrier().await?.echo().await.map(drop)
    }

    /// Sends all the requests, then waits for a reply to each.
    pub(crate) async fn request_all(
        &self,
        requests: &[OutboundMessage],
        deadline: Instant,
    ) -> Vec<Result<Box<Message>, Error>> {
        let mut replies = vec![None; requests.len()];
        let mut sent = 0;
        let exchange = async {
            let mut call = Call::open(self)?;
            let mut waiting = 0;
            for (position, (request, slot)) in requests.iter().zip(&mut replies).enumerate() {
                let reply = Some(call.reply_subject(position));
                match self.send(OutboundMessage { reply, ..request.clone() }).await {
                    Ok(()) => waiting += 1,
                    Err(error) => *slot = Some(Err(error)),
                }
                sent += 1;
            }
            while waiting > 0 {
                match call.next().await? {
                    Signal::Reply(position, reply) => {
                        if let Some(slot @ None) = replies.get_mut(position) {
                            *slot = Some(Ok(reply));
                            waiting -= 1;
                        }
                    }
                    Signal::Denied(subject) => {
                        for (request, slot) in requests.iter().zip(&mut replies) {
                            if slot.is_none() && *request.subject == *subject {
                                *slot = Some(Err(error::denied(&subject)));
                                waiting -= 1;
                            }
                        }
                    }
                    Signal::Marker => {}
                }
            }
            Ok(())
        };
        let cause = timeout_at(deadline, exchange).await.ok().and_then(Result::err);
        let unanswered = |position| {
            let cause = cause.clone().unwrap_or_else(error::silent);
            Err(if position < sent { error::unconfirmed(cause) } else { cause })
        };
        let fill =
            |(position, reply): (_, Option<_>)| reply.unwrap_or_else(|| unanswered(position));
        replies.into_iter().enumerate().map(fill).collect()
    }

    pub(crate) async fn request(
        &self,
        request: OutboundMessage,
        deadline: Instant,
    ) -> Result<Box<Message>, Error> {
        self.request_all(&[request], deadline).await.pop().ok_or_else(error::silent)?
    }

    fn received(&self) -> u64 {
        self.client.statistics().in_bytes.load(Ordering::Relaxed)
    }
}
