//! A consumer's subscription: its interest, its losses and its overflow.

use std::{sync::Arc, time::Duration};

use tidewire::{
    Error, ErrorKind,
    driver::{Inbox, Notice},
    events::{Disconnected, MalformedMessage, MessagesDropped, Reconnected},
};
use tokio::time::sleep;

use crate::{
    rig::{GRACE, NUMBER, Outcome, Rig, settle},
    scripted::{Answer, Scripted},
};

fn rig() -> (Rig, Scripted) {
    let broker = Scripted::default();
    (Rig::on(Arc::new(broker.clone()), |consumer| consumer.buffer(4096)), broker)
}

fn inbox(broker: &Scripted) -> Arc<dyn Inbox> {
    broker.inboxes.take().pop().expect("a subscription")
}

#[tokio::test(start_paused = true)]
async fn a_consumer_subscribes_only_to_what_its_listeners_want() -> Outcome {
    let (rig, broker) = rig();
    let (first, second) = (rig.listen("a"), rig.listen("b"));
    let _running = rig.consumer.start().await?;
    first.unsubscribe();
    rig.consumer.listen_pattern("audit.#", |_| async { Ok(()) })?.ready().await?;
    second.unsubscribe();
    settle().await;
    assert_eq!(
        broker.interests.take(),
        [vec!["numbers.added"], vec!["numbers.added", "audit.#"], vec!["audit.#"]]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lost_subscription_is_made_again_and_its_stragglers_are_ignored() -> Outcome {
    let (rig, broker) = rig();
    let (down, up) = (rig.record::<Disconnected>(), rig.record::<Reconnected>());
    let registration = rig.listen("a");
    let running = rig.consumer.start().await?;
    let old = inbox(&broker);
    broker.answer([Answer::Refuse(ErrorKind::Unavailable); 5]);
    old.lost(Error::new(ErrorKind::Unavailable, "cut"));
    settle().await;
    assert!(!running.health().connected);
    registration.ready().await?;
    old.offer(&[NUMBER.message(&1)?]);
    inbox(&broker).offer(&[NUMBER.message(&2)?]);
    settle().await;
    assert_eq!(rig.log.take(), ["a2"]);
    assert_eq!((running.health().connected, running.health().reconnects), (true, 1));
    assert_eq!((down.take().len(), up.take().len()), (1, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_half_open_link_is_noticed_within_15_seconds() -> Outcome {
    let (rig, broker) = rig();
    let running = rig.consumer.start().await?;
    broker.answer([Answer::Hang]);
    sleep(Duration::from_secs(15)).await;
    assert_eq!(running.health().reconnects, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn refused_credentials_end_the_run_with_that_error() -> Outcome {
    let (rig, broker) = rig();
    let running = rig.consumer.start().await?;
    broker.answer([Answer::Refuse(ErrorKind::Unauthorized)]);
    inbox(&broker).lost(Error::new(ErrorKind::Unavailable, "cut"));
    assert_eq!(running.stopped().await.map_err(|error| error.kind()), Err(ErrorKind::Unauthorized));
    assert!(running.shutdown(GRACE).await.is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn registrations_survive_a_closed_transport() -> Outcome {
    let (rig, broker) = rig();
    rig.listen("a");
    let running = rig.consumer.start().await?;
    rig.driver.close().await?;
    assert_eq!(running.stopped().await.map_err(|error| error.kind()), Err(ErrorKind::Closed));
    let _running = rig.consumer.start().await?;
    inbox(&broker).offer(&[NUMBER.message(&1)?]);
    settle().await;
    assert_eq!(rig.log.take(), ["a1"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_does_not_fit_is_dropped_counted_and_emitted() -> Outcome {
    let (rig, broker) = rig();
    let drops = rig.record::<MessagesDropped>();
    rig.listen("");
    let running = rig.consumer.start().await?;
    inbox(&broker).offer(&vec![NUMBER.message(&1)?; 1000]);
    settle().await;
    let (health, emitted) = (running.health(), drops.take().iter().map(|event| event.count).sum());
    assert!(health.handled > 0 && health.dropped > 0);
    assert_eq!((health.handled + health.dropped, health.dropped), (1000, emitted));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_malformed_message_is_reported_and_does_not_stop_the_consumer() -> Outcome {
    let (rig, broker) = rig();
    let malformed = rig.record::<MalformedMessage>();
    let running = rig.consumer.start().await?;
    inbox(&broker).report(Notice::Malformed(Error::new(ErrorKind::Malformed, "not a message")));
    settle().await;
    assert_eq!(
        (malformed.take().len(), running.health().malformed, running.health().connected),
        (1, 1, true)
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_silent_broker_does_not_hold_a_shutdown_past_its_grace() -> Outcome {
    let (rig, broker) = rig();
    let (running, started) = (rig.consumer.start().await?, tokio::time::Instant::now());
    broker.answer([Answer::Hang]);
    running.shutdown(Duration::from_secs(1)).await?;
    assert_eq!(started.elapsed().as_secs(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_keeps_ending_at_once_is_made_again_ever_more_slowly() -> Outcome {
    let (rig, broker) = rig();
    rig.listen("a");
    let running = rig.consumer.start().await?;
    for _ in 0..6000 {
        for inbox in broker.inboxes.take() {
            inbox.lost(Error::new(ErrorKind::Unavailable, "no such queue"));
        }
        sleep(Duration::from_millis(10)).await;
    }
    let in_a_minute = running.health().reconnects;
    assert!((5..60).contains(&in_a_minute), "{in_a_minute}");
    Ok(())
}
