//! An inbox that shows a test exactly what the driver did.

use std::sync::Arc;

use tidewire_core::{
    Error, Filter, Message, async_trait,
    consumer::{Inbox, Leased, Notice, Room},
    driver::{Driver, Lease, QueueDriver, Subscription},
};
use tokio::sync::mpsc;

use crate::server::{QUEUE, eventually};

#[derive(Debug)]
pub(crate) enum Seen {
    Message(Message),
    Job(Lease, Message),
    Notice(Notice),
    Lost(Error),
}

#[derive(Debug)]
struct Recorder(mpsc::UnboundedSender<Seen>);

impl Recorder {
    fn record(&self, seen: Seen) {
        self.0.send(seen).ok();
    }
}

#[async_trait]
impl Inbox for Recorder {
    fn offer(&self, messages: &[Message]) {
        messages.iter().cloned().map(Seen::Message).for_each(|seen| self.record(seen));
    }

    fn room(&self) -> Room {
        Room::Free
    }

    async fn reserve(&self) {}

    fn admit(&self, messages: &[Message]) {
        self.offer(messages);
    }

    async fn demand(&self) -> usize {
        256
    }

    fn lease(&self, deliveries: Vec<Leased>) {
        for Leased { lease, message } in deliveries {
            self.record(Seen::Job(lease, message.unwrap()));
        }
    }

    fn concurrency(&self) -> usize {
        1
    }

    fn report(&self, notice: Notice) {
        self.record(Seen::Notice(notice));
    }

    fn lost(&self, error: Error) {
        self.record(Seen::Lost(error));
    }
}

pub(crate) struct Probe {
    pub(crate) subscription: Box<dyn Subscription>,
    seen: mpsc::UnboundedReceiver<Seen>,
}

impl Probe {
    pub(crate) async fn listen(driver: &Arc<dyn Driver>, pattern: &str) -> Result<Self, Error> {
        let (sender, seen) = mpsc::unbounded_channel();
        let interest = [Filter::parse(pattern)?];
        Ok(Self {
            subscription: driver.subscribe(&interest, Arc::new(Recorder(sender))).await?,
            seen,
        })
    }

    pub(crate) async fn work(driver: &Arc<dyn QueueDriver>) -> Result<Self, Error> {
        let (sender, seen) = mpsc::unbounded_channel();
        Ok(Self { subscription: driver.subscribe(&QUEUE, Arc::new(Recorder(sender))).await?, seen })
    }

    pub(crate) async fn next(&mut self) -> Seen {
        eventually(self.seen.recv()).await.unwrap()
    }

    pub(crate) async fn message(&mut self) -> Message {
        match self.next().await {
            Seen::Message(message) => message,
            other => panic!("expected a message, not {other:?}"),
        }
    }

    pub(crate) async fn job(&mut self) -> (Lease, bytes::Bytes) {
        match self.next().await {
            Seen::Job(lease, message) => (lease, message.payload().clone()),
            other => panic!("expected a job, not {other:?}"),
        }
    }

    pub(crate) async fn lost(&mut self) -> Error {
        match self.next().await {
            Seen::Lost(error) => error,
            other => panic!("expected a loss, not {other:?}"),
        }
    }
}
