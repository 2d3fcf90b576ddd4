//! How many API calls a message costs, and how many are under way at once.

use std::{sync::Arc, time::Duration};

use futures_util::future::join;
use tokio::sync::Barrier;

use crate::{
    account::{Account, within},
    service::{GRACE, Service, numbered},
};

const BACKLOG: usize = 500;

/// Counts every call from the first publish to the last delete.
async fn assert_cheap(url: &str, queue: &str, concurrency: usize) {
    let account = Account::new().await;
    let service = Service::new(account.provision(url).await, concurrency);
    // Listeners that finish at different times are what would spread the deletes over many calls.
    let heard = service.listen("#", |_| async {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..10))).await;
        Ok(())
    });
    let setup = account.tap.calls().len();

    let keyed = |number: usize| numbered(number).with_key((number % 37).to_string()).unwrap();
    service.send((0..BACKLOG).map(keyed)).await;
    let running = service.consumer.start().await.unwrap();
    heard.reach(BACKLOG).await;
    running.shutdown(GRACE).await.unwrap();

    assert_eq!((heard.all().len(), account.depth(queue).await), (BACKLOG, (0, 0)));
    let cost = (account.tap.calls().len() - setup) as f64 / BACKLOG as f64;
    println!("{url} with concurrency {concurrency}: {cost:.3} calls per message");
    assert!(cost <= 0.35, "{cost} calls per message");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_backlog_on_sqs_costs_at_most_0_35_calls_per_message() {
    assert_cheap("sqs://NAME", "NAME", 10).await;
    assert_cheap("sqs://NAME", "NAME", 100).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_backlog_on_sns_costs_at_most_0_35_calls_per_message() {
    assert_cheap("sns://NAME?queue=NAME", "NAME", 10).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_backlog_on_fifo_sqs_costs_at_most_0_35_calls_per_message() {
    assert_cheap("sqs://NAME.fifo", "NAME.fifo", 10).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_backlog_on_fifo_sns_costs_at_most_0_35_calls_per_message() {
    assert_cheap("sns://NAME.fifo?queue=NAME.fifo", "NAME.fifo", 10).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_calls_of_a_batch_do_not_wait_for_each_other() {
    for url in ["sqs://NAME", "sqs://NAME.fifo"] {
        let account = Account::new().await;
        let service = Service::new(account.provision(url).await, 1);
        account.tap.hold("SendMessageBatch", 0);
        let keyed = |number: usize| numbered(number).with_key((number % 8).to_string()).unwrap();
        join(service.send((0..80).map(keyed)), async {
            account.tap.reach("SendMessageBatch", 8).await;
            account.tap.restore("SendMessageBatch");
        })
        .await;
        assert_eq!(account.tap.count("SendMessageBatch"), 8);
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_backlog_gets_several_polls_at_once() {
    let account = Account::new().await;
    let service = Service::new(account.provision("sqs://NAME").await, 40);
    service.send((0..40).map(numbered)).await;
    let together = Arc::new(Barrier::new(41));
    let waiting = together.clone();
    let heard = service.listen("#", |_| async move {
        waiting.wait().await;
        Ok(())
    });

    account.tap.hold("ReceiveMessage", 1);
    let _running = service.consumer.start().await.unwrap();
    account.tap.reach("ReceiveMessage", 3).await;
    // What one poll brought does not wait for the others.
    heard.reach(10).await;
    account.tap.restore("ReceiveMessage");
    within(together.wait()).await;
}
