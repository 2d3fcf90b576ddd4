//! What moves through a run, and the one trait that tells broadcast from jobs.

use smol_str::SmolStr;
use tidewire_core::{
    Message,
    driver::{Lease, Settlement},
};
use tracing::Span;

use super::{Monitor, keeper::Hold};

/// Decides what becomes of each delivery. It must not panic.
pub(crate) trait Handler: Send + Sync + 'static {
    /// What [`screen`](Self::screen) learns about a leased message.
    type Context: Default + Send + Sync + 'static;
    /// State that one runner keeps from delivery to delivery.
    type Local: Default + Send;

    /// Looks at a leased message as it arrives, before it waits behind any other.
    fn screen(&self, lease: Lease, message: Message, monitor: &Monitor) -> Screened<Self::Context>;

    fn handle(
        &self,
        local: &mut Self::Local,
        delivery: &Delivery<Self::Context>,
        monitor: &Monitor,
    ) -> impl Future<Output = Outcome> + Send;
}

pub(crate) enum Screened<C> {
    /// It waits its turn.
    Run(Message, C),
    /// It goes to the front, and starts once every earlier settlement has reached the broker.
    RunFirst(Message, C),
    /// It does not run.
    Settle(Settlement),
}

/// How a delivery ended. A settlement means nothing to one without a lease.
pub(crate) enum Outcome {
    Handled,
    Failed(Box<Settlement>),
    /// It was not run, and goes back to the broker.
    Declined,
}

pub(crate) struct Delivery<C> {
    pub(crate) message: Message,
    pub(crate) context: C,
    /// The span of a publisher in this process.
    pub(super) span: Option<Box<Span>>,
    pub(super) hold: Option<Box<Hold>>,
}

impl<C> Delivery<C> {
    pub(crate) fn is_leased(&self) -> bool {
        self.hold.is_some()
    }

    pub(super) fn is_grouped(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.lease.grouped)
    }

    /// What it shares with the deliveries that it must not overtake.
    pub(super) fn lane(&self) -> Option<&str> {
        self.message.key().or_else(|| self.is_grouped().then(|| self.message.name().as_str()))
    }

    pub(super) fn owned_lane(&self) -> Option<SmolStr> {
        self.lane().map(SmolStr::new)
    }
}

/// The memory that a buffered message is charged for. Its slot counts twice, because the queues
/// that hold it grow by doubling.
#[inline]
pub(super) fn weight(message: &Message) -> usize {
    let attributes = if message.is_bare() { 0 } else { 128 + 64 * message.metadata().len() };
    2 * size_of::<Delivery<()>>() + message.name().as_str().len() + message.size() + attributes
}
