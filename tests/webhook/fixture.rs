//! A source that does as its request says, a store that can be broken, and a record of what happened.

use std::{
    collections::BTreeMap,
    future::pending,
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use tidewire::{
    Error, ErrorKind, Events, Failure,
    webhook::{
        Delivery, Envelope, Event, Failed, Ignored, Incoming, Namespace, Opened, ReceiptFailed,
        ReceiptStore, Receiver, ReceiverBuilder, Rejected, Skip, Source, SourceError,
    },
};
use tokio::sync::{Semaphore, watch};

pub(crate) const SECRET: &str = "whsec_dGhlIG5ld2VzdCB0ZXN0IHNlY3JldA==";
pub(crate) const OLD_SECRET: &str = "whsec_YW4gb2xkZXIgdGVzdCBzZWNyZXQ=";

pub(crate) fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

pub(crate) fn now() -> SystemTime {
    at(1_800_000_000)
}

/// Reads its verdict, the id and the type from headers of those names.
pub(crate) struct Scripted;

fn header<'a>(request: &'a Incoming, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| str::from_utf8(value.as_bytes()).unwrap())
}

impl Source for Scripted {
    type Proof = ();

    async fn authenticate(&self, request: &Incoming) -> Result<(), SourceError> {
        match header(request, "verdict") {
            "forged" => Err(SourceError::rejected(io::Error::other("private cause"))),
            "outage" => {
                Err(Error::caused(ErrorKind::Unavailable, "private", std::fmt::Error).into())
            }
            "early skip" => Err(Skip.into()),
            "panic" => panic!("private panic"),
            "hang" => pending().await,
            _ => Ok(()),
        }
    }

    fn open(&self, request: &Incoming, (): ()) -> Result<Opened, SourceError> {
        let (id, event_type) = (header(request, "id"), header(request, "type"));
        Ok(match header(request, "verdict") {
            "skip" => Opened::Skip,
            _ => Opened::Delivery(Envelope::new(id, event_type, request.body().clone())),
        })
    }
}

/// An authentic `order` for [`Scripted`].
pub(crate) fn order<B>(id: &str, body: B) -> Request<B> {
    Request::post("/").header("id", id).header("type", "order").body(body).unwrap()
}

