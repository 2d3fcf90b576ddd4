//! A job that cannot succeed is kept with its reason, until it is requeued or discarded.

use std::collections::BTreeSet;

use tidewire::{
    Failure, Running,
    queue::{DeadLetters, Fate, Job, JobDied, JobId},
};

use super::{
    Stage,
    peer::{Peer, Runs, WORK},
};
use crate::suite::{AWKWARD_TEXT, Gate, Log, Outcome, Setup, assert_complete};

/// A running worker whose jobs have all died, and will succeed once it is mended.
struct Graveyard {
    peer: Peer,
    runs: Runs,
    ids: Vec<JobId>,
    mended: Gate,
    _running: Running,
}

impl Graveyard {
    async fn of(stage: &Stage, count: usize) -> Outcome<Self> {
        let (peer, mended) = (stage.peer_with(Setup::concurrency(8)).await?, Gate::default());
        let runs = peer.reject_until(&WORK, &mended);
        let _running = peer.start().await?;
        let ids = peer.dispatch(0..count).await?;
        peer.driver.settled.reach(count).await?;
        Ok(Self { peer, runs, ids, mended, _running })
    }

    /// Asserts that the dead letters are the jobs with these numbers.
    async fn holds(&self, numbers: impl IntoIterator<Item = usize>) -> Outcome {
        let due: BTreeSet<_> = numbers.into_iter().map(|number| &self.ids[number]).collect();
        let listed = self.peer.dead(due.len()).await?;
        assert_eq!(listed.iter().map(|letter| &letter.id).collect::<BTreeSet<_>>(), due);
        Ok(())
    }
}

/// More than one page of a listing, on most brokers.
fn many(stage: &Stage) -> usize {
    (stage.messages() / 4).max(25)
}

pub(super) async fn a_permanent_failure_dies_at_once_with_its_reason(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let died = Log::<JobDied>::of_events(&peer.events);
    let runs = peer.handle(&WORK, |_| async {
        Err(Failure::permanent(format!("no such customer: {}", AWKWARD_TEXT.concat().repeat(50))))
    });
    let _running = peer.start().await?;
    let ids = peer.dispatch(0..1).await?;

    let letter = &peer.dead(1).await?[0];
    assert_eq!((&letter.id, letter.fate, letter.attempts), (&ids[0], Fate::Permanent, 1));
    assert!(letter.error.contains("no such customer"), "the reason is lost: {letter:?}");
    died.reach(1).await?;
    Ok(peer.each_once(&runs, 1).await?)
}

pub(super) async fn a_job_dies_after_its_last_attempt(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let runs = peer.succeed_at(&WORK.attempts(3), 4);
    let _running = peer.start().await?;
    peer.dispatch(0..1).await?;

    let letter = &peer.dead(1).await?[0];
    assert_eq!((letter.fate, letter.attempts), (Fate::Exhausted, 3));
    assert!(letter.error.contains("not yet"), "the reason is lost: {letter:?}");
    peer.exactly(&runs, 3).await?;
    Ok(())
}

pub(super) async fn an_undecodable_job_dies_without_running(stage: Stage) -> Outcome {
    const MISTYPED: Job<String> = Job::new("work");
    let peer = stage.peer().await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    let id = peer.dispatcher.dispatch(&MISTYPED, &"not a number".into()).await?;
    peer.dispatch(0..1).await?;

    let letter = &peer.dead(1).await?[0];
    assert_eq!((&letter.id, letter.fate), (&id, Fate::Undecodable));
    Ok(peer.each_once(&runs, 1).await?)
}

pub(super) async fn an_unused_queue_has_no_dead_letters(stage: Stage) -> Outcome {
    let dead_letters = stage.peer().await?.dead_letters();
    assert_eq!(dead_letters.list(10).await?.len(), 0);
    assert_eq!(dead_letters.requeue_all().await?, 0);
    assert_eq!(dead_letters.discard([&"no-such-id".parse()?]).await?, 0);
    Ok(())
}

