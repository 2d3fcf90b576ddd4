//! Stopping a worker costs no job anything.

use std::time::Duration;

use tidewire::queue::Job;
use tidewire_core::{ErrorKind, driver::QueueDriver};

use super::{Stage, peer::WORK};
use crate::suite::{Gate, Outcome, Setup, assert_complete, begin_shutdown, eventually, within};

pub(super) async fn shutdown_finishes_and_settles_a_running_job(stage: Stage) -> Outcome {
    const FOLLOW_UP: Job<usize> = Job::new("follow-up");
    let stage = stage.with_short_leases();
    let (old, gate) = (stage.peer().await?, Gate::default());
    let (held, dispatcher) = (gate.clone(), old.dispatcher.clone());
    let runs = old.handle(&WORK, |_| async move {
        held.pass().await;
        dispatcher.dispatch(&FOLLOW_UP, &0).await?;
        Ok(())
    });
    let running = old.start().await?;
    old.dispatch(0..1).await?;
    runs.reach(1).await?;

    // The lease must be kept up during the shutdown too.
    let new = stage.peer().await?;
    let (again, follow_ups) = (new.record(&WORK), new.record(&FOLLOW_UP));
    let shutdown = begin_shutdown(running);
    let _running = new.start().await?;
    stage.outlast_lease().await;
    gate.open();
    assert_eq!((shutdown.await?.abandoned, old.driver.settled.len()), (0, 1));
    new.each_once(&follow_ups, 1).await?;
    assert_eq!(again.len(), 0, "the job ran again");
    Ok(())
}

pub(super) async fn shutdown_returns_unstarted_jobs_at_once(stage: Stage) -> Outcome {
    const COUNT: usize = 20;
    let (old, new, gate) =
        (stage.peer_with(Setup::hoarding()).await?, stage.peer().await?, Gate::default());
    let (held, rest) = (old.hold(&WORK, &gate), new.record(&WORK));
    old.dispatch(0..COUNT).await?;
    let running = old.start().await?;
    held.reach(1).await?;
    eventually("a job to wait", || running.health().in_flight > 1).await?;

    let shutdown = begin_shutdown(running);
    let _running = new.start().await?;
    // The old worker's job is still running, and its leases have minutes to go.
    new.exactly(&rest, COUNT - 1).await?;
    gate.open();
    shutdown.await?;
    assert_complete(&[held.numbers(), rest.numbers()].concat(), COUNT, false);
    Ok(())
}

pub(super) async fn deployments_do_not_use_up_attempts(stage: Stage) -> Outcome {
    const DEPLOYMENTS: usize = 9;
    const ONCE: Job<usize> = WORK.attempts(1);
    let last = stage.peer().await?;
    last.dispatch(0..DEPLOYMENTS + 2).await?;

    let mut runs = Vec::new();
    for _ in 0..DEPLOYMENTS {
        let (peer, gate) = (stage.peer_with(Setup::hoarding()).await?, Gate::default());
        let held = peer.hold(&ONCE, &gate);
        let running = peer.start().await?;
        held.reach(1).await?;
        let shutdown = begin_shutdown(running);
        gate.open();
        shutdown.await?;
        runs.extend(held.all());
    }
    let rest = last.record(&ONCE);
    let _running = last.start().await?;
    runs.extend(last.exactly(&rest, DEPLOYMENTS + 2 - runs.len()).await?);
    assert_complete(&Vec::from_iter(runs.iter().map(|run| run.number)), DEPLOYMENTS + 2, false);
    assert!(runs.iter().all(|run| run.attempt == 1), "an attempt was used up");
    last.dead(0).await.map(drop)
}

pub(super) async fn a_job_that_outlasts_the_grace_keeps_its_attempt(stage: Stage) -> Outcome {
    const ONCE: Job<usize> = WORK.attempts(1);
    // The end of the grace may cut a poll short, which then hides a job for one lease.
    let stage = stage.with_short_leases();
    let old = stage.peer().await?;
    let stuck = old.hold(&ONCE, &Gate::default());
    let running = old.start().await?;
    old.dispatch(0..1).await?;
    stuck.reach(1).await?;
    let report = within("the shutdown", running.shutdown(Duration::from_millis(100))).await??;
    assert_eq!(report.abandoned, 1);

    let new = stage.peer().await?;
    let runs = new.record(&ONCE);
    let _running = new.start().await?;
    Ok(new.each_once(&runs, 1).await?)
}

/// A poll that is merely dropped goes on at the broker, and takes the next job for a whole lease.
pub(super) async fn a_stopped_worker_takes_nothing_from_its_successor(stage: Stage) -> Outcome {
    let (old, new) = (stage.peer().await?, stage.peer().await?);
    let (before, after) = (old.record(&WORK), new.record(&WORK));
    let running = old.start().await?;
    old.fence().await?;

    let shutdown = begin_shutdown(running);
    new.dispatch(0..1).await?;
    shutdown.await?;
    new.dispatch(1..2).await?;
    let _running = new.start().await?;
    new.each_once(&after, 2).await?;
    assert_eq!(before.len(), 0, "the stopped worker went on");
    Ok(())
}

pub(super) async fn closing_the_driver_ends_its_workers(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let running = peer.start().await?;
    peer.fence().await?;
    within("the close", peer.driver.close()).await??;
    let ended = within("the worker to end", running.stopped()).await?;
    assert_eq!(ended.map(drop).map_err(|error| error.kind()), Err(ErrorKind::Closed));
    Ok(())
}

pub(super) async fn a_closed_driver_refuses_every_call_but_close(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    peer.dispatch(0..1).await?;
    peer.driver.close().await?;

    let calls = [
        ("dispatch", peer.dispatch(0..1).await.map(drop)),
        ("list", peer.dead_letters().list(1).await.map(drop)),
        ("requeue", peer.dead_letters().requeue_all().await.map(drop)),
        ("ping", peer.driver.ping().await),
        ("start", peer.start().await.map(drop)),
    ];
    for (call, result) in calls {
        assert_eq!(result.map_err(|error| error.kind()), Err(ErrorKind::Closed), "{call}");
    }
    Ok(peer.driver.close().await?)
}
