//! A running consumer that shows a test what its listeners got and what it reported.

use std::{sync::Arc, time::Duration};

use tidewire::{
    Consumer, Driver, Error, Events, Message, Running,
    events::{Disconnected, MalformedMessage},
};
use tokio::{sync::mpsc, time::timeout};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("it did not happen in time")
}

pub(crate) fn message(name: &str, payload: impl Into<Vec<u8>>) -> Message {
    Message::new(name.parse().unwrap(), payload.into())
}

pub(crate) struct Tail {
    pub(crate) running: Running,
    pub(crate) messages: mpsc::UnboundedReceiver<Message>,
    /// Malformed messages and lost connections.
    pub(crate) troubles: mpsc::UnboundedReceiver<Error>,
}

impl Tail {
    /// Starts one listener for each pattern.
    pub(crate) async fn start(driver: &Arc<dyn Driver>, patterns: &[&str]) -> Result<Self, Error> {
        let (events, (report, troubles)) = (Events::new(), mpsc::unbounded_channel());
        let report_loss = report.clone();
        events.listen(move |event: &MalformedMessage| drop(report.send(event.error.clone())));
        events.listen(move |event: &Disconnected| drop(report_loss.send(event.error.clone())));

        let consumer = Consumer::builder(driver.clone()).events(&events).build();
        let (record, messages) = mpsc::unbounded_channel();
        for pattern in patterns {
            let record = record.clone();
            consumer.listen_pattern(pattern, |message| async move { Ok(record.send(message)?) })?;
        }
        Ok(Self { running: soon(consumer.start()).await?, messages, troubles })
    }

    pub(crate) async fn message(&mut self) -> Message {
        soon(self.messages.recv()).await.unwrap()
    }

    pub(crate) async fn trouble(&mut self) -> Error {
        soon(self.troubles.recv()).await.unwrap()
    }
}
