//! A consumer's exclusive queue, its bindings, and the pump from there to the inbox.
//!
//! The queue has a limit, past which the broker drops its oldest messages. It does so by
//! dead-lettering them to a second queue, and purging that one tells how many they were.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures_util::future::try_join_all;
use lapin::{Channel, message::Delivery, options::BasicAckOptions};
use tidewire_core::{
    Error, Message, Name, async_trait,
    consumer::{Inbox, Notice, Room},
    driver::{Interest, Prefix, Subscription},
};
use tokio::{
    sync::Mutex,
    time::{MissedTickBehavior, interval},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    connection::{HEARTBEAT, Session, round_trip},
    error,
    feed::{Feed, Receiving},
    publish::TopicExchange,
    topology::{self, Arguments, Declaration},
    window::Window,
    wire,
};

/// The broker's byte limit counts bodies alone, so each message is also charged this much.
const MESSAGE_OVERHEAD: usize = 512;
/// How often drops are counted and stragglers acknowledged, while messages flow or wait.
const UPKEEP: Duration = Duration::from_millis(250);

pub(crate) struct ExclusiveQueue {
    control: Channel,
    exchange: Name,
    prefix: Prefix,
    queue: String,
    bound: Mutex<VecDeque<String>>,
    receiving: Receiving,
}

impl ExclusiveQueue {
    pub(crate) async fn open(
        exchange: &TopicExchange,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Self, Error> {
        let TopicExchange { sender, prefix, backlog, .. } = exchange;
        let session = Arc::new(sender.connect("consumer", HEARTBEAT * 2).await?);
        let drops = prefix.apply("tidewire.dropped").into_owned();
        let id = Uuid::now_v7().simple();
        let queue = format!("{}tidewire.consumer.{id}", prefix.as_str());
        let dropped = format!("{drops}.{id}");
        let limits = Arguments::default()
            .number("x-max-length-bytes", *backlog)
            .number("x-max-length", backlog.div_ceil(MESSAGE_OVERHEAD))
            .text("x-overflow", "drop-head");
        let counted = limits
            .clone()
            .text("x-dead-letter-exchange", &drops)
            .text("x-dead-letter-routing-key", &dropped);
        let own = [
            Declaration::Exchange { name: drops.clone(), kind: "direct" },
            Declaration::ExclusiveQueue { name: dropped.clone(), arguments: limits },
            Declaration::binding(&drops, &dropped, &dropped),
            Declaration::ExclusiveQueue { name: queue.clone(), arguments: counted },
        ];
        topology::declare(&session, &[&exchange.declaration[..], &own].concat()).await?;

        let (channel, window) = (session.channel().await?, Window::new());
        let feed = Feed::open(&channel, &queue, window.prefetch()).await?;
        let pump = Pump {
            session: session.clone(),
            channel,
            queue: queue.clone(),
            dropped,
            prefix: prefix.clone(),
            inbox: inbox.clone(),
            feed: Some(feed),
            window,
            admitted: 0,
            acknowledged: 0,
        };
        let subscription = Self {
            control: session.channel().await?,
            exchange: exchange.name.clone(),
            prefix: prefix.clone(),
            queue,
            bound: Mutex::default(),
            receiving: Receiving::spawn(session, inbox, sender.closing(), |stop| pump.run(stop)),
        };
        subscription.update(interest).await?;
        Ok(subscription)
    }

    async fn bind(&self, key: &str) -> Result<(), Error> {
        Declaration::binding(self.exchange.as_str(), key, &self.queue).apply(&self.control).await
    }
}

#[async_trait]
impl Subscription for ExclusiveQueue {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        let mut bound = self.bound.lock().await;
        let wanted: BTreeSet<_> =
            interest.iter().map(|filter| self.prefix.apply(filter.as_str()).into_owned()).collect();
        let present: BTreeSet<_> = bound.iter().cloned().collect();
        // Binding comes first, so that a name which moves between patterns is never unbound.
        let added = wanted.difference(&present).map(|key| self.bind(key));
        try_join_all(added).await?;
        let removed = present.difference(&wanted).map(|key| {
            let (queue, exchange) = (self.queue.as_str().into(), self.exchange.as_str().into());
            self.control.queue_unbind(queue, exchange, key.as_str().into(), Default::default())
        });
        try_join_all(removed).await.map_err(error::of_request)?;
        *bound = wanted.into_iter().collect();
        Ok(())
    }

