//! [Standard Webhooks](https://www.standardwebhooks.com): `v1`, `v1a`, `v2a` and the endpoint challenge.
//!
//! The id is `webhook-id`, and the type is the body's `type`, or empty if it has none.
//!
//! The signature covers the id, the timestamp and the body, but neither the URL nor other headers.
//! `v1a` does not say which endpoint a request was for, so one sent to another customer under the
//! same key also verifies; `v2a` does.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::Request;
use tidewire_core::{
    Error,
    receiver::{Incoming, Opened, Reply, Source, SourceError},
};

use crate::{
    keys::Keys,
    standard::{Naming, Scheme, Trust},
};

/// The source for any sender that follows the standard.
#[derive(Clone, Debug)]
pub struct StandardWebhooks(Scheme);

impl StandardWebhooks {
    /// A source for the secret `whsec_…`.
    pub fn new(secret: &str) -> Result<Self, Error> {
        Self::with_secrets([secret])
    }

    /// A source that accepts any of `secrets`, newest first.
    pub fn with_secrets(secrets: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self(Scheme::new(Naming::Webhook, Trust::secrets(secrets)?)))
    }

    /// A source whose keys are these very bytes, newest first, for a sender that does not encode
    /// its secrets in base64.
    pub fn with_raw_keys(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Self, Error> {
        Ok(Self(Scheme::new(Naming::Webhook, Trust::Shared(Keys::raw(keys)?))))
    }

    /// A source that accepts `v1a` signatures by any of the ed25519 keys `whpk_…`, and no others.
    pub fn v1a(public_keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self(Scheme::new(Naming::Webhook, Trust::public(public_keys, None)?)))
    }

    /// A source that accepts `v2a` signatures made for `endpoint_id` by any of the ed25519 keys
    /// `whpk_…`, newest first, and no others.
    pub fn v2a(
        endpoint_id: &str,
        public_keys: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, Error> {
        Ok(Self(Scheme::new(Naming::Webhook, Trust::public(public_keys, Some(endpoint_id))?)))
    }

    /// The top-level member of the body that holds the event type. `type` by default.
    #[must_use]
    pub fn type_member(mut self, name: impl Into<String>) -> Self {
        self.0.type_member = name.into();
        self
    }

    /// How far a signed timestamp may be from the clock, either way. Five minutes by default.
    #[must_use]
    pub fn tolerance(mut self, tolerance: Duration) -> Self {
        self.0.tolerance = tolerance;
        self
    }

    /// For tests: the request that would be sent at `at`, signed with the newest secret.
    pub fn sign(
        &self,
        id: &str,
        body: impl Into<Bytes>,
        at: SystemTime,
    ) -> Result<Request<Bytes>, Error> {
        self.0.sign(None, id, body.into(), at)
    }

    /// As [`sign`](Self::sign), for a source with public keys, given the private key `whsk_…`.
    pub fn sign_with(
        &self,
        private_key: &str,
        id: &str,
        body: impl Into<Bytes>,
        at: SystemTime,
    ) -> Result<Request<Bytes>, Error> {
        self.0.sign(Some(private_key), id, body.into(), at)
    }
}

impl Source for StandardWebhooks {
    type Proof = ();

    fn handshake(&self, request: &Incoming) -> Option<Reply> {
        self.0.handshake(request)
    }

    async fn authenticate(&self, request: &Incoming) -> Result<(), SourceError> {
        self.0.verify(request).map_err(SourceError::rejected)
    }

    fn open(&self, request: &Incoming, (): ()) -> Result<Opened, SourceError> {
        self.0.open(request, self.0.event_type(request.body())?.unwrap_or_default())
    }
}
