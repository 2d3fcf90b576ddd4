use std::{error::Error as StdError, fmt, sync::Arc};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{Envelope, json};
use crate::BoxError;

type Decoder<T> = dyn Fn(&Envelope) -> Result<T, BoxError> + Send + Sync;

/// A provider's event key, and how to decode its payload as a `T`.
///
/// ```
/// use tidewire_core::receiver::{Event, Skip};
///
/// #[derive(serde::Deserialize)]
/// struct Invoice {
///     id: String,
///     livemode: bool,
/// }
///
/// let paid = Event::json_at("invoice.paid", &["data", "object"])
///     .map(|invoice: Invoice| if invoice.livemode { Ok(invoice.id) } else { Err(Skip.into()) });
/// assert_eq!(paid.key(), Some("invoice.paid"));
/// ```
pub struct Event<T> {
    key: Option<String>,
    decoder: Arc<Decoder<T>>,
}

impl<T: 'static> Event<T> {
    /// The event `key`, with a decoder of your own. It runs after authentication and must not do I/O.
    /// Its error answers 503, unless that is [`Skip`].
    pub fn new(
        key: impl Into<String>,
        decoder: impl Fn(&Envelope) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { key: Some(key.into()), decoder: Arc::new(decoder) }
    }

    /// The same key, with `convert` applied to what this event decodes. This event stays as it is.
    /// The rules for a decoder hold for `convert` too.
    pub fn map<U>(
        &self,
        convert: impl Fn(T) -> Result<U, BoxError> + Send + Sync + 'static,
    ) -> Event<U> {
        let decoder = self.decoder.clone();
        Event {
            key: self.key.clone(),
            decoder: Arc::new(move |envelope| convert(decoder(envelope)?)),
        }
    }

    /// The provider's key, or `None` for a catch-all.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Runs the decoder and then each conversion.
    pub fn decode(&self, envelope: &Envelope) -> Result<T, BoxError> {
        (self.decoder)(envelope)
    }
}

impl<T: DeserializeOwned + 'static> Event<T> {
    /// The event `key`, whose whole JSON body is a `T`.
    pub fn json(key: impl Into<String>) -> Self {
        Self::json_at(key, &[])
    }

    /// The event `key`, whose JSON body holds a `T` under the nested members `path`.
    pub fn json_at(key: impl Into<String>, path: &'static [&'static str]) -> Self {
        Self::new(key, move |envelope| Ok(json::decode(&envelope.body, path)?))
    }

    /// The catch-all, as [`any`](Event::any), for bodies that are a `T` in JSON.
    pub fn any_json() -> Self {
        Self { key: None, ..Self::json("") }
    }
}

impl Event<Bytes> {
    /// The catch-all: every event that no other binding takes, with its body undecoded.
    pub fn any() -> Self {
        Self { key: None, decoder: Arc::new(|envelope| Ok(envelope.body.clone())) }
    }
}

impl<T> Clone for Event<T> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), decoder: self.decoder.clone() }
    }
}

impl<T> fmt::Debug for Event<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("key", &self.key).finish_non_exhaustive()
    }
}

/// The error with which a decoder or conversion acknowledges an event without accepting it: 200, no
/// receipt and no diagnostic. From a handler or a source it is an error like any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skip;

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the event was skipped")
    }
}

impl StdError for Skip {}
