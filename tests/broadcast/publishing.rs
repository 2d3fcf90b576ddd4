//! Gathering, deadlines and resending.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use tidewire::{
    Error,
    ErrorKind::{self, OutcomeUnknown, Rejected, TooLarge, Unavailable},
    events::{Disconnected, Reconnected},
};
use tidewire_core::driver::{Connection, Link};
use tokio::time::{Instant, sleep};

use crate::{
    rig::{NUMBER, Outcome, Rig},
    scripted::{Answer, ROUND_TRIP, Scripted, connect_slowly},
};

fn rig(resends: bool, answers: impl IntoIterator<Item = Answer>) -> (Rig, Scripted) {
    let mut broker = Scripted::default();
    broker.resends = resends;
    broker.answer(answers);
    (Rig::on(Arc::new(broker.clone()), |consumer| consumer), broker)
}

fn kind(result: Result<(), Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[tokio::test(start_paused = true)]
async fn a_lone_publish_waits_for_its_round_trip_and_nothing_else() -> Outcome {
    let ((rig, _), started) = (rig(false, []), Instant::now());
    rig.publisher.publish(&NUMBER, &1).await?;
    assert_eq!(started.elapsed(), ROUND_TRIP);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn concurrent_publishes_share_a_batch_and_each_gets_its_own_result() {
    let (rig, broker) = rig(false, [Answer::RefuseEntry(1, Rejected)]);
    let results = join_all([1, 2, 3].map(|number| rig.publisher.publish(&NUMBER, &number))).await;
    assert_eq!(Vec::from_iter(results.into_iter().map(kind)), [None, Some(Rejected), None]);
    assert_eq!(broker.batches.take(), [["1", "2", "3"]]);
}

#[tokio::test(start_paused = true)]
async fn a_publish_cancelled_before_it_is_sent_is_withdrawn() {
    let (rig, broker) = rig(false, [Answer::RefuseEntry(0, Rejected)]);
    assert!(rig.publisher.publish(&NUMBER, &1).now_or_never().is_none());
    assert_eq!(kind(rig.publisher.publish(&NUMBER, &2).await), Some(Rejected));
    assert_eq!(broker.batches.take(), [["2"]]);
}

#[tokio::test(start_paused = true)]
async fn a_publish_rides_out_an_outage_which_is_reported_once() -> Outcome {
    let (rig, broker) = rig(false, [Answer::Refuse(Unavailable); 3]);
    let (down, up) = (rig.record::<Disconnected>(), rig.record::<Reconnected>());
    rig.publisher.publish(&NUMBER, &1).await?;
    assert_eq!((broker.batches.take().len(), down.take().len(), up.take().len()), (4, 1, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn every_publish_returns_by_its_own_deadline() {
    for (answer, expected) in
        [(Answer::Refuse(Unavailable), Unavailable), (Answer::Hang, OutcomeUnknown)]
    {
        let (rig, _) = rig(false, [answer; 1000]);
        let publish_at = async |second| {
            sleep(Duration::from_secs(second)).await;
            let started = Instant::now();
            assert_eq!(kind(rig.publisher.publish(&NUMBER, &1).await), Some(expected));
            assert!(
                (7..=10).contains(&started.elapsed().as_secs())
                    && started.elapsed() <= Duration::from_secs(10)
            );
        };
        join_all([0, 3, 9].map(publish_at)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_unconfirmed_publish_is_resent_only_where_the_driver_declares_it() {
    for (resends, expected, sent) in [(false, Some(OutcomeUnknown), 1), (true, None, 2)] {
        let (rig, broker) = rig(resends, [Answer::Refuse(OutcomeUnknown)]);
        assert_eq!(
            (kind(rig.publisher.publish(&NUMBER, &1).await), broker.batches.take().len()),
            (expected, sent)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_resend_does_not_claim_that_nothing_arrived() {
    let (rig, _) = rig(true, [Answer::Refuse(OutcomeUnknown), Answer::Refuse(Rejected)]);
    assert_eq!(kind(rig.publisher.publish(&NUMBER, &1).await), Some(OutcomeUnknown));
}

#[tokio::test(start_paused = true)]
async fn publish_all_says_which_failed_and_sends_the_others() {
    let (rig, broker) = rig(false, [Answer::RefuseEntry(1, Rejected)]);
    let failed =
        rig.publisher.publish_all(&NUMBER, [1, u32::MAX, 3, 4]).await.expect_err("two failures");
    assert_eq!(
        Vec::from_iter(failed.into_iter().map(|(at, error)| (at, error.kind()))),
        [(1, TooLarge), (2, Rejected)]
    );
    assert_eq!(broker.batches.take(), [["1", "3", "4"]]);
}

#[tokio::test(start_paused = true)]
async fn publish_all_gives_up_on_the_rest_once_a_part_runs_out_of_time() {
    let ((rig, broker), started) = (rig(false, [Answer::Hang]), Instant::now());
    let failed = rig.publisher.publish_all(&NUMBER, 0..5000).await.expect_err("no answer");
    assert_eq!(
        (failed.failures().len(), started.elapsed().as_secs(), broker.batches.take().len()),
        (5000, 10, 1)
    );
    assert_eq!(
        [0, 4999].map(|position| failed.get(position).map(Error::kind)),
        [Some(OutcomeUnknown), Some(Unavailable)]
    );
}

#[tokio::test(start_paused = true)]
async fn the_futures_do_not_borrow_the_values() -> Outcome {
    let (rig, broker) = rig(false, []);
    let numbers = vec![1, 2];
    let (one, all) =
        (rig.publisher.publish(&NUMBER, &numbers[0]), rig.publisher.publish_all(&NUMBER, &numbers));
    drop(numbers);
    one.await?;
    all.await?;
    assert_eq!(broker.batches.take(), [vec!["1"], vec!["1", "2"]]);
    Ok(())
}

/// Makes a call every 50 ms for a minute, and returns when the last one that failed was made.
async fn last_failure_under_steady_load(succeeds: impl AsyncFn() -> bool) -> Option<Duration> {
    let call = async |at: Duration| {
        sleep(at).await;
        (!succeeds().await).then_some(at)
    };
    let calls = (0..1200).map(|number| call(Duration::from_millis(50) * number));
    join_all(calls).await.into_iter().flatten().max()
}

#[tokio::test(start_paused = true)]
async fn steady_publishing_resumes_after_a_long_outage_although_connecting_is_slow() {
    let end = Instant::now() + Duration::from_secs(25);
    let (rig, _) = rig(false, [Answer::ConnectSlowly { from: end }]);
    let publish = async || rig.publisher.publish(&NUMBER, &1).await.is_ok();
    let last = last_failure_under_steady_load(publish).await;
    assert!(last.is_some_and(|last| last < Duration::from_secs(28)), "{last:?}");
}

#[tokio::test(start_paused = true)]
async fn steady_callers_of_one_link_connect_after_a_long_outage_although_that_is_slow() {
    struct Open;
    impl Connection for Open {
        fn is_open(&self) -> bool {
            true
        }
    }
    let (link, end) = (Link::default(), Instant::now() + Duration::from_secs(25));
    let connect = async || {
        connect_slowly(end).await;
        Ok(Open)
    };
    let get = async || link.get(Instant::now() + Duration::from_secs(3), connect).await.is_ok();
    let last = last_failure_under_steady_load(get).await;
    assert!(last.is_some_and(|last| last < Duration::from_secs(28)), "{last:?}");
}
