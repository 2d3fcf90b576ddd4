//! What separate connections to one broker owe each other, over links that work.

use std::time::Duration;

use tidewire::events::Disconnected;
use tidewire_core::{
    ErrorKind,
    driver::{Acceptance, Driver, Guarantees, OnShutdown, Retention},
};
use tokio::time::sleep;

use super::Stage;
use crate::suite::{IDLE, Log, Outcome, PATIENCE, Setup, within};

/// Whether a successful publish says that the broker has the message.
pub(super) fn confirms(guarantees: Guarantees) -> bool {
    !matches!(guarantees.acceptance, Acceptance::Buffered | Acceptance::Written)
}

pub(super) async fn connecting_to_a_broker_that_is_down_fails(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    proxy.refuse();
    let connected = within("the refusal", stage.peer_with(Setup::through(&proxy))).await?;
    assert_eq!(connected.map(drop).map_err(|error| error.kind()), Err(ErrorKind::Unavailable));
    Ok(())
}

pub(super) async fn namespaces_on_one_broker_never_meet(stage: Stage) -> Outcome {
    let (ours, theirs) = (stage.peer().await?, stage.elsewhere().peer().await?);
    let (here, there) = (ours.record("#"), theirs.record("#"));
    let _running = (ours.start().await?, theirs.start().await?);
    theirs.send("same.name", 1).await?;
    there.reach(1).await?;
    ours.send("same.name", 0).await?;
    ours.exactly(&here, 1).await?;
    theirs.exactly(&there, 1).await?;
    assert_eq!((here.numbers(), there.numbers()), (vec![0], vec![1]));
    Ok(())
}

pub(super) async fn readiness_holds_over_a_slow_link(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    let (sender, receiver) = (stage.peer().await?, stage.peer_with(Setup::through(&proxy)).await?);
    proxy.delay(Duration::from_millis(50));

    let first = receiver.record("first");
    let _running = receiver.start().await?;
    sender.send("first", 0).await?;
    first.reach(1).await?;
    for round in 0..5 {
        let heard = receiver.record(&format!("round{round}.#"));
        heard.registration.ready().await?;
        sender.send(&format!("round{round}"), round).await?;
        heard.reach(1).await?;
    }

    // A race that is seldom lost needs many rounds, and a transport that retains has none to lose.
    if sender.guarantees.retention == Retention::None {
        proxy.delay(Duration::from_millis(1));
        for round in 0..stage.messages() / 2 {
            let name = format!("quick{round}");
            let heard = receiver.record(&name);
            heard.registration.ready().await?;
            sender.send(&name, round).await?;
            heard.reach(1).await?;
            heard.registration.unsubscribe();
        }
    }
    Ok(())
}

/// Without confirmations, it takes a `close` before the exit.
pub(super) async fn accepted_messages_survive_the_publishers_exit(stage: Stage) -> Outcome {
    let receiver = stage.peer().await?;
    let heard = receiver.record("last");
    let _running = receiver.start().await?;
    let count = stage.messages() / 2;
    stage
        .in_own_runtime(move |stage| async move {
            let sender = stage.peer().await?;
            sender.send_range("last", 0..count).await?;
            if !confirms(sender.guarantees) {
                sender.driver.close().await?;
            }
            Ok(())
        })
        .await?;
    receiver.complete(&heard, count).await?;
    Ok(())
}

pub(super) async fn closing_one_connection_leaves_the_others(stage: Stage) -> Outcome {
    let (closing, staying) = (stage.peer().await?, stage.peer().await?);
    let heard = staying.record("on");
    let _running = staying.start().await?;
    closing.send("on", 0).await?;
    closing.driver.close().await?;
    staying.send("on", 1).await?;
    staying.complete(&heard, 2).await?;
    Ok(())
}

/// The shutdown begins while the messages are still on the slow link.
pub(super) async fn shutdown_loses_messages_in_transit_only_as_declared(stage: Stage) -> Outcome {
    const COUNT: usize = 10;
    let proxy = stage.proxy().await?;
    let (sender, receiver) = (stage.peer().await?, stage.peer_with(Setup::through(&proxy)).await?);
    let (first, rest) = (receiver.record("late"), sender.record("late"));
    let running = receiver.start().await?;
    proxy.delay(Duration::from_millis(200));
    sender.send_range("late", 0..COUNT).await?;
    sender.driver.ping().await?;
    assert_eq!(running.shutdown(PATIENCE).await?.abandoned, 0);

    let _running = sender.start().await?;
    let retains = sender.guarantees.retention != Retention::None;
    sender.exactly(&rest, if retains { COUNT - first.len() } else { 0 }).await?;
    if sender.guarantees.shutdown == OnShutdown::FinishReceived {
        assert_eq!(first.len(), COUNT, "this many ran before the shutdown returned");
    }
    Ok(())
}

pub(super) async fn an_idle_consumer_stays_connected(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let outages = Log::<Disconnected>::of_events(&peer.events);
    let heard = peer.record("rare");
    let _running = peer.start().await?;
    sleep(IDLE).await;
    peer.send("rare", 0).await?;
    peer.exactly(&heard, 1).await?;
    assert!(outages.len() == 0, "{:?}", outages.all());
    Ok(())
}
