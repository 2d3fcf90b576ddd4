use std::time::Duration;

use tidewire::{
    Consumer, Error, ErrorKind, Failure, Publisher, Topic,
    driver::Driver,
    queue::{Dispatcher, Job, QueueDriver, Worker},
};
use tidewire_testkit::{FakeDriver, FakeQueue};
use tokio::sync::mpsc;

const CREATED: Topic<u32> = Topic::new("orders.created");
const PAID: Topic<u32> = Topic::new("orders.paid");
const MAIL: Job<u32> = Job::new("mail");

#[tokio::test]
async fn publishes_are_recorded_in_order_and_reach_consumers() -> Result<(), Error> {
    let fake = FakeDriver::new();
    let (consumer, (heard, mut hearing)) = (Consumer::new(fake.clone()), mpsc::unbounded_channel());
    consumer.listen(&PAID, |order| async move { Ok(heard.send(order)?) });
    let _running = consumer.start().await?;

    let publisher = Publisher::new(fake.clone());
    publisher.publish_all(&CREATED, [1, 2]).await?;
    let paid = PAID.message(&1)?.with_metadata("tenant", "acme")?;
    publisher.send(paid.clone()).await?;

    assert_eq!(fake.published(), [CREATED.message(&1)?, CREATED.message(&2)?, paid]);
    assert_eq!(fake.published_on(&CREATED), [1, 2]);
    assert_eq!(hearing.recv().await, Some(1));
    fake.clear();
    assert_eq!(fake.published(), []);
    Ok(())
}

#[tokio::test]
async fn a_publish_that_fails_is_not_recorded() -> Result<(), Error> {
    let fake = FakeDriver::new();
    let publisher = Publisher::new(fake.clone());
    fake.fail_with(Error::new(ErrorKind::Unauthorized, "denied"));
    assert_eq!(publisher.publish(&CREATED, &1).await.unwrap_err().to_string(), "denied");
    assert_eq!(fake.ping().await.unwrap_err().kind(), ErrorKind::Unauthorized);

    fake.recover();
    publisher.publish(&CREATED, &2).await?;
    fake.close().await?;
    assert_eq!(publisher.publish(&CREATED, &3).await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(fake.published_on(&CREATED), [2]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_publish_rides_out_an_injected_outage() -> Result<(), Error> {
    let fake = FakeDriver::new();
    let publisher = Publisher::new(fake.clone());
    fake.fail_with(Error::new(ErrorKind::Unavailable, "down"));
    tokio::join!(biased; publisher.publish(&CREATED, &1), async { fake.recover() }).0?;
    assert_eq!(fake.published_on(&CREATED), [1]);
    Ok(())
}

#[tokio::test]
async fn an_inline_delivery_runs_every_match_and_joins_the_failures() -> Result<(), Error> {
    let fake = FakeDriver::new();
    let (consumer, publisher) = (Consumer::new(fake.clone()), Publisher::new(fake.clone()));
    consumer.listen(&CREATED, |_| async { Err(Failure::permanent("never")) });
    consumer.listen(&CREATED, |order| async move { Ok(publisher.publish(&PAID, &order).await?) });
    consumer.listen_pattern("*.created", |_| async { Err(Failure::retryable("not now")) })?;

    let failure = consumer.deliver(&CREATED.message(&1)?).await.unwrap_err();
    assert_eq!((failure.to_string(), failure.is_permanent()), ("never; not now".into(), false));
    assert_eq!(fake.published(), [PAID.message(&1)?]);
    assert!(consumer.deliver(&PAID.message(&1)?).await.is_ok(), "no match is a success");
    Ok(())
}

#[tokio::test]
#[should_panic = "a payload on `orders.created` does not decode"]
async fn asking_for_the_wrong_type_panics() {
    let fake = FakeDriver::new();
    Publisher::new(fake.clone()).publish(&CREATED, &1).await.unwrap();
    fake.published_on(&Topic::<String>::new("orders.created"));
}

#[tokio::test]
async fn dispatches_are_recorded_with_their_queue_and_delay() -> Result<(), Error> {
    const BULK: Job<u32> = MAIL.queue("bulk");
    let fake = FakeQueue::new();
    let dispatcher = Dispatcher::new(fake.clone());
    dispatcher.dispatch_all(&MAIL, [1, 2]).await?;
    let id = dispatcher.dispatch_after(&BULK, &3, Duration::from_hours(1)).await?;

    assert_eq!((fake.dispatched_as(&MAIL), fake.dispatched_as(&BULK)), (vec![1, 2], vec![3]));
    let last = &fake.dispatched()[2];
    assert_eq!((&last.id, last.queue.as_str(), last.delay), (&id, "bulk", Duration::from_hours(1)));
    fake.clear();
    assert_eq!(fake.dispatched(), []);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_accepted_jobs_run_and_their_retries_are_not_recorded() -> Result<(), Error> {
    let fake = FakeQueue::new();
    let dispatcher = Dispatcher::new(fake.clone());
    fake.fail_with(Error::new(ErrorKind::Full, "no room"));
    assert_eq!(dispatcher.dispatch(&MAIL, &1).await.unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(fake.ping().await.unwrap_err().kind(), ErrorKind::Full);
    fake.recover();
    dispatcher.dispatch(&MAIL, &2).await?;

    let (worker, (ran, mut runs)) = (Worker::new(fake.clone()), mpsc::unbounded_channel());
    worker.handle(&MAIL, |number| async move {
        ran.send(number)?;
        Err(Failure::retryable("not yet"))
    })?;
    let _running = worker.start().await?;
    assert_eq!([runs.recv().await, runs.recv().await], [Some(2), Some(2)]);
    assert_eq!(fake.dispatched_as(&MAIL), [2]);
    Ok(())
}
