//! A consumer and a publisher on one broker, with ways to see and to hold their listeners.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tidewire::{
    Consumer, ConsumerBuilder, Driver, Events, Failure, Publisher, Registration, Topic,
    events::Event,
};
use tokio::sync::watch;

pub(crate) type Outcome = anyhow::Result<()>;

pub(crate) const NUMBER: Topic<u32> = Topic::new("numbers.added");
pub(crate) const GRACE: Duration = Duration::from_secs(60);

pub(crate) struct Rig {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) publisher: Publisher,
    pub(crate) consumer: Consumer,
    pub(crate) events: Events,
    pub(crate) log: Log<String>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(|builder| builder)
    }

    pub(crate) fn with(settings: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Self {
        Self::on(tidewire::memory::Builder::default().build(), settings)
    }

    pub(crate) fn on(
        driver: Arc<dyn Driver>,
        settings: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder,
    ) -> Self {
        let events = Events::new();
        let consumer = settings(Consumer::builder(driver.clone()).events(&events)).build();
        let publisher = Publisher::builder(driver.clone()).events(&events).build();
        Self { driver, publisher, consumer, events, log: Log::default() }
    }

    /// A listener that logs its label and the number, such as `a1`.
    pub(crate) fn listen(&self, label: &'static str) -> Registration {
        self.listen_then(label, || Ok(()))
    }

    pub(crate) fn listen_then(
        &self,
        label: &'static str,
        then: fn() -> Result<(), Failure>,
    ) -> Registration {
        let log = self.log.clone();
        self.consumer.listen(&NUMBER, move |number| async move {
            log.push(format!("{label}{number}"));
            then()
        })
    }

    /// As `listen`, but it logs only once the gate is open.
    pub(crate) fn listen_behind_gate(&self, label: &'static str) -> Gate {
        let (log, gate) = (self.log.clone(), Gate::default());
        let mut open = gate.0.subscribe();
        self.consumer.listen(&NUMBER, move |number| async move {
            open.wait_for(|open| *open).await?;
            log.push(format!("{label}{number}"));
            Ok(())
        });
        gate
    }

    /// Publishes, and lets everything that can happen happen.
    pub(crate) async fn deliver(&self, numbers: impl IntoIterator<Item = u32>) -> Outcome {
        self.publisher.publish_all(&NUMBER, numbers).await?;
        settle().await;
        Ok(())
    }

    pub(crate) fn record<E: Event + Clone + Send>(&self) -> Log<E> {
        let log = Log::default();
        let recorder = log.clone();
        self.events.listen(move |event: &E| recorder.push(event.clone()));
        log
    }
}

/// Paused time moves only when every task is waiting, so this returns once they all are.
pub(crate) async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

#[derive(Default)]
pub(crate) struct Gate(watch::Sender<bool>);

impl Gate {
    pub(crate) async fn open(&self) {
        self.0.send_replace(true);
        settle().await;
    }
}

#[derive(Debug)]
pub(crate) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    pub(crate) fn push(&self, entry: T) {
        self.0.lock().push(entry);
    }

    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
