//! Which broadcast messages are deleted, which are left, and which go back.

use tidewire::{
    Failure,
    events::{BrokerError, DiscardReason, MessageDiscarded, SettlementFailed},
};
use tidewire_core::{
    ErrorKind,
    driver::envelope::{self, JobState},
};
use tokio_util::sync::CancellationToken;

use crate::{
    account::{Account, eventually},
    service::{GRACE, Log, Service, message, numbered},
};

#[tokio::test]
#[ignore = "needs Docker"]
async fn what_no_redelivery_would_help_is_deleted_and_counted() {
    let account = Account::new().await;
    let service = Service::new(account.provision("sqs://NAME").await, 1);
    let discarded = Log::<MessageDiscarded>::of(&service.events);
    service.record("handled");
    service.listen("hopeless", |_| async { Err(Failure::permanent("no")) });
    let failing = service.listen("failing", |_| async { Err(Failure::from("later")) });

    account.send("NAME", "{}").await;
    account.send("NAME", r#"{"$tidewire":1,"name":"no payload"}"#).await;
    service
        .send(["handled", "unmatched", "hopeless", "failing"].map(|name| message(name, "1")))
        .await;
    let running = service.consumer.start().await.unwrap();
    failing.reach(1).await;
    let probe = running.probe();
    running.shutdown(GRACE).await.unwrap();

    use DiscardReason::{Malformed, PermanentFailure};
    let reasons: Vec<_> = discarded.all().iter().map(|event| event.reason).collect();
    assert_eq!(reasons, [Malformed, Malformed, PermanentFailure]);
    assert_eq!((probe.health().discarded, account.depth("NAME").await), (4, (0, 1)));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_newer_envelope_a_job_and_another_prefix_are_left_for_their_readers() {
    let account = Account::new().await;
    let plain = Service::new(account.provision("sqs://NAME?lease=2").await, 1);
    let shop = Service::new(account.provision("sqs://NAME?prefix=shop").await, 1);
    account.send("NAME", r#"{"$tidewire":2,"name":"number","payload":1}"#).await;
    account.send("NAME", &envelope::seal_job(&numbered(2), JobState::default())).await;
    shop.send([numbered(3)]).await;

    let (left, heard) = (Log::<BrokerError>::of(&plain.events), plain.record("#"));
    let running = plain.consumer.start().await.unwrap();
    left.reach(3).await;
    running.shutdown(GRACE).await.unwrap();
    assert_eq!(heard.all(), []);

    let heard = shop.record("#");
    let running = shop.consumer.start().await.unwrap();
    assert_eq!(heard.reach(1).await, [numbered(3)]);
    running.shutdown(GRACE).await.unwrap();
    let (visible, hidden) = account.depth("NAME").await;
    assert_eq!(visible + hidden, 2);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_failed_delete_is_reported_and_the_run_goes_on() {
    let account = Account::new().await;
    let service = Service::new(account.provision("sqs://NAME?lease=2").await, 1);
    let (failures, heard) = (Log::<SettlementFailed>::of(&service.events), service.record("#"));
    account.tap.fail("DeleteMessageBatch", 403, "AccessDenied");
    service.send([numbered(1)]).await;
    let running = service.consumer.start().await.unwrap();
    assert_eq!(failures.reach(1).await[0].error.kind(), ErrorKind::Unauthorized);

    account.tap.restore("DeleteMessageBatch");
    heard.reach(2).await;
    eventually(async || account.depth("NAME").await == (0, 0)).await;
    running.shutdown(GRACE).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn polling_pauses_with_no_listener_and_hands_back_what_the_last_poll_brings() {
    let account = Account::new().await;
    let service = Service::new(account.provision("sqs://NAME").await, 1);
    let running = service.consumer.start().await.unwrap();
    service.send([numbered(1)]).await;
    assert_eq!((account.depth("NAME").await, account.tap.count("ReceiveMessage")), ((1, 0), 0));

    account.tap.hold("ReceiveMessage", 0);
    let only = service.consumer.listen_pattern("#", |_| async { Ok(()) }).unwrap();
    account.tap.reach("ReceiveMessage", 1).await;
    only.unsubscribe();
    account.tap.restore("ReceiveMessage");
    account.tap.reach("ChangeMessageVisibilityBatch", 1).await;
    eventually(async || account.depth("NAME").await == (1, 0)).await;
    assert_eq!(account.tap.count("ReceiveMessage"), 1);

    assert_eq!(service.record("#").reach(1).await, [numbered(1)]);
    running.shutdown(GRACE).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn shutdown_lets_the_poll_return_and_releases_what_it_brings() {
    let account = Account::new().await;
    let service = Service::new(account.provision("sqs://NAME").await, 10);
    let heard = service.record("#");
    service.send((0..5).map(numbered)).await;
    account.tap.hold("ReceiveMessage", 0);
    let running = service.consumer.start().await.unwrap();
    account.tap.reach("ReceiveMessage", 1).await;

    let (report, ()) = tokio::join!(biased; running.shutdown(GRACE), async {
        account.tap.restore("ReceiveMessage");
    });
    assert_eq!((report.unwrap().released, heard.all().len()), (5, 0));
    assert_eq!(account.depth("NAME").await, (5, 0));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_lease_is_renewed_while_its_listener_runs_and_not_after() {
    let account = Account::new().await;
    let service = Service::new(account.provision("sqs://NAME?lease=3").await, 2);
    let finish = CancellationToken::new();
    let finished = finish.clone();
    let heard = service.listen("#", |_| async move {
        finished.cancelled().await;
        Ok(())
    });
    service.send([numbered(1)]).await;
    let running = service.consumer.start().await.unwrap();

    // Renewals are at least a quarter of a lease apart, so these outlast the first.
    account.tap.reach("ChangeMessageVisibilityBatch", 5).await;
    finish.cancel();
    eventually(async || account.depth("NAME").await == (0, 0)).await;
    let renewals = account.tap.count("ChangeMessageVisibilityBatch");
    account.tap.reach("ReceiveMessage", account.tap.count("ReceiveMessage") + 3).await;
    assert_eq!(account.tap.count("ChangeMessageVisibilityBatch"), renewals);
    assert_eq!(heard.all().len(), 1);
    running.shutdown(GRACE).await.unwrap();
}
