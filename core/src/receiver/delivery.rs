use std::{collections::BTreeMap, fmt, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// An authenticated, decoded event, as a handler or a job gets it.
///
/// Its serialised form is stable: `id`, `type`, `payload`, and `metadata` unless that is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery<T> {
    /// The provider's id for the event, the same on each retry. Empty if the provider gives none.
    pub id: String,
    /// The provider's name for the kind of event. Empty if the provider gives none.
    #[serde(rename = "type")]
    pub event_type: String,
    /// What the bound [`Event`](super::Event) decoded.
    pub payload: T,
    /// What the source adds from outside the body, such as Shopify's shop.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

/// An authenticated event that has not been decoded yet.
#[derive(Clone)]
#[non_exhaustive]
pub struct Envelope {
    /// The id that receipts go by. It must name the event, not the attempt. Empty bypasses them.
    pub id: String,
    /// The key of the binding that gets the event.
    pub event_type: String,
    /// A broader key to try when `event_type` has no binding, such as `issues` for `issues.opened`.
    pub family: Option<String>,
    /// What decoders read: the body, or the document that a form carried.
    pub body: Bytes,
    /// Becomes [`Delivery::metadata`], and so may be stored in a queue. Put no signature here.
    pub metadata: BTreeMap<String, String>,
    /// For a provider whose signature does not cover the event.
    pub token: Option<Token>,
}

impl Envelope {
    /// An envelope with no family, metadata or token.
    pub fn new(id: impl Into<String>, event_type: impl Into<String>, body: Bytes) -> Self {
        Self {
            id: id.into(),
            event_type: event_type.into(),
            family: None,
            body,
            metadata: BTreeMap::new(),
            token: None,
        }
    }

    /// The delivery of this event, with `payload` in place of its body.
    pub fn into_delivery<T>(self, payload: T) -> Delivery<T> {
        Delivery { id: self.id, event_type: self.event_type, payload, metadata: self.metadata }
    }
}

/// Leaves out the body, since it can hold personal data or a signature.
impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("id", &self.id)
            .field("event_type", &self.event_type)
            .finish_non_exhaustive()
    }
}

/// A signed value that is good for one event. Once a request with it has got 200, any other that
/// shows it is treated as a duplicate, whatever its id.
#[derive(Clone, Debug)]
pub struct Token {
    /// The value.
    pub value: String,
    /// How long to remember it: at least as long as the source would still accept its signature.
    pub lifetime: Duration,
}