    /// Deleting an exchange takes its bindings without a word to the consumers. So the round trip
    /// repeats one binding in turn: that fails if the exchange is gone, and mends it if it is back.
    async fn ping(&self) -> Result<(), Error> {
        let mut bound = self.bound.lock().await;
        let Some(key) = bound.front() else { return round_trip(&self.control).await };
        self.bind(key).await?;
        bound.rotate_left(1);
        Ok(())
    }

    async fn stop(&self) -> Result<(), Error> {
        self.receiving.stop().await
    }
}

struct Pump {
    session: Arc<Session>,
    channel: Channel,
    queue: String,
    dropped: String,
    prefix: Prefix,
    inbox: Arc<dyn Inbox>,
    /// `None` while the inbox is full. Merely not acknowledging would let a whole prefetch of any
    /// size pile up in the client, and would in time trip the broker's consumer timeout.
    feed: Option<Feed>,
    window: Window,
    // Delivery tags, which count up from 1.
    admitted: u64,
    acknowledged: u64,
}

impl Pump {
    async fn run(mut self, stopping: CancellationToken) -> Result<(), Error> {
        let mut upkeep = interval(UPKEEP);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut deliveries, mut messages) = (Vec::new(), Vec::new());
        let mut counted_at = 0;
        let mut stopped = std::pin::pin!(stopping.cancelled());
        loop {
            let paused = self.feed.is_none();
            tokio::select! {
                biased;
                () = &mut stopped => return self.finish().await,
                _ = upkeep.tick(), if paused || counted_at != self.admitted => {
                    counted_at = self.admitted;
                    self.acknowledge().await?;
                    let purged = self.channel.queue_purge(self.dropped.as_str().into(), Default::default());
                    self.report_dropped(purged.await.map_err(error::of_feed)?);
                }
                received = Feed::receive(self.feed.as_mut_slice(), &mut deliveries), if !paused => {
                    self.admit(&mut deliveries, &mut messages);
                    received?;
                    self.regulate().await?;
                }
                () = self.inbox.reserve(), if paused => self.resume().await?,
            }
        }
    }

    fn admit(&mut self, deliveries: &mut Vec<Delivery>, messages: &mut Vec<Message>) {
        for delivery in deliveries.drain(..) {
            self.admitted = delivery.delivery_tag;
            self.window.observe(delivery.data.len());
            match wire::message(delivery, &self.prefix) {
                Some(Ok(message)) => messages.push(message),
                Some(Err(error)) => self.inbox.report(Notice::Malformed(error)),
                None => {}
            }
        }
        self.inbox.admit(messages);
        messages.clear();
    }

    /// Asks the broker for more, or stops it if the inbox is full or the window must change.
    async fn regulate(&mut self) -> Result<(), Error> {
        let prefetch = self.window.prefetch();
        let fitting = self.feed.as_ref().is_some_and(|feed| feed.prefetch == prefetch);
        if !fitting || self.inbox.room() != Room::Free {
            self.pause().await?;
            self.acknowledge().await?;
        } else if self.admitted - self.acknowledged > u64::from(prefetch / 4) {
            self.acknowledge().await?;
        }
        Ok(())
    }

    async fn pause(&mut self) -> Result<(), Error> {
        if let Some(feed) = self.feed.take() {
            let mut rest = feed.cancel(&self.channel).await?;
            self.admit(&mut rest, &mut Vec::new());
        }
        Ok(())
    }

    async fn resume(&mut self) -> Result<(), Error> {
        self.feed = Some(Feed::open(&self.channel, &self.queue, self.window.prefetch()).await?);
        Ok(())
    }

    async fn acknowledge(&mut self) -> Result<(), Error> {
        if self.acknowledged < self.admitted {
            self.acknowledged = self.admitted;
            let acknowledged =
                self.channel.basic_ack(self.admitted, BasicAckOptions { multiple: true });
            acknowledged.await.map_err(error::of_feed)?;
        }
        Ok(())
    }

    fn report_dropped(&self, count: u32) {
        if count > 0 {
            self.inbox.report(Notice::Dropped(count.into()));
        }
    }

    /// Deletes both queues, and reports what was still in them.
    async fn finish(mut self) -> Result<(), Error> {
        self.pause().await?;
        for queue in [&self.queue, &self.dropped] {
            let deleted = self.channel.queue_delete(queue.as_str().into(), Default::default());
            self.report_dropped(deleted.await.map_err(error::of_feed)?);
        }
        self.session.close().await;
        Ok(())
    }
}
