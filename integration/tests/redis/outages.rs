//! A server that drops connections, loses keys, runs out of memory or stops being the primary.

use std::time::Duration;

use tidewire_core::{ErrorKind, driver::Settlement};
use tidewire_integration::{
    Broker, Kind, Tap,
    direct::{QUEUE, deadline, job, message, until},
};
use tokio::time::timeout;

use crate::fixture::Fixture;

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_first_call_after_an_idle_connection_was_closed_succeeds() {
    let redis = Fixture::on(Broker::start(Kind::Redis).await).await;
    let (driver, queue) = (redis.driver().await, redis.queue().await);
    let mut tap = Tap::listen(&*driver, &["a"]).await.unwrap();
    redis.broker.restart().await;

    assert_eq!(tap.lost().await.kind(), ErrorKind::Unavailable);
    driver.publish(&[message("a", "1")], deadline()).await.unwrap();
    queue.enqueue(&[job("1", Duration::ZERO)], deadline()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_publish_never_takes_the_reply_of_one_that_was_dropped() {
    let redis = Fixture::shared().await;
    let proxy = redis.broker.proxy().await;
    let driver = redis.builder_for(&redis.broker.url_through(&proxy)).connect().await.unwrap();
    let mut tap = Tap::listen(&*redis.driver().await, &["a"]).await.unwrap();
    let batch = [message("a", "1")];

    proxy.withhold_replies();
    tokio::select! {
        outcome = driver.publish(&batch, deadline()) => panic!("no reply, yet {outcome:?}"),
        _ = tap.message() => {}
    }
    proxy.restore();
    driver.publish(&batch, deadline()).await.unwrap();
    assert_eq!(proxy.connections(), 2);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_connection_that_has_been_silent_for_five_seconds_gets_no_more_calls() {
    let redis = Fixture::shared().await;
    let proxy = redis.broker.proxy().await;
    let queue = redis.builder_for(&redis.broker.url_through(&proxy)).connect_queue().await.unwrap();
    queue.dead_letters(&QUEUE, 1).await.unwrap();

    proxy.black_hole();
    timeout(Duration::from_millis(5100), queue.dead_letters(&QUEUE, 1)).await.unwrap_err();
    proxy.restore();
    assert_eq!(queue.dead_letters(&QUEUE, 1).await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_queue_deleted_under_a_worker_is_created_by_its_next_subscription() {
    let redis = Fixture::shared().await;
    let queue = redis.queue().await;
    queue.enqueue(&[job("running", Duration::ZERO)], deadline()).await.unwrap();
    let mut tap = Tap::work(&*queue).await.unwrap();
    let (running, _) = tap.fetch().await;
    tap.want(1);
    redis.run::<()>(&["DEL", &redis.key("ready")]).await;
    assert_eq!(tap.lost().await.kind(), ErrorKind::Unavailable);
    tap.leases().renew(&[running.id]).await.unwrap();
    tap.leases().settle(&[(running.id, Settlement::Complete)]).await.unwrap();

    queue.enqueue(&[job("meanwhile", Duration::ZERO)], deadline()).await.unwrap();
    assert_eq!(Tap::work(&*queue).await.unwrap().fetch().await.1, "meanwhile");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_full_server_refuses_new_jobs_and_can_still_be_drained() {
    let redis = Fixture::on(Broker::start(Kind::Redis).await).await;
    let queue = redis.queue().await;
    let batch = [job("now", Duration::ZERO), job("later", Duration::from_millis(1))];
    queue.enqueue(&batch, deadline()).await.unwrap();
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;

    let failed = queue.enqueue(&batch, deadline()).await.unwrap_err();
    let kinds: Vec<_> = failed.failures().iter().map(|(_, error)| error.kind()).collect();
    assert_eq!(kinds, [ErrorKind::Full; 2], "{failed:?}");

    let mut tap = Tap::work(&*queue).await.unwrap();
    let retry = Settlement::Retry { body: "again".into(), delay: Duration::from_millis(1) };
    for settlement in [retry, Settlement::Complete, Settlement::Complete] {
        let (lease, _) = tap.fetch().await;
        tap.leases().settle(&[(lease.id, settlement)]).await.unwrap();
    }
    assert_eq!(redis.counts().await, [0, 0, 0]);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn after_a_failover_jobs_go_to_the_new_primary_behind_the_same_address() {
    let (old, new) = (Fixture::on(Broker::start(Kind::Redis).await).await, Fixture::shared().await);
    let proxy = old.broker.proxy().await;
    let queue = new.builder_for(&old.broker.url_through(&proxy)).connect_queue().await.unwrap();
    // Nothing listens there, inside the container: it is enough to make the server read-only.
    old.run::<()>(&["REPLICAOF", "127.0.0.1", "6380"]).await;
    let error = old.builder().connect_queue().await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains("replica"), "{error}");

    proxy.retarget(new.broker.address()).unwrap();
    let batch = [job("1", Duration::ZERO)];
    until(async || match queue.enqueue(&batch, deadline()).await {
        Ok(()) => true,
        Err(failed) if failed.first().kind() == ErrorKind::Unavailable => false,
        Err(failed) => panic!("{failed}"),
    })
    .await;
    assert_eq!(new.counts().await, [1, 0, 0]);
}
