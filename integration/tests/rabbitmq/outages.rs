//! Nodes that are down, crash, or run out of memory.

use std::{collections::HashSet, time::Duration};

use futures_util::future::try_join_all;
use tidewire_core::{ErrorKind, driver::Settlement};
use tidewire_integration::{
    Broker, Kind,
    direct::{PATIENCE, deadline, job, message, until},
};
use tokio::time::{Instant, timeout};

use crate::{
    probe::Probe,
    site::{Site, enqueue, publish},
};

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_list_of_nodes_fails_over_from_one_that_is_silent_or_down() {
    let site = Site::new().await;
    let (silent, first, second) =
        (site.broker.proxy().await, site.broker.proxy().await, site.broker.proxy().await);
    silent.black_hole();
    let url =
        format!("{},{},{}", site.broker.url_through(&silent), first.address(), second.address());
    let builder = site.builder(&url, "");
    let mut driver = None;
    until(async || {
        driver = builder.clone().connect().await.ok();
        driver.is_some()
    })
    .await;
    let driver = driver.unwrap();

    first.refuse();

    until(async || publish(&driver, &[message("a", "")]).await.is_ok()).await;
    assert_eq!(second.open_connections(), 1);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_retry_that_cannot_be_stored_leaves_the_job_held() {
    let site = Site::new().await;
    let queue = site.queue("").await;
    enqueue(&queue, 1).await;
    let worker = Probe::work(&queue).await;
    let (lease, body) = worker.job().await;
    let (raw, step) = (site.raw().await, site.name("tidewire.delay.mail.1000ms"));
    let classic = lapin::options::QueueDeclareOptions::durable();
    raw.queue_declare(step.into(), classic, Default::default()).await.unwrap();

    let retry = Settlement::Retry { body, delay: Duration::from_secs(1) };
    let failed = worker.leases().settle(&[(lease.id, retry)]).await.unwrap_err();
    assert_eq!(failed.first().kind(), ErrorKind::Rejected);
    drop(worker);

    assert_eq!(Probe::work(&queue).await.job().await.1, "0");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_memory_alarm_stops_only_publishers() {
    let site = Site::on(Broker::start(Kind::RabbitMq).await);
    let queue = site.queue("").await;
    enqueue(&queue, 10).await;

    site.control(&["set_vm_memory_high_watermark", "absolute", "1"]).await;
    let driver = site.broadcast("").await;
    until(async || {
        let soon = Instant::now() + Duration::from_secs(1);
        let outcome = driver.publish(&[message("a", "")], soon).await;
        outcome.is_err_and(|failed| failed.to_string().contains("blocking publishers"))
    })
    .await;
    let worker = Probe::work(&queue).await;
    for _ in 0..10 {
        worker.settle(worker.job().await.0, Settlement::Complete).await;
    }
    worker.subscription.stop().await.unwrap();
    site.control(&["set_vm_memory_high_watermark", "0.4"]).await;
    until(async || publish(&driver, &[message("a", "")]).await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_crash_just_after_their_steps_were_declared_loses_no_delayed_job() {
    let broker = Broker::start(Kind::RabbitMq).await;
    // A node restores its exchanges after all its queues. With this many, a step often expires
    // jobs before it has anywhere to send them.
    let mut queues = Vec::new();
    for _ in 0..8 {
        queues.push(Site::on(broker.clone()).queue("").await);
    }

    // These delays leave jobs in every step, and between steps, at the crash.
    let delayed = |number: u64| job(number, Duration::from_millis(number % 32 * 125));
    let jobs: Vec<_> = (0..320).map(delayed).collect();
    try_join_all(queues.iter().map(|queue| queue.enqueue(&jobs, deadline()))).await.unwrap();
    broker.kill_and_restart().await;

    for queue in &queues {
        let worker = Probe::work(queue).await;
        let mut missing: HashSet<_> = jobs.iter().map(|job| job.body.clone()).collect();
        while !missing.is_empty() {
            let Ok((lease, body)) = timeout(PATIENCE * 2 / 3, worker.job()).await else {
                panic!("{} jobs did not come:\n{}", missing.len(), broker.logs().await);
            };
            missing.remove(&body);
            worker.settle(lease, Settlement::Complete).await;
        }
    }
}
