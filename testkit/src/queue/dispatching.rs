//! An accepted job reaches one worker of its queue, unchanged.

use std::{collections::HashSet, sync::Arc};

use futures_util::future::try_join_all;
use tidewire::queue::Job;
use tidewire_core::ErrorKind;
use tokio::sync::Barrier;

use super::{
    Stage,
    peer::{Peer, WORK},
    stored,
};
use crate::suite::{
    AWKWARD_TEXT, Gate, Log, Outcome, Setup, abandon_after, assert_complete, eventually,
};

const TEXT: Job<String> = Job::new("text");

pub(super) async fn a_job_reaches_a_worker_with_its_id_and_attempt(stage: Stage) -> Outcome {
    let (sender, receiver) = (stage.peer().await?, stage.peer().await?);
    let runs = receiver.record(&WORK);
    let _running = receiver.start().await?;
    let id = sender.dispatcher.dispatch(&WORK, &7).await?;
    let run = &receiver.exactly(&runs, 1).await?[0];
    assert_eq!((run.number, &run.id, run.attempt), (7, &id, 1));
    Ok(())
}

pub(super) async fn jobs_wait_for_the_first_worker(stage: Stage) -> Outcome {
    let count = stage.messages();
    let ids = stage.peer().await?.dispatch(0..count).await?;

    let peer = stage.peer_with(Setup::concurrency(16)).await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    peer.each_once(&runs, count).await?;
    assert!(runs.all().iter().all(|run| run.id == ids[run.number]), "a job has another's id");
    Ok(())
}

pub(super) async fn equal_jobs_are_never_merged(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    peer.dispatcher.dispatch_all(&WORK, [0, 0]).await?;
    peer.dispatcher.dispatch(&WORK, &0).await?;
    let ids: HashSet<_> = peer.exactly(&runs, 3).await?.into_iter().map(|run| run.id).collect();
    assert_eq!(ids.len(), 3, "each job has an id of its own");
    Ok(())
}

pub(super) async fn awkward_and_large_payloads_round_trip(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let texts = Log::new("texts");
    let writer = texts.clone();
    peer.worker.handle(&TEXT, |text| async move {
        writer.push(text);
        Ok(())
    })?;
    let _running = peer.start().await?;

    let large = (peer.guarantees.max_message_size / 2).min(200_000);
    let mut sent = Vec::from(AWKWARD_TEXT.map(String::from));
    sent.extend(["a", "b", "c", "d", "e", "f"].map(|letter| letter.repeat(large)));
    peer.dispatcher.dispatch_all(&TEXT, &sent).await?;
    let mut arrived = texts.reach(sent.len()).await?;
    arrived.sort();
    sent.sort();
    assert!(arrived == sent, "a payload was altered");
    Ok(())
}

pub(super) async fn an_oversized_job_is_refused_and_the_next_is_not(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    let refused = peer.dispatcher.dispatch(&TEXT, &"x".repeat(peer.guarantees.max_message_size));
    assert_eq!(refused.await.map(drop).map_err(|error| error.kind()), Err(ErrorKind::TooLarge));
    peer.dispatch(0..1).await?;
    Ok(peer.each_once(&runs, 1).await?)
}

pub(super) async fn workers_of_one_queue_compete(stage: Stage) -> Outcome {
    let (gate, count) = (Gate::default(), stage.messages());
    let mut workers = Vec::new();
    for _ in 0..3 {
        let peer = stage.peer().await?;
        let runs = peer.hold(&WORK, &gate);
        let running = peer.start().await?;
        workers.push((peer, runs, running));
    }
    workers[0].0.dispatch(0..count).await?;
    // None gets anywhere until all have a job, so no worker may have fetched the whole queue.
    try_join_all(workers.iter().map(|(_, runs, _)| runs.reach(1))).await?;
    gate.open();

    let all = || workers.iter().flat_map(|(_, runs, _)| runs.numbers()).collect::<Vec<_>>();
    eventually("every job", || HashSet::<_>::from_iter(all()).len() >= count).await?;
    assert_complete(&all(), count, false);
    Ok(())
}

pub(super) async fn a_stuck_worker_leaves_most_of_a_backlog_to_others(stage: Stage) -> Outcome {
    let (stuck, helper, count) = (stage.peer().await?, stage.peer().await?, stage.messages());
    let (held, helped) = (stuck.hold(&WORK, &Gate::default()), helper.record(&WORK));
    stuck.dispatch(0..count).await?;
    let _stuck = stuck.start().await?;
    held.reach(1).await?;
    let _helper = helper.start().await?;
    Ok(helped.reach_distinct(count / 2).await?)
}

pub(super) async fn as_many_jobs_run_at_once_as_the_concurrency(stage: Stage) -> Outcome {
    const WIDTH: usize = 12;
    let peer = stage.peer_with(Setup::concurrency(WIDTH)).await?;
    let together = Arc::new(Barrier::new(WIDTH));
    let runs = peer.handle(&WORK, |_| async move {
        together.wait().await;
        Ok(())
    });
    let _running = peer.start().await?;
    peer.dispatch(0..WIDTH).await?;
    Ok(peer.each_once(&runs, WIDTH).await?)
}

pub(super) async fn queues_with_similar_names_stay_apart(stage: Stage) -> Outcome {
    const JOBS: [Job<usize>; 5] = [
        Job::new("work").queue("mail"),
        Job::new("work").queue("Mail"),
        Job::new("work").queue("mail-out"),
        Job::new("work").queue("mail_out"),
        Job::new("work").queue("mail-queue-with-the-longest-name-that-is-allowed"),
    ];
    let sender = stage.peer().await?;
    // Sent together, so that one batch holds jobs for several queues.
    let sending = JOBS.iter().enumerate().map(|(at, job)| sender.dispatcher.dispatch(job, &at));
    try_join_all(sending).await?;

    let mut workers = Vec::new();
    for (at, job) in JOBS.iter().enumerate() {
        let peer = Peer::on(sender.driver.clone(), &Setup::default());
        let runs = peer.record(job);
        workers.push(peer.worker.start().await?);
        sender.dispatcher.dispatch(job, &at).await?;
        runs.reach(2).await?;
        assert_eq!(runs.numbers(), [at, at], "a job of another queue ran");
    }
    Ok(())
}

pub(super) async fn cancelled_dispatches_leave_the_driver_usable(stage: Stage) -> Outcome {
    const CANCELLED: Job<usize> = Job::new("cancelled");
    let peer = stage.peer_with(Setup::concurrency(8)).await?;
    for round in 0..stage.messages() / 4 {
        abandon_after(1 + round % 4, peer.store(stored::body("cancelled", "0")?)).await;
        abandon_after(1, peer.dispatcher.dispatch(&CANCELLED, &round)).await;
    }
    let (runs, _) = (peer.record(&WORK), peer.record(&CANCELLED));
    let _running = peer.start().await?;
    peer.dispatch(0..10).await?;
    Ok(peer.each_once(&runs, 10).await?)
}
