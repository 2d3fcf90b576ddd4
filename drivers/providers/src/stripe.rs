//! [Stripe](https://docs.stripe.com/webhooks), for snapshot and thin events alike.
//!
//! The id and the type are the body's `id` and `type`; nothing else is read, so an event of any API
//! version gets as far as its binding.
//!
//! The signature covers the timestamp and the body, but neither the URL nor other headers.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::Request;
use serde::de::DeserializeOwned;
use tidewire_core::{
    Error,
    receiver::{Envelope, Event, Incoming, Opened, Source, SourceError},
};

use crate::{
    VerifyError,
    keys::{Keys, from_hex},
    request::{Header, fixture, members, required},
    timestamp,
};

static SIGNATURE: Header = Header::new("stripe-signature");

/// The source for a Stripe event destination.
#[derive(Clone, Debug)]
pub struct Stripe {
    keys: Keys,
    tolerance: Duration,
}

impl Stripe {
    /// A source for the signing secret `whsec_…`. Live mode, test mode and the CLI each have their own.
    pub fn new(secret: &str) -> Result<Self, Error> {
        Self::with_secrets([secret])
    }

    /// A source that accepts any of `secrets`, newest first.
    pub fn with_secrets(secrets: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let keys = Keys::issued(secrets, &["sk_", "rk_", "pk_"])?;
        Ok(Self { keys, tolerance: timestamp::TOLERANCE })
    }

    /// How far a signed timestamp may be from the clock, either way. Five minutes by default.
    #[must_use]
    pub fn tolerance(self, tolerance: Duration) -> Self {
        Self { tolerance, ..self }
    }

    /// For tests: the request that would be sent at `at`, signed with the newest secret.
    pub fn sign(&self, body: impl Into<Bytes>, at: SystemTime) -> Result<Request<Bytes>, Error> {
        let (body, time) = (body.into(), timestamp::seconds(at).to_string());
        let tag = hex::encode(self.keys.sign(&[time.as_bytes(), b".", &body]));
        fixture(&[(&SIGNATURE, &format!("t={time},v1={tag}"))], body)
    }

    fn verify(&self, request: &Incoming) -> Result<(), VerifyError> {
        let pairs = SIGNATURE.require(request.headers())?.split(',').map(str::trim);
        let time = pairs.clone().find_map(|pair| pair.strip_prefix("t="));
        let time = time.ok_or(SIGNATURE.malformed())?;
        let offered = pairs.filter_map(|pair| from_hex(pair.strip_prefix("v1=")?));
        self.keys.verify(&[time.as_bytes(), b".", request.body()], offered)?;
        timestamp::check(time, request.now(), self.tolerance)
    }
}

impl Source for Stripe {
    type Proof = ();

    async fn authenticate(&self, request: &Incoming) -> Result<(), SourceError> {
        self.verify(request).map_err(SourceError::rejected)
    }

    fn open(&self, request: &Incoming, (): ()) -> Result<Opened, SourceError> {
        let [id, event_type] = members(request.body(), [&["id"], &["type"]])?;
        let (id, event_type) = (required(id, "id")?, required(event_type, "type")?);
        Ok(Opened::Delivery(Envelope::new(id, event_type, request.body().clone())))
    }
}

/// The snapshot event `key`, whose `data.object` is a `T`. For the whole event, as a thin one needs,
/// use [`Event::json`].
pub fn event<T: DeserializeOwned + 'static>(key: impl Into<String>) -> Event<T> {
    Event::json_at(key, &["data", "object"])
}
