//! One client per connection. It never reconnects, so that nothing is sent late or lost unseen.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use async_nats::{Client, ConnectOptions, Event, ServerAddr, Subject, Subscriber};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tidewire_core::{
    Error, ErrorKind,
    consumer::{Inbox, Notice},
    driver::{self, CONNECT_TIMEOUT, Link},
};
use tokio::{
    sync::SetOnce,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    call::{Calls, Signal},
    error::{self, Complaint},
    wire,
};

/// The client hangs up on the third silent interval, which is within the promised 15 s.
const PING_INTERVAL: Duration = Duration::from_secs(4);

/// The messages that the client holds for one subscription before it drops any: more than it reads
/// in one turn. Their bytes stay bounded because the reader never waits for a listener.
pub(crate) const SUBSCRIPTION_CAPACITY: usize = 1 << 18;

/// The client has no switch against reconnecting, so it is left with only this to reconnect to. The
/// label is longer than DNS allows, and fails without a query.
const NOWHERE: &str =
    "tidewire-replaces-a-lost-connection-itself-so-this-name-never-resolves.invalid";

/// Where a driver connects, and its shared connection.
pub(crate) struct Endpoint {
    servers: Vec<ServerAddr>,
    options: ConnectOptions,
    max_message_size: Option<usize>,
    pub(crate) link: Link<Connection>,
}

impl Endpoint {
    pub(crate) fn new(
        servers: Vec<ServerAddr>,
        options: ConnectOptions,
        max_message_size: Option<usize>,
    ) -> Self {
        let options = options
            .name("tidewire")
            .ping_interval(PING_INTERVAL)
            .subscription_capacity(SUBSCRIPTION_CAPACITY)
            .skip_subject_validation(true)
            .ignore_discovered_servers()
            .max_reconnects(servers.len())
            .reconnect_delay_callback(|_| Duration::ZERO);
        Self { servers, options, max_message_size, link: Link::default() }
    }

    /// The shared connection.
    pub(crate) async fn shared(&self, deadline: Instant) -> Result<Arc<Connection>, Error> {
        self.link.get(deadline, || self.open(None, CancellationToken::new())).await
    }

    /// A subscription's own connection, which tells `inbox` of its troubles and of its end.
    pub(crate) async fn dedicated(&self, inbox: Arc<dyn Inbox>) -> Result<Connection, Error> {
        self.link.attempt(soon(), self.open(Some(inbox), self.link.closing())).await
    }

    /// The size limit, if a message needs up to `headroom` bytes more on the wire.
    pub(crate) async fn size_limit(&self, headroom: usize) -> Result<usize, Error> {
        let fits = self.shared(soon()).await?.client.max_payload().saturating_sub(headroom);
        Ok(self.max_message_size.map_or(fits, |limit| limit.min(fits)))
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        let connection = self.shared(soon()).await?;
        let answer = timeout_at(soon(), connection.echo()).await;
        answer
            .unwrap_or_else(|_| Err(error::silent()))
            .inspect_err(|_| self.link.discard(&connection))
    }

    async fn open(
        &self,
        inbox: Option<Arc<dyn Inbox>>,
        closing: CancellationToken,
    ) -> Result<Connection, Error> {
        let state = Arc::new(State { calls: Calls::default(), ended: SetOnce::new(), inbox });
        let observer = state.clone();
        let options = self.options.clone().event_callback(move |event| {
            observer.observe(event);
            async {}
        });
        let client = options.connect(&self.servers).await.map_err(error::connecting)?;
        client.set_server_pool(NOWHERE).await.map_err(|_| error::lost())?;
        let replies = wire::private(&client.new_inbox());
        let subscriber =
            client.subscribe(format!("{replies}.*")).await.map_err(|_| error::lost())?;
        let router = tokio::spawn(state.clone().route(subscriber, closing));
        let connection = Connection {
            client,
            replies,
            state,
            turn: tokio::sync::Mutex::default(),
            unwritten: AtomicUsize::new(0),
            streams: Mutex::default(),
            _router: AbortOnDropHandle::new(router),
        };
        // Proves that this user may use its reply subjects.
        connection.echo().await?;
        Ok(connection)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.servers.iter().map(ServerAddr::as_url_str)).finish()
    }
}

