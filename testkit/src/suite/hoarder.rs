//! An inbox that asks for more than its handlers need, so that some deliveries are sure to wait.

use std::sync::Arc;

use tidewire_core::{
    Error, Message, async_trait,
    consumer::{Inbox, Leased, Notice, Room},
};

/// The least that it asks for.
const HOARD: usize = 10;

#[derive(Debug)]
pub(super) struct Hoarder(pub(super) Arc<dyn Inbox>);

#[async_trait]
impl Inbox for Hoarder {
    fn offer(&self, messages: &[Message]) {
        self.0.offer(messages);
    }

    fn room(&self) -> Room {
        self.0.room()
    }

    async fn reserve(&self) {
        self.0.reserve().await;
    }

    fn admit(&self, messages: &[Message]) {
        self.0.admit(messages);
    }

    async fn demand(&self) -> usize {
        self.0.demand().await.max(HOARD)
    }

    fn lease(&self, deliveries: Vec<Leased>) {
        self.0.lease(deliveries);
    }

    fn concurrency(&self) -> usize {
        self.0.concurrency().max(HOARD)
    }

    fn report(&self, notice: Notice) {
        self.0.report(notice);
    }

    fn lost(&self, error: Error) {
        self.0.lost(error);
    }
}
