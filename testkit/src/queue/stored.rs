//! What a driver stores comes back byte for byte, with a true count of abandoned deliveries.

use std::sync::Arc;

use tidewire_core::{
    Bytes, Error, Message, Name, async_trait,
    consumer::{Inbox, Leased, Notice, Room},
    driver::{
        DeadAction, DeadJob, Lease, Leases, QueueDriver, Selection, Settlement, Subscription,
        envelope::{self, JobState},
    },
    name::QueueName,
};
use tokio::sync::watch;

use super::{
    Stage,
    peer::{Peer, SOON, WORK},
};
use crate::suite::{Log, Outcome, json_of_size};

/// The stored form of a job that has not run yet.
pub(super) fn body(name: &str, payload: impl Into<Bytes>) -> Result<String, Error> {
    let message = Message::new(Name::parse(name)?, payload).with_id("stored-1")?;
    Ok(envelope::seal_job(&message, JobState::default()))
}

/// An inbox that asks for one job at a time, and leaves its lease to the case.
struct Tray {
    leased: Log<Leased>,
    wanted: watch::Sender<bool>,
}

impl std::fmt::Debug for Tray {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tray")
    }
}

#[async_trait]
impl Inbox for Tray {
    fn offer(&self, _: &[Message]) {
        panic!("a job must come with a lease");
    }

    fn room(&self) -> Room {
        Room::Free
    }

    async fn reserve(&self) {}

    fn admit(&self, messages: &[Message]) {
        self.offer(messages);
    }

    async fn demand(&self) -> usize {
        drop(self.wanted.subscribe().wait_for(|wanted| *wanted).await);
        1
    }

    fn lease(&self, deliveries: Vec<Leased>) {
        for leased in deliveries {
            self.wanted.send_replace(false);
            self.leased.push(leased);
        }
    }

    fn concurrency(&self) -> usize {
        1
    }

    fn report(&self, _: Notice) {}

    fn lost(&self, _: Error) {}
}

/// A subscription with no worker behind it.
struct Bare {
    tray: Arc<Tray>,
    subscription: Box<dyn Subscription>,
    taken: usize,
}

impl Bare {
    async fn subscribe(peer: &Peer) -> Result<Self, Error> {
        let tray = Arc::new(Tray { leased: Log::new("leases"), wanted: watch::Sender::new(false) });
        let subscription = peer.driver.subscribe(&QueueName::DEFAULT, tray.clone()).await?;
        Ok(Self { tray, subscription, taken: 0 })
    }

    /// The next lease, which must be on `body`.
    async fn next(&mut self, body: &Bytes) -> Outcome<Lease> {
        self.tray.wanted.send_replace(true);
        self.taken += 1;
        let Leased { lease, message } =
            self.tray.leased.reach(self.taken).await?.remove(self.taken - 1);
        assert!(message?.payload() == body, "the body was altered");
        Ok(lease)
    }

    fn leases(&self) -> &dyn Leases {
        self.subscription.leases().expect("a queue's subscription must have leases")
    }

    async fn settle(&self, lease: Lease, settlement: Settlement) -> Result<(), Error> {
        Ok(self.leases().settle(&[(lease.id, settlement)]).await?)
    }
}

pub(super) async fn only_deliveries_that_were_dropped_count_as_abandoned(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let (peer, body) = (stage.peer().await?, Bytes::from(body("work", "0")?));
    peer.store(body.clone()).await?;

    let mut first = Bare::subscribe(&peer).await?;
    for _ in 0..3 {
        let lease = first.next(&body).await?;
        assert_eq!(lease.abandoned, 0, "a release or a renewal counted as abandoned");
        first.leases().renew(&[lease.id]).await?;
        first.leases().release(&[lease.id]).await?;
    }
    first.next(&body).await?;
    drop(first);

    let mut second = Bare::subscribe(&peer).await?;
    let lease = second.next(&body).await?;
    assert!(lease.abandoned > 0, "a dropped delivery did not count as abandoned");
    second
        .settle(lease, Settlement::Retry { body: body.clone(), delay: Default::default() })
        .await?;
    assert_eq!(second.next(&body).await?.abandoned, 0, "a retry starts at zero");
    Ok(())
}

pub(super) async fn the_largest_job_can_be_retried_buried_and_requeued(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let room = peer.guarantees.max_message_size - (body("work", "0")?.len() - 1);
    let body = Bytes::from(body("work", json_of_size(room))?);
    peer.store(body.clone()).await?;

    let mut bare = Bare::subscribe(&peer).await?;
    let lease = bare.next(&body).await?;
    bare.settle(lease, Settlement::Retry { body: body.clone(), delay: SOON }).await?;
    let lease = bare.next(&body).await?;
    let reason = ('!'..='~').cycle().take(DeadJob::MAX_REASON_LEN).collect();
    let dead = DeadJob { id: "i".repeat(Message::MAX_ID_LEN), body: body.clone(), reason };
    bare.settle(lease, Settlement::Bury(dead.clone())).await?;

    let queue = &QueueName::DEFAULT;
    assert!(peer.driver.dead_letters(queue, 2).await? == [dead], "the dead letter was altered");
    assert_eq!(peer.driver.take_dead(queue, &Selection::All, DeadAction::Requeue).await?, 1);
    bare.next(&body).await.map(drop)
}

pub(super) async fn a_lease_that_has_ended_is_no_error_and_changes_nothing(
    stage: Stage,
) -> Outcome {
    let (peer, body) = (stage.peer().await?, Bytes::from(body("work", "0")?));
    peer.store(body.clone()).await?;
    let mut bare = Bare::subscribe(&peer).await?;
    let ended = bare.next(&body).await?;
    bare.settle(ended, Settlement::Complete).await?;

    bare.leases().renew(&[ended.id]).await?;
    bare.leases().release(&[ended.id]).await?;
    bare.settle(ended, Settlement::Complete).await?;
    let later = Bytes::from(self::body("work", "1")?);
    peer.store(later.clone()).await?;
    bare.next(&later).await.map(drop)
}

pub(super) async fn what_is_no_job_becomes_a_dead_letter_as_it_is(stage: Stage) -> Outcome {
    const FOREIGN: &str = " neither JSON nor a job\n";
    let peer = stage.peer().await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    peer.store(FOREIGN).await?;
    peer.dispatch(0..1).await?;

    peer.dead(1).await?;
    assert_eq!(peer.driver.dead_letters(&QueueName::DEFAULT, 1).await?[0].body, FOREIGN);
    Ok(peer.each_once(&runs, 1).await?)
}
