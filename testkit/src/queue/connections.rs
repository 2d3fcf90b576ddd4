//! Jobs live in the broker, and in no client.

use std::time::Duration;

use tidewire::events::Disconnected;
use tidewire_core::ErrorKind;
use tokio::time::sleep;

use super::{Stage, peer::WORK};
use crate::suite::{Gate, IDLE, Log, Outcome, Setup, within};

pub(super) async fn connecting_to_a_broker_that_is_down_fails(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    proxy.refuse();
    let connected = within("the refusal", stage.peer_with(Setup::through(&proxy))).await?;
    assert_eq!(connected.map(drop).map_err(|error| error.kind()), Err(ErrorKind::Unavailable));
    Ok(())
}

pub(super) async fn namespaces_on_one_broker_never_meet(stage: Stage) -> Outcome {
    let (ours, theirs) = (stage.peer().await?, stage.elsewhere().peer().await?);
    theirs.dispatch(0..1).await?;
    let here = ours.record(&WORK);
    let _ours = ours.start().await?;
    ours.exactly(&here, 0).await?;

    theirs.reject_until(&WORK, &Gate::default());
    let _theirs = theirs.start().await?;
    theirs.dead(1).await?;
    ours.dead(0).await.map(drop)
}

pub(super) async fn accepted_jobs_survive_the_dispatchers_exit(stage: Stage) -> Outcome {
    let count = stage.messages() / 2;
    stage
        .in_own_runtime(move |stage| async move {
            let sender = stage.peer().await?;
            sender.dispatch(1..count).await?;
            sender.dispatcher.dispatch_after(&WORK, &0, Duration::from_secs(1)).await?;
            Ok(())
        })
        .await?;

    let peer = stage.peer_with(Setup::concurrency(16)).await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    Ok(peer.each_once(&runs, count).await?)
}

pub(super) async fn an_idle_worker_stays_connected(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let outages = Log::<Disconnected>::of_events(&peer.events);
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    sleep(IDLE).await;
    peer.dispatch(0..1).await?;
    peer.each_once(&runs, 1).await?;
    assert!(outages.len() == 0, "{:?}", outages.all());
    Ok(())
}
