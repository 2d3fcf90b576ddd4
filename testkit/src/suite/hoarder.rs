//! An inbox that asks for more than its handlers need, so that some deliveries are sure to wait.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tidewire_core::{
    Error, Message, async_trait,
    consumer::{Inbox, Leased, Notice, Room},
};

/// The least that it asks for.
const HOARD: usize = 10;

#[derive(Debug)]
pub(super) struct Hoarder {
    inbox: Arc<dyn Inbox>,
    leased: AtomicUsize,
}

impl Hoarder {
    pub(super) fn new(inbox: Arc<dyn Inbox>) -> Self {
        Self { inbox, leased: 0.into() }
    }
}

#[async_trait]
impl Inbox for Hoarder {
    fn offer(&self, messages: &[Message]) {
        self.inbox.offer(messages);
    }

    fn room(&self) -> Room {
        self.inbox.room()
    }

    async fn reserve(&self) {
        self.inbox.reserve().await;
    }

    fn admit(&self, messages: &[Message]) {
        self.inbox.admit(messages);
    }

    async fn demand(&self) -> usize {
        // A fetch may come in pieces. If the first is one delivery, its handler wants no more.
        if self.leased.load(SeqCst) == 1 {
            return HOARD - 1;
        }
        self.inbox.demand().await.max(HOARD)
    }

    fn lease(&self, deliveries: Vec<Leased>) {
        self.leased.fetch_add(deliveries.len(), SeqCst);
        self.inbox.lease(deliveries);
    }

    fn concurrency(&self) -> usize {
        self.inbox.concurrency().max(HOARD)
    }

    fn report(&self, notice: Notice) {
        self.inbox.report(notice);
    }

    fn lost(&self, error: Error) {
        self.inbox.lost(error);
    }
}
