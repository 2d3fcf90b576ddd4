//! Quorum queues: their layout, their delivery counts, and how many jobs a worker holds.

use std::{collections::HashSet, time::Duration};

use lapin::{
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable},
};
use tidewire_core::{
    ErrorKind,
    driver::{DeadAction, DeadJob, NewJob, Selection, Settlement},
    name::QueueName,
};
use tidewire_integration::{
    Broker, Kind,
    direct::{QUEUE, deadline, eventually, job},
};
use tokio::time::Instant;

use crate::{
    probe::Probe,
    site::{Site, enqueue},
};

/// The lines of a `rabbitmqctl` listing that are this site's, sorted and without its prefix.
async fn listing(site: &Site, command: &[&str]) -> Vec<String> {
    let output = site.control(command).await;
    let own = output.lines().filter(|line| line.starts_with(&site.prefix));
    let tidy =
        |line: &str| line.replace(&site.name("tidewire."), "").replace('"', "").replace('\t', " ");
    let mut lines: Vec<_> = own.map(tidy).collect();
    lines.sort();
    lines
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_stored_layout_does_not_change() {
    let site = Site::in_container().await;
    let queue = site.queue("").await;
    queue.enqueue(&[job("body", Duration::from_secs(1025))], deadline()).await.unwrap();

    let onward = |exchange: &str, key: &str| {
        format!(
            "{{x-dead-letter-exchange,{exchange}}},{{x-dead-letter-routing-key,{key}}},\
             {{x-dead-letter-strategy,at-least-once}},{{x-delivery-limit,2147483647}}"
        )
    };
    let common = "{x-overflow,reject-publish},{x-queue-type,quorum}]";
    let step = |ms: u32| {
        let name = format!("delay.mail.{ms}ms");
        format!("{name} true [{},{{x-message-ttl,{ms}}},{common}", onward(&name, "ready"))
    };
    let timeout = "{x-consumer-timeout,604800000}";
    assert_eq!(
        listing(&site, &["list_queues", "name", "durable", "arguments"]).await,
        [
            format!("dead.mail true [{{x-delivery-limit,2147483647}},{common}"),
            step(1000),
            step(1_024_000),
            format!("jobs.mail true [{timeout},{},{common}", onward("jobs.mail", "dead")),
        ]
    );
    assert_eq!(
        listing(&site, &["list_bindings"]).await,
        [
            "delay.mail.1000ms exchange jobs.mail exchange  [{tidewire-after-1000ms,ready},{x-match,all}]",
            "delay.mail.1000ms exchange jobs.mail exchange spare [{tidewire-after-1000ms,ready},{x-match,all}]",
            "delay.mail.1024000ms exchange delay.mail.1000ms queue  [{tidewire-after-1024000ms,1000ms},{x-match,all}]",
            "delay.mail.1024000ms exchange delay.mail.1000ms queue spare [{tidewire-after-1024000ms,1000ms},{x-match,all}]",
            "jobs.mail exchange dead.mail queue dead []",
            "jobs.mail exchange delay.mail.1000ms queue 1000ms []",
            "jobs.mail exchange delay.mail.1024000ms queue 1024000ms []",
            "jobs.mail exchange jobs.mail queue ready []",
        ]
    );
}

/// RabbitMQ 4.3 refuses any other.
#[tokio::test]
#[ignore = "needs Docker"]
async fn every_declared_queue_is_durable_or_exclusive() {
    let site = Site::on(Broker::start(Kind::RabbitMq).await);
    let _consumer = Probe::listen(&site.broadcast("").await).await;
    let queue = site.queue("").await;
    let _worker = Probe::work(&queue).await;
    queue.enqueue(&[job("later", Duration::from_secs(60))], deadline()).await.unwrap();
    queue.take_dead(&QUEUE, &Selection::All, DeadAction::Requeue).await.unwrap();

    let queues = site.control(&["list_queues", "name", "durable", "exclusive"]).await;
    assert!(queues.lines().all(|queue| queue.contains("\ttrue")), "{queues}");
    assert!(queues.contains("\tfalse\ttrue") && queues.contains("jobs.mail\ttrue"), "{queues}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn jobs_and_dead_letters_are_persistent_messages_with_the_body_unchanged() {
    let site = Site::new().await;
    let (queue, raw) = (site.queue("").await, site.raw().await);
    enqueue(&queue, 1).await;
    let worker = Probe::work(&queue).await;
    let dead = DeadJob { id: "j-1".into(), body: "last".into(), reason: " it %41 broke".into() };
    worker.settle(worker.job().await.0, Settlement::Bury(dead)).await;
    worker.subscription.stop().await.unwrap();
    queue.enqueue(&[job("later", Duration::from_secs(1025))], deadline()).await.unwrap();

    let stored = async |name: &str, wanted: &[&str]| {
        let got = raw.basic_get(site.name(name).into(), Default::default()).await;
        let delivery = got.unwrap().unwrap().delivery;
        assert_eq!(delivery.properties.delivery_mode(), &Some(2));
        let headers = delivery.properties.headers().clone().unwrap();
        let text = |name: &&str| headers.inner()[*name].as_long_string().unwrap().to_string();
        (String::from_utf8(delivery.data).unwrap(), wanted.iter().map(text).collect::<Vec<_>>())
    };
    let (body, headers) = stored("tidewire.dead.mail", &["tidewire-id", "tidewire-reason"]).await;
    assert_eq!((&*body, headers), ("last", vec!["j-1".to_owned(), " it %41 broke".into()]));
    let route = ["tidewire-after-1024000ms", "tidewire-after-1000ms"];
    let (body, headers) = stored("tidewire.delay.mail.1024000ms", &route).await;
    assert_eq!((&*body, headers), ("later", vec!["1000ms".to_owned(), "ready".into()]));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_delay_of_several_steps_is_served_in_full_and_overtakes_a_longer_one() {
    let site = Site::new().await;
    let queue = site.queue("").await;
    let worker = Probe::work(&queue).await;
    let delay = Duration::from_millis(1300);
    // Once to create the steps, which would otherwise pass for waiting.
    for _ in 0..2 {
        let started = Instant::now();
        let jobs = [job("long", Duration::from_secs(1025)), job("short", delay)];
        queue.enqueue(&jobs, deadline()).await.unwrap();
        let (lease, body) = worker.job().await;
        assert_eq!((lease.abandoned, &body[..]), (0, &b"short"[..]));
        assert!(started.elapsed() >= delay);
    }
}

/// A crash does that now and then.
#[tokio::test]
#[ignore = "needs Docker"]
async fn a_delayed_job_comes_once_with_or_without_the_newest_binding() {
    let site = Site::new().await;
    let (queue, raw) = (site.queue("").await, site.raw().await);
    let delay = Duration::from_millis(375);
    queue.enqueue(&[job("with", delay)], deadline()).await.unwrap();
    site.until_ready(1).await;

    let step = |ms| site.name(&format!("tidewire.delay.mail.{ms}ms")).into();
    let mut route = FieldTable::default();
    route.insert("x-match".into(), AMQPValue::LongString("all".into()));
    route.insert("tidewire-after-250ms".into(), AMQPValue::LongString("125ms".into()));
    raw.queue_unbind(step(125), step(250), "spare".into(), route).await.unwrap();
    queue.enqueue(&[job("without", delay)], deadline()).await.unwrap();

    let worker = Probe::work(&queue).await;
    assert_eq!([worker.job().await.1, worker.job().await.1], ["with", "without"]);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_job_outlasts_the_default_delivery_limit_and_only_lost_workers_are_counted() {
    let site = Site::new().await;
    let queue = site.queue("&prefetch=1").await;
    enqueue(&queue, 1).await;
    for lost_workers in 0..24 {
        let worker = Probe::work(&queue).await;
        let (lease, _) = worker.job().await;
        assert_eq!(lease.abandoned, lost_workers);
        if lost_workers == 1 {
            // With a prefetch of one, the copy comes only once the broker has let go of the original.
            worker.leases().release(&[lease.id]).await.unwrap();
            assert_eq!(worker.job().await.0.abandoned, 1);
        }
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_worker_with_slow_jobs_holds_its_concurrency_unless_a_prefetch_is_given() {
    let site = Site::new().await;
    let queue = site.queue("").await;
    enqueue(&queue, 20).await;
    let _default = Probe::work(&queue).await;
    site.until_ready(18).await;
    let _fixed = Probe::work(&site.queue("&prefetch=7").await).await;
    site.until_ready(11).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn jobs_fetched_ahead_go_back_unmarked_when_a_quick_worker_slows_down() {
    const JOBS: usize = 1500;
    let site = Site::new().await;
    let queue = site.queue("").await;
    enqueue(&queue, JOBS).await;
    let (first, mut done) = (Probe::work(&queue).await, HashSet::new());

    // Holding a third job proves that the window has grown past the concurrency.
    let mut running = vec![first.job().await, first.job().await];
    loop {
        let (lease, body) = running.remove(0);
        first.settle(lease, Settlement::Complete).await;
        done.insert(body);
        running.push(first.job().await);
        // Lets the driver answer the new demand.
        tokio::task::yield_now().await;
        if done.len() >= 300 && !first.state().jobs.is_empty() {
            break;
        }
        assert!(done.len() < JOBS - 10, "the window never grew");
    }

    // The first worker is left with those three, and at most its concurrency besides.
    let second = Probe::work(&site.queue("&prefetch=100").await).await;
    while done.len() < JOBS - 5 {
        let (lease, body) = second.job().await;
        assert_eq!(lease.abandoned, 0);
        assert!(done.insert(body), "a job came twice");
        second.settle(lease, Settlement::Complete).await;
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_deleted_queue_fails_only_its_own_jobs_and_is_made_again() {
    let site = Site::new().await;
    let queue = site.queue("").await;
    let other = NewJob { queue: QueueName::DEFAULT, ..job("other", Duration::ZERO) };
    let batch = [other.clone(), other.clone(), job("mine", Duration::ZERO), other];
    queue.enqueue(&batch, deadline()).await.unwrap();
    let worker = Probe::work(&queue).await;
    worker.job().await;

    let name = site.name("tidewire.jobs.mail");
    site.raw().await.queue_delete(name.into(), Default::default()).await.unwrap();

    assert_eq!(worker.lost().await.kind(), ErrorKind::Unavailable);
    let failed = queue.enqueue(&batch, deadline()).await.unwrap_err();
    assert_eq!(failed.failures().len(), 1, "{:?}", failed.failures());
    assert!(failed.get(2).unwrap().is_retryable());
    queue.enqueue(&batch, deadline()).await.unwrap();
    assert_eq!(Probe::work(&queue).await.job().await.1, "mine");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_classic_queue_under_the_name_of_a_job_queue_is_refused() {
    let site = Site::new().await;
    let (raw, name) = (site.raw().await, site.name("tidewire.jobs.mail"));
    raw.queue_declare(name.into(), QueueDeclareOptions::durable(), Default::default())
        .await
        .unwrap();

    let jobs = [job("", Duration::ZERO)];
    let failed = site.queue("").await.enqueue(&jobs, deadline()).await.unwrap_err();

    assert_eq!(failed.first().kind(), ErrorKind::Rejected);
    assert!(failed.to_string().contains("tidewire.jobs.mail"), "{failed}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_job_that_an_operators_delivery_limit_stops_becomes_a_dead_letter() {
    let site = Site::in_container().await;
    let pattern = format!("^{}", site.name("tidewire.jobs"));
    site.control(&["set_policy", &site.prefix, &pattern, r#"{"delivery-limit":1}"#]).await;
    let queue = site.queue("").await;
    enqueue(&queue, 1).await;
    for _ in 0..2 {
        Probe::work(&queue).await.job().await;
    }

    let dead = eventually(async {
        loop {
            if let Some(dead) = queue.dead_letters(&QUEUE, 1).await.unwrap().pop() {
                break dead;
            }
        }
    });
    let dead = dead.await;
    assert_eq!(
        (&dead.body[..], &*dead.reason),
        (&b"0"[..], "dead-lettered by RabbitMQ: delivery_limit")
    );
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn pages_of_dead_letters_keep_their_order_across_visits_that_overlap() {
    let site = Site::new().await;
    let queue = site.queue("&prefetch=300").await;
    enqueue(&queue, 300).await;
    let (worker, mut burials) = (Probe::work(&queue).await, Vec::new());
    for number in 0..300 {
        let (lease, body) = worker.job().await;
        let dead = DeadJob { id: number.to_string(), body, reason: "no".into() };
        burials.push((lease.id, Settlement::Bury(dead)));
    }
    worker.leases().settle(&burials).await.unwrap();
    worker.subscription.stop().await.unwrap();
    let ids = async |limit| {
        let listed = queue.dead_letters(&QUEUE, limit).await.unwrap();
        listed.iter().map(|dead| dead.id.parse().unwrap()).collect::<Vec<usize>>()
    };

    let (few, again, all) = tokio::join!(ids(3), ids(3), ids(1000));
    assert_eq!((few, again, all), (vec![0, 1, 2], vec![0, 1, 2], (0..300).collect()));

    let even = Selection::Ids((0..300).step_by(2).map(|id: u32| id.to_string()).collect());
    assert_eq!(queue.take_dead(&QUEUE, &even, DeadAction::Discard).await.unwrap(), 150);
    assert_eq!(ids(3).await, [1, 3, 5]);
    assert_eq!(queue.take_dead(&QUEUE, &Selection::All, DeadAction::Requeue).await.unwrap(), 150);
    assert!(ids(1).await.is_empty());
    site.until_ready(150).await;
}
