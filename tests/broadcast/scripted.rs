//! A networked driver whose answers a test sets.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tidewire::{
    BatchError, Driver, Error, ErrorKind, Message,
    driver::{Guarantees, Inbox, Interest, Subscription},
};
use tokio::time::{Instant, sleep};

use crate::rig::Log;

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer {
    Refuse(ErrorKind),
    RefuseEntry(usize, ErrorKind),
    Hang,
    /// The answer to every call until one has got through [`connect_slowly`].
    ConnectSlowly {
        from: Instant,
    },
}

/// A handshake that takes a second, and never ends if it begins before `from`.
pub(crate) async fn connect_slowly(from: Instant) {
    if Instant::now() < from {
        std::future::pending::<()>().await;
    }
    sleep(Duration::from_secs(1)).await;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Scripted {
    pub(crate) resends: bool,
    /// For the next publishes, subscribes and heartbeats. When they run out, all is accepted.
    answers: Arc<Mutex<VecDeque<Answer>>>,
    pub(crate) batches: Log<Vec<String>>,
    pub(crate) interests: Log<Vec<String>>,
    pub(crate) inboxes: Log<Arc<dyn Inbox>>,
}

impl Scripted {
    pub(crate) fn answer(&self, answers: impl IntoIterator<Item = Answer>) {
        *self.answers.lock() = answers.into_iter().collect();
    }

    async fn call(&self, len: usize) -> Result<(), BatchError> {
        sleep(ROUND_TRIP).await;
        let answer = self.answers.lock().pop_front();
        match answer {
            None => Ok(()),
            Some(Answer::Refuse(kind)) => Err(BatchError::all(len, Error::new(kind, "scripted"))),
            Some(Answer::RefuseEntry(position, kind)) => {
                BatchError::check([(position, Error::new(kind, "scripted"))])
            }
            Some(Answer::Hang) => std::future::pending().await,
            Some(answer @ Answer::ConnectSlowly { from }) => {
                self.answer([answer]);
                connect_slowly(from).await;
                self.answer([]);
                Ok(())
            }
        }
    }
}

#[async_trait]
impl Driver for Scripted {
    fn guarantees(&self) -> Guarantees {
        Guarantees { resends: self.resends, max_message_size: 8, ..Guarantees::BROADCAST }
    }

    async fn publish(&self, batch: &[Message], _: Instant) -> Result<(), BatchError> {
        self.batches.push(
            batch.iter().map(|message| String::from_utf8_lossy(message.payload()).into()).collect(),
        );
        self.call(batch.len()).await
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.update(interest).await?;
        self.inboxes.push(inbox);
        Ok(Box::new(self.clone()))
    }

    async fn ping(&self) -> Result<(), Error> {
        Ok(self.call(1).await?)
    }

    async fn close(&self) -> Result<(), Error> {
        self.inboxes.take().iter().for_each(|inbox| inbox.lost(Error::closed()));
        Ok(())
    }
}

#[async_trait]
impl Subscription for Scripted {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        self.interests.push(interest.iter().map(ToString::to_string).collect());
        Ok(self.call(1).await?)
    }

    async fn ping(&self) -> Result<(), Error> {
        Driver::ping(self).await
    }

    async fn stop(&self) -> Result<(), Error> {
        Ok(self.call(1).await?)
    }
}