pub(crate) fn with<B>(mut request: Request<B>, name: &'static str, value: &str) -> Request<B> {
    request.headers_mut().insert(name, value.try_into().unwrap());
    request
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Health {
    #[default]
    Working,
    Failing,
    Hanging,
    Panicking,
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    pub(crate) keys: Mutex<BTreeMap<String, Option<Duration>>>,
    pub(crate) calls: Mutex<Vec<&'static str>>,
    pub(crate) health: Mutex<Health>,
}

impl Store {
    async fn call(&self, name: &'static str) -> Result<(), Error> {
        self.calls.lock().push(name);
        tokio::task::yield_now().await;
        let health = *self.health.lock();
        match health {
            Health::Working => Ok(()),
            Health::Failing => Err(Error::new(ErrorKind::Unavailable, "the store is down")),
            Health::Hanging => pending().await,
            Health::Panicking => panic!("the store is broken"),
        }
    }
}

#[tidewire_core::async_trait]
impl ReceiptStore for Store {
    async fn contains(&self, key: &str) -> Result<bool, Error> {
        self.call("contains").await.map(|()| self.keys.lock().contains_key(key))
    }

    async fn insert(&self, key: &str, lifetime: Option<Duration>) -> Result<(), Error> {
        self.call("insert").await?;
        self.keys.lock().insert(key.into(), lifetime);
        Ok(())
    }

    async fn remove(&self, key: &str) -> Result<bool, Error> {
        self.call("remove").await.map(|()| self.keys.lock().remove(key).is_some())
    }

    async fn close(&self) -> Result<(), Error> {
        self.call("close").await
    }
}

/// Builds receivers around one store, and watches them.
#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) store: Arc<Store>,
    pub(crate) events: Events,
    /// A handler whose body starts with `wait` takes a permit from here before it goes on.
    pub(crate) gate: Arc<Semaphore>,
    started: watch::Sender<Vec<Delivery<Bytes>>>,
    diagnostics: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let (events, diagnostics) = (Events::new(), Arc::new(Mutex::new(Vec::new())));
        let [a, b, c, d] = [(); 4].map(|()| diagnostics.clone());
        events.listen(move |e: &Rejected| {
            a.lock().push(format!("rejected {} {}", e.reason, e.status))
        });
        events.listen(move |e: &Failed| b.lock().push(format!("failed {}", e.stage)));
        events.listen(move |e: &Ignored| c.lock().push(format!("ignored {}", e.reason)));
        events.listen(move |e: &ReceiptFailed| {
            d.lock().push(format!("{} {:?}", e.operation, e.kind))
        });
        let (store, gate) = (Arc::default(), Arc::new(Semaphore::new(0)));
        Self { store, events, gate, started: watch::Sender::default(), diagnostics }
    }

    /// A receiver with receipts, diagnostics and a fixed clock, and no binding yet.
    pub(crate) fn bare(&self, source: impl Source) -> ReceiverBuilder {
        Receiver::builder(source)
            .deduplicate(self.store.clone(), Namespace::new("test"))
            .events(&self.events)
            .clock(now)
    }

    pub(crate) fn bind(&self, builder: ReceiverBuilder, event: Event<Bytes>) -> ReceiverBuilder {
        let rig = self.clone();
        builder.handle(event, move |delivery| rig.accept(delivery))
    }

    /// A receiver of `order` events, whose bodies say how decoding and acceptance go.
    pub(crate) fn scripted(&self) -> ReceiverBuilder {
        let decoded = Event::new("order", |envelope| match &envelope.body[..] {
            b"decoder skips" => Err(Skip.into()),
            b"decoder fails" => Err("private cause".into()),
            b"decoder panics" => panic!("private panic"),
            _ => Ok(envelope.body.clone()),
        });
        let converted = decoded.map(|body| match &body[..] {
            b"map skips" => Err(Skip.into()),
            b"map fails" => Err("private cause".into()),
            _ => Ok(body),
        });
        self.bind(self.bare(Scripted), converted)
    }

    /// A receiver that takes every event of `source`.
    pub(crate) fn catch_all(&self, source: impl Source) -> Receiver {
        self.bind(self.bare(source), Event::any()).build().unwrap()
    }

    async fn accept(self, delivery: Delivery<Bytes>) -> Result<(), Failure> {
        let body = delivery.payload.clone();
        let mut script = &body[..];
        self.started.send_modify(|started| started.push(delivery));
        if let Some(rest) = script.strip_prefix(b"wait") {
            self.gate.acquire().await?.forget();
            script = rest.trim_ascii();
        }
        match script {
            b"handler fails" => Err(io::Error::other("private cause").into()),
            b"handler fails for good" => Err(Failure::permanent("private cause")),
            b"handler skips" => Err(Skip.into()),
            b"handler panics" => panic!("private panic"),
            _ => Ok(()),
        }
    }

    /// What reached a handler.
    pub(crate) fn handled(&self) -> Vec<Delivery<Bytes>> {
        self.started.borrow().clone()
    }

    pub(crate) async fn until_handling(&self, count: usize) {
        self.started.subscribe().wait_for(|started| started.len() >= count).await.unwrap();
    }

    pub(crate) fn receipts(&self) -> Vec<String> {
        self.store.keys.lock().keys().cloned().collect()
    }

    pub(crate) fn diagnostics(&self) -> Vec<String> {
        self.diagnostics.lock().clone()
    }
}

/// Starts a request in a task, whose output is the status.
pub(crate) fn send(
    receiver: &Receiver,
    request: Request<impl Into<Bytes> + Send + 'static>,
) -> tokio::task::JoinHandle<u16> {
    let receiver = receiver.clone();
    tokio::spawn(async move { receiver.record(request).await.status().as_u16() })
}

/// On paused time, returns once every other task is waiting.
pub(crate) async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
