//! [GitHub](https://docs.github.com/en/webhooks), with JSON or form bodies.
//!
//! The id is `X-GitHub-Delivery`. The type is `X-GitHub-Event`, followed by a dot and the body's
//! `action` if it has one: `push`, `issues.opened`. A binding for `issues` takes the actions that have
//! none of their own. The body limit is 25 MiB by default, since GitHub never retries a refusal.
//!
//! The signature covers the body alone. **The id and the event name are not signed, and there is no
//! timestamp**, so whoever has captured a request can send it again for ever under another id or
//! name. Receipts suppress duplicates here; they do not prevent replay.

use bytes::Bytes;
use http::Request;
use serde::de::DeserializeOwned;
use tidewire_core::{
    Error,
    receiver::{Envelope, Event, Incoming, Opened, Source, SourceError, json},
};

use crate::{
    VerifyError,
    keys::{Keys, from_hex},
    request::{Header, document, fixture, members},
};

static SIGNATURE: Header = Header::new("x-hub-signature-256");
static DELIVERY: Header = Header::new("x-github-delivery");
static EVENT: Header = Header::new("x-github-event");

/// The source for a GitHub webhook or App.
#[derive(Clone, Debug)]
pub struct GitHub {
    keys: Keys,
}

impl GitHub {
    /// A source for the secret that you gave GitHub.
    pub fn new(secret: &str) -> Result<Self, Error> {
        Self::with_secrets([secret])
    }

    /// A source that accepts any of `secrets`, newest first.
    pub fn with_secrets(secrets: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self { keys: Keys::chosen(secrets)? })
    }

    /// For tests: the request for the event `name` (without its action), signed with the newest secret.
    pub fn sign(
        &self,
        id: &str,
        name: &str,
        body: impl Into<Bytes>,
    ) -> Result<Request<Bytes>, Error> {
        let body = body.into();
        let signature = format!("sha256={}", hex::encode(self.keys.sign(&[&body])));
        fixture(&[(&SIGNATURE, &signature), (&DELIVERY, id), (&EVENT, name)], body)
    }

    fn verify(&self, request: &Incoming) -> Result<(), VerifyError> {
        let tag = SIGNATURE.require(request.headers())?.strip_prefix("sha256=").and_then(from_hex);
        self.keys.verify(&[request.body()], [tag.ok_or(SIGNATURE.malformed())?])
    }
}

impl Source for GitHub {
    type Proof = ();

    async fn authenticate(&self, request: &Incoming) -> Result<(), SourceError> {
        self.verify(request).map_err(SourceError::rejected)
    }

    fn open(&self, request: &Incoming, (): ()) -> Result<Opened, SourceError> {
        let name = EVENT.require(request.headers())?;
        let id = DELIVERY.get(request.headers()).unwrap_or_default();
        let mut envelope = Envelope::new(id, name, document(request.body()));
        if json::is_object(&envelope.body)
            && let [Some(action)] = members(&envelope.body, [&["action"]])?
        {
            envelope.event_type = format!("{name}.{action}");
            envelope.family = Some(name.into());
        }
        Ok(Opened::Delivery(envelope))
    }

    fn max_body_size(&self) -> usize {
        25 << 20
    }
}

/// The event `key`, whose whole payload is a `T`.
pub fn event<T: DeserializeOwned + 'static>(key: impl Into<String>) -> Event<T> {
    Event::json(key)
}
