//! Publishes that overlap, fail in part or are abandoned leave the driver sound.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tidewire_core::{ErrorKind, Message, driver::Driver};
use tokio::time::Instant;

use super::{
    Stage,
    peer::{message, number, numbered},
};
use crate::suite::{Outcome, PATIENCE, Setup, abandon_after, eventually, json_of_size};

pub(super) async fn concurrent_publishers_lose_nothing(stage: Stage) -> Outcome {
    const CALLERS: usize = 20;
    let peers = [stage.peer().await?, stage.peer().await?];
    let heard = peers[0].record("busy");
    let _running = peers[0].start().await?;
    let count = stage.messages();
    try_join_all(peers.iter().cycle().take(CALLERS).enumerate().map(|(caller, peer)| {
        let publisher = peer.publisher.clone();
        let sending = tokio::spawn(async move {
            for number in (caller..count).step_by(CALLERS) {
                publisher.send(numbered("busy", number)).await?;
            }
            Outcome::Ok(())
        });
        async { sending.await? }
    }))
    .await?;
    peers[0].complete(&heard, count).await?;
    Ok(())
}

pub(super) async fn a_batch_reports_exactly_the_entries_that_failed(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let heard = peer.record("batch");
    let _running = peer.start().await?;
    let oversized = message("batch", json_of_size(peer.guarantees.max_message_size + 1));
    let batch = vec![numbered("batch", 0), oversized, numbered("batch", 1)];

    let failed = peer.publisher.send_all(batch).await.err().ok_or("the whole batch succeeded")?;
    let failures: Vec<_> = failed.into_iter().map(|(at, error)| (at, error.kind())).collect();
    assert_eq!(failures, [(1, ErrorKind::TooLarge)]);
    peer.complete(&heard, 2).await?;
    Ok(())
}

pub(super) async fn a_listener_can_publish_under_a_flood(stage: Stage) -> Outcome {
    let peer = stage.peer_with(Setup::concurrency(8)).await?;
    let publisher = peer.publisher.clone();
    peer.listen("question", |question| async move {
        publisher.send(numbered("answer", number(&question) * 2)).await?;
        publisher.send(numbered("answer", number(&question) * 2 + 1)).await?;
        Ok(())
    });
    let answers = peer.record("answer");
    let _running = peer.start().await?;
    let count = stage.messages() / 4;
    peer.send_range("question", 0..count).await?;
    peer.complete(&answers, count * 2).await?;
    Ok(())
}

pub(super) async fn cancelled_publishes_leave_nothing_behind(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let heard = peer.record("after");
    let _running = peer.start().await?;
    let payloads = Payloads::default();
    for round in 0..stage.messages() / 4 {
        let batch = [payloads.message("cancelled"), payloads.message("cancelled")];
        abandon_after(1 + round % 4, peer.driver.publish(&batch, Instant::now() + PATIENCE)).await;
        abandon_after(1, peer.publisher.send(payloads.message("cancelled"))).await;
    }
    peer.send_range("after", 0..10).await?;
    peer.complete(&heard, 10).await?;
    Ok(payloads.all_freed().await?)
}

/// Makes payloads that show whether anything still holds them.
#[derive(Default)]
pub(super) struct Payloads(Arc<[u8; 1]>);

impl Payloads {
    pub(super) fn message(&self, name: &str) -> Message {
        struct Owner(Arc<[u8; 1]>);
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                &*self.0
            }
        }
        message(name, Bytes::from_owner(Owner(self.0.clone())))
    }

    pub(super) async fn all_freed(&self) -> Result<(), String> {
        eventually("abandoned messages to be freed", || Arc::strong_count(&self.0) == 1).await
    }
}
