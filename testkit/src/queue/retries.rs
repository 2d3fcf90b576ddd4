//! A job that fails comes again after its back-off, with its attempts counted.

use std::{future::pending, time::Duration};

use tidewire::{
    Failure,
    queue::{Job, JobRetried},
};

use super::{
    Stage,
    delays::{CLOCK_SKEW, long_delay},
    peer::{SOON, WORK},
};
use crate::suite::{Log, Outcome, Setup, begin_shutdown};

pub(super) async fn a_failed_job_is_retried_under_its_id_until_it_succeeds(
    stage: Stage,
) -> Outcome {
    let peer = stage.peer().await?;
    let retried = Log::<JobRetried>::of_events(&peer.events);
    let runs = peer.succeed_at(&WORK, 3);
    let _running = peer.start().await?;
    let ids = peer.dispatch(0..1).await?;

    assert!(peer.exactly(&runs, 3).await?.iter().all(|run| run.id == ids[0]), "the id changed");
    assert_eq!((runs.attempts(), retried.len()), (vec![1, 2, 3], 2));
    peer.dead(0).await.map(drop)
}

pub(super) async fn a_retry_waits_for_its_backoff(stage: Stage) -> Outcome {
    const WAIT: Duration = Duration::from_millis(1400);
    let peer = stage.peer().await?;
    let retried = Log::<JobRetried>::of_events(&peer.events);
    let runs = peer.succeed_at(&WORK.backoff(WAIT, WAIT), 2);
    let _running = peer.start().await?;
    peer.dispatch(0..1).await?;

    let runs = peer.exactly(&runs, 2).await?;
    let (waited, backoff) = (runs[1].began - runs[0].began, retried.reach(1).await?[0].delay);
    assert!(waited + CLOCK_SKEW >= backoff, "a back-off of {backoff:?} ended after {waited:?}");
    Ok(())
}

pub(super) async fn a_panic_and_a_timeout_are_retried(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let runs = peer.handle(&WORK.timeout(Duration::from_millis(100)), |run| async move {
        match run.attempt {
            1 => panic!("this handler panics on purpose"),
            2 => pending().await,
            _ => Ok(()),
        }
    });
    let _running = peer.start().await?;
    peer.dispatch(0..1).await?;
    peer.exactly(&runs, 3).await?;
    assert_eq!(runs.attempts(), [1, 2, 3]);
    Ok(())
}

pub(super) async fn an_unknown_job_waits_for_a_worker_that_knows_it(stage: Stage) -> Outcome {
    let old = stage.peer().await?;
    let retried = Log::<JobRetried>::of_events(&old.events);
    let running = old.start().await?;
    old.dispatch(0..1).await?;
    retried.reach(1).await?;
    let _stopping = begin_shutdown(running);

    let new = stage.peer().await?;
    let runs = new.record(&WORK);
    let _running = new.start().await?;
    runs.reach(1).await?;
    new.dead(0).await.map(drop)
}

pub(super) async fn a_retry_outlives_the_worker_that_asked_for_it(stage: Stage) -> Outcome {
    const WAIT: Duration = Duration::from_secs(1);
    let stage = stage.with_short_leases();
    let doomed = stage.peer().await?;
    doomed.handle(&WORK.backoff(WAIT, WAIT), |run| async move {
        if run.attempt > 1 {
            pending::<()>().await;
        }
        Err(Failure::retryable("not here"))
    });
    let _doomed = doomed.start().await?;
    doomed.dispatch(0..1).await?;
    doomed.driver.settled.reach(1).await?;
    doomed.driver.kill();

    let heir = stage.peer().await?;
    let runs = heir.record(&WORK);
    let _running = heir.start().await?;
    heir.exactly(&runs, 1).await?;
    assert_eq!(runs.attempts(), [2]);
    Ok(())
}

pub(super) async fn jobs_waiting_on_a_retry_do_not_delay_a_fresh_one(stage: Stage) -> Outcome {
    const FRESH: Job<usize> = Job::new("fresh").backoff(SOON, SOON);
    let peer = stage.peer_with(Setup::concurrency(16)).await?;
    let (wait, count) = (long_delay(peer.guarantees.max_delay), stage.messages());
    let waiting = peer.succeed_at(&WORK.backoff(wait, wait), 2);
    // Its own retry must overtake theirs too.
    let fresh = peer.succeed_at(&FRESH, 2);
    let _running = peer.start().await?;
    peer.dispatch(0..count).await?;
    peer.driver.settled.reach(count).await?;

    peer.dispatcher.dispatch(&FRESH, &0).await?;
    peer.exactly(&fresh, 2).await?;
    assert_eq!(waiting.len(), count, "a retry came early");
    Ok(())
}
