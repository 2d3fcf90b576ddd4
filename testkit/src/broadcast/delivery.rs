//! Readiness, retention, distribution, order and overflow are as the driver declares them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tidewire::{Running, events::MessagesDropped};
use tidewire_core::{
    ErrorKind, Message,
    driver::{Acceptance, Distribution, Driver, Order, Overflow, Retention},
};
use tokio::{sync::Barrier, task::yield_now};

use super::{
    Stage,
    peer::{Heard, keyed, number, numbered},
};
use crate::suite::{Gate, Log, Outcome, PATIENCE, Setup, assert_complete, eventually};

pub(super) async fn a_started_consumer_hears_the_very_next_message(stage: Stage) -> Outcome {
    let (sender, receiver) = (stage.peer().await?, stage.peer().await?);
    let heard = receiver.record("ready");
    // A transport that retains has no race to lose, and may be slow to stop.
    let rounds = if sender.guarantees.retention == Retention::None { 25 } else { 1 };
    let mut previous = None;
    for round in 0..rounds {
        if let Some(running) = previous.take() {
            Running::shutdown(running, PATIENCE).await?;
        }
        previous = Some(receiver.consumer.start().await?);
        sender.send("ready", round).await?;
        heard.reach_number(round).await?;
    }
    Ok(())
}

pub(super) async fn retention_before_any_consumer_is_as_declared(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    peer.send("kept", 0).await?;
    peer.driver.ping().await?;

    let heard = peer.record("kept");
    let _running = peer.start().await?;
    peer.exactly(&heard, usize::from(peer.guarantees.retention != Retention::None)).await?;
    Ok(())
}

pub(super) async fn retention_between_consumers_is_as_declared(stage: Stage) -> Outcome {
    let first = stage.peer().await?;
    let before = first.record("kept");
    let running = first.start().await?;
    first.send("kept", 0).await?;
    before.reach(1).await?;
    running.shutdown(PATIENCE).await?;
    first.send("kept", 1).await?;
    first.driver.ping().await?;

    let second = stage.peer().await?;
    let after = second.record("kept");
    let _running = second.start().await?;
    let due = if second.guarantees.retention == Retention::None { vec![] } else { vec![1] };
    second.exactly(&after, due.len()).await?;
    assert_eq!((before.numbers(), after.numbers()), (vec![0], due));
    Ok(())
}

pub(super) async fn a_consumer_with_no_listeners_takes_nothing(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let _running = peer.consumer.start().await?;
    peer.send("kept", 0).await?;
    for _ in 0..3 {
        peer.driver.ping().await?;
    }

    let heard = peer.record("kept");
    heard.registration.ready().await?;
    peer.send("kept", 1).await?;
    heard.reach_number(1).await?;
    match peer.guarantees.retention {
        Retention::None => assert_eq!(heard.numbers(), [1], "nothing should be retained"),
        Retention::Process | Retention::Broker => heard.reach_number(0).await?,
    }
    Ok(())
}

pub(super) async fn distribution_among_consumers_is_as_declared(stage: Stage) -> Outcome {
    let mut consumers = Vec::new();
    for _ in 0..3 {
        let peer = stage.peer().await?;
        let heard = peer.record("shared");
        let running = peer.start().await?;
        consumers.push((peer, heard, running));
    }
    let (sender, count) = (&consumers[0].0, stage.messages() / 4);
    sender.send_all((0..count).map(|number| keyed("shared", number, number))).await?;

    match sender.guarantees.distribution {
        Distribution::FanOut => {
            for (peer, heard, _) in &consumers {
                peer.complete(heard, count).await?;
            }
        }
        Distribution::Competing => {
            let rivals: Vec<_> = consumers.iter().map(|(_, heard, _)| heard).collect();
            shared_between(&rivals, count).await?;
        }
    }
    Ok(())
}

/// Waits for each number below `count`, and asserts that only one of `rivals` got it.
pub(super) async fn shared_between(rivals: &[&Heard], count: usize) -> Result<(), String> {
    let all = || rivals.iter().flat_map(|heard| heard.numbers()).collect::<Vec<_>>();
    eventually("every message", || HashSet::<_>::from_iter(all()).len() >= count).await?;
    assert_complete(&all(), count, false);
    Ok(())
}

pub(super) async fn order_is_as_declared(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let heard = peer.record("order.*");
    let _running = peer.start().await?;
    let count = stage.messages();
    let nth = |number: usize| match number % 5 {
        0 | 1 => numbered("order.first", number),
        2 => numbered("order.second", number),
        3 => keyed("order.first", number, number % 2),
        _ => keyed("order.second", number, number % 2),
    };
    // One by one, then in batches.
    for number in 0..10 {
        peer.publisher.send(nth(number)).await?;
    }
    peer.send_all((10..count / 2).map(nth)).await?;
    peer.send_all((count / 2..count).map(nth)).await?;
    peer.complete(&heard, count).await?;

    match peer.guarantees.order {
        Order::None => {}
        Order::PerName => assert_in_order(&heard.all(), |message| message.name().as_str()),
        Order::PerGroup => {
            assert_in_order(&heard.all(), |message| {
                message.key().unwrap_or(message.name().as_str())
            });
        }
    }
    Ok(())
}

