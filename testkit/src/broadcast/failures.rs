//! A listener's failure brings the message back only if the driver declares redelivery.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tidewire::{Failure, Topic, events::ListenerFailed};

use super::{
    Stage,
    peer::{Heard, Peer, keyed, message},
};
use crate::suite::{Log, Outcome};

/// Adds a listener whose first call ends with `first`, and whose later ones succeed.
pub(super) fn fail_once(peer: &Peer, pattern: &str, first: fn() -> Failure) -> Heard {
    let failed = Arc::new(AtomicBool::new(false));
    peer.listen(pattern, move |_| async move {
        if failed.swap(true, Ordering::Relaxed) { Ok(()) } else { Err(first()) }
    })
}

/// Publishes one message to a listener for each of `failures` and one that succeeds. All of them run
/// again if the driver redelivers and the failure is `retryable`, and otherwise none does.
async fn check_redelivery(stage: Stage, failures: &[fn() -> Failure], retryable: bool) -> Outcome {
    let stage = stage.with_short_leases();
    let peer = stage.peer().await?;
    let reported = Log::<ListenerFailed>::of_events(&peer.events);
    let mut listeners: Vec<_> =
        failures.iter().map(|failure| fail_once(&peer, "work", *failure)).collect();
    listeners.push(peer.record("work"));
    let witness = fail_once(&peer, "witness", || Failure::retryable("to come back"));
    let _running = peer.start().await?;

    let sent = keyed("work", 0, 0).with_id("o-1")?.with_metadata("tenant", "acme")?;
    peer.publisher.send(sent.clone()).await?;
    reported.reach(failures.len()).await?;
    let redelivery = peer.guarantees.redelivery;
    if !(redelivery && retryable) {
        // This one fails later, so when it is back, the first would be too.
        peer.send("witness", 0).await?;
        peer.exactly(&witness, 1 + usize::from(redelivery)).await?;
    }
    let due = vec![sent; 1 + usize::from(redelivery && retryable)];
    for heard in &listeners {
        assert_eq!(peer.exactly(heard, due.len()).await?, due);
    }
    Ok(())
}

pub(super) async fn all_listeners_run_again_after_a_failure_or_none_does(stage: Stage) -> Outcome {
    check_redelivery(stage, &[|| Failure::retryable("not now")], true).await
}

pub(super) async fn redelivery_after_a_failure_is_as_declared(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let peer = stage.peer().await?;
    let heard = fail_once(&peer, "work", || Failure::retryable("not now"));
    let _running = peer.start().await?;
    peer.send("work", 0).await?;
    heard.reach(1).await?;
    stage.outlast_lease().await;
    peer.exactly(&heard, 1 + usize::from(peer.guarantees.redelivery)).await?;
    Ok(())
}

pub(super) async fn a_panic_counts_as_a_retryable_failure(stage: Stage) -> Outcome {
    check_redelivery(stage, &[|| panic!("this listener panics on purpose")], true).await
}

pub(super) async fn one_retryable_failure_outweighs_a_permanent_one(stage: Stage) -> Outcome {
    check_redelivery(
        stage,
        &[|| Failure::permanent("never"), || Failure::retryable("not now")],
        true,
    )
    .await
}

pub(super) async fn a_permanent_failure_is_never_redelivered(stage: Stage) -> Outcome {
    check_redelivery(stage, &[|| Failure::permanent("never")], false).await
}

pub(super) async fn an_undecodable_payload_fails_only_its_typed_listener(stage: Stage) -> Outcome {
    const COUNTED: Topic<u32> = Topic::new("counted");
    let peer = stage.peer().await?;
    let (reported, counts) = (Log::<ListenerFailed>::of_events(&peer.events), Log::new("counts"));
    let writer = counts.clone();
    peer.consumer.listen(&COUNTED, |count| async move {
        writer.push(count);
        Ok(())
    });
    let raw = peer.record("counted");
    let _running = peer.start().await?;

    peer.send_all([message("counted", "not a number"), message("counted", "7")]).await?;
    peer.exactly(&raw, 2).await?;
    assert_eq!((counts.all(), reported.len()), (vec![7], 1));
    Ok(())
}
