//! A topic that fans out to a queue per service.

use tidewire::Failure;

use super::{Stage, delivery::shared_between, failures::fail_once, peer::keyed};
use crate::suite::{Outcome, Setup};

fn other_service() -> Setup {
    Setup { service: 1, ..Setup::default() }
}

pub(super) async fn each_service_gets_one_copy_for_all_its_consumers(stage: Stage) -> Outcome {
    let (first, second) = (stage.peer().await?, stage.peer().await?);
    let other = stage.peer_with(other_service()).await?;
    let [one, two, alone] = [&first, &second, &other].map(|peer| peer.record("shared"));
    let _running = (first.start().await?, second.start().await?, other.start().await?);
    let count = stage.messages() / 4;
    first.send_all((0..count).map(|number| keyed("shared", number, number))).await?;
    other.complete(&alone, count).await?;
    Ok(shared_between(&[&one, &two], count).await?)
}

pub(super) async fn a_failure_in_one_service_repeats_nothing_in_another(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let (failing, other) = (stage.peer().await?, stage.peer_with(other_service()).await?);
    let (retried, once) =
        (fail_once(&failing, "work", || Failure::retryable("not now")), other.record("work"));
    let _running = (failing.start().await?, other.start().await?);
    failing.send("work", 0).await?;
    retried.reach(2).await?;
    other.exactly(&once, 1).await?;
    Ok(())
}
