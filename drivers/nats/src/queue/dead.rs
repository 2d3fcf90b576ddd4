//! Dead letters: a stream with no consumer, read by sequence number so that reading takes nothing.

use std::{sync::Arc, time::Duration};

use async_nats::{
    Subject,
    jetstream::{message::StreamMessage, stream::RawMessage},
    message::OutboundMessage,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tidewire_core::{
    Error,
    driver::{DeadAction, DeadJob, Selection, headers},
    name::QueueName,
};

use super::{
    api,
    stream::{self, REASON, Stage, Streams},
};
use crate::{
    call::outbound,
    connection::{Connection, soon},
    wire,
};

/// What the header block adds to the id and the reason.
const FRAME: usize = 64;

/// A dead letter as it is stored. Another client's message may leave no room for the id and the
/// reason, and then goes without them rather than staying in the queue for ever.
pub(super) fn write(subject: Subject, job: &DeadJob, max_payload: usize) -> OutboundMessage {
    let (id, reason) = (headers::escape(&job.id), headers::escape(&job.reason));
    let fits = job.body.len() + id.len() + reason.len() + FRAME <= max_payload;
    let headers = fits.then(|| wire::header_map([(headers::ID, id), (REASON, reason)]));
    OutboundMessage { headers, ..outbound(subject, job.body.clone()) }
}

fn read(stored: StreamMessage) -> DeadJob {
    let header = |name| Some(headers::unescape(stored.headers.get(name)?.as_str()).into_owned());
    DeadJob {
        id: header(headers::ID).unwrap_or_else(|| format!("sequence-{}", stored.sequence)),
        reason: header(REASON).unwrap_or_else(|| "no reason was stored".to_owned()),
        body: stored.payload,
    }
}

#[derive(Deserialize)]
struct Found {
    message: RawMessage,
}

/// A walk over the dead letters that a queue had when it began.
pub(super) struct DeadLetters<'a> {
    connection: Arc<Connection>,
    streams: &'a Streams,
    queue: &'a QueueName,
    subject: Subject,
    /// The sequence number of the letter that was read last.
    at: u64,
    last: u64,
}

impl<'a> DeadLetters<'a> {
    pub(super) async fn open(
        connection: Arc<Connection>,
        streams: &'a Streams,
        queue: &'a QueueName,
    ) -> Result<Self, Error> {
        let subject = streams.subject(queue, Stage::Dead);
        let last = stream::info(&connection, &subject).await?.map_or(0, |info| info.state.last_seq);
        Ok(Self { connection, streams, queue, subject, at: 0, last })
    }

    pub(super) async fn list(mut self, limit: usize) -> Result<Vec<DeadJob>, Error> {
        let mut letters = Vec::new();
        while letters.len() < limit
            && let Some(letter) = self.next().await?
        {
            letters.push(letter);
        }
        Ok(letters)
    }

    pub(super) async fn take(
        mut self,
        which: &Selection,
        action: DeadAction,
    ) -> Result<usize, Error> {
        let delete = format!("STREAM.MSG.DELETE.{}", stream::name(&self.subject));
        let mut taken = 0;
        while let Some(letter) = self.next().await? {
            if !which.contains(&letter.id) {
                continue;
            }
            if action == DeadAction::Requeue {
                let job = self.streams.job(self.queue, letter.body, Duration::ZERO);
                let stored = self.streams.store(&self.connection, vec![job], soon()).await;
                stored.into_iter().collect::<Result<(), _>>()?;
            }
            let request = json!({ "seq": self.at, "no_erase": true });
            let deleted = api::call::<IgnoredAny>(&self.connection, &delete, Some(request)).await;
            taken += usize::from(api::found(deleted)?.is_some());
        }
        Ok(taken)
    }

    async fn next(&mut self) -> Result<Option<DeadJob>, Error> {
        if self.at >= self.last {
            return Ok(None);
        }
        let get = format!("STREAM.MSG.GET.{}", stream::name(&self.subject));
        let request = json!({ "seq": self.at + 1, "next_by_subj": self.subject.as_str() });
        let found = api::found(api::call::<Found>(&self.connection, &get, Some(request)).await)?;
        let Some(Found { message }) = found.filter(|found| found.message.sequence <= self.last)
        else {
            return Ok(None);
        };
        self.at = message.sequence;
        Ok(Some(read(message.try_into().map_err(api::unreadable)?)))
    }
}
