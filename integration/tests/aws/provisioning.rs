//! What `provision` creates, what it leaves alone, and what `connect` checks.

use serde_json::{Value, json};
use tidewire_core::ErrorKind;

use crate::{
    access::assert_error,
    account::Account,
    service::{Service, numbered},
};

#[tokio::test]
#[ignore = "needs Docker"]
async fn by_default_nothing_is_created_and_the_error_names_what_is_missing() {
    let account = Account::new().await;
    let missing = async |cause| {
        let error = account.builder("sns://NAME?queue=NAME").connect().await.unwrap_err();
        assert_error(error, ErrorKind::NotFound, &account.named(cause));
    };
    missing("SNS topic `NAME` does not exist").await;
    account.sns.create_topic().name(&account.name).send().await.unwrap();
    missing("SQS queue `NAME` does not exist").await;
    account.create_queue("NAME", &[]).await;
    missing("`NAME` is not subscribed").await;

    let calls = account.tap.calls();
    assert!(
        calls.iter().all(|call| call.starts_with("Get") || call.starts_with("List")),
        "{calls:?}"
    );
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn provisioning_creates_each_part_once() {
    let account = Account::new().await;
    account.provision("sns://NAME?queue=NAME").await;
    account.provision("sns://NAME?queue=NAME").await;
    for operation in ["CreateTopic", "CreateQueue", "SetQueueAttributes", "Subscribe"] {
        assert_eq!(account.tap.count(operation), 1, "{operation}");
    }

    let attributes = account.attributes("NAME").await;
    assert_eq!(attributes["MessageRetentionPeriod"], "1209600");
    let mut policy: Value = serde_json::from_str(&attributes["Policy"]).unwrap();
    policy["Statement"][0]["Sid"].take();
    let statement = json!({
        "Sid": null,
        "Effect": "Allow",
        "Principal": { "Service": "sns.amazonaws.com" },
        "Action": "sqs:SendMessage",
        "Resource": account.arn("sqs", "NAME"),
        "Condition": { "ArnEquals": { "aws:SourceArn": account.arn("sns", "NAME") } },
    });
    assert_eq!(policy, json!({ "Version": "2012-10-17", "Statement": [statement] }));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn provisioning_keeps_an_existing_queues_attributes_and_policy() {
    let account = Account::new().await;
    let theirs = json!({ "Effect": "Allow", "Principal": { "AWS": "1" }, "Action": "sqs:*" });
    let policy = json!({ "Version": "2012-10-17", "Id": "ours", "Statement": theirs }).to_string();
    let given =
        [("VisibilityTimeout", "77"), ("MessageRetentionPeriod", "600"), ("Policy", &policy)];
    account.create_queue("NAME", &given).await;
    let mut before = account.attributes("NAME").await;

    account.provision("sns://NAME-a?queue=NAME").await;
    account.provision("sns://NAME-b?queue=NAME").await;

    let mut after = account.attributes("NAME").await;
    let policy: Value = serde_json::from_str(&after["Policy"]).unwrap();
    let source = |at: usize| &policy["Statement"][at]["Condition"]["ArnEquals"]["aws:SourceArn"];
    assert_eq!((&policy["Id"], &policy["Statement"][0]), (&json!("ours"), &theirs));
    assert_eq!(*source(1), account.arn("sns", "NAME-a"));
    assert_eq!(*source(2), account.arn("sns", "NAME-b"));
    for attributes in [&mut before, &mut after] {
        attributes.retain(|name, _| name != "Policy" && name != "LastModifiedTimestamp");
    }
    assert_eq!(before, after);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_queue_that_could_not_take_the_largest_delivery_is_refused() {
    let account = Account::new().await;
    for (queue, raw) in [("NAME-raw", true), ("NAME-wrapped", false)] {
        account.create_queue(queue, &[("MaximumMessageSize", "262144")]).await;
        account.subscribe(queue, raw).await;
    }
    account.builder("sns://NAME?queue=NAME-raw").connect().await.unwrap();

    let wrapped = account.builder("sns://NAME?queue=NAME-wrapped&provision=true");
    let error = wrapped.clone().connect().await.unwrap_err();
    assert_error(error, ErrorKind::InvalidConfig, "MaximumMessageSize");
    let driver = wrapped.max_message_size(64 << 10).connect().await.unwrap();
    Service::new(driver, 1).round_trip(&[numbered(1)]).await;
    assert_eq!(account.tap.count("Subscribe"), 0);

    let direct = account.builder("sqs://NAME-raw").connect().await.unwrap();
    assert_eq!(direct.guarantees().max_message_size, 254 << 10);
}
