//! An application as the cases play it: one connection, with a publisher and a consumer.

use std::{
    collections::HashSet,
    ops::{Deref, Range},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use tidewire::{Consumer, Events, Failure, Publisher, Registration, Running};
use tidewire_core::{
    Error, Message, Name,
    driver::{Driver, Guarantees},
};

use super::Stage;
use crate::suite::{Gate, Log, Outcome, Setup, Spy, assert_complete};

const FENCE: &str = "kit.fence";

pub(super) struct Peer {
    pub(super) driver: Arc<Spy<dyn Driver>>,
    pub(super) guarantees: Guarantees,
    pub(super) events: Events,
    pub(super) publisher: Publisher,
    pub(super) consumer: Consumer,
    fences: Log<Message>,
}

/// The messages that one listener has started on.
pub(super) struct Heard {
    log: Log<Message>,
    pub(super) registration: Registration,
}

impl Stage {
    pub(super) async fn peer(&self) -> Result<Peer, Error> {
        self.peer_with(Setup::default()).await
    }

    pub(super) async fn peer_with(&self, setup: Setup) -> Result<Peer, Error> {
        Ok(Peer::on(Spy::new(self.connect(&setup).await?, &setup), &setup))
    }
}

impl Peer {
    pub(super) fn on(driver: Arc<Spy<dyn Driver>>, setup: &Setup) -> Self {
        let events = Events::new();
        let publisher = Publisher::builder(driver.clone()).timeout(setup.timeout).build();
        let mut consumer =
            Consumer::builder(driver.clone()).concurrency(setup.concurrency).events(&events);
        if let Some(bytes) = setup.buffer {
            consumer = consumer.buffer(bytes);
        }
        let (consumer, guarantees) = (consumer.build(), driver.guarantees());
        Self { driver, guarantees, events, publisher, consumer, fences: Log::new("fences") }
    }

    /// Adds a listener that records each message and then does `work`. It never sees a fence.
    pub(super) fn listen<F>(
        &self,
        pattern: &str,
        work: impl FnOnce(Message) -> F + Clone + Send + Sync + 'static,
    ) -> Heard
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let log = Log::new(format!("deliveries to `{pattern}`"));
        let writer = log.clone();
        let registration = self.consumer.listen_pattern(pattern, |message: Message| async move {
            if *message.name() == FENCE {
                return Ok(());
            }
            writer.push(message.clone());
            work(message).await
        });
        Heard { log, registration: registration.expect("a case has an invalid pattern") }
    }

    /// Adds a listener that succeeds.
    pub(super) fn record(&self, pattern: &str) -> Heard {
        self.listen(pattern, |_| async { Ok(()) })
    }

    /// Adds a listener that succeeds once `gate` is open.
    pub(super) fn hold(&self, pattern: &str, gate: &Gate) -> Heard {
        let gate = gate.clone();
        self.listen(pattern, |_| async move {
            gate.pass().await;
            Ok(())
        })
    }

    /// Starts the consumer, with a listener for fences beside the case's own.
    pub(super) async fn start(&self) -> Result<Running, Error> {
        let fences = self.fences.clone();
        self.consumer.listen_pattern(FENCE, |fence: Message| async move {
            fences.push(fence);
            Ok(())
        })?;
        self.consumer.start().await
    }

    pub(super) async fn send(&self, name: &str, number: usize) -> Result<(), Error> {
        self.publisher.send(numbered(name, number)).await
    }

    pub(super) async fn send_range(&self, name: &str, numbers: Range<usize>) -> Result<(), Error> {
        self.send_all(numbers.map(|number| numbered(name, number))).await
    }

    pub(super) async fn send_all(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<(), Error> {
        Ok(self.publisher.send_all(Vec::from_iter(messages)).await?)
    }

    /// Sends a message to this peer's own consumer and waits for it. Whatever else was on its way
    /// has come by then, so its absence needs no sleep to prove.
    pub(super) async fn fence(&self) -> Result<(), String> {
        static SENT: AtomicUsize = AtomicUsize::new(0);
        let fence = numbered(FENCE, SENT.fetch_add(1, Ordering::Relaxed));
        self.publisher.send(fence.clone()).await.map_err(|error| format!("a fence: {error:?}"))?;
        self.fences.until("a fence", |fences| fences.contains(&fence)).await.map(drop)
    }

    /// What `heard` has, once that is `count` messages and no more are on their way.
    pub(super) async fn exactly(
        &self,
        heard: &Heard,
        count: usize,
    ) -> Result<Vec<Message>, String> {
        heard.reach(count).await?;
        self.fence().await?;
        let all = heard.all();
        if all.len() == count {
            return Ok(all);
        }
        let names: Vec<_> = all.iter().map(Message::name).take(20).collect();
        Err(format!("{} deliveries where {count} were due: {names:?}", all.len()))
    }

    /// The numbers that `heard` has, once those are all below `count`. Only a driver that declares
    /// duplicates may repeat one.
    pub(super) async fn complete(&self, heard: &Heard, count: usize) -> Result<Vec<usize>, String> {
        heard.reach_distinct(count).await?;
        self.fence().await?;
        assert_complete(&heard.numbers(), count, self.guarantees.duplicates);
        Ok(heard.numbers())
    }

    /// Publishes `messages` together, and asserts that each arrives once and unchanged.
    pub(super) async fn round_trip(&self, messages: Vec<Message>) -> Outcome {
        let heard = self.record("#");
        let _running = self.start().await?;
        self.send_all(messages.clone()).await?;
        let mut arrived = self.exactly(&heard, messages.len()).await?;
        for (position, sent) in messages.iter().enumerate() {
            let Some(found) = arrived.iter().position(|message| message == sent) else {
                panic!("message {position} was altered: {sent:?} is not among {arrived:?}");
            };
            arrived.remove(found);
        }
        Ok(())
    }
}

impl Heard {
    pub(super) fn numbers(&self) -> Vec<usize> {
        self.all().iter().map(number).collect()
    }

    /// Waits for `count` different numbers.
    pub(super) async fn reach_distinct(&self, count: usize) -> Result<(), String> {
        let enough = |all: &[Message]| {
            all.len() >= count && all.iter().map(number).collect::<HashSet<_>>().len() >= count
        };
        self.until(&format!("{count} different messages"), enough).await.map(drop)
    }

    /// Waits for the message with this number.
    pub(super) async fn reach_number(&self, wanted: usize) -> Result<(), String> {
        let found = |all: &[Message]| all.iter().any(|message| number(message) == wanted);
        self.until(&format!("message {wanted}"), found).await.map(drop)
    }
}

impl Deref for Heard {
    type Target = Log<Message>;

    fn deref(&self) -> &Log<Message> {
        &self.log
    }
}

pub(super) fn message(name: &str, payload: impl Into<bytes::Bytes>) -> Message {
    Message::new(Name::parse(name).expect("a case has an invalid name"), payload)
}

pub(super) fn numbered(name: &str, number: usize) -> Message {
    message(name, number.to_string())
}

/// A numbered message with an ordering key. Those of different `groups` do not wait for each other.
pub(super) fn keyed(name: &str, number: usize, group: usize) -> Message {
    numbered(name, number).with_key(format!("group-{group}")).expect("the key is valid")
}

pub(super) fn number(message: &Message) -> usize {
    serde_json::from_slice(message.payload())
        .unwrap_or_else(|_| panic!("the payload of {message:?} was altered"))
}
