//! Job queues: the stored layout, and the ways in which SQS could lose or miscount a job.

use std::{sync::Arc, time::Duration};

use aws_sdk_sqs::types::MessageSystemAttributeName::ApproximateReceiveCount;
use serde_json::json;
use tidewire::{
    Events, Failure,
    events::SettlementFailed,
    queue::{DeadLetters, Dispatcher, Fate, Job, QueueDriver, QueueName, Worker},
};
use tidewire_core::{ErrorKind, driver::NewJob};
use tokio::time::Instant;

use crate::{
    access::assert_error,
    account::{Account, attribute, eventually, within},
    service::{GRACE, Log},
};

const MAIL: Job<u32> = Job::new("send").queue("mail");
const JOBS: &str = "NAME-jobs-mail";
const DEAD: &str = "NAME-dead-mail";

async fn connect(account: &Account, url: &str) -> Arc<dyn QueueDriver> {
    account.builder(url).provision(true).connect_queue().await.unwrap()
}

/// A worker whose every job fails permanently.
fn hopeless(driver: &Arc<dyn QueueDriver>, events: &Events) -> Worker {
    let worker = Worker::builder(driver.clone()).concurrency(10).events(events).build();
    worker.handle(&MAIL, |_| async { Err(Failure::permanent("no address")) }).unwrap();
    worker
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_stored_layout_is_pinned() {
    let account = Account::new().await;
    let driver = connect(&account, "sqs://NAME?prefix=eu").await;
    let id = Dispatcher::new(driver.clone()).dispatch(&MAIL, &7).await.unwrap();

    let job = account.receive("eu-NAME-jobs-mail", 0).await;
    let body =
        r#"{"$tidewire":1,"name":"send","id":"ID","job":{"attempts":0,"crashes":0},"payload":7}"#;
    assert_eq!(job.body().unwrap(), body.replace("ID", id.as_str()));
    assert!(job.message_attributes().is_none_or(|attributes| attributes.is_empty()));

    let _running = hopeless(&driver, &Events::new()).start().await.unwrap();
    let letter = account.receive("eu-NAME-dead-mail", 60).await;
    assert!(letter.body().unwrap().ends_with(r#""payload":7}"#), "{letter:?}");
    assert_eq!(attribute(&letter, "id"), Some(id.as_str()));
    assert!(attribute(&letter, "reason").unwrap().contains("no address"));
    assert_eq!(account.attributes("eu-NAME-dead-mail").await["MessageRetentionPeriod"], "1209600");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn without_provision_a_missing_or_unfit_queue_is_named() {
    let account = Account::new().await;
    let driver = account.builder("sqs://NAME").connect_queue().await.unwrap();
    let (dispatcher, worker) = (Dispatcher::new(driver.clone()), hopeless(&driver, &Events::new()));
    let error = dispatcher.dispatch(&MAIL, &1).await.unwrap_err();
    assert_error(error, ErrorKind::NotFound, &account.named(JOBS));

    account.create_queue(JOBS, &[]).await;
    dispatcher.dispatch(&MAIL, &1).await.unwrap();
    assert_error(worker.start().await.unwrap_err(), ErrorKind::NotFound, &account.named(DEAD));

    let redrive = json!({ "deadLetterTargetArn": account.arn("sqs", JOBS), "maxReceiveCount": 1 });
    let attributes = [("MaximumMessageSize", "262144"), ("RedrivePolicy", &redrive.to_string())];
    account.create_queue(DEAD, &attributes).await;
    assert_error(worker.start().await.unwrap_err(), ErrorKind::InvalidConfig, "MaximumMessageSize");
    let error = DeadLetters::new(driver, "mail").unwrap().list(1).await.unwrap_err();
    assert_error(error, ErrorKind::InvalidConfig, "redrive policy");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_small_queue_refuses_a_job_that_would_leave_no_room_for_its_reason() {
    let account = Account::new().await;
    account.create_queue(JOBS, &[("MaximumMessageSize", "8192")]).await;
    let driver = connect(&account, "sqs://NAME").await;
    let job = |size| NewJob {
        queue: QueueName::from_static("mail"),
        body: "x".repeat(size).into(),
        delay: Duration::ZERO,
    };
    let failed = driver.enqueue(&[job(5120), job(5121)], Instant::now() + GRACE).await.unwrap_err();
    let kinds: Vec<_> = failed.into_iter().map(|(at, error)| (at, error.kind())).collect();
    assert_eq!(kinds, [(1, ErrorKind::TooLarge)]);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_foreign_body_that_fills_the_size_limit_still_becomes_a_dead_letter() {
    let account = Account::new().await;
    let driver = connect(&account, "sqs://NAME").await;
    let _running = hopeless(&driver, &Events::new()).start().await.unwrap();
    let body = "x".repeat(1 << 20);
    account.send(JOBS, &body).await;

    // moto does not count attributes against the limit, and AWS does.
    let stored = account.receive(DEAD, 0).await;
    assert!(stored.message_attributes().is_none_or(|attributes| attributes.is_empty()));
    let dead = DeadLetters::new(driver, "mail").unwrap();
    let letters = dead.list(1).await.unwrap();
    assert!(letters[0].payload == body && letters[0].fate == Fate::Unknown);
    assert_eq!(dead.discard([&letters[0].id]).await.unwrap(), 1);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_release_stores_a_fresh_copy_that_remembers_only_real_crashes() {
    let account = Account::new().await;
    let driver = connect(&account, "sqs://NAME").await;
    Dispatcher::new(driver.clone()).dispatch(&MAIL, &1).await.unwrap();
    let crashed = account.receive(JOBS, 0).await;

    for deployment in 1..=3 {
        let polls = account.tap.count("ReceiveMessage");
        account.tap.hold("ReceiveMessage", polls);
        let running = hopeless(&driver, &Events::new()).start().await.unwrap();
        account.tap.reach("ReceiveMessage", polls + 1).await;
        let (report, ()) = tokio::join!(biased; running.shutdown(GRACE), async {
            account.tap.restore("ReceiveMessage");
        });
        assert_eq!(report.unwrap().released, 1, "deployment {deployment}");
    }
    assert_eq!(account.depth(JOBS).await, (1, 0));
    let job = account.receive(JOBS, 60).await;
    assert_eq!(job.body(), crashed.body());
    assert_eq!(job.attributes().unwrap()[&ApproximateReceiveCount], "1");
    assert_eq!(attribute(&job, "abandoned"), Some("1"));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_job_stays_until_its_dead_letter_is_stored() {
    let account = Account::new().await;
    let (driver, events) = (connect(&account, "sqs://NAME").await, Events::new());
    let failures = Log::<SettlementFailed>::of(&events);
    let _running = hopeless(&driver, &events).start().await.unwrap();
    account.delete_queue(DEAD).await;
    Dispatcher::new(driver).dispatch(&MAIL, &1).await.unwrap();

    assert_eq!(failures.reach(1).await[0].error.kind(), ErrorKind::NotFound);
    assert_eq!((account.depth(JOBS).await, account.tap.count("DeleteMessageBatch")), ((0, 1), 0));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn repeating_a_failed_delete_stores_no_second_dead_letter() {
    let account = Account::new().await;
    let driver = connect(&account, "sqs://NAME").await;
    account.tap.fail("DeleteMessageBatch", 503, "ServiceUnavailable");
    Dispatcher::new(driver.clone()).dispatch(&MAIL, &1).await.unwrap();
    let _running = hopeless(&driver, &Events::new()).start().await.unwrap();

    account.tap.reach("DeleteMessageBatch", 3).await;
    account.tap.restore("DeleteMessageBatch");
    eventually(async || account.depth(JOBS).await == (0, 0)).await;
    assert_eq!(account.depth(DEAD).await, (1, 0));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn listing_hides_nothing_and_costs_a_requeued_job_nothing() {
    let account = Account::new().await;
    let driver = connect(&account, "sqs://NAME").await;
    let ids = Dispatcher::new(driver.clone()).dispatch_all(&MAIL, [1; 25]).await.unwrap();
    let running = hopeless(&driver, &Events::new()).start().await.unwrap();
    eventually(async || account.depth(DEAD).await == (25, 0)).await;
    running.shutdown(GRACE).await.unwrap();

    let dead = DeadLetters::new(driver, "mail").unwrap();
    for (limit, listed) in [(12, 12), (25, 25), (100, 25)] {
        assert_eq!(dead.list(limit).await.unwrap().len(), listed);
        assert_eq!(account.depth(DEAD).await, (25, 0));
    }

    let polls = account.tap.count("ReceiveMessage");
    account.tap.hold("ReceiveMessage", polls + 1);
    tokio::select! {
        listed = dead.list(100) => panic!("the second poll was held, yet this came: {listed:?}"),
        () = account.tap.reach("ReceiveMessage", polls + 2) => account.tap.restore("ReceiveMessage"),
    }
    eventually(async || account.depth(DEAD).await == (25, 0)).await;

    assert_eq!(dead.requeue([&ids[20]]).await.unwrap(), 1);
    let job = account.receive(JOBS, 60).await;
    assert_eq!(job.attributes().unwrap()[&ApproximateReceiveCount], "1");
    assert_eq!((attribute(&job, "abandoned"), account.depth(DEAD).await), (None, (24, 0)));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_queue_deleted_under_a_worker_ends_its_run() {
    let account = Account::new().await;
    let driver = connect(&account, "sqs://NAME").await;
    let running = hopeless(&driver, &Events::new()).start().await.unwrap();
    account.delete_queue(JOBS).await;
    let error = within(running.stopped()).await.unwrap_err();
    assert_error(error, ErrorKind::NotFound, &account.named(JOBS));
}
