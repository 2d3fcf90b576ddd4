//! Many messages, large messages, and more than a consumer can hold.

use std::time::{Duration, Instant};

use serde::Deserialize;
use tidewire::driver::Overflow;
use tidewire::{Bytes, Consumer, Message, Name, Publisher};
use tidewire_integration::{Broker, Signal, Transport, unique_prefix, with_option};
use tokio::sync::mpsc;

use crate::site::{Site, run, start, succeeded};

const MB: u64 = 1_000_000;

/// The next thing that a listener passed on.
pub(crate) async fn next<T>(heard: &mut mpsc::UnboundedReceiver<T>) -> T {
    let next = tokio::time::timeout(Duration::from_mins(2), heard.recv());
    next.await.expect("nothing arrived").unwrap()
}

on!([redis]: many_lines_reach_tail_complete_and_in_order);
async fn many_lines_reach_tail_complete_and_in_order(transport: Transport) {
    const LINES: usize = 200_000;
    let url = Site::on(transport).await.prefixed_url();
    let mut tail = start("tail", &[&url, "lines.#"]).await;
    let input: String = (0..LINES).map(|number| format!("{{\"n\":{number}}}\n")).collect();

    let started = Instant::now();
    let publish = async { succeeded(run("publish", &[&url, "lines.read"], &*input).await) };
    let read = async {
        for line in input.lines() {
            assert_eq!(tail.line().await.split_once('\t'), Some(("lines.read", line)));
        }
    };
    tokio::join!(publish, read);
    let (took, peak) = (started.elapsed(), tail.peak_resident_bytes() / MB);

    tail.signal(Signal::Terminate);
    assert_eq!(succeeded(tail.finish().await).stdout, "");
    figures!("{LINES} lines in {took:.1?}; tail peaked at {peak} MB");
}

on!(every_transport: large_messages_pass_with_default_settings);
async fn large_messages_pass_with_default_settings(transport: Transport) {
    let site = Site::on(transport).await;
    pass_large_messages(&site.url, &site.own).await;
}

#[tokio::test]
async fn large_messages_pass_in_memory_with_default_settings() {
    pass_large_messages("memory://", "orders").await;
}

async fn pass_large_messages(url: &str, name: &str) {
    let driver = tidewire::connect(url).await.unwrap();
    let (consumer, (heard, mut messages)) =
        (Consumer::new(driver.clone()), mpsc::unbounded_channel());
    let listener = |message: Message| async move { Ok(heard.send(message)?) };
    consumer.listen_pattern(name, listener).unwrap();
    let _running = consumer.start().await.unwrap();

    // Full of quotes and escapes, which would double in an envelope that took JSON for a string.
    let item = r#"{"sku":"é\"\\","tags":["a","b"]}"#;
    let json = format!("[{}]", vec![item; (200 << 10) / (item.len() + 1) + 1].join(","));
    let mut binary = vec![0; 150 << 10];
    fastrand::Rng::with_seed(1).fill(&mut binary);
    let publisher = Publisher::new(driver);
    for payload in [Bytes::from(json), Bytes::from(binary)] {
        publisher.send(Message::new(Name::parse(name).unwrap(), payload.clone())).await.unwrap();
        assert!(*next(&mut messages).await.payload() == payload, "the payload changed");
        figures!("{} bytes came back exactly", payload.len());
    }
}

#[derive(Debug, Deserialize)]
struct Health {
    in_flight: u64,
    handled: u64,
    dropped: u64,
}

on!([redis, nats, rabbitmq, mqtt]: a_blocked_consumer_stays_small_and_accounts_for_500_mb);
async fn a_blocked_consumer_stays_small_and_accounts_for_500_mb(transport: Transport) {
    const SIZE: usize = 50_000;
    const BATCH: usize = 100;
    const TOTAL: u64 = 10_000;
    // On a busy machine these two would cut off the consumer, and lose what it then cannot count.
    let broker = Broker::builder(transport.kind());
    let broker = match transport {
        Transport::Redis => broker.config("client-output-buffer-limit pubsub 0 0 0").start().await,
        Transport::Nats => broker.config("max_pending: 1GB\nwrite_deadline: 60s").start().await,
        _ => broker.start().await,
    };
    let url = with_option(&broker.url(), &format!("prefix={}", unique_prefix()));
    let mut consumer = start("subject", &["blocked", &url]).await;

    let driver = tidewire::connect(&url).await.unwrap();
    let drops = driver.guarantees().overflow == Overflow::Drop;
    let publisher = Publisher::builder(driver).timeout(Duration::from_mins(1)).build();
    let message = Message::new(Name::from_static("flood"), vec![b'x'; SIZE]);
    for _ in 0..TOTAL as usize / BATCH {
        publisher.send_all(vec![message.clone(); BATCH]).await.unwrap();
    }
    // Where the consumer pushes back, the broker holds a backlog and drops what is older.
    if drops {
        let arrived = |health: &Health| health.in_flight + health.dropped >= TOTAL;
        consumer.ask_until("health", "the whole flood", arrived).await;
    }
    let ended = |health: &Health| health.handled + health.dropped >= TOTAL;
    let Health { handled, dropped, .. } = consumer.ask_until("release", "the rest", ended).await;

    let peak = consumer.peak_resident_bytes() / MB;
    figures!("{handled} handled, {dropped} dropped; peak {peak} MB");
    assert!(peak < 200);
    assert_eq!(handled + dropped, TOTAL);
    assert!(dropped > 0 && consumer.stderr().contains("messages dropped"));
}
