//! JetStream's JSON replies. Requests name only fields that server 2.9 has, so they suit every later
//! one, whichever features of the client an application turns on.

use async_nats::{Message, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tidewire_core::{BoxError, Error, ErrorKind};

use crate::{
    call::outbound,
    connection::{Connection, soon},
};

#[derive(Deserialize)]
struct Outcome {
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    code: u16,
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

impl Refusal {
    fn kind(&self) -> ErrorKind {
        match self.err_code {
            // No such consumer, message, sequence or stream.
            10014 | 10037 | 10043 | 10059 => ErrorKind::NotFound,
            10057 if self.description.contains("not found") => ErrorKind::NotFound,
            10057 if self.description.contains("no message") => ErrorKind::NotFound,
            // A limit of the account, the server or the stream.
            10002 | 10023 | 10047 => ErrorKind::Full,
            10077 if self.description.contains("maximum") => ErrorKind::Full,
            10054 | 10097 => ErrorKind::TooLarge,
            // JetStream is off for the account.
            10039 => ErrorKind::Unsupported,
            // A setting is wrong, such as replicas without a cluster.
            10052 | 10074 => ErrorKind::InvalidConfig,
            // Too few servers are up, or another client has just created the stream or consumer.
            10005 | 10058 | 10099 => ErrorKind::Unavailable,
            _ if self.code >= 500 => ErrorKind::Unavailable,
            _ => ErrorKind::Rejected,
        }
    }
}

/// Makes one request under `$JS.API`.
pub(super) async fn call<T: DeserializeOwned>(
    connection: &Connection,
    operation: &str,
    body: Option<Value>,
) -> Result<T, Error> {
    let body = body.map(|body| body.to_string()).unwrap_or_default();
    let reply = connection.request(outbound(format!("$JS.API.{operation}"), body), soon()).await;
    // Every operation here is safe to repeat, and none of them is the caller's message.
    let reply = reply.map_err(|error| match error.kind() {
        ErrorKind::OutcomeUnknown => {
            Error::caused(ErrorKind::Unavailable, format_args!("JetStream {operation}"), error)
        }
        _ => error,
    })?;
    read(&reply)
}

/// Refuses the server's word that nobody was there to take a request.
pub(super) fn answered(reply: &Message) -> Result<(), Error> {
    if reply.status == Some(StatusCode::NO_RESPONDERS) {
        let text = "JetStream is not serving this queue: it is starting, or the queue was deleted";
        return Err(Error::new(ErrorKind::Unavailable, text));
    }
    Ok(())
}

pub(super) fn read<T: DeserializeOwned>(reply: &Message) -> Result<T, Error> {
    answered(reply)?;
    match serde_json::from_slice(&reply.payload).map_err(unreadable)? {
        Outcome { error: Some(refusal) } => {
            let text = format!("JetStream refused: {:?}", refusal.description);
            Err(Error::new(refusal.kind(), text))
        }
        Outcome { error: None } => serde_json::from_slice(&reply.payload).map_err(unreadable),
    }
}

pub(super) fn unreadable(cause: impl Into<BoxError>) -> Error {
    Error::caused(ErrorKind::OutcomeUnknown, "cannot read JetStream's reply", cause)
}

/// Turns `NotFound` into `None`.
pub(super) fn found<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}
