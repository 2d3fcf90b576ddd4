//! An inbox that shows a test exactly what a driver does.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use tidewire_core::{
    Error, Message, async_trait,
    consumer::{Inbox, Leased, Notice, Room},
    driver::{Driver, Lease, Leases, QueueDriver, Subscription},
};
use tokio::sync::{mpsc, watch};

use crate::direct::{QUEUE, eventually, filters};

/// One thing that a driver did to its inbox.
#[derive(Debug)]
pub enum Seen {
    /// It offered or admitted a message.
    Message(Message),
    /// It leased a job.
    Job(Leased),
    /// It reported trouble.
    Notice(Notice),
    /// It ended the subscription.
    Lost(Error),
}

#[derive(Debug)]
struct Recorder {
    seen: mpsc::UnboundedSender<Seen>,
    wanted: watch::Sender<usize>,
    page: usize,
}

impl Recorder {
    fn record(&self, all: impl IntoIterator<Item = Seen>) {
        all.into_iter().for_each(|seen| drop(self.seen.send(seen)));
    }
}

#[async_trait]
impl Inbox for Recorder {
    fn offer(&self, messages: &[Message]) {
        self.record(messages.iter().cloned().map(Seen::Message));
    }

    fn room(&self) -> Room {
        Room::Free
    }

    async fn reserve(&self) {}

    fn admit(&self, messages: &[Message]) {
        self.offer(messages);
    }

    async fn demand(&self) -> usize {
        let mut wanted = self.wanted.subscribe();
        let count = *wanted.wait_for(|wanted| *wanted > 0).await.expect("a sender");
        count.min(self.page)
    }

    fn lease(&self, deliveries: Vec<Leased>) {
        self.wanted.send_modify(|wanted| *wanted -= deliveries.len());
        self.record(deliveries.into_iter().map(Seen::Job));
    }

    fn concurrency(&self) -> usize {
        1
    }

    fn report(&self, notice: Notice) {
        self.record([Seen::Notice(notice)]);
    }

    fn lost(&self, error: Error) {
        self.record([Seen::Lost(error)]);
    }
}

/// A subscription with no engine behind it: nothing is fetched, renewed or settled unless asked.
pub struct Tap {
    /// The driver's side.
    pub subscription: Box<dyn Subscription>,
    recorder: Arc<Recorder>,
    seen: mpsc::UnboundedReceiver<Seen>,
}

impl Tap {
    /// The most jobs that [`work`](Self::work) asks for at once.
    pub const PAGE: usize = 50;

    async fn new(
        page: usize,
        subscribe: impl AsyncFnOnce(Arc<dyn Inbox>) -> Result<Box<dyn Subscription>, Error>,
    ) -> Result<Self, Error> {
        let (sender, seen) = mpsc::unbounded_channel();
        let recorder = Arc::new(Recorder { seen: sender, wanted: watch::Sender::new(0), page });
        Ok(Self { subscription: subscribe(recorder.clone()).await?, recorder, seen })
    }

    /// Subscribes to `patterns`.
    pub async fn listen(driver: &dyn Driver, patterns: &[&str]) -> Result<Self, Error> {
        Self::new(Self::PAGE, async |inbox| driver.subscribe(&filters(patterns), inbox).await).await
    }

    /// Subscribes to [`QUEUE`], and asks for no job yet.
    pub async fn work(driver: &dyn QueueDriver) -> Result<Self, Error> {
        Self::new(Self::PAGE, async |inbox| driver.subscribe(&QUEUE, inbox).await).await
    }

    /// Subscribes to [`QUEUE`], and asks for large pages of jobs without end.
    pub async fn work_greedily(driver: &dyn QueueDriver) -> Result<Self, Error> {
        let tap = Self::new(256, async |inbox| driver.subscribe(&QUEUE, inbox).await).await?;
        tap.want(usize::MAX);
        Ok(tap)
    }

    /// Where its jobs are renewed and settled.
    pub fn leases(&self) -> &dyn Leases {
        self.subscription.leases().expect("a queue")
    }

    /// Asks for `jobs` more.
    pub fn want(&self, jobs: usize) {
        self.recorder.wanted.send_modify(|wanted| *wanted += jobs);
    }

    /// Whatever the driver did next.
    pub async fn next(&mut self) -> Seen {
        eventually(self.seen.recv()).await.expect("a sender")
    }

    /// The next thing, which must be a message.
    pub async fn message(&mut self) -> Message {
        match self.next().await {
            Seen::Message(message) => message,
            other => panic!("not a message: {other:?}"),
        }
    }

    /// The next thing, which must be the end of the subscription.
    pub async fn lost(&mut self) -> Error {
        match self.next().await {
            Seen::Lost(error) => error,
            other => panic!("not a loss: {other:?}"),
        }
    }

    /// The next job that was asked for, with its body.
    pub async fn job(&mut self) -> (Lease, Bytes) {
        match self.next().await {
            Seen::Job(Leased { lease, message: Ok(message) }) => (lease, message.payload().clone()),
            other => panic!("not a job: {other:?}"),
        }
    }

    /// Asks for one job, and waits for it.
    pub async fn fetch(&mut self) -> (Lease, Bytes) {
        self.want(1);
        self.job().await
    }
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tap").field("recorder", &self.recorder).finish_non_exhaustive()
    }
}
