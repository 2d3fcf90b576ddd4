//! FIFO topics and queues.

use aws_sdk_sqs::types::MessageSystemAttributeName::MessageGroupId;
use tidewire::Failure;
use tidewire_core::Message;

use crate::{
    account::Account,
    service::{GRACE, Log, Service, message, number, numbered},
};

const URLS: [&str; 2] = ["sqs://NAME.fifo?", "sns://NAME.fifo?queue=NAME.fifo&"];

fn keyed(number: usize, key: &str) -> Message {
    numbered(number).with_key(key).unwrap()
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_group_is_the_key_or_else_the_name() {
    for url in URLS {
        let account = Account::new().await;
        let service = Service::new(account.provision(url).await, 1);
        for (sent, group) in [(keyed(1, "customer-7"), "customer-7"), (message("a.b", "1"), "a.b")]
        {
            service.send([sent]).await;
            let received = account.receive("NAME.fifo", 600).await;
            assert_eq!(received.attributes().unwrap()[&MessageGroupId], group);
        }
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn equal_messages_are_not_merged_by_content_based_deduplication() {
    let account = Account::new().await;
    let attributes = [("FifoQueue", "true"), ("ContentBasedDeduplication", "true")];
    account.create_queue("NAME.fifo", &attributes).await;
    let service = Service::new(account.provision(URLS[0]).await, 1);
    service.send(vec![numbered(1).with_id("same").unwrap(); 3]).await;
    assert_eq!(account.depth("NAME.fifo").await, (3, 0));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_failure_holds_back_the_rest_of_its_group_and_no_other() {
    for url in URLS {
        let account = Account::new().await;
        let service = Service::new(account.provision(&format!("{url}lease=3")).await, 10);
        let done = Log::new();
        let writer = done.clone();
        // The first of group `a` fails until the whole of group `b` is through.
        service.listen("#", |message| async move {
            if number(&message) == 0 && !writer.all().contains(&29) {
                return Err(Failure::from("not yet"));
            }
            writer.push(number(&message));
            Ok(())
        });
        service
            .send((0..30).map(|number| keyed(number, if number < 15 { "a" } else { "b" })))
            .await;
        let running = service.consumer.start().await.unwrap();
        assert_eq!(done.reach(30).await, Vec::from_iter((15..30).chain(0..15)));
        running.shutdown(GRACE).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_message_that_is_left_for_another_reader_holds_back_its_group() {
    let account = Account::new().await;
    let service = Service::new(account.provision(URLS[0]).await, 1);
    let request = account.sqs.send_message().queue_url(account.url("NAME.fifo").await);
    let request = request.message_group_id("a").message_deduplication_id("1");
    request.message_body(r#"{"$tidewire":2}"#).send().await.unwrap();
    service.send([keyed(1, "a"), keyed(2, "b")]).await;

    let heard = service.record("#");
    let running = service.consumer.start().await.unwrap();
    heard.reach(1).await;
    running.shutdown(GRACE).await.unwrap();
    assert_eq!(heard.all(), [keyed(2, "b")]);
    let (visible, hidden) = account.depth("NAME.fifo").await;
    assert_eq!(visible + hidden, 2);
}
