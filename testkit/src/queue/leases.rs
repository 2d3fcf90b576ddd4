//! A job is held for exactly as long as a living worker has it.

use std::{future::pending, time::Duration};

use tidewire::{
    Failure,
    queue::{Fate, Job, JobDied},
};
use tokio::time::sleep;

use super::{Stage, peer::WORK};
use crate::suite::{Gate, Log, Outcome, Setup, assert_complete, eventually};

pub(super) async fn a_settled_job_is_neither_renewed_nor_delivered_again(stage: Stage) -> Outcome {
    const LATER: Duration = Duration::from_mins(10);
    let stage = stage.with_short_leases();
    let peer = stage.peer().await?;
    let job = WORK.backoff(LATER, LATER).timeout(Duration::from_millis(100));
    let runs = peer.handle(&job, |run| async move {
        match run.number {
            0 => Ok(()),
            1 => Err(Failure::retryable("not yet")),
            2 => Err(Failure::permanent("never")),
            3 => panic!("this handler panics on purpose"),
            _ => pending().await,
        }
    });
    let _running = peer.start().await?;
    peer.dispatch(0..5).await?;
    peer.driver.settled.reach(5).await?;

    // A renewal that was already under way may still land.
    sleep(stage.short_lease()).await;
    let renewals = peer.driver.renewed.len();
    sleep(stage.short_lease()).await;
    assert_eq!(peer.driver.renewed.len(), renewals, "a settled lease was renewed");
    Ok(peer.each_once(&runs, 5).await?)
}

pub(super) async fn leases_are_renewed_while_jobs_run_or_wait(stage: Stage) -> Outcome {
    const COUNT: usize = 10;
    let stage = stage.with_short_leases();
    let (slow, rival, gate) =
        (stage.peer_with(Setup::hoarding()).await?, stage.peer().await?, Gate::default());
    let (held, taken) = (slow.hold(&WORK, &gate), rival.record(&WORK));
    slow.dispatch(0..COUNT).await?;
    let first = slow.start().await?;
    held.reach(1).await?;
    let second = rival.start().await?;

    stage.outlast_lease().await;
    gate.open();
    let busy = || [&first, &second].iter().any(|running| running.health().in_flight > 0);
    eventually("every job", || held.len() + taken.len() >= COUNT && !busy()).await?;
    assert_complete(&[held.numbers(), taken.numbers()].concat(), COUNT, false);
    Ok(())
}

pub(super) async fn a_lease_starts_at_delivery_however_long_the_job_waited(
    stage: Stage,
) -> Outcome {
    let stage = stage.with_short_leases();
    let peer = stage.peer_with(Setup::concurrency(4)).await?;
    let runs = peer.hold(&WORK, &Gate::default());
    peer.dispatch(0..1).await?;
    stage.outlast_lease().await;

    let _running = peer.start().await?;
    runs.reach(1).await?;
    sleep(stage.short_lease() / 2).await;
    Ok(peer.each_once(&runs, 1).await?)
}

pub(super) async fn a_killed_workers_jobs_all_go_to_the_next(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let count = stage.messages() / 4;
    let doomed = stage.peer_with(Setup::concurrency(count)).await?;
    let held = doomed.hold(&WORK, &Gate::default());
    let _doomed = doomed.start().await?;
    doomed.dispatch(0..count).await?;
    held.reach_distinct(count).await?;
    doomed.driver.kill();

    let heir = stage.peer_with(Setup::concurrency(16)).await?;
    let runs = heir.record(&WORK.attempts(1));
    let _running = heir.start().await?;
    runs.reach_distinct(count).await?;
    heir.dead(0).await.map(drop)
}

pub(super) async fn a_job_that_keeps_killing_its_worker_dies_alone(stage: Stage) -> Outcome {
    const KILLER: Job<usize> = Job::new("killer");
    const BYSTANDERS: usize = 3;
    let stage = stage.with_shortest_leases();
    let sender = stage.peer().await?;
    sender.dispatch(0..1).await?;
    let killer = sender.dispatcher.dispatch(&KILLER, &0).await?;
    sender.dispatch(1..BYSTANDERS).await?;

    let finished = Log::new("finished jobs");
    for _ in 0..20 {
        let peer = stage.peer_with(Setup::concurrency(BYSTANDERS + 1)).await?;
        let died = Log::<JobDied>::of_events(&peer.events);
        let (driver, killed) = (peer.driver.clone(), Gate::default());
        let (killing, dead, writer) = (killed.clone(), killed.clone(), finished.clone());
        peer.handle(&KILLER, |_| async move {
            driver.kill();
            killing.open();
            pending().await
        });
        peer.handle(&WORK, |run| async move {
            // Slow enough to be caught up in the crash, if it runs beside the killer.
            sleep(Duration::from_millis(100)).await;
            if !dead.is_open() {
                writer.push(run.number);
            }
            Ok(())
        });
        // The killer may strike before the start has returned.
        let _running = tokio::select! {
            running = peer.start() => running?,
            () = killed.pass() => continue,
        };
        let all_finished = || (0..BYSTANDERS).all(|number| finished.all().contains(&number));
        let bystander_died = || died.all().iter().any(|job| job.id != killer);
        let ended = || killed.is_open() || bystander_died() || (died.len() > 0 && all_finished());
        eventually("a crash, or a dead letter and the end of the other jobs", ended).await?;
        assert!(!bystander_died(), "another job was taken along: {:?}", died.all());
        if !killed.is_open() {
            let letter = &sender.dead(1).await?[0];
            assert_eq!((&letter.id, letter.fate), (&killer, Fate::Crashed));
            return Ok(());
        }
    }
    panic!("the job has killed twenty workers, and is still not a dead letter");
}
