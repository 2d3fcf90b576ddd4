//! What a driver's author gives the conformance suites.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tidewire_core::Error;

use crate::FaultProxy;

/// Connects the driver under test. `D` is `dyn Driver` or `dyn QueueDriver`; one type may serve both.
///
/// Each case gets a harness of its own, from the expression given to
/// [`broadcast_suite!`](crate::broadcast_suite) or [`queue_suite!`](crate::queue_suite).
pub trait Harness<D: ?Sized>: Send + Sync + 'static {
    /// Opens a new connection for `client`. It may be called from any Tokio runtime.
    ///
    /// Where each connection would be a broker of its own, keep one for each namespace.
    fn connect(&self, client: Client) -> impl Future<Output = Result<Arc<D>, Error>> + Send;

    /// The broker's loopback address, for a [`FaultProxy`] to forward to. `None` in process.
    fn address(&self) -> Option<SocketAddr> {
        None
    }

    /// How hard the cases may push this broker.
    fn scale(&self) -> Scale {
        Scale::default()
    }
}

/// One connection that a case asks for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Client {
    /// Sixteen lower-case letters, new for each case. Use it as the prefix, or in the
    /// names of the topic and queue, so that clients of different namespaces never meet.
    pub namespace: String,
    /// The application that the client belongs to, counted from 0. It is other than 0 only in the
    /// `services` group: give each service a queue of its own, and create it on connecting.
    pub service: usize,
    /// How long a lease should last, in whole seconds, if the transport has such a setting. It is
    /// the same for all clients of a case: at most [`Scale::lease`], or longer than a case can run.
    pub lease: Duration,
    /// If set, connect to this proxy's address in place of the broker's.
    pub proxy: Option<Arc<FaultProxy>>,
}

/// The sizes that a suite works with. Start from [`default`](Self::default) with `..`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    /// How many messages or jobs the largest cases deliver: 2,000 by default, and at least 60.
    pub messages: usize,
    /// The lease for cases that wait for one to run out, in whole seconds: 2 by default.
    pub lease: Duration,
}

impl Default for Scale {
    fn default() -> Self {
        Self { messages: 2000, lease: Duration::from_secs(2) }
    }
}
