//! Suppressing duplicates, one after another and at once.

use std::time::Duration;

use futures_util::future::try_join_all;
use tidewire::{
    ErrorKind,
    webhook::{Event, Namespace, Receiver},
};
use tokio::time::Instant;

use crate::fixture::{Health, Rig, Scripted, order, send, settle, with};

#[tokio::test]
async fn receipts_are_off_by_default() {
    let rig = Rig::new();
    let receiver = rig.bind(Receiver::builder(Scripted), Event::any()).build().unwrap();
    receiver.record(order("1", "")).await;
    receiver.record(order("1", "")).await;
    assert_eq!(rig.handled().len(), 2);
    assert_eq!(receiver.forget("1").await.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn a_forgery_an_empty_id_and_a_shutdown_never_touch_the_store() {
    let rig = Rig::new();
    let receiver = rig.scripted().build().unwrap();
    receiver.record(with(order("1", ""), "verdict", "forged")).await;
    receiver.record(order("", "")).await;
    receiver.record(order("", "")).await;
    receiver.shutdown(Duration::ZERO).await;
    drop(receiver);
    assert_eq!((rig.handled().len(), rig.store.calls.lock().len()), (2, 0));
}

#[tokio::test]
async fn a_failed_delivery_runs_again() {
    let rig = Rig::new();
    let receiver = rig.scripted().build().unwrap();
    assert_eq!(receiver.record(order("1", "handler fails")).await.status(), 503);
    assert_eq!(receiver.record(order("1", "")).await.status(), 200);
    assert_eq!(rig.handled().len(), 2);
}

#[tokio::test]
async fn keys_and_lifetimes_are_a_stored_format() {
    let day = Duration::from_hours(24);
    for (namespace, key, lifetime) in [
        (Namespace::new("webhook.resend").ttl(day), "webhook.resend:bXNnXzE_Pz4-Pg", Some(day)),
        (Namespace::new("webhook:v1:cmVzZW5k"), "webhook:v1:cmVzZW5k:bXNnXzE_Pz4-Pg", None),
        (Namespace::new("old").separator(".").ttl(Duration::ZERO), "old.bXNnXzE_Pz4-Pg", None),
        (Namespace::new("a b/é").separator(""), "a b/ébXNnXzE_Pz4-Pg", None),
    ] {
        let rig = Rig::new();
        let receiver = rig.scripted().deduplicate(rig.store.clone(), namespace).label("no part");
        receiver.build().unwrap().record(order("msg_1??>>>", "")).await;
        assert_eq!(*rig.store.keys.lock(), [(key.to_owned(), lifetime)].into());
    }
}

#[tokio::test]
async fn one_id_runs_once_in_each_namespace_of_a_store() {
    let rig = Rig::new();
    for name in ["app-a", "app-b", "app-a"] {
        let receiver = rig.scripted().deduplicate(rig.store.clone(), Namespace::new(name));
        assert_eq!(receiver.build().unwrap().record(order("1", "")).await.status(), 200);
    }
    assert_eq!(rig.handled().len(), 2);
}

#[tokio::test]
async fn a_forgotten_id_runs_again() {
    let rig = Rig::new();
    let receiver = rig.scripted().build().unwrap();
    receiver.record(order("1", "")).await;
    assert!(receiver.forget("1").await.unwrap() && !receiver.forget("1").await.unwrap());
    receiver.record(order("1", "")).await;
    assert_eq!(rig.handled().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_broken_store_fails_open_within_a_second_and_is_reported() {
    for (health, kind) in [
        (Health::Failing, "Unavailable"),
        (Health::Hanging, "Timeout"),
        (Health::Panicking, "Unavailable"),
    ] {
        let (rig, start) = (Rig::new(), Instant::now());
        *rig.store.health.lock() = health;
        assert_eq!(rig.scripted().build().unwrap().record(order("1", "")).await.status(), 200);
        assert!(start.elapsed() < Duration::from_secs(1));
        assert_eq!(rig.handled().len(), 1);
        assert_eq!(rig.diagnostics(), [format!("check {kind}"), format!("write {kind}")]);
    }
}

#[tokio::test(start_paused = true)]
async fn copies_wait_for_the_first_and_share_its_success_even_if_the_store_is_down() {
    for health in [Health::Working, Health::Failing] {
        let rig = Rig::new();
        *rig.store.health.lock() = health;
        let receiver = rig.scripted().build().unwrap();
        let copies: Vec<_> = (0..100).map(|_| send(&receiver, order("1", "wait"))).collect();
        settle().await;
        assert!(copies.iter().all(|copy| !copy.is_finished()));
        assert_eq!(receiver.record(order("2", "")).await.status(), 200);

        rig.gate.add_permits(1);
        assert_eq!(try_join_all(copies).await.unwrap(), [200; 100]);
        assert_eq!(rig.handled().iter().filter(|delivery| delivery.id == "1").count(), 1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_hundred_copies_on_several_threads_run_the_handler_once() {
    let (rig, store) = (Rig::new(), tidewire::connect_receipts("memory://").await.unwrap());
    let receiver = rig.scripted().deduplicate(store, Namespace::new("n")).build().unwrap();
    let copies = (0..2000).map(|n| send(&receiver, order(&(n / 100).to_string(), "")));
    assert_eq!(try_join_all(copies).await.unwrap(), [200; 2000]);
    assert_eq!(rig.handled().len(), 20);
}

#[tokio::test(start_paused = true)]
async fn one_copy_runs_itself_when_the_first_fails() {
    for failure in ["wait handler fails", "wait handler panics"] {
        let rig = Rig::new();
        let receiver = rig.scripted().build().unwrap();
        let requests = [failure, "", ""].map(|body| send(&receiver, order("1", body)));
        settle().await;
        rig.gate.add_permits(1);
        assert_eq!(try_join_all(requests).await.unwrap(), [503, 200, 200]);
        assert_eq!(rig.handled().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn copies_of_a_hung_delivery_do_not_queue_up_their_timeouts() {
    let (receiver, start) = (Rig::new().scripted().build().unwrap(), Instant::now());
    let copies = (0..10).map(|_| send(&receiver, order("1", "wait")));
    assert_eq!(try_join_all(copies).await.unwrap(), [503; 10]);
    assert!(start.elapsed() <= Duration::from_secs(61));
}

#[tokio::test]
async fn a_url_without_a_receipt_store_is_refused_before_connecting() {
    let error = tidewire::connect_receipts("nats://user:secret@127.0.0.1:1").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("redis://") && !error.to_string().contains("secret"));
    assert!(tidewire::connect_receipts("memory://?capacty=1").await.is_err());
}
