//! Links that are cut, refused or silent may repeat a job, and never lose one.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    time::Duration,
};

use futures_util::future::try_join_all;
use tidewire::{
    Failure,
    events::{Disconnected, Reconnected},
};
use tidewire_core::{ErrorKind, driver::QueueDriver};
use tokio::time::sleep;

use super::{
    Stage,
    peer::{Peer, Run, WORK},
};
use crate::suite::{Log, Outcome, Setup, within};

/// Dispatches the job `number` until it is accepted.
async fn insist(sender: &Peer, number: usize) -> Result<(), String> {
    within("a dispatch to succeed", async {
        while let Err(error) = sender.dispatcher.dispatch(&WORK, &number).await {
            assert!(error.is_retryable(), "an outage gave {error:?}");
        }
    })
    .await
}

pub(super) async fn a_worker_reports_an_outage_and_then_catches_up(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let proxy = stage.proxy().await?;
    let (sender, receiver) = (stage.peer().await?, stage.peer_with(Setup::through(&proxy)).await?);
    let down = Log::<Disconnected>::of_events(&receiver.events);
    let up = Log::<Reconnected>::of_events(&receiver.events);
    let runs = receiver.record(&WORK);
    let running = receiver.start().await?;

    proxy.refuse();
    down.reach(1).await?;
    assert!(!running.health().connected);
    sender.dispatch(0..5).await?;
    proxy.restore();
    up.reach(1).await?;
    Ok(runs.reach_distinct(5).await?)
}

/// The old connections stay open and silent for good, so only a timeout can reveal the loss.
pub(super) async fn both_directions_recover_from_a_silent_link(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let proxy = stage.proxy().await?;
    let sender = stage.peer_with(Setup::impatient(&proxy)).await?;
    let receiver = stage.peer_with(Setup::through(&proxy)).await?;
    let up = Log::<Reconnected>::of_events(&receiver.events);
    let runs = receiver.record(&WORK);
    let _running = receiver.start().await?;
    insist(&sender, 0).await?;
    receiver.driver.settled.reach(1).await?;

    proxy.black_hole();
    proxy.restore();
    insist(&sender, 1).await?;
    tokio::select! {
        biased;
        ran = runs.reach_distinct(2) => return Ok(ran?),
        reconnected = up.reach(1) => reconnected?,
    };
    // A broker without leases keeps what it sent down the silent link until it sees that end.
    proxy.cut();
    Ok(runs.reach_distinct(2).await?)
}

pub(super) async fn a_dispatch_succeeds_only_on_the_brokers_word(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    let sender = stage.peer_with(Setup::impatient(&proxy)).await?;
    insist(&sender, 0).await?;

    proxy.withhold_replies();
    let unanswered = within("the deadline", sender.dispatcher.dispatch(&WORK, &1)).await?;
    assert_eq!(unanswered.map(drop).map_err(|error| error.kind()), Err(ErrorKind::OutcomeUnknown));
    Ok(())
}

pub(super) async fn a_dispatch_that_is_refused_as_unsent_never_runs(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    let (sender, receiver) =
        (stage.peer_with(Setup::impatient(&proxy)).await?, stage.peer().await?);
    let runs = receiver.record(&WORK);
    let _running = receiver.start().await?;

    proxy.refuse();
    let pinged = within("the ping to fail", sender.driver.ping()).await?;
    assert!(pinged.is_err_and(|error| error.is_retryable()), "a ping needs the broker");
    let result = within("the deadline", sender.dispatcher.dispatch(&WORK, &1)).await?;
    let error = result.err().ok_or("no broker can have stored it")?;
    assert!(error.is_retryable(), "an outage gave {error:?}");

    proxy.restore();
    insist(&sender, 0).await?;
    runs.reach(1).await?;
    receiver.fence().await?;
    assert!(error.kind() == ErrorKind::OutcomeUnknown || !runs.numbers().contains(&1), "it ran");
    Ok(())
}

pub(super) async fn no_job_is_lost_to_cuts_under_load(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let (proxy, sender, count) = (stage.proxy().await?, stage.peer().await?, stage.messages() / 2);
    let receiver = stage.peer_with(Setup { concurrency: 8, ..Setup::through(&proxy) }).await?;
    let succeeded = Log::new("successes");
    let (writer, cutter, cuts) = (succeeded.clone(), proxy.clone(), Arc::new(AtomicU8::new(0)));
    receiver.handle(&WORK, move |run| async move {
        if run.number % 4 == 0 && run.attempt == 1 {
            return Err(Failure::retryable("not yet"));
        }
        writer.push(run.number);
        if run.number % (count / 3) == 1 && cuts.fetch_add(1, Ordering::Relaxed) < 3 {
            cutter.cut();
        }
        Ok(())
    });
    let _running = receiver.start().await?;
    sender.dispatch(0..count).await?;

    let all =
        |done: &[usize]| done.len() >= count && done.iter().collect::<HashSet<_>>().len() == count;
    succeeded.until("every job to succeed", all).await?;
    sender.dead(0).await.map(drop)
}

/// Runs one job whose first attempt ends in `failure`, and cuts its link `step` half round trips on.
async fn cut_while_settling(stage: Stage, failure: Failure, step: u32) -> Outcome {
    const EACH_WAY: Duration = Duration::from_millis(100);
    let (proxy, observer) = (stage.proxy().await?, stage.peer().await?);
    let peer = stage.peer_with(Setup::through(&proxy)).await?;
    let permanent = failure.is_permanent();
    let runs = peer
        .handle(&WORK, |run| async move { if run.attempt == 1 { Err(failure) } else { Ok(()) } });
    let _running = peer.start().await?;
    proxy.delay(EACH_WAY);
    observer.dispatch(0..1).await?;
    runs.reach(1).await?;
    sleep(EACH_WAY * step + EACH_WAY / 2).await;
    proxy.cut();
    proxy.restore();

    if permanent {
        let dead_letters = observer.dead_letters();
        let buried = async {
            while dead_letters.list(1).await?.is_empty() {
                sleep(EACH_WAY).await;
            }
            Outcome::Ok(())
        };
        within("the dead letter", buried).await?
    } else {
        runs.until("the retry", |runs: &[Run]| runs.iter().any(|run| run.attempt > 1)).await?;
        Ok(())
    }
}

async fn cut_at_each_step(stage: Stage, failure: Failure) -> Outcome {
    let stage = stage.with_short_leases();
    let steps = (0..4).map(|step| cut_while_settling(stage.elsewhere(), failure.clone(), step));
    try_join_all(steps).await.map(drop)
}

pub(super) async fn a_job_survives_a_cut_at_each_step_of_its_retry(stage: Stage) -> Outcome {
    cut_at_each_step(stage, Failure::retryable("not yet")).await
}

pub(super) async fn a_job_survives_a_cut_at_each_step_of_its_burial(stage: Stage) -> Outcome {
    cut_at_each_step(stage, Failure::permanent("never")).await
}