/// Asserts that the first copies of each group's messages have rising numbers.
#[track_caller]
fn assert_in_order(messages: &[Message], group: impl Fn(&Message) -> &str) {
    let (mut seen, mut latest) = (HashSet::new(), HashMap::new());
    for message in messages.iter().filter(|message| seen.insert(number(message))) {
        let (group, number) = (group(message), number(message));
        if let Some(previous) = latest.insert(group, number) {
            assert!(previous < number, "out of order in `{group}`: {previous} before {number}");
        }
    }
}

pub(super) async fn messages_that_share_a_key_run_one_after_another(stage: Stage) -> Outcome {
    let peer = stage.peer_with(Setup::concurrency(8)).await?;
    let (busy, overlaps) = (Arc::new(Mutex::new(HashSet::new())), Log::new("overlaps"));
    let writer = overlaps.clone();
    let heard = peer.listen("keyed", |message| async move {
        let key = message.key().map(String::from);
        if !busy.lock().insert(key.clone()) {
            writer.push(number(&message));
        }
        for _ in 0..number(&message) % 7 {
            yield_now().await;
        }
        busy.lock().remove(&key);
        Ok(())
    });
    let _running = peer.start().await?;
    let count = stage.messages() / 2;
    peer.send_all((0..count).map(|number| keyed("keyed", number, number % 3))).await?;
    peer.complete(&heard, count).await?;

    assert_eq!(overlaps.all(), [0; 0], "these ran beside another with their key");
    if peer.guarantees.order != Order::None {
        assert_in_order(&heard.all(), |message| message.key().unwrap_or_default());
    }
    Ok(())
}

pub(super) async fn as_many_listeners_run_at_once_as_the_concurrency(stage: Stage) -> Outcome {
    const WIDTH: usize = 12;
    let peer = stage.peer_with(Setup::concurrency(WIDTH)).await?;
    let together = Arc::new(Barrier::new(WIDTH));
    let heard = peer.listen("wide", |_| async move {
        together.wait().await;
        Ok(())
    });
    let _running = peer.start().await?;
    peer.send_all((0..WIDTH).map(|number| keyed("wide", number, number))).await?;
    peer.complete(&heard, WIDTH).await?;
    Ok(())
}

pub(super) async fn overflow_is_as_declared(stage: Stage) -> Outcome {
    const BUFFER: usize = 32 << 10;
    let peer = stage.peer_with(Setup { buffer: Some(BUFFER), ..Setup::default() }).await?;
    let (gate, drops) = (Gate::default(), Log::<MessagesDropped>::of_events(&peer.events));
    let heard = peer.hold("flood", &gate);
    let running = peer.start().await?;
    let count = stage.messages().min(400);
    let nth = |number| keyed("flood", number, number).with_payload(format!("{number:<4096}"));

    match peer.guarantees.overflow {
        Overflow::Drop => {
            peer.send_all((0..count).map(nth)).await?;
            drops.reach(1).await?;
            gate.open();
            let accounted = || heard.len() as u64 + running.health().dropped;
            eventually("each message to be heard or counted", || accounted() >= count as u64)
                .await?;
            peer.fence().await?;
            assert_eq!(accounted(), count as u64, "{:?}", running.health());
            return Ok(());
        }
        Overflow::PushBack if peer.guarantees.acceptance == Acceptance::Admitted => {
            let timeout = Duration::from_millis(200);
            let hasty = stage.peer_with(Setup { timeout, ..Setup::default() }).await?;
            let mut accepted = 0;
            let refusal = loop {
                assert!(accepted < count, "the publisher was never held back");
                match hasty.publisher.send(nth(accepted)).await {
                    Ok(()) => accepted += 1,
                    Err(error) => break error,
                }
            };
            assert!(matches!(refusal.kind(), ErrorKind::Full | ErrorKind::Timeout), "{refusal:?}");
            let opening = async { gate.open() };
            tokio::join!(peer.send_all((accepted..count).map(nth)), opening).0?;
            peer.complete(&heard, count).await?;
        }
        Overflow::PushBack => {
            peer.send_all((0..count).map(nth)).await?;
            heard.reach(1).await?;
            gate.open();
            peer.complete(&heard, count).await?;
        }
        Overflow::LeaveInBroker => {
            peer.send_all((0..count).map(nth)).await?;
            heard.reach(1).await?;
            let helper = stage.peer().await?;
            let helped = helper.record("flood");
            let _helping = helper.start().await?;
            helped.reach(count / 3).await?;
            gate.open();
            shared_between(&[&heard, &helped], count).await?;
        }
    }
    assert_eq!((running.health().dropped, drops.len()), (0, 0), "messages were dropped");
    Ok(())
}
