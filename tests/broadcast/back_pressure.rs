//! What the memory driver does when a consumer's buffer is full.

use tidewire::ErrorKind;
use tokio::time::Instant;

use crate::rig::{GRACE, NUMBER, Outcome, Rig, settle};

const BUFFER: usize = 4096;

/// Publishes until one times out, and says how many were accepted.
async fn fill(rig: &Rig) -> usize {
    for number in 0..BUFFER as u32 {
        if let Err(error) = rig.publisher.publish(&NUMBER, &number).await {
            assert_eq!(error.kind(), ErrorKind::Timeout);
            return number as usize;
        }
    }
    panic!("the buffer has no bound")
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_makes_the_publisher_wait_and_nothing_is_lost() -> Outcome {
    let rig = Rig::with(|consumer| consumer.buffer(BUFFER));
    let gate = rig.listen_behind_gate("");
    let running = rig.consumer.start().await?;
    let open = async {
        settle().await;
        assert!(running.health().in_flight < 100);
        gate.open().await;
    };
    tokio::join!(rig.deliver(0..3000), open).0?;
    running.shutdown(GRACE).await?;
    assert_eq!(rig.log.take(), Vec::from_iter((0..3000).map(|number| number.to_string())));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn fan_out_is_all_or_nothing() -> Outcome {
    let slow = Rig::with(|consumer| consumer.buffer(BUFFER));
    let quick = Rig::on(slow.driver.clone(), |consumer| consumer);
    quick.listen("");
    let gate = slow.listen_behind_gate("");
    let _running = (quick.consumer.start().await?, slow.consumer.start().await?);
    let accepted = fill(&slow).await;
    gate.open().await;
    assert_eq!((quick.log.take().len(), slow.log.take().len()), (accepted, accepted));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_waiting_publisher_goes_on_when_the_full_consumer_stops() -> Outcome {
    let rig = Rig::with(|consumer| consumer.buffer(BUFFER));
    let _gate = rig.listen_behind_gate("");
    let running = rig.consumer.start().await?;
    fill(&rig).await;
    let started = Instant::now();
    tokio::join!(biased; rig.publisher.publish(&NUMBER, &0), async { running.cancel() }).0?;
    assert_eq!(started.elapsed().as_secs(), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_listeners_own_publish_uses_a_reserve_and_then_fails_at_once() -> Outcome {
    let rig = Rig::with(|consumer| consumer.buffer(BUFFER));
    let gate = rig.listen_behind_gate("");
    let (publisher, (done, mut outcome)) = (rig.publisher.clone(), tokio::sync::mpsc::channel(1));
    rig.consumer.listen(&NUMBER, |number| async move {
        for accepted in (0..BUFFER).filter(|_| number == 0) {
            if let Err(error) = publisher.publish(&NUMBER, &1).await {
                return Ok(done.try_send((accepted, error.kind()))?);
            }
        }
        Ok(())
    });
    let _running = rig.consumer.start().await?;
    fill(&rig).await;
    gate.open().await;
    assert!(matches!(outcome.try_recv()?, (1.., ErrorKind::Full)));
    Ok(())
}
