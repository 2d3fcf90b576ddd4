//! The streams of a queue, and storing in them. The names and headers here are a stored format.

use std::{collections::BTreeMap, time::Duration};

use async_nats::{Subject, message::OutboundMessage};
use serde::Deserialize;
use serde_json::json;
use tidewire_core::{Bytes, Error, driver::Prefix, name::QueueName};
use tokio::time::{Instant, timeout_at};

use super::api;
use crate::{call::outbound, connection::Connection, error, wire};

/// How long after it was stored a delayed job is due, in milliseconds.
pub(super) const DELAY: &str = "tidewire-delay";
/// Why a dead letter died. Its id has the same header as a message's.
pub(super) const REASON: &str = "tidewire-reason";

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Ready,
    Delayed,
    Dead,
}

#[derive(Deserialize)]
pub(super) struct StreamInfo {
    pub(super) created: String,
    pub(super) state: StreamState,
}

#[derive(Deserialize)]
pub(super) struct StreamState {
    pub(super) last_seq: u64,
}

#[derive(Deserialize)]
struct Stored {
    #[serde(rename = "seq")]
    _sequence: u64,
}

/// Where one application keeps its queues.
#[derive(Clone, Debug)]
pub(super) struct Streams {
    pub(super) prefix: Prefix,
    pub(super) replicas: u8,
}

/// The name of the stream that holds `subject`. It can have no dots, and no prefix has a `~`.
pub(super) fn name(subject: &str) -> String {
    subject.trim_start_matches('$').replace('.', "~")
}

pub(super) async fn info(
    connection: &Connection,
    subject: &str,
) -> Result<Option<StreamInfo>, Error> {
    api::found(api::call(connection, &format!("STREAM.INFO.{}", name(subject)), None).await)
}

impl Streams {
    /// The prefix does not come first, so that a subscription to all of it gets no jobs.
    pub(super) fn subject(&self, queue: &QueueName, stage: Stage) -> Subject {
        let stage = match stage {
            Stage::Ready => ".ready",
            Stage::Delayed => ".delayed",
            Stage::Dead => ".dead",
        };
        ["$TIDEWIRE.", self.prefix.as_str(), queue.as_str(), stage].concat().into()
    }

    pub(super) fn job(&self, queue: &QueueName, body: Bytes, delay: Duration) -> OutboundMessage {
        if delay.is_zero() {
            return outbound(self.subject(queue, Stage::Ready), body);
        }
        let millis = delay.as_nanos().div_ceil(1_000_000).to_string();
        let headers = Some(wire::header_map([(DELAY, millis)]));
        OutboundMessage { headers, ..outbound(self.subject(queue, Stage::Delayed), body) }
    }

    /// Creates the stream for `subject` if there is none. An existing one keeps its settings.
    pub(super) async fn ensure(
        &self,
        connection: &Connection,
        subject: &Subject,
    ) -> Result<StreamInfo, Error> {
        let info = match info(connection, subject).await? {
            Some(info) => info,
            None => {
                let name = name(subject);
                let config = json!({
                    "name": name,
                    "subjects": [subject.as_str()],
                    "retention": "workqueue",
                    "storage": "file",
                    "discard": "new",
                    "num_replicas": self.replicas,
                });
                api::call(connection, &format!("STREAM.CREATE.{name}"), Some(config)).await?
            }
        };
        connection.streams.lock().insert(subject.clone());
        Ok(info)
    }

    /// Stores the entries in one round trip, once their streams exist, and says how each fared.
    pub(super) async fn store(
        &self,
        connection: &Connection,
        mut entries: Vec<OutboundMessage>,
        deadline: Instant,
    ) -> Vec<Result<(), Error>> {
        let mut missing = BTreeMap::new();
        for run in entries.chunk_by(|one, next| one.subject == next.subject) {
            let Some(OutboundMessage { subject, .. }) = run.first() else { continue };
            if !connection.streams.lock().contains(subject) && !missing.contains_key(subject) {
                let ensured = timeout_at(deadline, self.ensure(connection, subject)).await;
                if let Err(error) = ensured.unwrap_or_else(|_| Err(error::silent())) {
                    missing.insert(subject.clone(), error);
                }
            }
        }
        let mut outcomes = Vec::with_capacity(entries.len());
        entries.retain(|entry| {
            let refusal = missing.get(&entry.subject);
            outcomes.push(refusal.cloned().map_or(Ok(()), Err));
            refusal.is_none()
        });
        let replies = connection.request_all(&entries, deadline).await;
        let open = outcomes.iter_mut().filter(|outcome| outcome.is_ok());
        for ((outcome, entry), reply) in open.zip(&entries).zip(replies) {
            *outcome = reply.and_then(|reply| api::read::<Stored>(&reply)).map(drop);
            if outcome.is_err() {
                // It may have been deleted, and then the next try creates it.
                connection.streams.lock().remove(&entry.subject);
            }
        }
        outcomes
    }
}
