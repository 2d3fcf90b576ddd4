//! How a queue is laid out in Redis. This is a stored format, which later releases must read.

use bytes::Bytes;
use redis::Value;
use tidewire_core::{Error, driver::Prefix, name::QueueName};
use uuid::Uuid;

use crate::error;

/// The consumer group that all workers of a queue share.
pub(super) const GROUP: &str = "workers";
/// The field of a stream entry that holds the job.
pub(super) const BODY: &[u8] = b"job";

/// The keys of one queue. They share a hash tag, so that one script may use them all.
#[derive(Debug)]
pub(super) struct Keys {
    pub(super) queue: QueueName,
    /// A stream of the jobs that are due or running.
    pub(super) ready: String,
    /// A sorted set of waiting jobs, scored by when they are due, in the server's milliseconds.
    pub(super) delayed: String,
    /// A stream of dead letters, with the fields `id`, `reason` and `job`.
    pub(super) dead: String,
}

impl Keys {
    pub(super) fn new(prefix: &Prefix, queue: &QueueName) -> Self {
        let key = |part| format!("{}tidewire:{{{queue}}}:{part}", prefix.as_str());
        Self {
            queue: queue.clone(),
            ready: key("ready"),
            delayed: key("delayed"),
            dead: key("dead"),
        }
    }
}

/// `body` behind 32 hex digits and a colon, which keep equal jobs apart in the sorted set.
pub(super) fn delayed_member(body: &[u8]) -> Vec<u8> {
    let mut token = Uuid::encode_buffer();
    [Uuid::now_v7().simple().encode_lower(&mut token).as_bytes(), b":", body].concat()
}

/// An entry of a stream.
pub(super) struct Entry {
    pub(super) id: Bytes,
    /// Names and values in turn.
    fields: Vec<Value>,
}

/// The elements of an array reply. Nil has none.
pub(super) fn elements(reply: Value) -> Result<Vec<Value>, Error> {
    reply.into_sequence().map_err(|_| error::unexpected_reply())
}

impl Entry {
    pub(super) fn parse(reply: Value) -> Result<Self, Error> {
        match <[Value; 2]>::try_from(elements(reply)?) {
            Ok([Value::BulkString(id), fields]) => {
                Ok(Self { id: id.into(), fields: elements(fields)? })
            }
            _ => Err(error::unexpected_reply()),
        }
    }

    /// Takes the value of a field.
    pub(super) fn take(&mut self, field: &[u8]) -> Option<Vec<u8>> {
        self.fields.chunks_exact_mut(2).find_map(|pair| match pair {
            [Value::BulkString(name), Value::BulkString(value)] if name == field => {
                Some(std::mem::take(value))
            }
            _ => None,
        })
    }

    /// The job. Of another client's entry that has none it is the first value, which a worker then
    /// moves to the dead letters.
    pub(super) fn into_body(mut self) -> Bytes {
        match (self.take(BODY), self.fields.into_iter().nth(1)) {
            (Some(body), _) | (None, Some(Value::BulkString(body))) => body.into(),
            _ => Bytes::new(),
        }
    }
}
