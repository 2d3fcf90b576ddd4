//! What plain clients see and send, and the size limits.

use std::time::Duration;

use serde_json::json;
use tidewire::aws::{SNS_GUARANTEES, SQS_GUARANTEES};
use tidewire_core::{ErrorKind, Message};
use tokio::time::Instant;

use crate::{
    account::{Account, attribute},
    service::{Service, message, numbered},
};

/// A JSON string of `size` bytes at most.
fn repeated(piece: &str, size: usize) -> Message {
    message("large", format!("\"{}\"", piece.repeat((size - 2) / piece.len())))
}

fn binary(size: usize) -> Message {
    let mut random = fastrand::Rng::with_seed(1);
    message("binary", (0..size).map(|_| random.u8(..)).collect::<Vec<_>>())
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_plain_client_sees_the_envelope_and_a_name_attribute() {
    for url in ["sqs://NAME", "sns://NAME?queue=NAME"] {
        let account = Account::new().await;
        let sent = message("orders.created", r#"{"id":1}"#).with_id("o-1").unwrap();
        let service = Service::new(account.provision(url).await, 1);
        service.send([sent.with_metadata("tenant", "acme").unwrap()]).await;

        let received = account.receive("NAME", 60).await;
        let body = r#"{"$tidewire":1,"name":"orders.created","id":"o-1","metadata":{"tenant":"acme"},"payload":{"id":1}}"#;
        assert_eq!(received.body(), Some(body));
        assert_eq!(attribute(&received, "name"), Some("orders.created"));
        assert_eq!(received.message_attributes().unwrap().len(), 1);
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_plain_clients_envelope_is_read_raw_and_wrapped() {
    for raw in [true, false] {
        let account = Account::new().await;
        account.create_queue("NAME", &[]).await;
        account.subscribe("NAME", raw).await;
        let service =
            Service::new(account.builder("sns://NAME?queue=NAME").connect().await.unwrap(), 1);
        let heard = service.record("#");
        let _running = service.consumer.start().await.unwrap();

        let look_alike = json!({ "Type": "Notification", "TopicArn": "t", "Message": "{}" });
        for payload in ["{}".to_owned(), look_alike.to_string()] {
            let body =
                format!("{{ \"payload\": {payload},\r\n \"name\": \"a\", \"$tidewire\": 1 }}");
            let count = heard.all().len();
            account
                .sns
                .publish()
                .topic_arn(account.arn("sns", "NAME"))
                .message(body)
                .send()
                .await
                .unwrap();
            assert_eq!(heard.reach(count + 1).await[count], message("a", payload));
        }
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn large_json_and_binary_pass_with_default_settings() {
    for (url, declared) in
        [("sqs://NAME", SQS_GUARANTEES), ("sns://NAME?queue=NAME", SNS_GUARANTEES)]
    {
        let driver = Account::new().await.provision(url).await;
        assert_eq!(driver.guarantees(), declared);
        let sent = [repeated("x", 200 << 10), binary(150 << 10)];
        Service::new(driver, 1).round_trip(&sent).await;
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_largest_messages_survive_the_escapes_of_a_wrapped_delivery() {
    let account = Account::new().await;
    account.create_queue("NAME", &[]).await;
    account.subscribe("NAME", false).await;
    let driver = account.builder("sns://NAME?queue=NAME").connect().await.unwrap();
    let largest =
        [r#"\""#, "é", "😀"].map(|piece| repeated(piece, SNS_GUARANTEES.max_message_size));
    Service::new(driver, 1).round_trip(&largest).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn base64_past_the_limit_is_refused_before_any_call() {
    let account = Account::new().await;
    let service = Service::new(account.provision("sns://NAME").await, 1);
    let error = service.publisher.send(binary(200 << 10)).await.unwrap_err();
    assert_eq!((error.kind(), account.tap.count("PublishBatch")), (ErrorKind::TooLarge, 0));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn each_entry_of_a_successful_call_is_checked() {
    let account = Account::new().await;
    let driver = account.provision("sqs://NAME").await;
    let answer = json!({
        "Successful": [{ "Id": "0", "MessageId": "m", "MD5OfMessageBody": "d" }],
        "Failed": [
            { "Id": "2", "Code": "InternalError", "SenderFault": false },
            { "Id": "1", "Code": "InvalidParameterValue", "SenderFault": true },
        ],
    });
    account.tap.answer("SendMessageBatch", 200, &answer.to_string());

    let deadline = Instant::now() + Duration::from_secs(60);
    let failed = driver.publish(&[0, 1, 2, 3].map(numbered), deadline).await.unwrap_err();
    let kinds: Vec<_> = failed.into_iter().map(|(at, error)| (at, error.kind())).collect();
    let due =
        [(1, ErrorKind::Rejected), (2, ErrorKind::Unavailable), (3, ErrorKind::OutcomeUnknown)];
    assert_eq!(kinds, due);
}
