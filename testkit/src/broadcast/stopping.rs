//! Cancelling, shutting down and closing.

use std::time::Duration;

use tidewire_core::{
    ErrorKind,
    driver::{Driver, OnShutdown, Retention},
};

use super::{
    Stage,
    peer::{Peer, keyed, numbered},
};
use crate::suite::{
    Gate, Log, Outcome, Setup, assert_complete, begin_shutdown, eventually, within,
};

pub(super) async fn cancelling_lets_a_running_listener_finish(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let (gate, finished) = (Gate::default(), Log::new("finished deliveries"));
    let (held, writer) = (gate.clone(), finished.clone());
    let heard = peer.listen("slow", |_| async move {
        held.pass().await;
        writer.push(());
        Ok(())
    });
    let running = peer.start().await?;
    peer.send("slow", 0).await?;
    heard.reach(1).await?;

    running.cancel();
    drop(running);
    peer.driver.ping().await?;
    gate.open();
    finished.reach(1).await?;
    if peer.guarantees.redelivery {
        peer.driver.settled.reach(1).await?;
    }
    Ok(())
}

pub(super) async fn a_listener_can_still_publish_during_shutdown(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let (gate, results) = (Gate::default(), Log::new("publishes"));
    let (held, writer, publisher) = (gate.clone(), results.clone(), peer.publisher.clone());
    let heard = peer.listen("slow", |_| async move {
        held.pass().await;
        writer.push(publisher.send(numbered("farewell", 0)).await);
        Ok(())
    });
    let running = peer.start().await?;
    peer.send("slow", 0).await?;
    heard.reach(1).await?;

    let shutdown = begin_shutdown(running);
    peer.driver.ping().await?;
    gate.open();
    let report = shutdown.await?;
    results.all().pop().ok_or("the shutdown did not wait for the listener")??;
    assert_eq!(report.abandoned, 0);
    Ok(())
}

pub(super) async fn shutdown_treats_waiting_messages_as_declared(stage: Stage) -> Outcome {
    const COUNT: usize = 20;
    let (peer, gate) = (stage.peer_with(Setup::hoarding()).await?, Gate::default());
    let heard = peer.hold("waiting", &gate);
    // What is retained goes first, so that one fetch finds several.
    let early = if peer.guarantees.retention == Retention::None { 0 } else { COUNT };
    let nth = |number| keyed("waiting", number, number);
    peer.send_all((0..early).map(nth)).await?;
    let running = peer.start().await?;
    peer.send_all((early..COUNT).map(nth)).await?;
    peer.driver.ping().await?;
    match peer.guarantees.shutdown {
        OnShutdown::FinishReceived => {}
        OnShutdown::FinishAdmitted => {
            eventually("admission", || running.health().in_flight == COUNT).await?;
        }
        OnShutdown::Release => {
            heard.reach(1).await?;
            eventually("a message to wait", || running.health().in_flight > 1).await?;
        }
    }

    let shutdown = begin_shutdown(running);
    gate.open();
    assert_eq!(shutdown.await?.abandoned, 0);

    let next = stage.peer().await?;
    let rest = next.record("waiting");
    let _running = next.start().await?;
    let released = if peer.guarantees.shutdown == OnShutdown::Release { COUNT - 1 } else { 0 };
    assert_eq!(heard.len(), COUNT - released, "this many ran before the shutdown returned");
    next.exactly(&rest, released).await?;
    assert_complete(&[heard.numbers(), rest.numbers()].concat(), COUNT, false);
    Ok(())
}

pub(super) async fn a_listener_that_outlasts_the_grace_is_abandoned(stage: Stage) -> Outcome {
    // The end of the grace may cut a poll short, which then hides a message for one lease.
    let stage = stage.with_short_leases();
    let peer = stage.peer().await?;
    let stuck = peer.hold("stuck", &Gate::default());
    let running = peer.start().await?;
    peer.send("stuck", 0).await?;
    stuck.reach(1).await?;
    let report = within("the shutdown", running.shutdown(Duration::from_millis(100))).await??;
    assert_eq!(report.abandoned, 1);

    let next = stage.peer().await?;
    let heard = next.record("stuck");
    let _running = next.start().await?;
    next.exactly(&heard, usize::from(next.guarantees.redelivery)).await?;
    Ok(())
}

/// A poll that is merely dropped goes on at the broker, and takes the next message for a whole lease.
pub(super) async fn a_stopped_consumer_takes_nothing_from_its_successor(stage: Stage) -> Outcome {
    let (old, new) = (stage.peer().await?, stage.peer().await?);
    let (before, after) = (old.record("next"), new.record("next"));
    let running = old.start().await?;
    old.fence().await?;

    let shutdown = begin_shutdown(running);
    // Only a transport that retains can be asked for what was sent between two consumers.
    let early = usize::from(old.guarantees.redelivery);
    new.send_range("next", 0..early).await?;
    shutdown.await?;
    let _running = new.start().await?;
    new.send("next", early).await?;
    new.complete(&after, early + 1).await?;
    assert_eq!(before.len(), 0, "the stopped consumer went on");
    Ok(())
}

pub(super) async fn stopping_one_consumer_leaves_another_on_the_same_driver(
    stage: Stage,
) -> Outcome {
    let staying = stage.peer().await?;
    let leaving = Peer::on(staying.driver.clone(), &Setup::default());
    let (kept, _) = (staying.record("both"), leaving.record("both"));
    let (_running, running) = (staying.start().await?, leaving.start().await?);

    let shutdown = begin_shutdown(running);
    // This also ends a long poll, which the shutdown would wait for.
    staying.send_range("both", 0..2).await?;
    shutdown.await?;
    staying.send("both", 2).await?;
    staying.complete(&kept, 3).await?;
    Ok(())
}

pub(super) async fn closing_the_driver_ends_its_consumers(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let running = peer.start().await?;
    peer.fence().await?;
    within("the close", peer.driver.close()).await??;
    let ended = within("the consumer to end", running.stopped()).await?;
    assert_eq!(ended.map(drop).map_err(|error| error.kind()), Err(ErrorKind::Closed));
    Ok(())
}

pub(super) async fn a_closed_driver_refuses_every_call_but_close(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    peer.send("open", 0).await?;
    peer.driver.close().await?;

    let calls = [
        ("publish", peer.send("closed", 0).await),
        ("batch", peer.send_range("closed", 0..2).await),
        ("ping", peer.driver.ping().await),
        ("start", peer.start().await.map(drop)),
    ];
    for (call, result) in calls {
        assert_eq!(result.map_err(|error| error.kind()), Err(ErrorKind::Closed), "{call}");
    }
    Ok(peer.driver.close().await?)
}
