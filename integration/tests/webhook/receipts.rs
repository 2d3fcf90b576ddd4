use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tidewire::{
    ErrorKind, Events, connect_receipts,
    providers::github::GitHub,
    webhook::{Event, Namespace, ReceiptFailed, Receiver, ReceiverBuilder},
};
use tidewire_integration::{Broker, Kind, unique_prefix};
use tokio::time::{Instant, timeout};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Counts {
    handled: AtomicUsize,
    store_failures: AtomicUsize,
}

async fn receiver(url: &str, namespace: Namespace, counts: &Arc<Counts>) -> ReceiverBuilder {
    let (events, handler, observer) = (Events::new(), counts.clone(), counts.clone());
    events.listen(move |_: &ReceiptFailed| _ = observer.store_failures.fetch_add(1, Relaxed));
    Receiver::builder(GitHub::new("secret").unwrap())
        .handle(Event::any(), move |_| async move {
            handler.handled.fetch_add(1, Relaxed);
            Ok(())
        })
        .deduplicate(connect_receipts(url).await.unwrap(), namespace)
        .events(&events)
}

async fn deliver(receiver: &Receiver, id: &str) {
    let request = GitHub::new("secret").unwrap().sign(id, "push", "{}").unwrap();
    assert_eq!(receiver.record(request).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_conforms() {
    let connect = async || connect_receipts("memory://").await.unwrap();
    assert_eq!(tidewire_testkit::receipts::check(connect).await, []);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_redis_store_conforms() {
    let url = Broker::shared(Kind::Redis).await.url();
    let connect = || async { connect_receipts(&url).await.unwrap() };
    assert_eq!(tidewire_testkit::receipts::check(connect).await, []);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn receivers_that_share_redis_suppress_each_others_duplicates_whatever_their_prefix() {
    let (url, counts) = (Broker::shared(Kind::Redis).await.url(), Arc::default());
    let namespace = Namespace::new(unique_prefix());
    let mut receivers = Vec::new();
    for url in [format!("{url}?prefix=shop"), url] {
        let builder = receiver(&url, namespace.clone(), &counts).await;
        receivers.push(builder.receipt_timeout(PATIENCE).build().unwrap());
    }
    for (receiver, id) in [(0, "a"), (1, "a"), (1, "b"), (0, "b")] {
        deliver(&receivers[receiver], id).await;
    }
    assert_eq!(counts.handled.load(Relaxed), 2);

    assert!(receivers[1].forget("a").await.unwrap());
    deliver(&receivers[0], "a").await;
    assert_eq!(counts.handled.load(Relaxed), 3);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_receipt_is_a_plain_key_that_earlier_deployments_may_have_written() {
    let (url, counts) = (Broker::shared(Kind::Redis).await.url(), Arc::default());
    let name = format!("webhook:v1:{}", unique_prefix());
    let client = redis::Client::open(url.as_str()).unwrap();
    let mut raw = client.get_connection().unwrap();
    redis::cmd("SET").arg(format!("{name}:b2xk")).arg("anything").exec(&mut raw).unwrap();

    let namespace = Namespace::new(&name).ttl(Duration::from_hours(1));
    let builder = receiver(&format!("{url}?prefix=shop"), namespace, &counts).await;
    let receiver = builder.receipt_timeout(PATIENCE).build().unwrap();
    deliver(&receiver, "old").await;
    deliver(&receiver, "new").await;
    assert_eq!(counts.handled.load(Relaxed), 1);

    let key = format!("{name}:bmV3");
    let (value, ttl): (String, u64) = redis::pipe().get(&key).ttl(&key).query(&mut raw).unwrap();
    assert!(value == "true" && (3000..=3600).contains(&ttl), "{value} {ttl}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn with_redis_paused_or_stopped_a_delivery_gets_200_within_a_second_and_receipts_recover() {
    let (broker, counts) = (Broker::start(Kind::Redis).await, Arc::<Counts>::default());
    let receiver = receiver(&broker.url(), Namespace::new("n"), &counts).await.build().unwrap();
    for outage in ["pause", "stop"] {
        if outage == "pause" {
            broker.pause().await
        } else {
            broker.stop().await
        }
        let (handled, failures) =
            (counts.handled.load(Relaxed), counts.store_failures.load(Relaxed));
        // Paused time counts the receiver's own waits, and not how busy the machine is.
        tokio::time::pause();
        for _ in 0..3 {
            let start = Instant::now();
            deliver(&receiver, outage).await;
            assert!(start.elapsed() < Duration::from_secs(1), "{outage}: {:?}", start.elapsed());
        }
        tokio::time::resume();
        assert_eq!(counts.handled.load(Relaxed), handled + 3);
        assert_eq!(counts.store_failures.load(Relaxed), failures + 6);

        if outage == "pause" {
            broker.unpause().await
        } else {
            broker.start_again().await
        }
        let suppresses_again = async {
            loop {
                let handled = counts.handled.load(Relaxed);
                deliver(&receiver, &format!("after {outage}")).await;
                if counts.handled.load(Relaxed) == handled {
                    break;
                }
            }
        };
        timeout(PATIENCE, suppresses_again).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_wrong_password_fails_at_once_and_is_not_shown() {
    let broker = Broker::builder(Kind::Redis).login("app", "right").shared().await;
    let error = connect_receipts(&broker.url_as("app", "hidden")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized);
    assert!(!format!("{error:?}").contains("hidden"));
}
