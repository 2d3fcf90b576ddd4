//! The default retry policy, and the queues that a worker serves.

use std::{future::pending, time::Duration};

use tidewire::{
    ErrorKind, Events,
    queue::{DeadLetters, Dispatcher, Fate, Job, JobRetried, TimedOut, Worker},
};
use tokio::{
    sync::mpsc::unbounded_channel,
    time::{Instant, sleep},
};

const JOB: Job<u32> = Job::new("count");

#[tokio::test(start_paused = true)]
async fn by_default_a_job_has_25_attempts_of_5_minutes_from_1_second_to_15_minutes_apart()
-> anyhow::Result<()> {
    let (queue, events) = (tidewire::connect_queue("memory://").await?, Events::new());
    let ((retried, mut retries), started) = (unbounded_channel(), Instant::now());
    events.listen(move |event: &JobRetried| _ = retried.send((event.clone(), started.elapsed())));
    Dispatcher::new(queue.clone()).dispatch(&JOB, &1).await?;
    let worker = Worker::builder(queue.clone()).events(&events).build();
    worker.handle(&JOB, |_| pending())?;
    worker.run(sleep(Duration::from_hours(7))).await?;

    let mut due = Duration::ZERO;
    for attempt in 1..25 {
        let (event, at) = retries.try_recv()?;
        assert!(event.attempt == attempt && event.error.downcast_ref::<TimedOut>().is_some());
        assert_eq!((at - due).as_secs(), 300);
        let step = 2f64.powi(attempt as i32 - 1);
        assert!(
            (step.min(600.0) - 0.01..=(step * 1.5).min(900.0)).contains(&event.delay.as_secs_f64()),
            "{event:?}"
        );
        due = at + event.delay;
    }
    let [letter] = &DeadLetters::new(queue, "default")?.list(9).await?[..] else {
        panic!("one dead letter")
    };
    assert_eq!((letter.fate, letter.attempts, retries.len()), (Fate::Exhausted, 25, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_handler_added_while_running_brings_its_queue_along() -> anyhow::Result<()> {
    const OTHER: Job<u32> = Job::new("other").queue("second");
    let queue = tidewire::connect_queue("memory://").await?;
    Dispatcher::new(queue.clone()).dispatch(&OTHER, &7).await?;
    let (worker, (ran, mut runs)) = (Worker::new(queue), unbounded_channel());
    worker.handle(&JOB, |_| async { Ok(()) })?;
    let _running = worker.start().await?;
    worker.handle(&OTHER, |number| async move { Ok(ran.send(number)?) })?;
    assert_eq!(tokio::time::timeout(Duration::from_secs(1), runs.recv()).await?, Some(7));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_worker_with_slow_jobs_holds_no_more_than_it_runs() -> anyhow::Result<()> {
    let queue = tidewire::connect_queue("memory://").await?;
    Dispatcher::new(queue.clone()).dispatch_all(&JOB, 0..100).await?;
    let worker = Worker::builder(queue).concurrency(4).build();
    worker.handle(&JOB, |_| pending())?;
    let running = worker.start().await?;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(running.health().in_flight, 4);
    Ok(())
}

#[tokio::test]
async fn a_second_handler_for_one_job_is_refused() -> anyhow::Result<()> {
    let worker = Worker::new(tidewire::connect_queue("memory://").await?);
    worker.handle(&JOB, |_| pending())?;
    assert_eq!(
        worker.handle(&JOB, |_| pending()).map_err(|error| error.kind()),
        Err(ErrorKind::InvalidConfig)
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_memory_queue_is_bounded_and_finished_jobs_free_their_space() -> anyhow::Result<()> {
    let queue = tidewire::connect_queue("memory://?capacity=10000").await?;
    let (dispatcher, worker) = (Dispatcher::new(queue.clone()), Worker::new(queue));
    let refused = dispatcher.dispatch_all(&JOB, 0..100).await.expect_err("over capacity");
    assert_eq!(refused.failed.first().kind(), ErrorKind::Full);
    worker.handle(&JOB, |_| async { Ok(()) })?;
    worker.run(sleep(Duration::from_secs(1))).await?;
    let again = dispatcher.dispatch_all(&JOB, 0..100).await.expect_err("over capacity");
    assert_eq!(again.failed.failures().len(), refused.failed.failures().len());
    Ok(())
}
