//! The lifetime of a listener, which is not that of a subscription.

use std::sync::Arc;

use tidewire::ErrorKind;

use crate::rig::{GRACE, NUMBER, Outcome, Rig, settle};

#[tokio::test(start_paused = true)]
async fn registrations_are_independent_and_unsubscribe_twice_safely() -> Outcome {
    let rig = Rig::new();
    let first = rig.listen("a");
    drop(rig.listen("a"));
    let _running = rig.consumer.start().await?;
    rig.deliver([1]).await?;
    first.unsubscribe();
    first.unsubscribe();
    rig.deliver([2]).await?;
    assert_eq!(rig.log.take(), ["a1", "a1", "a2"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_delivery_takes_a_snapshot_which_unsubscribing_neither_joins_nor_cancels() -> Outcome {
    let rig = Rig::new();
    let gate = rig.listen_behind_gate("a");
    let captured = rig.listen("b");
    let _running = rig.consumer.start().await?;
    rig.deliver([1, 2]).await?;
    captured.unsubscribe();
    rig.listen("c");
    assert!(rig.log.take().is_empty());
    gate.open().await;
    assert_eq!(rig.log.take(), ["a1", "b1", "a2", "c2"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn listeners_run_outside_any_lock_so_they_may_register_and_unsubscribe() -> Outcome {
    let rig = Arc::new(Rig::new());
    let (old, inner) = (rig.listen("old"), rig.clone());
    rig.consumer.listen(&NUMBER, |_| async move {
        old.unsubscribe();
        Ok(inner.listen("new").ready().await?)
    });
    let _running = rig.consumer.start().await?;
    rig.deliver([1, 2]).await?;
    assert_eq!(rig.log.take(), ["old1", "new2"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_listener_added_while_running_hears_what_is_published_once_it_is_ready() -> Outcome {
    let rig = Rig::new();
    let _running = rig.consumer.start().await?;
    rig.listen("a").ready().await?;
    rig.deliver([1]).await?;
    assert_eq!(rig.log.take(), ["a1"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn readiness_waits_for_the_first_start_and_fails_after_a_stop() -> Outcome {
    let rig = Rig::new();
    let registration = rig.listen("a");
    let (ready, running) = tokio::join!(biased; registration.ready(), rig.consumer.start());
    ready?;
    running?.shutdown(GRACE).await?;
    assert_eq!(registration.ready().await.map_err(|error| error.kind()), Err(ErrorKind::Closed));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_consumer_has_one_run_at_a_time_and_keeps_its_listeners_for_the_next() -> Outcome {
    let rig = Rig::new();
    rig.listen("a");
    let first = rig.consumer.start().await?;
    assert!(
        rig.consumer
            .start()
            .await
            .is_err_and(|error| error.to_string().contains("already running"))
    );
    first.cancel();
    let _second = rig.consumer.start().await?;
    rig.deliver([1]).await?;
    assert_eq!(rig.log.take(), ["a1"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_unsubscribed_listeners_captures_are_dropped() -> Outcome {
    let (rig, captured) = (Rig::new(), Arc::new(()));
    let held = captured.clone();
    let registration = rig.consumer.listen(&NUMBER, |_| async move {
        drop(held);
        Ok(())
    });
    let _running = rig.consumer.start().await?;
    rig.deliver([1]).await?;
    registration.unsubscribe();
    settle().await;
    assert_eq!(Arc::strong_count(&captured), 1);
    Ok(())
}
