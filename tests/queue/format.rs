//! Stored jobs and dead letters. Every later release must read these fixtures: add, never change.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tidewire::{
    Bytes, Failure,
    driver::{DeadJob, NewJob, QueueDriver},
    queue::{DeadLetter, DeadLetters, Dispatcher, Fate, Job, QueueName, Worker},
};
use tokio::time::{Instant, sleep};

#[derive(Serialize, Deserialize)]
struct Receipt {
    order: u32,
}

const SEND_RECEIPT: Job<Receipt> = Job::new("send-receipt");
const FRESH: &str = include_str!("fixtures/v1-fresh.json");
const FRESH_ID: &str = "019b7f3a-5c00-7000-8000-000000000001";

async fn store(queue: &dyn QueueDriver, bodies: &[&'static str]) -> anyhow::Result<()> {
    let job = |body: &&'static str| NewJob {
        queue: QueueName::DEFAULT,
        body: Bytes::from(*body),
        delay: Duration::ZERO,
    };
    Ok(queue
        .enqueue(&Vec::from_iter(bodies.iter().map(job)), Instant::now() + Duration::from_secs(1))
        .await?)
}

#[tokio::test(start_paused = true)]
async fn jobs_of_format_1_run_with_their_ids_and_attempts() -> anyhow::Result<()> {
    let queue = tidewire::connect_queue("memory://").await?;
    store(
        &*queue,
        &[FRESH, include_str!("fixtures/v1-retried.json"), include_str!("fixtures/v1-base64.json")],
    )
    .await?;
    let (worker, (ran, mut runs)) = (Worker::new(queue), tokio::sync::mpsc::unbounded_channel());
    worker.handle_with(&SEND_RECEIPT, |receipt, job| async move {
        Ok(ran.send((receipt.order, job.id, job.attempt))?)
    })?;
    worker.run(sleep(Duration::from_secs(1))).await?;
    for (order, id, attempt) in [(7, 1, 1), (8, 2, 5), (9, 3, 1)] {
        assert_eq!(runs.try_recv()?, (order, format!("{}{id}", &FRESH_ID[..35]).parse()?, attempt));
    }
    Ok(())
}

#[test]
fn a_dead_letter_of_format_1_is_read_whole() {
    let reason = include_str!("fixtures/v1-reason.json").into();
    let letter = DeadLetter::from(DeadJob { id: FRESH_ID.into(), body: FRESH.into(), reason });
    assert_eq!(
        (letter.id.as_str(), letter.name.as_ref().map(AsRef::as_ref)),
        (FRESH_ID, Some("send-receipt"))
    );
    assert_eq!(
        (letter.fate, letter.attempts, &*letter.error),
        (Fate::Exhausted, 25, "café is closed")
    );
    assert_eq!(letter.died_at, Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_909_200)));
    assert_eq!(letter.payload, r#"{"order":7}"#);
}

#[tokio::test(start_paused = true)]
async fn this_release_writes_format_1_and_cuts_a_long_reason_to_fit() -> anyhow::Result<()> {
    let queue = tidewire::connect_queue("memory://").await?;
    let id = Dispatcher::new(queue.clone()).dispatch(&SEND_RECEIPT, &Receipt { order: 7 }).await?;
    let worker = Worker::new(queue.clone());
    worker.handle(&SEND_RECEIPT, |_| async {
        Err(Failure::permanent("é\n\u{1f600}".repeat(5000)))
    })?;
    worker.run(sleep(Duration::from_secs(1))).await?;

    let [stored] = &queue.dead_letters(&QueueName::DEFAULT, 9).await?[..] else {
        panic!("one dead letter")
    };
    assert_eq!(stored.body, FRESH.replace(FRESH_ID, id.as_str()));
    assert!(
        stored.reason.len() <= DeadJob::MAX_REASON_LEN
            && stored.reason.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    );
    let letter = DeadLetter::from(stored.clone());
    assert!(
        letter.fate == Fate::Permanent && letter.error.starts_with("é\n\u{1f600}é"),
        "{}",
        letter.error
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_is_no_job_is_buried_whole_and_a_later_format_is_kept_for_a_newer_worker()
-> anyhow::Result<()> {
    let queue = tidewire::connect_queue("memory://?capacity=1000").await?;
    let newer = format!(r#"{{"$tidewire":2,"x":"{}"}}"#, "x".repeat(500)).leak();
    store(&*queue, &["not a job", newer]).await?;
    let worker = Worker::new(queue.clone());
    worker.handle(&SEND_RECEIPT, |_| async { Ok(()) })?;
    worker.run(sleep(Duration::from_hours(1))).await?;

    let dead = DeadLetters::new(queue.clone(), "default")?;
    let [letter] = &dead.list(9).await?[..] else { panic!("one dead letter") };
    assert_eq!((letter.fate, &letter.payload[..]), (Fate::Undecodable, &b"not a job"[..]));
    dead.discard_all().await?;
    assert!(store(&*queue, &[newer]).await.is_err(), "the first one no longer takes up its space");
    Ok(())
}