pub(super) async fn listing_keeps_to_its_limit_and_removes_nothing(stage: Stage) -> Outcome {
    let count = many(&stage);
    let graveyard = Graveyard::of(&stage, count).await?;
    let elsewhere = stage.peer().await?.dead_letters();
    for limit in [0, 1, 12] {
        assert_eq!(elsewhere.list(limit).await?.len(), limit, "the length of a limited listing");
    }
    graveyard.holds(0..count).await?;
    assert_eq!(elsewhere.list(usize::MAX).await?.len(), count, "the length of a second listing");
    Ok(())
}

pub(super) async fn requeueing_by_id_takes_only_those_jobs(stage: Stage) -> Outcome {
    let count = many(&stage);
    let graveyard = Graveyard::of(&stage, count).await?;
    let Graveyard { peer, runs, ids, mended, .. } = &graveyard;
    mended.open();
    let chosen = [&ids[0], &ids[count - 1], &"no-such-id".parse()?];
    assert_eq!(peer.dead_letters().requeue(chosen).await?, 2, "the number requeued");

    let again = &peer.exactly(runs, count + 2).await?[count..];
    assert_eq!(BTreeSet::from_iter(again.iter().map(|run| run.number)), [0, count - 1].into());
    assert!(again.iter().all(|run| run.id == ids[run.number]), "an id changed");
    graveyard.holds(1..count - 1).await
}

pub(super) async fn requeueing_all_runs_each_job_once_more(stage: Stage) -> Outcome {
    let count = many(&stage);
    let graveyard = Graveyard::of(&stage, count).await?;
    let Graveyard { peer, runs, mended, .. } = &graveyard;
    mended.open();
    assert_eq!(peer.dead_letters().requeue_all().await?, count, "the number requeued");
    peer.exactly(runs, count * 2).await?;
    assert_complete(&runs.numbers()[count..], count, false);
    graveyard.holds([]).await
}

pub(super) async fn requeueing_all_ends_while_the_jobs_keep_dying(stage: Stage) -> Outcome {
    let count = many(&stage);
    let graveyard = Graveyard::of(&stage, count).await?;
    let peer = &graveyard.peer;
    assert_eq!(peer.dead_letters().requeue_all().await?, count, "the number requeued");
    peer.driver.settled.reach(count * 2).await?;
    graveyard.holds(0..count).await
}

pub(super) async fn a_requeued_job_has_all_its_attempts_again(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let runs = peer.succeed_at(&WORK.attempts(2), 3);
    let _running = peer.start().await?;
    peer.dispatch(0..1).await?;
    peer.driver.settled.reach(2).await?;
    assert_eq!(peer.dead_letters().requeue_all().await?, 1, "the number requeued");
    peer.exactly(&runs, 4).await?;
    assert_eq!(runs.attempts(), [1, 2, 1, 2]);
    Ok(())
}

pub(super) async fn a_discarded_job_is_gone_and_never_runs(stage: Stage) -> Outcome {
    let graveyard = Graveyard::of(&stage, 4).await?;
    let Graveyard { peer, runs, ids, .. } = &graveyard;
    for due in [2, 0] {
        assert_eq!(peer.dead_letters().discard(&ids[1..3]).await?, due, "the number discarded");
    }
    graveyard.holds([0, 3]).await?;
    assert_eq!(peer.dead_letters().discard_all().await?, 2, "the number discarded");
    graveyard.holds([]).await?;
    Ok(peer.each_once(runs, 4).await?)
}

pub(super) async fn dead_letters_belong_to_their_queue(stage: Stage) -> Outcome {
    let graveyard = Graveyard::of(&stage, 1).await?;
    let other = DeadLetters::new(graveyard.peer.driver.clone(), "other")?;
    assert_eq!(other.list(10).await?.len(), 0, "another queue's dead letters are listed");
    assert_eq!(other.discard(&graveyard.ids).await?, 0, "the number discarded");
    graveyard.holds([0]).await
}