/// The deadline of a round trip whose caller gives none.
pub(crate) fn soon() -> Instant {
    Instant::now() + CONNECT_TIMEOUT
}

pub(crate) struct Connection {
    pub(crate) client: Client,
    /// The start of this connection's reply subjects.
    pub(crate) replies: String,
    pub(crate) state: Arc<State>,
    /// Held for an echo, so that whatever else arrives meanwhile stands out.
    pub(crate) turn: tokio::sync::Mutex<()>,
    /// At least the bytes of the unconfirmed publishes that the client still holds.
    pub(crate) unwritten: AtomicUsize,
    /// The subjects whose streams were seen to exist. A new connection looks again, since the server
    /// may have come back empty.
    pub(crate) streams: Mutex<BTreeSet<Subject>>,
    _router: AbortOnDropHandle<()>,
}

impl driver::Connection for Connection {
    fn is_open(&self) -> bool {
        !self.state.ended.initialized()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The client's farewell is no loss to report.
        self.state.ended.set(Error::closed()).ok();
    }
}

/// What a connection shares with the client's event task.
pub(crate) struct State {
    pub(crate) calls: Calls,
    ended: SetOnce<Error>,
    inbox: Option<Arc<dyn Inbox>>,
}

impl State {
    /// Ends the connection's use, and every call on it. Only the first error counts.
    pub(crate) fn end(&self, error: Error) {
        if self.ended.set(error.clone()).is_ok() {
            self.calls.close();
            if let Some(inbox) = &self.inbox {
                inbox.lost(error);
            }
        }
    }

    /// Why the connection has ended, if it has.
    pub(crate) fn cause(&self) -> Option<Error> {
        self.ended.get().cloned()
    }

    /// Why something on this connection was cut short.
    pub(crate) fn failure(&self) -> Error {
        self.cause().unwrap_or_else(error::lost)
    }

    fn report(&self, notice: Notice) {
        match &self.inbox {
            Some(inbox) => inbox.report(notice),
            None => tracing::warn!(?notice, "NATS reported a problem with sending"),
        }
    }

    fn observe(&self, event: Event) {
        match event {
            Event::Disconnected => self.end(error::lost()),
            Event::SlowConsumer(_) => self.report(Notice::Dropped(1)),
            Event::ServerError(error) => match Complaint::from(error) {
                Complaint::InvalidSubject => self.calls.tell_all(|| Signal::Marker),
                // A subscription publishes only what it cannot work without.
                Complaint::PublishDenied(subject) if self.inbox.is_some() => {
                    self.end(error::denied(&subject));
                }
                Complaint::PublishDenied(subject) => {
                    // It may be an unconfirmed publish, which no call is waiting for.
                    self.report(Notice::Broker(error::denied(&subject)));
                    self.calls.tell_all(|| Signal::Denied(subject.clone()));
                }
                Complaint::SubscriptionRefused(error) => self.end(error),
                Complaint::Other(text) => {
                    self.report(Notice::Broker(Error::new(ErrorKind::Unavailable, text)));
                }
            },
            _ => {}
        }
    }

    /// Passes replies to their calls. It also notices a loss whose event the client dropped.
    async fn route(self: Arc<Self>, mut replies: Subscriber, closing: CancellationToken) {
        let route = async {
            while let Some(reply) = replies.next().await {
                self.calls.answer(reply);
            }
        };
        let lost = closing.run_until_cancelled(route).await;
        self.end(lost.map_or_else(Error::closed, |()| error::lost()));
    }
}
