//! The one durable consumer of a stream, which all workers share, and its acknowledgements.

use std::time::{Duration, SystemTime};

use async_nats::{Subject, datetime::parse_rfc3339};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidewire_core::{Bytes, Error, ErrorKind};
use tokio::time::timeout_at;

use super::{
    api,
    stream::{self, Streams},
};
use crate::{
    call::outbound,
    connection::{Connection, soon},
    error,
};

const DEFAULT_LEASE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Consumer {
    /// `STREAM.CONSUMER`, as API subjects end.
    pub(super) path: String,
    pub(super) lease: Duration,
}

#[derive(Deserialize)]
struct Names {
    consumers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Info {
    config: Map<String, Value>,
    delivered: Delivered,
}

#[derive(Deserialize)]
struct Delivered {
    last_active: Option<String>,
}

impl Consumer {
    /// Finds or creates the stream for `subject` and its consumer. A given `lease` replaces the
    /// consumer's.
    pub(super) async fn ensure(
        connection: &Connection,
        streams: &Streams,
        subject: &Subject,
        lease: Option<Duration>,
    ) -> Result<Self, Error> {
        let created = streams.ensure(connection, subject).await?.created;
        let stream = stream::name(subject);
        let names: Names = call(connection, "NAMES", &stream, None).await?;
        let existing = names.consumers.into_iter().flatten().next();
        // An acknowledgement names only a consumer and a sequence number. Were the name the same in
        // a stream that was created again, a late one would delete a job that has never run.
        let name = existing.clone().unwrap_or_else(|| {
            format!("workers-{}", created.replace(|c: char| !c.is_ascii_digit(), ""))
        });
        let path = format!("{stream}.{name}");
        let mut config = match existing {
            Some(_) => Value::Object(call::<Info>(connection, "INFO", &path, None).await?.config),
            // No limit on pending jobs, or those that wait out a delay would stall the rest.
            None => json!({
                "durable_name": name,
                "deliver_policy": "all",
                "ack_policy": "explicit",
                "max_deliver": -1,
                "max_ack_pending": -1,
                "max_waiting": 8192,
            }),
        };
        let current = config["ack_wait"].as_u64().map(Duration::from_nanos);
        let lease = lease.or(current).unwrap_or(DEFAULT_LEASE);
        if current != Some(lease) {
            config["ack_wait"] = json!(lease.as_nanos());
            let request = json!({ "stream_name": stream, "config": config });
            call::<Info>(connection, "DURABLE.CREATE", &path, Some(request)).await?;
        }
        Ok(Self { path, lease })
    }

    pub(super) async fn is_deleted(&self, connection: &Connection) -> bool {
        let info =
            api::call::<Info>(connection, &format!("CONSUMER.INFO.{}", self.path), None).await;
        matches!(api::found(info), Ok(None))
    }

    /// Proves that the consumer still exists, and says when it last delivered, by the server's clock.
    pub(super) async fn last_delivery(
        &self,
        connection: &Connection,
    ) -> Result<Option<SystemTime>, Error> {
        let info: Info = call(connection, "INFO", &self.path, None).await?;
        let parsed = info.delivered.last_active.as_deref().map(parse_rfc3339).transpose();
        Ok(parsed.map_err(api::unreadable)?.map(SystemTime::from))
    }
}

/// A request about a consumer. What was deleted meanwhile is created on subscribing again.
async fn call<T: serde::de::DeserializeOwned>(
    connection: &Connection,
    operation: &str,
    path: &str,
    body: Option<Value>,
) -> Result<T, Error> {
    let answer = api::call(connection, &format!("CONSUMER.{operation}.{path}"), body).await;
    let deleted =
        || Error::new(ErrorKind::Unavailable, format!("{path} was deleted from JetStream"));
    api::found(answer)?.ok_or_else(deleted)
}

/// What to tell a consumer about one delivery.
#[derive(Clone, Copy)]
pub(super) enum Ack {
    Done,
    InProgress,
    AgainAfter(Duration),
}

/// Sends acknowledgements for one consumer. It takes them in order, so only the last asks for a reply.
pub(super) async fn acknowledge(
    connection: &Connection,
    acks: Vec<(Subject, Ack)>,
) -> Result<(), Error> {
    let mut messages = acks.into_iter().map(|(subject, ack)| {
        let body = match ack {
            Ack::Done => Bytes::new(),
            Ack::InProgress => Bytes::from_static(b"+WPI"),
            Ack::AgainAfter(delay) => format!(r#"-NAK {{"delay":{}}}"#, delay.as_nanos()).into(),
        };
        outbound(subject, body)
    });
    let Some(last) = messages.next_back() else { return Ok(()) };
    let deadline = soon();
    let send = async {
        for message in messages {
            connection.send(message).await?;
        }
        api::answered(&*connection.request(last, deadline).await?)
    };
    timeout_at(deadline, send).await.unwrap_or_else(|_| Err(error::silent()))
}
