//! Pending entries: who may renew, settle and reclaim them.

use std::{collections::HashSet, time::Duration};

use redis::Value;
use tidewire_core::{
    ErrorKind,
    consumer::Notice,
    driver::{DeadJob, QueueDriver, Settlement},
};
use tidewire_integration::{
    Seen, Tap,
    direct::{deadline, job, until},
};

use crate::fixture::Fixture;

async fn enqueue(queue: &dyn QueueDriver, bodies: impl IntoIterator<Item = impl ToString>) {
    let jobs: Vec<_> = bodies.into_iter().map(|body| job(body, Duration::ZERO)).collect();
    queue.enqueue(&jobs, deadline()).await.expect("stored jobs");
}

/// The id and the owner of each pending entry.
async fn pending(redis: &Fixture) -> Vec<(String, String)> {
    let all: Vec<(String, String, u64, u64)> =
        redis.run(&["XPENDING", &redis.key("ready"), "workers", "-", "+", "999"]).await;
    all.into_iter().map(|(id, owner, ..)| (id, owner)).collect()
}

async fn consumers(redis: &Fixture) -> usize {
    redis.run::<Vec<Value>>(&["XINFO", "CONSUMERS", &redis.key("ready"), "workers"]).await.len()
}

fn bury() -> Settlement {
    Settlement::Bury(DeadJob { id: "1".into(), body: "dead".into(), reason: "failed".into() })
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn every_job_of_a_dead_worker_is_reclaimed_before_its_consumer_goes() {
    const JOBS: usize = 3 * Tap::PAGE + 7;
    let redis = Fixture::shared().await;
    let queue = redis.hasty_queue().await;
    enqueue(&*queue, 0..JOBS).await;
    let mut dying = Tap::work(&*queue).await.unwrap();
    dying.want(JOBS);
    let mut bodies = HashSet::new();
    while bodies.len() < JOBS {
        bodies.insert(dying.job().await.1);
    }
    drop(dying);

    let mut heir = Tap::work(&*queue).await.unwrap();
    heir.want(usize::MAX);
    while !bodies.is_empty() {
        let (lease, body) = heir.job().await;
        assert!(lease.abandoned > 0);
        heir.leases().settle(&[(lease.id, Settlement::Complete)]).await.unwrap();
        bodies.remove(&body);
    }
    assert_eq!(redis.counts().await, [0, 0, 0]);
    until(async || consumers(&redis).await <= 1).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_worker_that_lost_its_lease_can_neither_renew_nor_replace_the_job() {
    let redis = Fixture::shared().await;
    let queue = redis.hasty_queue().await;
    let retry = Settlement::Retry { body: "again".into(), delay: Duration::from_hours(1) };
    for settlement in [Some(retry), Some(bury()), None] {
        enqueue(&*queue, ["1"]).await;
        let (mut slow, mut heir) =
            (Tap::work(&*queue).await.unwrap(), Tap::work(&*queue).await.unwrap());
        let (stale, _) = slow.fetch().await;
        let (current, _) = heir.fetch().await;
        assert_eq!((stale.abandoned, current.abandoned), (0, 1));

        let before = pending(&redis).await;
        slow.leases().renew(&[stale.id]).await.unwrap();
        match settlement {
            Some(settlement) => slow.leases().settle(&[(stale.id, settlement)]).await.unwrap(),
            None => slow.leases().release(&[stale.id]).await.unwrap(),
        }
        assert_eq!((pending(&redis).await, redis.counts().await), (before, [1, 0, 0]));
        heir.leases().settle(&[(current.id, Settlement::Complete)]).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_worker_with_a_shorter_lease_passes_over_live_jobs_to_reach_an_expired_one() {
    let redis = Fixture::shared().await;
    let (patient, hasty) = (redis.queue().await, redis.hasty_queue().await);
    enqueue(&*patient, ["held", "held", "held", "expired"]).await;
    let mut holder = Tap::work(&*patient).await.unwrap();
    for _ in 0..3 {
        holder.fetch().await;
    }
    Tap::work(&*hasty).await.unwrap().fetch().await;
    assert_eq!(Tap::work(&*hasty).await.unwrap().fetch().await.1, "expired");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_job_deleted_while_pending_is_reported_once() {
    let redis = Fixture::shared().await;
    let queue = redis.hasty_queue().await;
    enqueue(&*queue, ["deleted"]).await;
    Tap::work(&*queue).await.unwrap().fetch().await;
    redis.run::<()>(&["XDEL", &redis.key("ready"), &pending(&redis).await[0].0]).await;

    let mut heir = Tap::work(&*queue).await.unwrap();
    heir.want(1);
    assert!(matches!(heir.next().await, Seen::Notice(Notice::Dropped(1))));
    assert_eq!(pending(&redis).await, []);
    enqueue(&*queue, ["next"]).await;
    assert_eq!(heir.job().await.1, "next");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_job_stays_if_its_successor_cannot_be_stored() {
    let redis = Fixture::shared().await;
    let queue = redis.queue().await;
    enqueue(&*queue, ["doomed", "fine"]).await;
    redis.run::<()>(&["SET", &redis.key("dead"), "not a stream"]).await;
    let mut tap = Tap::work(&*queue).await.unwrap();
    let batch = [(tap.fetch().await.0.id, bury()), (tap.fetch().await.0.id, Settlement::Complete)];

    let failed = tap.leases().settle(&batch).await.unwrap_err();
    let failed: Vec<_> = failed.into_iter().map(|(at, error)| (at, error.kind())).collect();
    assert_eq!(failed, [(0, ErrorKind::Rejected)]);
    redis.run::<()>(&["DEL", &redis.key("dead")]).await;
    assert_eq!((pending(&redis).await.len(), redis.counts().await), (1, [1, 0, 0]));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_retry_whose_reply_was_lost_is_stored_once() {
    let redis = Fixture::shared().await;
    let proxy = redis.broker.proxy().await;
    let queue = redis.builder_for(&redis.broker.url_through(&proxy)).connect_queue().await.unwrap();
    enqueue(&*queue, ["first", "second"]).await;
    let mut tap = Tap::work(&*queue).await.unwrap();
    let retry = Settlement::Retry { body: "again".into(), delay: Duration::from_hours(1) };
    let [first, second] =
        [tap.fetch().await, tap.fetch().await].map(|(lease, _)| [(lease.id, retry.clone())]);
    // This loads the script, so that the next call needs no reply before it takes effect.
    tap.leases().settle(&first).await.unwrap();

    proxy.withhold_replies();
    let (outcome, ()) = tokio::join!(tap.leases().settle(&second), async {
        until(async || redis.counts().await == [0, 2, 0]).await;
        proxy.cut();
    });
    assert_eq!(outcome.unwrap_err().first().kind(), ErrorKind::OutcomeUnknown);
    proxy.restore();
    tap.leases().settle(&second).await.unwrap();
    assert_eq!(redis.counts().await, [0, 2, 0]);
}
