//! Delayed jobs. Every worker helps to move those that are due to the ready stream, and hands the
//! others back with the time that they have left, so the wait itself is the server's.

use std::{
    future::ready,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_nats::Subject;
use tidewire_core::{
    Error,
    consumer::{Inbox, Notice},
    driver::Guarantees,
};

use super::{
    consumer::{Ack, acknowledge},
    pull::{Delivery, MAX_BATCH, Puller},
    stream::{DELAY, Streams},
};
use crate::{call::outbound, connection::soon};

pub(super) async fn promote(
    mut delayed: Puller,
    streams: Streams,
    ready_subject: Subject,
    inbox: Arc<dyn Inbox>,
) -> Result<(), Error> {
    while let Some(deliveries) = delayed.next(|| ready(MAX_BATCH)).await? {
        let connection = &delayed.connection;
        // The clock that stamped the jobs, so that a worker's own does not matter.
        let now = delayed.consumer.last_delivery(connection).await?.unwrap_or_else(SystemTime::now);
        let (mut acks, mut due, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
        for delivery in deliveries {
            match time_left(&delivery, now) {
                Duration::ZERO => {
                    due.push(delivery.ack);
                    jobs.push(outbound(ready_subject.clone(), delivery.body));
                }
                left => acks.push((delivery.ack, Ack::AgainAfter(left))),
            }
        }
        let mut failure = None;
        for (ack, stored) in due.into_iter().zip(streams.store(connection, jobs, soon()).await) {
            match stored {
                Ok(()) => acks.push((ack, Ack::Done)),
                // It comes again when its lease runs out.
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure {
            inbox.report(Notice::Broker(error));
        }
        acknowledge(connection, acks).await?;
    }
    Ok(())
}

/// A job with no readable delay is due.
fn time_left(delivery: &Delivery, now: SystemTime) -> Duration {
    let header = delivery.headers.as_ref().and_then(|headers| headers.get(DELAY));
    let millis = header.and_then(|millis| millis.as_str().parse().ok()).unwrap_or(0);
    let delay = Duration::from_millis(millis).min(Guarantees::QUEUE.max_delay);
    delay.saturating_sub(now.duration_since(delivery.stored).unwrap_or_default())
}
