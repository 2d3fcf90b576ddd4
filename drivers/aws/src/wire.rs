//! Broadcast messages as SNS and SQS carry them.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use tidewire_core::{
    Error, ErrorKind, Message, Name,
    driver::{
        Prefix,
        envelope::{self, Opened},
    },
};
use uuid::Uuid;

use crate::{
    batch::{Entry, Fifo},
    resource::fingerprint,
};

/// The most that the envelope, the prefix and the `name` attribute add to compact JSON.
pub(crate) const FRAMING: usize = envelope::OVERHEAD + 1024;
const MAX_GROUP_LEN: usize = 128;

pub(crate) fn encode(message: &Message, prefix: &Prefix, fifo: bool) -> Entry {
    let name = message.name().as_str();
    let mut body = envelope::seal(message);
    // The name alone would not tell an application with no prefix, or a shorter one, that this
    // message is not for it to delete.
    if let Some(bare) = prefix.as_str().strip_suffix('.') {
        body = body.replacen(r#""name":""#, &format!(r#""prefix":"{bare}","name":"{bare}."#), 1);
    }
    let fifo = fifo.then(|| Fifo {
        group: group_id(prefix.apply(message.key().unwrap_or(name))),
        // Never the content or the message's id, so that equal messages are not merged.
        deduplication: Uuid::now_v7().to_string(),
    });
    let attributes = vec![("name", prefix.apply(name).into_owned())];
    Entry { body, attributes, delay_seconds: None, fifo }
}

fn group_id(group: Cow<'_, str>) -> String {
    let is_allowed = group.len() <= MAX_GROUP_LEN && group.bytes().all(|c| c.is_ascii_graphic());
    if is_allowed { group.into_owned() } else { fingerprint(&group) }
}

/// What a body from the queue turned out to be.
#[derive(Debug)]
pub(crate) enum Arrival {
    /// A message for this application, or a malformed one.
    Ours(Result<Message, Error>),
    /// Something that another reader may be able to handle, and what it is.
    Foreign(&'static str),
}

/// The members that tell an envelope from SNS's wrapper, and whose it is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    #[serde(rename = "$tidewire")]
    version: serde_json::Value,
    prefix: serde_json::Value,
    name: serde_json::Value,
    #[serde(rename = "Type")]
    kind: serde_json::Value,
    #[serde(rename = "Message")]
    wrapped: serde_json::Value,
}

impl Outline {
    fn of(body: &str) -> Self {
        serde_json::from_str(body).unwrap_or_default()
    }
}

pub(crate) fn decode(mut body: String, prefix: &Prefix) -> Arrival {
    let mut outline = Outline::of(&body);
    if outline.version.is_null() {
        match (outline.kind.as_str(), outline.wrapped.take()) {
            (Some("Notification"), serde_json::Value::String(wrapped)) => {
                outline = Outline::of(&wrapped);
                body = wrapped;
            }
            (Some("SubscriptionConfirmation"), _) => {
                return Arrival::Foreign("a request to confirm an SNS subscription");
            }
            _ => {}
        }
    }
    let mut name = None;
    if let Some(wire) = outline.name.as_str().filter(|_| !outline.version.is_null()) {
        let is_ours = |given: &str| given.parse::<Prefix>().is_ok_and(|given| given == *prefix);
        match prefix.strip(wire).filter(|_| outline.prefix.as_str().is_none_or(is_ours)) {
            Some(ours) => name = Name::parse(ours).ok(),
            None => return Arrival::Foreign("a message with another application's prefix"),
        }
    }
    match envelope::open(&Bytes::from(body), name.as_ref()) {
        Ok(Opened::Message(message)) => Arrival::Ours(Ok(message)),
        Ok(Opened::Job(..)) => Arrival::Foreign("a job"),
        Ok(Opened::Newer) => Arrival::Foreign("an envelope of a newer version"),
        Ok(Opened::Plain) => {
            let text = "malformed envelope: the body is no JSON object with a `$tidewire` member";
            Arrival::Ours(Err(Error::new(ErrorKind::Malformed, text)))
        }
        Err(error) => Arrival::Ours(Err(error)),
    }
}

#[cfg(test)]
mod tests;
