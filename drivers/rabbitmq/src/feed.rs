//! An AMQP consumer, read a burst at a time, and the task that runs some.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{StreamExt, TryStreamExt};
use lapin::{Channel, Consumer, message::Delivery};
use tidewire_core::{Error, ErrorKind, consumer::Inbox};
use tokio::sync::Mutex;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{connection::Session, error};

/// A consumer. Its prefetch cannot change: the setting that could is gone from RabbitMQ 4.3.
pub(crate) struct Feed {
    consumer: Consumer,
    pub(crate) prefetch: u16,
}

impl Feed {
    pub(crate) async fn open(channel: &Channel, queue: &str, prefetch: u16) -> Result<Self, Error> {
        channel.basic_qos(prefetch, Default::default()).await.map_err(error::of_request)?;
        let consumer =
            channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
        Ok(Self { consumer: consumer.await.map_err(error::of_request)?, prefetch })
    }

    /// Waits until any of `feeds` has deliveries, and appends all that there are. Safe to cancel.
    pub(crate) async fn receive(feeds: &mut [Self], into: &mut Vec<Delivery>) -> Result<(), Error> {
        let before = into.len();
        poll_fn(|context| {
            feeds.iter_mut().try_for_each(|feed| feed.take_ready(context, into))?;
            if into.len() > before { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    fn take_ready(&mut self, context: &mut Context, into: &mut Vec<Delivery>) -> Result<(), Error> {
        while let Poll::Ready(next) = self.consumer.poll_next_unpin(context) {
            let cancelled = || {
                let text = "RabbitMQ cancelled the consumer: its queue was deleted or is down";
                Error::new(ErrorKind::Unavailable, text)
            };
            into.push(next.ok_or_else(cancelled)?.map_err(error::of_feed)?);
        }
        Ok(())
    }

    /// Cancels the consumer, and returns what the broker had sent before that.
    pub(crate) async fn cancel(self, channel: &Channel) -> Result<Vec<Delivery>, Error> {
        let cancelled = channel.basic_cancel(self.consumer.tag(), Default::default());
        cancelled.await.map_err(error::of_feed)?;
        self.consumer.try_collect().await.map_err(error::of_feed)
    }
}

/// The task that fills an inbox. Dropping this aborts it.
pub(crate) struct Receiving {
    stopping: CancellationToken,
    task: Mutex<Option<AbortOnDropHandle<Result<(), Error>>>>,
}

impl Receiving {
    /// Runs `receive` until it has obeyed the stop that its token signals. If it fails first, or
    /// the driver closes, the subscription is lost and its connection ends.
    pub(crate) fn spawn<F>(
        session: Arc<Session>,
        inbox: Arc<dyn Inbox>,
        closing: CancellationToken,
        receive: impl FnOnce(CancellationToken) -> F,
    ) -> Self
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let stopping = CancellationToken::new();
        let receive = receive(stopping.clone());
        let task = tokio::spawn(async move {
            let outcome = closing.run_until_cancelled(receive).await;
            let outcome = outcome.unwrap_or_else(|| Err(Error::closed()));
            if let Err(error) = &outcome {
                inbox.lost(error.clone());
                session.close().await;
            }
            outcome
        });
        Self { stopping, task: Mutex::new(Some(AbortOnDropHandle::new(task))) }
    }

    pub(crate) async fn stop(&self) -> Result<(), Error> {
        self.stopping.cancel();
        let mut task = self.task.lock().await;
        let Some(running) = task.as_mut() else { return Ok(()) };
        let ended = running.await;
        *task = None;
        ended.map_err(|cause| Error::caused(ErrorKind::Unavailable, "receiving ended", cause))?
    }
}
