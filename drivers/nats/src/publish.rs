use std::sync::{Arc, atomic::Ordering::Relaxed};

use futures_util::FutureExt;
use tidewire_core::{
    BatchError, Error, Message, async_trait,
    consumer::Inbox,
    driver::{Acceptance, Driver, Guarantees, Interest, Prefix, Sending, Subscription},
};
use tokio::time::{Instant, timeout_at};

use crate::{
    connection::{Connection, Endpoint, soon},
    error,
    subscription::Listening,
    wire,
};

/// The most bytes of unconfirmed publishes that the client may hold. Its own limit counts messages.
const MAX_UNWRITTEN: usize = 8 << 20;

/// Broadcast on Core NATS.
#[derive(Debug)]
pub(crate) struct Broadcast {
    endpoint: Endpoint,
    prefix: Prefix,
    confirm: bool,
    max_message_size: usize,
}

/// How far a batch has come, for when it is cut short.
#[derive(Default)]
struct Progress {
    attempted: usize,
    failures: Vec<(usize, Error)>,
}

impl Broadcast {
    pub(crate) async fn connect(
        endpoint: Endpoint,
        prefix: Prefix,
        confirm: bool,
    ) -> Result<Self, Error> {
        let max_message_size = endpoint.size_limit(wire::HEADROOM).await?;
        Ok(Self { endpoint, prefix, confirm, max_message_size })
    }

    async fn send(&self, connection: &Connection, message: &Message) -> Result<(), Error> {
        connection.send(wire::write(&self.prefix, message)?).await
    }

    async fn send_next(&self, connection: &Connection, message: &Message, batch: &mut Progress) {
        if let Err(error) = self.send(connection, message).await {
            batch.failures.push((batch.attempted, error));
        }
        batch.attempted += 1;
    }

    async fn send_confirmed(
        &self,
        connection: &Connection,
        batch: &[Message],
        progress: &mut Progress,
    ) -> Result<(), Error> {
        let mut barrier = connection.barrier().await?;
        for message in batch {
            self.send_next(connection, message, progress).await;
        }
        barrier.pass().await?;
        if barrier.any_denied() {
            let denied = |(position, message): (_, &Message)| {
                Some((
                    position,
                    barrier.verdict(&self.prefix.apply(message.name().as_str())).err()?,
                ))
            };
            progress.failures.extend(batch.iter().enumerate().filter_map(denied));
        }
        Ok(())
    }

    async fn send_buffered(
        &self,
        connection: &Connection,
        batch: &[Message],
        progress: &mut Progress,
    ) -> Result<(), Error> {
        for message in batch {
            while !reserve(connection, message) {
                let held = connection.unwritten.load(Relaxed);
                connection.client.flush().await.map_err(|_| error::lost())?;
                // Of the callers that waited together, only one may take these bytes off.
                connection.unwritten.compare_exchange(held, 0, Relaxed, Relaxed).ok();
            }
            self.send_next(connection, message, progress).await;
        }
        Ok(())
    }
}

/// Counts `message` as unwritten, unless the client already holds too much.
fn reserve(connection: &Connection, message: &Message) -> bool {
    let add = |held| (held < MAX_UNWRITTEN).then(|| held + message.size());
    connection.unwritten.fetch_update(Relaxed, Relaxed, add).is_ok()
}

#[async_trait]
impl Driver for Broadcast {
    fn system(&self) -> &'static str {
        "nats"
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees {
            acceptance: if self.confirm { Acceptance::Confirmed } else { Acceptance::Buffered },
            max_message_size: self.max_message_size,
            ..Guarantees::BROADCAST
        }
    }

    fn sending(&self) -> Sending {
        if self.confirm { Sending::GATHERED } else { Sending::Direct }
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        let connection = self.endpoint.shared(deadline).await;
        let connection = connection.map_err(|error| BatchError::all(batch.len(), error))?;
        let mut progress = Progress::default();
        let sent = if self.confirm {
            timeout_at(deadline, self.send_confirmed(&connection, batch, &mut progress)).await
        } else {
            timeout_at(deadline, self.send_buffered(&connection, batch, &mut progress)).await
        };
        let Progress { attempted, mut failures } = progress;
        if let Err(cause) = sent.unwrap_or_else(|_| Err(error::silent())) {
            if self.confirm {
                self.endpoint.link.discard(&connection);
                let unknown = error::unconfirmed(cause.clone());
                failures.extend((0..attempted).map(|position| (position, unknown.clone())));
            }
            failures.extend((attempted..batch.len()).map(|position| (position, cause.clone())));
        }
        BatchError::check(failures)
    }

    fn try_publish(&self, message: &Message) -> Option<Result<(), Error>> {
        let usable = |connection: &Arc<Connection>| !self.confirm && reserve(connection, message);
        let connection = self.endpoint.link.peek().filter(usable)?;
        let sent = self.send(&connection, message).now_or_never();
        sent.filter(|sent| !sent.as_ref().is_err_and(Error::is_retryable))
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        let connection = self.endpoint.dedicated(inbox.clone()).await?;
        let listening = Listening::new(connection, self.prefix.clone(), inbox);
        listening.update(interest).await?;
        Ok(Box::new(listening))
    }

    async fn ping(&self) -> Result<(), Error> {
        self.endpoint.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        let Some(connection) = self.endpoint.link.close() else { return Ok(()) };
        if self.confirm {
            return Ok(());
        }
        // The client would hang up on what it has buffered.
        let echo = timeout_at(soon(), connection.echo()).await;
        echo.unwrap_or_else(|_| Err(error::silent())).map_err(error::unconfirmed)
    }
}
