//! A worker's subscription: one consumer as wide as its concurrency, and more while jobs are quick.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use lapin::{Channel, message::Delivery};
use tidewire_core::{
    Error, async_trait,
    consumer::{Inbox, Leased},
    driver::{Leases, Subscription},
    name::QueueName,
};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    QuorumQueues,
    held::Held,
    layout::{Layout, Place},
    pace::{PERIOD, Pace},
};
use crate::{
    connection::round_trip,
    feed::{Feed, Receiving},
    topology,
};

/// After this long without a delivery, none is taken to be on its way.
const QUIET: Duration = Duration::from_millis(100);
/// The longest wait for the flow of deliveries to halt.
const HALT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Worker {
    control: Channel,
    held: Arc<Held>,
    receiving: Receiving,
}

impl Worker {
    pub(super) async fn open(
        driver: &QuorumQueues,
        queue: &QueueName,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Self, Error> {
        let QuorumQueues { store, lease, prefetch, .. } = driver;
        let session = Arc::new(store.sender.connect("worker", *lease / 3).await?);
        let layout = Layout::new(&store.prefix, queue);
        topology::declare(&session, &layout.declarations(Place::NOW)).await?;
        let (control, channel) = (session.channel().await?, session.channel().await?);
        let concurrency = u16::try_from(inbox.concurrency().max(1)).unwrap_or(u16::MAX);
        let base = Feed::open(&channel, &layout.jobs, prefetch.unwrap_or(concurrency)).await?;
        let held =
            Arc::new(Held::new(session.clone(), channel, store.clone(), queue.clone(), *lease));
        let intake = Intake {
            queue: layout.jobs,
            held: held.clone(),
            inbox: inbox.clone(),
            base: base.prefetch.into(),
            feeds: vec![base],
            adapts: prefetch.is_none(),
            pace: Pace::default(),
            waiting: VecDeque::new(),
        };
        let closing = store.sender.closing();
        let receiving = Receiving::spawn(session, inbox, closing, |stop| intake.run(stop));
        Ok(Self { control, held, receiving })
    }
}

#[async_trait]
impl Subscription for Worker {
    async fn ping(&self) -> Result<(), Error> {
        // After a stop, the connection is closed with the last lease.
        round_trip(&self.control)
            .await
            .or_else(|error| self.held.is_done().then_some(()).ok_or(error))
    }

    async fn stop(&self) -> Result<(), Error> {
        self.receiving.stop().await
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(&*self.held)
    }
}

struct Intake {
    queue: String,
    held: Arc<Held>,
    inbox: Arc<dyn Inbox>,
    /// The first stays until the stop. The others are the window's extra width.
    feeds: Vec<Feed>,
    base: usize,
    adapts: bool,
    pace: Pace,
    /// Jobs are kept here until the handlers want them, so that they can still be handed back.
    waiting: VecDeque<Leased>,
}

impl Intake {
    async fn run(mut self, stopping: CancellationToken) -> Result<(), Error> {
        let mut period = interval_at(Instant::now() + PERIOD, PERIOD);
        period.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut deliveries, mut were_waiting) = (Vec::new(), false);
        let mut stopped = std::pin::pin!(stopping.cancelled());
        loop {
            tokio::select! {
                biased;
                () = &mut stopped => break,
                _ = period.tick(), if self.adapts => {
                    self.pace.finished += self.held.take_finished();
                    // With no jobs kept waiting, a low rate means an idle queue or a slow broker.
                    let hoards = were_waiting && !self.waiting.is_empty();
                    if hoards && self.narrow(Pace::is_too_slow).await? {
                        period.reset();
                    }
                    were_waiting = !self.waiting.is_empty();
                    self.pace = Pace::default();
                }
                wanted = self.inbox.demand(), if !self.waiting.is_empty() => {
                    let count = wanted.min(self.waiting.len());
                    self.inbox.lease(self.waiting.drain(..count).collect());
                }
                received = Feed::receive(&mut self.feeds, &mut deliveries) => {
                    received?;
                    self.hold(&mut deliveries);
                    if self.adapts && !self.narrow(Pace::is_too_heavy).await? {
                        self.widen().await?;
                    }
                }
            }
        }
        self.cancel_from(0).await?;
        if !self.waiting.is_empty() {
            self.inbox.lease(self.waiting.into());
        }
        self.held.stop().await;
        Ok(())
    }

    fn hold(&mut self, deliveries: &mut Vec<Delivery>) {
        for delivery in deliveries.drain(..) {
            self.pace.largest = self.pace.largest.max(delivery.data.len());
            self.waiting.push_back(self.held.open(delivery));
        }
    }

    /// The width that the first `feeds` consumers have beyond the base.
    fn extra(&self, feeds: usize) -> usize {
        self.feeds.iter().take(feeds).skip(1).map(|feed| usize::from(feed.prefetch)).sum()
    }

    async fn widen(&mut self) -> Result<(), Error> {
        self.pace.finished += self.held.take_finished();
        if let Some(more) = self.pace.growth(self.base, self.extra(self.feeds.len())) {
            self.feeds.push(Feed::open(&self.held.channel, &self.queue, more).await?);
        }
        Ok(())
    }

    /// Drops the consumers that make the window too wide, hands back the jobs that wait, and says
    /// whether there were such consumers.
    async fn narrow(&mut self, too_wide: fn(&Pace, usize) -> bool) -> Result<bool, Error> {
        let mut widths = 1..self.feeds.len();
        let Some(first) = widths.find(|last| too_wide(&self.pace, self.extra(last + 1))) else {
            return Ok(false);
        };
        self.cancel_from(first).await?;
        let ids: Vec<_> = self.waiting.iter().map(|job| job.lease.id).collect();
        let failed = self.held.release(&ids).await.err();
        // Whatever could not be handed back is run here after all.
        let mut positions = 0..;
        self.waiting.retain(|_| {
            positions
                .next()
                .zip(failed.as_ref())
                .is_some_and(|(at, failed)| failed.get(at).is_some())
        });
        Ok(true)
    }

    /// The broker takes back a delivery that a cancel overtakes, and counts it as one that was
    /// abandoned. So the flow is first brought to a halt.
    async fn cancel_from(&mut self, first: usize) -> Result<(), Error> {
        let held = self.held.clone();
        let _frozen = held.freeze().await;
        let (window, began) = (self.base + self.extra(self.feeds.len()), Instant::now());
        let mut deliveries = Vec::new();
        while held.len() < window && began.elapsed() < HALT_TIMEOUT {
            let received = timeout(QUIET, Feed::receive(&mut self.feeds, &mut deliveries)).await;
            let quiet = received.ok().transpose()?.is_none();
            self.hold(&mut deliveries);
            // While the queue has jobs, the window is certain to fill.
            if (quiet || began.elapsed() > PERIOD)
                && topology::count_ready(&held.channel, &self.queue).await? == 0
            {
                break;
            }
        }
        for feed in self.feeds.split_off(first) {
            self.hold(&mut feed.cancel(&held.channel).await?);
        }
        Ok(())
    }
}
