//! Listing and taking dead letters.
//!
//! AMQP cannot look into a queue. So a visit receives the dead letters a page at a time,
//! acknowledges those that it takes, and returns the rest when it ends.

use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::{
    Channel,
    options::{BasicAckOptions, BasicNackOptions},
};
use tidewire_core::{
    Error, ErrorKind,
    driver::{DeadAction, DeadJob, Selection},
    name::QueueName,
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    layout::{Layout, Place},
    store::{Entry, STORE_TIMEOUT, Store, dead_letter},
};
use crate::{
    connection::{HEARTBEAT, Session},
    error,
    feed::Feed,
    topology::{self, Arguments, Declaration},
};

const PAGE: u16 = 128;
/// How long to wait for another visit to end, or for the broker to have the letters back.
const PATIENCE: Duration = Duration::from_secs(30);
const RECHECK: Duration = Duration::from_millis(20);

pub(super) async fn list(
    store: &Store,
    queue: &QueueName,
    limit: usize,
) -> Result<Vec<DeadJob>, Error> {
    let mut visit = Visit::begin(store, queue).await?;
    let mut oldest = Vec::new();
    while let Some(page) = visit.next_page().await? {
        // Those that earlier visits returned come first, and in any order. The rest are in order.
        let in_order = page.iter().any(|letter| !letter.seen_before);
        oldest.extend(page);
        if oldest.len() >= limit {
            oldest.sort_by_key(|letter| letter.died);
            oldest.truncate(limit);
            if in_order {
                break;
            }
        }
    }
    visit.end().await?;
    oldest.sort_by_key(|letter| letter.died);
    Ok(oldest.into_iter().map(|letter| letter.job).collect())
}

pub(super) async fn take(
    store: &Store,
    queue: &QueueName,
    which: &Selection,
    action: DeadAction,
) -> Result<usize, Error> {
    let mut visit = Visit::begin(store, queue).await?;
    let mut taken = 0;
    while let Some(mut page) = visit.next_page().await? {
        page.retain(|letter| which.contains(&letter.job.id));
        let mut failed = None;
        if action == DeadAction::Requeue {
            let jobs: Vec<_> =
                page.iter().map(|letter| Entry::new(queue, Place::NOW, &letter.job.body)).collect();
            failed = store.put(&jobs, Instant::now() + STORE_TIMEOUT).await.err();
        }
        let stored = |at: &usize| failed.as_ref().is_none_or(|failed| failed.get(*at).is_none());
        let tags: Vec<_> = (0..page.len()).filter(stored).map(|at| page[at].tag).collect();
        taken += tags.len();
        visit.remove(&tags).await?;
        if let Some(failed) = failed {
            visit.end().await?;
            return Err(failed.into());
        }
    }
    visit.end().await?;
    Ok(taken)
}

struct Letter {
    tag: u64,
    seen_before: bool,
    died: u64,
    job: DeadJob,
}

struct Visit {
    session: Session,
    channel: Channel,
    queue: String,
    /// Of those that were there at the start.
    unread: usize,
    held: usize,
}

impl Visit {
    /// One visit would not see what another holds, so they take turns, also across processes.
    async fn begin(store: &Store, queue: &QueueName) -> Result<Self, Error> {
        let session = store.sender.connect("dead letters", HEARTBEAT).await?;
        let layout = Layout::new(&store.prefix, queue);
        let lock = [Declaration::ExclusiveQueue {
            name: layout.lock.clone(),
            arguments: Arguments::default(),
        }];
        let give_up = Instant::now() + PATIENCE;
        while let Err(error) = topology::declare(&session, &lock).await {
            if !error.is_retryable() || !session.is_open() {
                return Err(error);
            }
            if Instant::now() > give_up {
                let text = "another client is going through these dead letters";
                return Err(Error::caused(ErrorKind::Timeout, text, error));
            }
            sleep(RECHECK * 5).await;
        }
        topology::declare(&session, &layout.declarations(Place::Dead)).await?;
        let channel = session.channel().await?;
        let mut visit = Self { session, channel, queue: layout.dead, unread: 0, held: 0 };
        visit.unread = visit.ready().await?;
        Ok(visit)
    }

    async fn ready(&self) -> Result<usize, Error> {
        topology::count_ready(&self.channel, &self.queue).await
    }

    async fn next_page(&mut self) -> Result<Option<Vec<Letter>>, Error> {
        let size = u16::try_from(self.unread).unwrap_or(PAGE).min(PAGE);
        if size == 0 {
            return Ok(None);
        }
        let mut feed = [Feed::open(&self.channel, &self.queue, size).await?];
        let mut page = Vec::new();
        while page.len() < size.into() {
            let received = timeout(STORE_TIMEOUT, Feed::receive(&mut feed, &mut page)).await;
            received.map_err(|_| error::silent())??;
        }
        let [feed] = feed;
        page.extend(feed.cancel(&self.channel).await?);
        self.unread -= usize::from(size);
        self.held += usize::from(size);
        let letters = page.into_iter().map(|delivery| {
            let (tag, seen_before) = (delivery.delivery_tag, delivery.redelivered);
            let (died, job) = dead_letter(delivery);
            Letter { tag, seen_before, died, job }
        });
        Ok(Some(letters.collect()))
    }

    /// A channel holds back a burst of acknowledgements, and forgets them if it closes. So there is
    /// only one where that covers all. Otherwise some letters stay, and `end` waits for those.
    async fn remove(&mut self, tags: &[u64]) -> Result<(), Error> {
        self.held -= tags.len();
        let multiple = self.held == 0;
        let skipped = if multiple { tags.len().saturating_sub(1) } else { 0 };
        let acknowledge = |tag: &u64| self.channel.basic_ack(*tag, BasicAckOptions { multiple });
        try_join_all(tags.iter().skip(skipped).map(acknowledge))
            .await
            .map_err(error::of_request)?;
        Ok(())
    }

    /// Returns what is held, and waits until it is back, since the next visit starts from a count.
    async fn end(self) -> Result<(), Error> {
        if self.held > 0 {
            let expected = self.ready().await? + self.held;
            let all = BasicNackOptions { multiple: true, requeue: true };
            self.channel.basic_nack(0, all).await.map_err(error::of_request)?;
            let give_up = Instant::now() + PATIENCE;
            while self.ready().await? < expected && Instant::now() < give_up {
                sleep(RECHECK).await;
            }
        }
        self.session.close().await;
        Ok(())
    }
}
