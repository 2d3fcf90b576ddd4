//! Cancelling, shutting down, and runs that end by themselves.

use std::{future::pending, time::Duration};

use tidewire::ErrorKind;
use tokio::time::{Instant, sleep};

use crate::rig::{GRACE, NUMBER, Outcome, Rig, settle};

#[tokio::test(start_paused = true)]
async fn cancel_stops_the_intake_at_once_and_admitted_deliveries_finish() -> Outcome {
    let rig = Rig::new();
    let gate = rig.listen_behind_gate("a");
    let running = rig.consumer.start().await?;
    rig.deliver([1, 2]).await?;
    running.cancel();
    rig.deliver([3]).await?;
    assert!(!running.health().connected && running.health().in_flight == 2);
    gate.open().await;
    running.stopped().await?;
    assert_eq!(rig.log.take(), ["a1", "a2"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn dropping_the_handle_cancels_and_leaves_no_task() -> Outcome {
    let rig = Rig::new();
    rig.listen("a");
    let running = rig.consumer.start().await?;
    rig.publisher.publish(&NUMBER, &1).await?;
    drop(running);
    rig.deliver([2]).await?;
    assert_eq!(rig.log.take(), ["a1"]);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn when_the_grace_ends_the_rest_are_aborted_and_counted() -> Outcome {
    let rig = Rig::new();
    let log = rig.log.clone();
    rig.consumer.listen(&NUMBER, |number| async move {
        sleep(Duration::from_secs(2)).await;
        log.push(number.to_string());
        Ok(())
    });
    let (running, started) = (rig.consumer.start().await?, Instant::now());
    rig.deliver(1..=5).await?;
    let report = running.shutdown(Duration::from_secs(5)).await?;
    assert_eq!((report.finished, report.abandoned, started.elapsed().as_secs()), (2, 3, 5));
    sleep(GRACE).await;
    assert_eq!(rig.log.take(), ["1", "2"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn run_returns_ok_after_a_requested_stop_and_joins_its_listeners() -> Outcome {
    let rig = Rig::new();
    let gate = rig.listen_behind_gate("a");
    let open_later = async {
        sleep(Duration::from_secs(5)).await;
        gate.open().await;
    };
    let (report, ()) = tokio::join!(rig.consumer.run(rig.deliver([1])), open_later);
    assert_eq!((report?.finished, rig.log.take()), (1, vec!["a1".to_owned()]));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn closing_the_driver_ends_its_consumers_with_closed() -> Outcome {
    let rig = Rig::new();
    let close = async {
        settle().await;
        rig.driver.close().await
    };
    let (ended, closed) = tokio::join!(rig.consumer.run(pending::<()>()), close);
    closed?;
    let errors = [
        ended.err(),
        rig.consumer.start().await.err(),
        rig.publisher.publish(&NUMBER, &1).await.err(),
    ];
    assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::Closed); 3]);
    Ok(())
}
