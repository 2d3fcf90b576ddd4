//! Queues as JetStream stores them.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, StorageType};
use futures_util::TryStreamExt;
use tidewire::connect_queue;
use tidewire_core::{
    ErrorKind,
    driver::{DeadAction, DeadJob, Selection, Settlement},
};
use tidewire_integration::{
    Broker, Kind, Tap,
    direct::{QUEUE, deadline, job},
};

use crate::server::{Corner, subscribe};

const NOW: Duration = Duration::ZERO;
const HOUR: Duration = Duration::from_hours(1);

fn dead(body: impl Into<bytes::Bytes>) -> DeadJob {
    DeadJob { id: "j-1".into(), body: body.into(), reason: "it failed 100%25 ".into() }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_stored_layout_is_the_documented_one() {
    let corner = Corner::new().await;
    let queue = corner.queue().await;
    let mut worker = Tap::work_greedily(&*queue).await.unwrap();
    queue.enqueue(&[job("doomed", NOW)], deadline()).await.unwrap();
    let burial = [(worker.job().await.0.id, Settlement::Bury(dead("doomed")))];
    worker.subscription.stop().await.unwrap();
    worker.leases().settle(&burial).await.unwrap();
    queue.enqueue(&[job("now", NOW), job("later", HOUR)], deadline()).await.unwrap();

    let jetstream = corner.jetstream().await;
    let dead_headers = [("tidewire-id", "j-1"), ("tidewire-reason", "it failed 100%2525%20")];
    for (stage, body, headers) in [
        ("ready", "now", &[][..]),
        ("delayed", "later", &[("tidewire-delay", "3600000")]),
        ("dead", "doomed", &dead_headers),
    ] {
        let stream = jetstream.get_stream(corner.stream(stage)).await.unwrap();
        let Config { subjects, retention, storage, discard, .. } = &stream.cached_info().config;
        let subject = format!("$TIDEWIRE.{}.mail.{stage}", corner.prefix);
        assert_eq!(subjects, std::slice::from_ref(&subject));
        let policies = (RetentionPolicy::WorkQueue, StorageType::File, DiscardPolicy::New);
        assert_eq!((*retention, *storage, *discard), policies);

        let stored = stream.get_last_raw_message_by_subject(&subject).await.unwrap();
        assert_eq!((&stored.payload[..], stored.headers.len()), (body.as_bytes(), headers.len()));
        for (name, value) in headers {
            assert_eq!(stored.headers.get(*name).unwrap().as_str(), *value);
        }
        let consumers: Vec<_> = stream.consumer_names().try_collect().await.unwrap();
        assert_eq!(consumers.len(), usize::from(stage != "dead"));
        assert!(consumers.iter().all(|name| name.starts_with("workers-")), "{consumers:?}");
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn thousands_of_waiting_jobs_hold_up_neither_a_fresh_one_nor_a_shorter_delay() {
    let corner = Corner::new().await;
    let queue = corner.queue().await;
    let mut worker = Tap::work_greedily(&*queue).await.unwrap();
    for _ in 0..5 {
        queue.enqueue(&vec![job("waiting", HOUR); 1000], deadline()).await.unwrap();
    }
    for delay in [NOW, Duration::from_millis(300)] {
        let start = std::time::Instant::now();
        queue.enqueue(&[job("fresh", delay)], deadline()).await.unwrap();
        let (lease, body) = worker.job().await;
        assert_eq!((lease.abandoned, &body[..]), (0, &b"fresh"[..]));
        assert!(start.elapsed() >= delay);
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_backlog_of_large_jobs_comes_without_overrunning_the_connection() {
    let corner = Corner::new().await;
    let queue = corner.queue().await;
    let large = job("x".repeat(1_000_000), NOW);
    queue.enqueue(&vec![large; 80], deadline()).await.unwrap();
    let mut worker = Tap::work_greedily(&*queue).await.unwrap();
    let mut done = Vec::new();
    for _ in 0..80 {
        let (lease, _) = worker.job().await;
        assert_eq!(lease.abandoned, 0);
        done.push((lease.id, Settlement::Complete));
    }
    worker.leases().settle(&done).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_job_stays_when_its_replacement_cannot_be_stored() {
    let corner = Corner::new().await;
    let full = Config {
        name: corner.stream("delayed"),
        subjects: vec![format!("$TIDEWIRE.{}.mail.delayed", corner.prefix)],
        retention: RetentionPolicy::WorkQueue,
        discard: DiscardPolicy::New,
        max_messages: 1,
        ..Config::default()
    };
    corner.jetstream().await.create_stream(full).await.unwrap();
    let queue = connect_queue(&format!("{}&lease=1", corner.url())).await.unwrap();
    let batch = [job("fits", HOUR), job("refused", HOUR), job("first", NOW)];
    let failed = queue.enqueue(&batch, deadline()).await.unwrap_err();
    assert_eq!((failed.failures().len(), failed.get(1).unwrap().kind()), (1, ErrorKind::Full));

    let mut worker = Tap::work_greedily(&*queue).await.unwrap();
    let retry =
        [(worker.job().await.0.id, Settlement::Retry { body: "second".into(), delay: HOUR })];
    let failed = worker.leases().settle(&retry).await.unwrap_err();
    assert_eq!(failed.first().kind(), ErrorKind::Full);
    assert_eq!(worker.job().await.1, "first");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_late_acknowledgement_deletes_nothing_from_a_queue_that_was_created_again() {
    let corner = Corner::new().await;
    let queue = corner.queue().await;
    let mut old = Tap::work_greedily(&*queue).await.unwrap();
    queue.enqueue(&[job("old", NOW)], deadline()).await.unwrap();
    let late = [(old.job().await.0.id, Settlement::Complete)];

    let jetstream = corner.jetstream().await;
    jetstream.delete_stream(corner.stream("ready")).await.unwrap();
    assert_eq!(old.lost().await.kind(), ErrorKind::Unavailable);
    let mut new = Tap::work_greedily(&*queue).await.unwrap();
    queue.enqueue(&[job("new", NOW)], deadline()).await.unwrap();
    assert_eq!(new.job().await.1, "new");

    old.leases().settle(&late).await.unwrap();
    let stream = jetstream.get_stream(corner.stream("ready")).await.unwrap();
    assert_eq!(stream.cached_info().state.messages, 1);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_dispatcher_creates_a_deleted_queue_again() {
    let corner = Corner::new().await;
    let queue = corner.queue().await;
    queue.enqueue(&[job("old", NOW)], deadline()).await.unwrap();
    corner.jetstream().await.delete_stream(corner.stream("ready")).await.unwrap();
    let failed = queue.enqueue(&[job("new", NOW)], deadline()).await.unwrap_err();
    assert_eq!(failed.first().kind(), ErrorKind::Unavailable);
    queue.enqueue(&[job("new", NOW)], deadline()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_deleted_queue_is_noticed_while_somebody_subscribes_to_everything() {
    let corner = Corner::on(Broker::start(Kind::Nats).await);
    let _everything = subscribe(&corner.client().await, ">".into()).await;
    let mut worker = Tap::work_greedily(&*corner.queue().await).await.unwrap();
    corner.jetstream().await.delete_stream(corner.stream("ready")).await.unwrap();
    assert_eq!(worker.lost().await.kind(), ErrorKind::Unavailable);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_job_waits_out_its_delay_across_a_restart_of_the_server() {
    let corner = Corner::on(Broker::start(Kind::Nats).await);
    let queue = corner.queue().await;
    let mut before = Tap::work_greedily(&*queue).await.unwrap();
    let (start, delay) = (std::time::Instant::now(), Duration::from_secs(3));
    queue.enqueue(&[job("later", delay), job("much later", HOUR)], deadline()).await.unwrap();
    before.subscription.stop().await.unwrap();
    corner.broker.restart().await;
    before.lost().await;

    let (lease, body) = Tap::work_greedily(&*queue).await.unwrap().job().await;
    assert_eq!((lease.abandoned, &body[..]), (0, &b"later"[..]));
    assert!(start.elapsed() >= delay);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_queue_keeps_its_lease_until_a_worker_sets_another() {
    let corner = Corner::new().await;
    for (option, seconds) in [("", 30), ("&lease=7", 7), ("", 7)] {
        let queue = connect_queue(&format!("{}{option}", corner.url())).await.unwrap();
        let worker = Tap::work_greedily(&*queue).await.unwrap();
        assert_eq!(worker.leases().terms().duration.as_secs(), seconds);
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_strangers_message_of_the_servers_full_size_can_still_be_buried() {
    let corner = Corner::new().await;
    let queue = corner.queue().await;
    let mut worker = Tap::work_greedily(&*queue).await.unwrap();
    let client = corner.client().await;
    let subject = format!("$TIDEWIRE.{}.mail.ready", corner.prefix);
    client.publish(subject, vec![0xFF; client.max_payload()].into()).await.unwrap();

    let (lease, body) = worker.job().await;
    let burial = [(lease.id, Settlement::Bury(dead(body.clone())))];
    worker.leases().settle(&burial).await.unwrap();
    let letters = queue.dead_letters(&QUEUE, 10).await.unwrap();
    assert!(matches!(&letters[..], [letter] if letter.body == body));
    assert_eq!(queue.take_dead(&QUEUE, &Selection::All, DeadAction::Discard).await.unwrap(), 1);
    assert!(queue.dead_letters(&QUEUE, 10).await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_running_worker_has_every_stream_that_it_could_need() {
    let corner = Corner::new().await;
    let queue = corner.queue().await;
    let _worker = Tap::work_greedily(&*queue).await.unwrap();
    for stage in ["ready", "delayed", "dead"] {
        corner.jetstream().await.get_stream(corner.stream(stage)).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn replicas_without_a_cluster_are_refused() {
    let broker = Broker::builder(Kind::Nats).shared().await;
    let queue = connect_queue(&format!("{}?replicas=3", broker.url())).await.unwrap();
    let failed = queue.enqueue(&[job("a", NOW)], deadline()).await.unwrap_err();
    assert_eq!(failed.first().kind(), ErrorKind::InvalidConfig, "{failed}");
}
