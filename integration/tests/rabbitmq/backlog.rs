//! A consumer that cannot keep up.

use std::sync::Arc;

use tidewire_core::{Message, driver::Driver};
use tidewire_integration::direct::message;

use crate::{
    probe::Probe,
    site::{Site, publish},
};

fn numbered(count: u32, size: usize) -> Vec<Message> {
    let payload = |number: u32| number.to_be_bytes().repeat(size / 4);
    (0..count).map(|number| message("a", payload(number))).collect()
}

/// A consumer whose inbox has filled, and whose driver has seen that.
async fn blocked(driver: &Arc<dyn Driver>) -> Probe {
    let probe = Probe::listen(driver).await;
    probe.set_full(true);
    publish(driver, &[message("first", "")]).await.unwrap();
    probe.message().await;
    probe
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn past_the_backlog_the_oldest_are_dropped_and_each_is_counted() {
    let site = Site::new().await;
    let driver = site.broadcast("&backlog=4000000&max_message_size=100000").await;
    let probe = blocked(&driver).await;
    let sent = numbered(75, 100_000);
    for one in sent.chunks(1) {
        publish(&driver, one).await.unwrap();
    }

    probe.until(|state| state.messages.len() + state.dropped == 35).await;
    assert!(probe.state().dropped > 0, "the client took in what the broker was to hold");
    probe.set_full(false);

    probe.until(|state| state.messages.len() + state.dropped == 75).await;
    assert!(probe.state().messages.iter().rev().take(40).eq(sent.iter().rev().take(40)));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn empty_messages_count_towards_the_backlog() {
    let site = Site::new().await;
    let driver = site.broadcast("&backlog=51200&max_message_size=100").await;
    let probe = blocked(&driver).await;
    for one in numbered(180, 0).chunks(1) {
        publish(&driver, one).await.unwrap();
    }
    probe.until(|state| state.messages.len() + state.dropped == 80).await;
    assert!(probe.state().dropped > 0);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_stop_reports_what_it_leaves_in_the_broker() {
    let site = Site::new().await;
    let driver = site.broadcast("").await;
    let probe = blocked(&driver).await;
    for one in numbered(50, 4).chunks(1) {
        publish(&driver, one).await.unwrap();
    }

    probe.subscription.stop().await.unwrap();

    let state = probe.state();
    assert_eq!(state.messages.len() + state.dropped, 50);
    assert!(state.dropped > 0 && state.lost.is_none());
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn order_holds_while_the_consumer_pauses_and_its_window_changes() {
    let site = Site::new().await;
    let driver = site.broadcast("").await;
    let probe = Probe::listen(&driver).await;
    let sent = [numbered(300, 4), numbered(3, 1 << 20), numbered(3000, 4)].concat();

    for (round, batch) in sent.chunks(100).enumerate() {
        probe.set_full(round % 4 == 1);
        publish(&driver, batch).await.unwrap();
    }
    probe.set_full(false);

    probe.until(|state| state.messages.len() >= sent.len()).await;
    assert!(probe.state().messages == sent);
    assert_eq!(probe.state().dropped, 0);
}
