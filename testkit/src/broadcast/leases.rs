//! On a transport that redelivers, a message is held for exactly as long as a consumer has it.

use tidewire::Failure;
use tidewire_core::driver::Order;

use super::{
    Stage,
    failures::fail_once,
    peer::{keyed, number},
};
use crate::suite::{Gate, Outcome, Setup, assert_complete, eventually};

pub(super) async fn a_handled_message_never_comes_back(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let peer = stage.peer().await?;
    let heard = peer.record("done");
    let witness = fail_once(&peer, "witness", || Failure::retryable("to come back"));
    let _running = peer.start().await?;
    peer.send_range("done", 0..15).await?;
    heard.reach(15).await?;
    // This one is leased later, so when it is back, the others would be too.
    peer.send("witness", 0).await?;
    witness.reach(2).await?;
    peer.exactly(&heard, 15).await?;
    Ok(())
}

pub(super) async fn leases_are_renewed_while_messages_run_or_wait(stage: Stage) -> Outcome {
    const COUNT: usize = 10;
    let stage = stage.with_short_leases();
    let (slow, rival, gate) =
        (stage.peer_with(Setup::hoarding()).await?, stage.peer().await?, Gate::default());
    let (held, taken) = (slow.hold("slow", &gate), rival.record("slow"));
    slow.send_all((0..COUNT).map(|number| keyed("slow", number, number))).await?;
    let first = slow.start().await?;
    held.reach(1).await?;
    let second = rival.start().await?;

    stage.outlast_lease().await;
    gate.open();
    let busy = || [&first, &second].iter().any(|running| running.health().in_flight > 0);
    eventually("every message", || held.len() + taken.len() >= COUNT && !busy()).await?;
    assert_complete(&[held.numbers(), taken.numbers()].concat(), COUNT, false);
    Ok(())
}

pub(super) async fn a_lease_starts_at_delivery_however_long_the_message_waited(
    stage: Stage,
) -> Outcome {
    let stage = stage.with_short_leases();
    let (peer, gate) = (stage.peer_with(Setup::concurrency(4)).await?, Gate::default());
    let heard = peer.hold("old", &gate);
    peer.send("old", 0).await?;
    stage.outlast_lease().await;

    let _running = peer.start().await?;
    heard.reach(1).await?;
    peer.fence().await?;
    peer.exactly(&heard, 1).await?;
    Ok(())
}

pub(super) async fn a_killed_consumers_messages_all_go_to_the_next(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let count = stage.messages() / 4;
    let doomed = stage.peer_with(Setup::concurrency(count)).await?;
    let held = doomed.hold("held", &Gate::default());
    let _doomed = doomed.start().await?;
    doomed.send_all((0..count).map(|number| keyed("held", number, number))).await?;
    held.reach_distinct(count).await?;
    doomed.driver.kill();

    let heir = stage.peer().await?;
    let heard = heir.record("held");
    let _running = heir.start().await?;
    heir.complete(&heard, count).await?;
    Ok(())
}

pub(super) async fn a_failure_holds_back_only_what_order_requires(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let (peer, mended) = (stage.peer().await?, Gate::default());
    let gate = mended.clone();
    let heard = peer.listen("steps", |message| async move {
        if number(&message) == 0 && !gate.is_open() {
            Err(Failure::retryable("not now"))
        } else {
            Ok(())
        }
    });
    let other = peer.record("other");
    peer.send_all((0..3).map(|number| keyed("steps", number, 0))).await?;
    let _running = peer.start().await?;
    heard.reach_number(0).await?;
    peer.publisher.send(keyed("other", 0, 1)).await?;
    other.reach(1).await?;

    if peer.guarantees.order == Order::None {
        return Ok(heard.reach_distinct(3).await?);
    }
    assert!(heard.numbers().iter().all(|&step| step == 0), "overtaken: {:?}", heard.numbers());
    mended.open();
    heard.reach_distinct(3).await?;
    assert!(heard.numbers().ends_with(&[0, 1, 2]), "out of order: {:?}", heard.numbers());
    Ok(())
}
