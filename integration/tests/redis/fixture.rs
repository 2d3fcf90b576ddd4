//! A prefix of one's own on a server, a plain client, and an inbox that shows what a driver does.

use std::{sync::Arc, time::Duration};

use redis::{AsyncConnectionConfig, FromRedisValue, aio::MultiplexedConnection};
use tidewire::redis::Builder;
use tidewire_core::{
    Error, Filter, Message, Name, async_trait,
    consumer::{Inbox, Leased, Notice, Room},
    driver::{Driver, Lease, Leases, NewJob, QueueDriver, Subscription},
    name::QueueName,
};
use tidewire_integration::{Broker, Kind, unique_prefix};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};

const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const QUEUE: QueueName = QueueName::from_static("mail");

pub(crate) fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("it did not happen in time")
}

/// Polls for a change on the server, which has no signal for it.
pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    soon(async {
        while !holds().await {
            ticks.tick().await;
        }
    })
    .await;
}

pub(crate) fn message(name: &str, payload: &str) -> Message {
    Message::new(Name::parse(name).expect("a name"), payload.to_owned())
}

pub(crate) fn job(body: &str, delay: Duration) -> NewJob {
    NewJob { queue: QUEUE, body: body.to_owned().into(), delay }
}

pub(crate) fn filters(patterns: &[&str]) -> Vec<Filter> {
    patterns.iter().map(|pattern| Filter::parse(pattern).expect("a pattern")).collect()
}

pub(crate) struct Fixture {
    pub(crate) broker: Broker,
    pub(crate) prefix: String,
    pub(crate) client: redis::Client,
    connection: MultiplexedConnection,
}

impl Fixture {
    pub(crate) async fn shared() -> Self {
        Self::on(Broker::shared(Kind::Redis).await).await
    }

    pub(crate) async fn on(broker: Broker) -> Self {
        let client = redis::Client::open(broker.url()).expect("a URL");
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let connection = client.get_multiplexed_async_connection_with_config(&config).await;
        Self { broker, prefix: unique_prefix(), client, connection: connection.expect("a client") }
    }

    /// Settings for `url` under this prefix, with a lease that no test outlasts.
    pub(crate) fn builder_for(&self, url: &str) -> Builder {
        Builder::from_url(&format!("{url}?prefix={}&lease=600", self.prefix)).expect("a URL")
    }

    pub(crate) fn builder(&self) -> Builder {
        self.builder_for(&self.broker.url())
    }

    pub(crate) async fn driver(&self) -> Arc<dyn Driver> {
        self.builder().connect().await.expect("a connection")
    }

    pub(crate) async fn queue(&self) -> Arc<dyn QueueDriver> {
        self.builder().connect_queue().await.expect("a connection")
    }

    /// A driver whose leases run out after a second.
    pub(crate) async fn hasty_queue(&self) -> Arc<dyn QueueDriver> {
        self.builder().lease(Duration::from_secs(1)).connect_queue().await.expect("a connection")
    }

    pub(crate) fn channel(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    pub(crate) fn key(&self, part: &str) -> String {
        format!("{}.tidewire:{{mail}}:{part}", self.prefix)
    }

    /// Runs a command as a plain client.
    pub(crate) async fn run<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let reply = redis::Cmd::new().arg(words).query_async(&mut self.connection.clone()).await;
        reply.unwrap_or_else(|error| panic!("{:?}: {error}", words.first()))
    }

    /// How many jobs are ready or running, delayed, and dead.
    pub(crate) async fn counts(&self) -> [usize; 3] {
        [
            self.run(&["XLEN", &self.key("ready")]).await,
            self.run(&["ZCARD", &self.key("delayed")]).await,
            self.run(&["XLEN", &self.key("dead")]).await,
        ]
    }
}

#[derive(Debug)]
pub(crate) enum Seen {
    Message(Message),
    Job(Leased),
    Notice(Notice),
    Lost(Error),
}

#[derive(Debug)]
struct Recorder {
    seen: mpsc::UnboundedSender<Seen>,
    wanted: watch::Sender<usize>,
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
        count.min(Tap::PAGE)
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
pub(crate) struct Tap {
    pub(crate) subscription: Box<dyn Subscription>,
    recorder: Arc<Recorder>,
    seen: mpsc::UnboundedReceiver<Seen>,
}

impl Tap {
    /// The most jobs that it asks for at once.
    pub(crate) const PAGE: usize = 50;

    async fn new(
        subscribe: impl AsyncFnOnce(Arc<dyn Inbox>) -> Result<Box<dyn Subscription>, Error>,
    ) -> Result<Self, Error> {
        let (sender, seen) = mpsc::unbounded_channel();
        let recorder = Arc::new(Recorder { seen: sender, wanted: watch::Sender::new(0) });
        Ok(Self { subscription: subscribe(recorder.clone()).await?, recorder, seen })
    }

    pub(crate) async fn listen(driver: &dyn Driver, patterns: &[&str]) -> Result<Self, Error> {
        Self::new(async |inbox| driver.subscribe(&filters(patterns), inbox).await).await
    }

    pub(crate) async fn work(driver: &dyn QueueDriver) -> Result<Self, Error> {
        Self::new(async |inbox| driver.subscribe(&QUEUE, inbox).await).await
    }

    pub(crate) fn leases(&self) -> &dyn Leases {
        self.subscription.leases().expect("a queue")
    }

    pub(crate) fn want(&self, jobs: usize) {
        self.recorder.wanted.send_modify(|wanted| *wanted += jobs);
    }

    pub(crate) async fn next(&mut self) -> Seen {
        soon(self.seen.recv()).await.expect("a sender")
    }

    pub(crate) async fn message(&mut self) -> Message {
        match self.next().await {
            Seen::Message(message) => message,
            other => panic!("not a message: {other:?}"),
        }
    }

    pub(crate) async fn lost(&mut self) -> Error {
        match self.next().await {
            Seen::Lost(error) => error,
            other => panic!("not a loss: {other:?}"),
        }
    }

    /// The next job that was asked for, with its body.
    pub(crate) async fn job(&mut self) -> (Lease, String) {
        match self.next().await {
            Seen::Job(Leased { lease, message: Ok(message) }) => {
                (lease, String::from_utf8_lossy(message.payload()).into())
            }
            other => panic!("not a job: {other:?}"),
        }
    }

    pub(crate) async fn fetch(&mut self) -> (Lease, String) {
        self.want(1);
        self.job().await
    }
}
