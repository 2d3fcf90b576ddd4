//! Connecting: URLs, TLS, credentials and permissions.

use tidewire_core::{Error, ErrorKind};
use tidewire_integration::{Broker, Certificates, Kind, aws, unique_prefix};

use crate::{
    account::{Account, within},
    service::{Service, numbered},
};

#[track_caller]
pub(crate) fn assert_error(error: Error, kind: ErrorKind, cause: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn https_trusts_the_given_ca_and_no_other() {
    let broker = Broker::builder(Kind::Aws).tls().start().await;
    let target = format!("sns://{0}?queue={0}&provision=true&wait=1", unique_prefix());
    let url = aws::url(&target, &broker.url());
    let with_ca = |path: std::path::PathBuf| format!("{url}&ca={}", path.display());

    let trusted = with_ca(broker.certificates().ca());
    Service::new(tidewire::connect(&trusted).await.unwrap(), 1).round_trip(&[numbered(1)]).await;

    let other = Certificates::generate();
    for url in [&url, &with_ca(other.ca())] {
        let error = tidewire::connect(url).await.unwrap_err();
        assert_error(error, ErrorKind::Unauthorized, "certificate");
    }
    let error = tidewire::connect(&with_ca(other.client_key())).await.unwrap_err();
    assert_error(error, ErrorKind::InvalidConfig, "invalid CA certificate");
    let error = tidewire::connect(&trusted.replace("https:", "http:")).await.unwrap_err();
    assert_error(error, ErrorKind::InvalidConfig, "needs TLS");
    let (cert, key) = (other.client_certificate(), other.client_key());
    let mutual = format!("{trusted}&cert={}&key={}", cert.display(), key.display());
    let error = tidewire::connect(&mutual).await.unwrap_err();
    assert_error(error, ErrorKind::Unsupported, "client certificate");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn sns_is_refused_for_jobs_and_for_consuming_without_a_queue() {
    let account = Account::new().await;
    let url = aws::url("sns://orders?queue=billing", &Broker::shared(Kind::Aws).await.url());
    let error = tidewire::connect_queue(&url).await.unwrap_err();
    assert_error(error, ErrorKind::Unsupported, "sqs://");

    let service = Service::new(account.provision("sns://NAME").await, 1);
    service.send([numbered(1)]).await;
    service.record("#");
    assert_error(service.consumer.start().await.unwrap_err(), ErrorKind::InvalidConfig, "?queue=");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn refused_credentials_fail_every_kind_of_connect() {
    let account = Account::new().await;
    account.tap.fail("GetQueueUrl", 403, "InvalidClientTokenId");
    account.tap.fail("GetCallerIdentity", 403, "InvalidClientTokenId");
    for error in [
        account.builder("sqs://id:hunter2@NAME").connect().await.unwrap_err(),
        account.builder("sns://id:hunter2@NAME").connect().await.unwrap_err(),
        account.builder("sqs://id:hunter2@NAME").connect_queue().await.unwrap_err(),
    ] {
        assert!(!format!("{error:?}").contains("hunter2"));
        assert_error(error, ErrorKind::Unauthorized, "InvalidClientTokenId");
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn arns_need_no_sts_and_no_permission_to_inspect_the_topic() {
    let account = Account::new().await;
    account.provision("sns://NAME?queue=NAME").await;
    for operation in ["GetCallerIdentity", "GetTopicAttributes", "ListSubscriptionsByTopic"] {
        account.tap.fail(operation, 403, "AuthorizationError");
    }
    let url = format!("sns://{}?queue={}", account.arn("sns", "NAME"), account.arn("sqs", "NAME"));
    let driver = account.builder(&url).connect().await.unwrap();
    Service::new(driver, 1).round_trip(&[numbered(1)]).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_denial_fails_the_publish_and_ends_the_run() {
    let account = Account::new().await;
    let service = Service::new(account.provision("sns://NAME?queue=NAME").await, 1);
    account.tap.fail("PublishBatch", 403, "AuthorizationError");
    let error = service.publisher.send(numbered(1)).await.unwrap_err();
    assert_error(error, ErrorKind::Unauthorized, "cannot publish");
    assert_eq!(account.tap.count("PublishBatch"), 1);

    service.record("#");
    let running = service.consumer.start().await.unwrap();
    account.tap.fail("ReceiveMessage", 403, "AccessDenied");
    let error = within(running.stopped()).await.unwrap_err();
    assert_error(error, ErrorKind::Unauthorized, "cannot receive");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_queue_deleted_under_a_consumer_ends_its_run() {
    let account = Account::new().await;
    let service = Service::new(account.provision("sqs://NAME").await, 1);
    service.record("#");
    let running = service.consumer.start().await.unwrap();
    account.delete_queue("NAME").await;
    assert_error(within(running.stopped()).await.unwrap_err(), ErrorKind::NotFound, &account.name);
    let error = service.publisher.send(numbered(1)).await.unwrap_err();
    assert_error(error, ErrorKind::NotFound, &account.name);
}
