//! The [`Inbox`] that one subscription fills.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use async_trait::async_trait;
use tidewire_core::{
    Error, Message,
    consumer::{Inbox, Leased, Notice, Room},
    driver::Settlement,
};
use tokio::{sync::Notify, time::Instant};
use tracing::Span;

use super::{Delivery, Handler, Run, Screened, keeper::Keeper};
use crate::events::DiscardReason;

pub(super) struct Inlet<H: Handler> {
    run: Arc<Run<H>>,
    pub(super) keeper: Arc<Keeper>,
    /// Once set, stragglers are ignored, so that none doubles what the next subscription receives.
    loss: OnceLock<Error>,
    ended: Notify,
}

impl<H: Handler> Inlet<H> {
    pub(super) fn new(run: Arc<Run<H>>) -> Arc<Self> {
        Arc::new(Self { run, keeper: Arc::default(), loss: OnceLock::new(), ended: Notify::new() })
    }

    pub(super) async fn loss(&self) -> Error {
        loop {
            let ended = self.ended.notified();
            if let Some(error) = self.loss.get() {
                return error.clone();
            }
            ended.await;
        }
    }

    /// Hands back this subscription's deliveries that have not started.
    pub(super) fn release_waiting(&self) {
        let is_ours = |delivery: &Delivery<_>| {
            delivery.hold.as_ref().is_some_and(|hold| Arc::ptr_eq(&hold.keeper, &self.keeper))
        };
        self.run.release(self.run.backlog.extract(is_ours));
    }

    #[inline]
    fn is_live(&self) -> bool {
        self.loss.get().is_none()
    }
}

#[async_trait]
impl<H: Handler> Inbox for Inlet<H> {
    fn offer(&self, messages: &[Message]) {
        let backlog = &self.run.backlog;
        if self.is_live()
            && let dropped @ 1.. = backlog.push(messages, None, backlog.limit)
        {
            self.run.monitor.dropped(dropped as u64);
        }
    }

    fn room(&self) -> Room {
        let backlog = &self.run.backlog;
        let used = backlog.used();
        if used < backlog.limit || backlog.is_closed() || !self.is_live() {
            Room::Free
        } else if !self.run.is_current() {
            Room::Full
        } else if used - backlog.limit < backlog.limit / 4 {
            Room::Free
        } else {
            Room::Exhausted
        }
    }

    async fn reserve(&self) {
        tokio::select! {
            () = self.run.backlog.wait_for_room(|| self.room() != Room::Full) => {}
            _ = self.loss() => {}
        }
    }

    fn admit(&self, messages: &[Message]) {
        if self.is_live() {
            let span = Span::current();
            self.run.backlog.push(messages, (!span.is_disabled()).then_some(&span), usize::MAX);
        }
    }

    async fn demand(&self) -> usize {
        // A job that is put back frees its place at once. Fetching faster than such jobs are stored
        // would let their leases run out, which doubles each one and counts as a crash against it.
        loop {
            let wanted = self.run.backlog.demand().await;
            if !self.keeper.catch_up(wanted.max(self.concurrency())).await {
                return wanted;
            }
        }
    }

    fn lease(&self, deliveries: Vec<Leased>) {
        let (Run { handler, monitor, backlog, .. }, now) = (&*self.run, Instant::now());
        let screen = |Leased { lease, message }| {
            let mut hold = self.keeper.hold(lease, now, monitor)?;
            let screened = match message {
                Ok(message) => handler.screen(lease, message, monitor),
                Err(error) => {
                    monitor.malformed(error);
                    monitor.discarded(None, DiscardReason::Malformed);
                    Screened::Settle(Settlement::Complete)
                }
            };
            hold.first = matches!(screened, Screened::RunFirst(..));
            match screened {
                Screened::Run(message, context) | Screened::RunFirst(message, context) => {
                    Some(Delivery { message, context, span: None, hold: Some(Box::new(hold)) })
                }
                Screened::Settle(settlement) => {
                    hold.settle(settlement);
                    None
                }
            }
        };
        self.run.release(backlog.push_leased(deliveries.into_iter().filter_map(screen).collect()));
    }

    fn concurrency(&self) -> usize {
        self.run.backlog.concurrency
    }

    fn report(&self, notice: Notice) {
        match notice {
            Notice::Dropped(count) => self.run.monitor.dropped(count),
            Notice::Malformed(error) => self.run.monitor.malformed(error),
            Notice::Broker(error) => self.run.monitor.broker_error(error),
        }
    }

    fn lost(&self, error: Error) {
        self.loss.get_or_init(|| error);
        self.ended.notify_waiters();
    }
}

impl<H: Handler> fmt::Debug for Inlet<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").field("buffered", &self.run.backlog.used()).finish_non_exhaustive()
    }
}
