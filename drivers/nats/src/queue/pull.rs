//! Fetching from a consumer, one pull request at a time.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_nats::{HeaderMap, Message, StatusCode, Subject, Subscriber, message::OutboundMessage};
use futures_util::{StreamExt, stream::ReadyChunks};
use serde_json::json;
use tidewire_core::{Bytes, Error, ErrorKind};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{api, consumer::Consumer};
use crate::{call::outbound, connection::Connection, error};

/// The most jobs in one request.
pub(super) const MAX_BATCH: usize = 1024;

/// The most bytes in one request: well under the 64 MiB at which the server hangs up on a client.
const MAX_BYTES: usize = 16 << 20;

/// How long a request waits for jobs. It cannot be withdrawn without stranding those on their way,
/// so this is also how long stopping can take.
const EXPIRY: Duration = Duration::from_millis(500);

/// After this much silence the request is taken to be gone.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Delivery {
    /// Where its acknowledgements go.
    pub(super) ack: Subject,
    /// How often it has been delivered, this time included.
    pub(super) count: u32,
    /// When it was stored, by the server's clock.
    pub(super) stored: SystemTime,
    pub(super) headers: Option<HeaderMap>,
    pub(super) body: Bytes,
}

impl Delivery {
    /// Reads `$JS.ACK.[domain.account.]stream.consumer.count.sequence.sequence.time.pending`.
    fn read(ack: Subject, message: Message) -> Option<Self> {
        let before_count = if ack.split('.').count() > 9 { 6 } else { 4 };
        let mut tokens = ack.split('.').skip(before_count);
        let count = tokens.next()?.parse().ok()?;
        let stored = SystemTime::UNIX_EPOCH + Duration::from_nanos(tokens.nth(2)?.parse().ok()?);
        Some(Self { ack, count, stored, headers: message.headers, body: message.payload })
    }
}

pub(super) struct Puller {
    pub(super) connection: Arc<Connection>,
    pub(super) consumer: Consumer,
    stopping: CancellationToken,
    replies: String,
    received: ReadyChunks<Subscriber>,
    /// The reply subject of the latest request, which tells its status from that of an earlier one.
    request: Subject,
    requests: u64,
    /// How many jobs that request may still bring.
    awaited: usize,
}

impl Puller {
    /// `label` tells the pullers of one connection apart.
    pub(super) async fn new(
        connection: Arc<Connection>,
        consumer: Consumer,
        label: &str,
        stopping: CancellationToken,
    ) -> Result<Self, Error> {
        let replies = format!("{}.{label}", connection.replies);
        let subscribed = connection.client.subscribe(format!("{replies}.*")).await;
        let received = subscribed.map_err(|_| error::lost())?.ready_chunks(MAX_BATCH);
        let request = Subject::from_static("");
        Ok(Self {
            connection,
            consumer,
            stopping,
            replies,
            received,
            request,
            requests: 0,
            awaited: 0,
        })
    }

    /// The next jobs, asking for as many as `demand` says. `None` once it has stopped, and no more
    /// are on their way.
    pub(super) async fn next<F: Future<Output = usize>>(
        &mut self,
        demand: impl Fn() -> F,
    ) -> Result<Option<Vec<Delivery>>, Error> {
        loop {
            if self.awaited == 0 {
                let Some(wanted) = self.stopping.run_until_cancelled(demand()).await else {
                    return Ok(None);
                };
                // A subscription that was lost is kept for its leases, and must take no more jobs.
                self.connection.state.cause().map_or(Ok(()), Err)?;
                self.ask(wanted.clamp(1, MAX_BATCH)).await?;
            }
            let deliveries = self.receive().await?;
            if !deliveries.is_empty() {
                return Ok(Some(deliveries));
            }
        }
    }

    async fn ask(&mut self, batch: usize) -> Result<(), Error> {
        self.requests += 1;
        self.request = format!("{}.{}", self.replies, self.requests).into();
        self.awaited = batch;
        let max_bytes = MAX_BYTES.max(2 * self.connection.client.max_payload());
        let body = json!({ "batch": batch, "max_bytes": max_bytes, "expires": EXPIRY.as_nanos() });
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.consumer.path);
        let reply = Some(self.request.clone());
        self.connection.send(OutboundMessage { reply, ..outbound(subject, body.to_string()) }).await
    }

    async fn receive(&mut self) -> Result<Vec<Delivery>, Error> {
        let received = match timeout(PATIENCE, self.received.next()).await {
            Ok(received) => received,
            // The server forgets requests without a word, as when a leader changes, and says nothing
            // of a missing consumer while somebody subscribes to `>`.
            Err(_) => {
                self.consumer.last_delivery(&self.connection).await?;
                self.awaited = 0;
                timeout(Duration::ZERO, self.received.next()).await.unwrap_or(Some(Vec::new()))
            }
        };
        let received = received.ok_or_else(|| self.connection.state.failure())?;
        let mut deliveries = Vec::with_capacity(received.len());
        for mut message in received {
            if let Some(ack) = message.reply.take() {
                self.awaited = self.awaited.saturating_sub(1);
                deliveries.extend(Delivery::read(ack, message));
            } else if message.subject == self.request {
                self.awaited = 0;
                // Jobs that came before a refusal are passed on. The next request meets it again.
                if deliveries.is_empty() {
                    check_ending(&message)?;
                }
            }
        }
        Ok(deliveries)
    }
}

/// Tells the ordinary ends of a request from the refusals.
fn check_ending(status: &Message) -> Result<(), Error> {
    api::answered(status)?;
    let reason = status.description.as_deref().unwrap_or_default();
    let ordinary = ["Message Size Exceeds MaxBytes", "Batch Completed", "Leadership Change"];
    if status.status == Some(StatusCode::TIMEOUT) || ordinary.contains(&reason) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unavailable, format!("JetStream ended a fetch: {reason:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_an_acknowledgement_subject_are_read() {
        for ack in ["$JS.ACK.s.c.3.7.8.1000.0", "$JS.ACK._.hash.s.c.3.7.8.1000.0"] {
            let message = Message {
                subject: "jobs".into(),
                reply: None,
                payload: Bytes::new(),
                headers: None,
                status: None,
                description: None,
                length: 0,
            };
            let Delivery { count, stored, .. } = Delivery::read(ack.into(), message).unwrap();
            assert_eq!((count, stored), (3, SystemTime::UNIX_EPOCH + Duration::from_micros(1)));
        }
    }
}
