//! Polls a queue on demand, for broadcast and for jobs.

use std::{sync::Arc, time::Duration};

use aws_sdk_sqs::types::Message;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tidewire_core::{
    Error, async_trait,
    consumer::{Inbox, Leased},
    driver::{Interest, Leases, Subscription},
};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{batch::MAX_ENTRIES, config::Settings, sqs::Queue};

const MAX_POLLS: usize = 16;

/// Turns what a poll returns into deliveries, and keeps their leases.
pub(crate) trait Holder: Leases + 'static {
    fn hold(&self, messages: Vec<Message>, inbox: &dyn Inbox) -> Vec<Leased>;
}

pub(crate) struct Polling {
    holder: Arc<dyn Holder>,
    wanted: watch::Sender<bool>,
    stop: CancellationToken,
    finished: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Polling {
    pub(crate) fn start(
        queue: Arc<Queue>,
        holder: Arc<dyn Holder>,
        inbox: Arc<dyn Inbox>,
        settings: &Settings,
        wanted: bool,
    ) -> Box<Self> {
        let wanted = watch::Sender::new(wanted);
        let (stop, finished) = (CancellationToken::new(), CancellationToken::new());
        let poller = Poller {
            queue,
            holder: holder.clone(),
            inbox,
            wait: settings.wait,
            lease: settings.lease,
            wanted: wanted.subscribe(),
            stop: stop.clone(),
        };
        let running = finished.clone().drop_guard();
        let task = tokio::spawn(async move {
            if let Err(error) = poller.run().await {
                poller.inbox.lost(error);
            }
            drop(running);
        });
        Box::new(Self { holder, wanted, stop, finished, _task: AbortOnDropHandle::new(task) })
    }
}

// There is no `ping`: every poll is a round trip with a deadline, and AWS charges for each call.
#[async_trait]
impl Subscription for Polling {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        self.wanted.send_replace(!interest.is_empty());
        Ok(())
    }

    async fn stop(&self) -> Result<(), Error> {
        self.stop.cancel();
        self.finished.cancelled().await;
        Ok(())
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(&*self.holder)
    }
}

struct Poller {
    queue: Arc<Queue>,
    holder: Arc<dyn Holder>,
    inbox: Arc<dyn Inbox>,
    wait: Duration,
    lease: Duration,
    wanted: watch::Receiver<bool>,
    stop: CancellationToken,
}

impl Poller {
    async fn run(&self) -> Result<(), Error> {
        // Two answers for one FIFO group could arrive out of order once a lease has run out.
        let widest = if self.queue.resource.is_fifo() { 1 } else { MAX_POLLS };
        // A few slow handlers must not hoard what other consumers could be running.
        let rounds_up = self.inbox.concurrency() >= MAX_ENTRIES;
        let mut polls = FuturesUnordered::new();
        let (mut width, mut asked, mut is_asking) = (1, 0, true);
        let mut outcome = loop {
            tokio::select! {
                biased;
                () = self.queue.connection.closed() => return Err(Error::closed()),
                () = self.stop.cancelled() => break Ok(()),
                Some((count, polled)) = polls.next() => {
                    asked -= count;
                    is_asking = true;
                    // Only a backlog is worth more polls; an idle queue gets one.
                    width = match polled {
                        Ok(received) if received * 2 > count => widest.min(width * 2),
                        Ok(_) => (width / 2).max(1),
                        Err(error) => break Err(error),
                    };
                }
                demand = self.demand(), if is_asking => {
                    while asked < demand && polls.len() < width {
                        let count = if rounds_up { MAX_ENTRIES } else { demand - asked };
                        let count = count.min(MAX_ENTRIES);
                        asked += count;
                        polls.push(async move { (count, self.poll(count).await) });
                    }
                    is_asking = polls.is_empty();
                }
            }
        };
        // SQS goes on serving a poll that was dropped, and would hide what it hands to it.
        while let Some((_, polled)) = polls.next().await {
            outcome = outcome.and(polled.map(drop));
        }
        outcome
    }

    async fn demand(&self) -> usize {
        let mut wanted = self.wanted.clone();
        loop {
            // The sender goes only with this task.
            let _ = wanted.wait_for(|wanted| *wanted).await;
            let demand = self.inbox.demand().await;
            if *wanted.borrow() {
                return demand;
            }
        }
    }

    async fn poll(&self, count: usize) -> Result<usize, Error> {
        let messages = self.queue.receive(count, self.wait, self.lease).await?;
        let received = messages.len();
        let deliveries = self.holder.hold(messages, &*self.inbox);
        if !deliveries.is_empty() {
            self.inbox.lease(deliveries);
        }
        Ok(received)
    }
}
