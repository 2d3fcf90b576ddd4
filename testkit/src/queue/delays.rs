//! A delayed job waits in the broker, for at least its delay, and in nobody's way.

use std::time::Duration;

use tidewire_core::ErrorKind;
use tokio::time::Instant;

use super::{Stage, peer::WORK};
use crate::suite::Outcome;

/// What the clocks of a client and a broker may differ by, over a few seconds.
pub(super) const CLOCK_SKEW: Duration = Duration::from_millis(20);

/// Longer than any case runs, if the driver allows that.
pub(super) fn long_delay(max_delay: Duration) -> Duration {
    max_delay.min(Duration::from_mins(10))
}

pub(super) async fn a_delayed_job_runs_once_and_never_early(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let peer = stage.peer().await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    peer.fence().await?;

    // No whole seconds, since rounding down would be early. The last is longer than a lease.
    let delays = [0, 1, 400, 1400].map(Duration::from_millis);
    let delays = [&delays[..], &[stage.short_lease() + Duration::from_millis(400)]].concat();
    let mut due = Vec::new();
    for (number, &delay) in delays.iter().enumerate() {
        due.push(Instant::now() + delay);
        peer.dispatcher.dispatch_after(&WORK, &number, delay).await?;
    }
    peer.each_once(&runs, delays.len()).await?;
    for run in runs.all() {
        let early = due[run.number].saturating_duration_since(run.began);
        assert!(early <= CLOCK_SKEW, "a delay of {:?} ended {early:?} early", delays[run.number]);
    }
    Ok(())
}

pub(super) async fn a_long_delay_holds_up_no_shorter_one(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    peer.dispatcher.dispatch_after(&WORK, &2, long_delay(peer.guarantees.max_delay)).await?;
    peer.dispatcher.dispatch_after(&WORK, &1, Duration::from_millis(200)).await?;
    peer.dispatcher.dispatch(&WORK, &0).await?;
    Ok(peer.each_once(&runs, 2).await?)
}

pub(super) async fn a_job_can_be_delayed_before_there_is_a_worker(stage: Stage) -> Outcome {
    let sender = stage.peer().await?;
    sender.dispatcher.dispatch_after(&WORK, &0, Duration::from_millis(1)).await?;
    sender.dispatcher.dispatch_after(&WORK, &1, Duration::from_secs(1)).await?;

    let peer = stage.peer().await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    Ok(peer.each_once(&runs, 2).await?)
}

pub(super) async fn the_delay_limit_is_exact(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let runs = peer.record(&WORK);
    let _running = peer.start().await?;
    let limit = peer.guarantees.max_delay;
    for over in [limit + Duration::from_millis(1), Duration::MAX] {
        let refused = peer.dispatcher.dispatch_after(&WORK, &2, over).await;
        assert_eq!(refused.map(drop).map_err(|error| error.kind()), Err(ErrorKind::InvalidMessage));
    }
    peer.dispatcher.dispatch_after(&WORK, &1, limit).await?;
    // A delay that overflowed somewhere would end before this one.
    peer.dispatcher.dispatch_after(&WORK, &0, Duration::from_millis(200)).await?;
    runs.reach(1).await?;
    peer.fence().await?;
    assert_eq!(runs.numbers(), [0], "the longest delay ended early");
    Ok(())
}
