//! [Shopify](https://shopify.dev/docs/apps/build/webhooks), with `X-Shopify-` or `Shopify-` headers.
//!
//! The id is `Webhook-Id` and the type is `Topic`, such as `orders/create`. A delivery's metadata has
//! `shop`, and `api_version`, `event_id`, `triggered_at`, `action`, `handle` and `resource_id` where
//! Shopify sent them. A rejection answers 401, which Shopify's app review requires.
//!
//! The signature covers the body alone. **The shop, the topic and the id are not signed, there is no
//! timestamp, and one secret serves every shop**, so whoever has captured a request can send it again
//! for ever in another shop's name. Check that what the payload names belongs to that shop.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};
use serde::de::DeserializeOwned;
use tidewire_core::{
    Error,
    receiver::{Envelope, Event, Incoming, Opened, Source, SourceError},
};

use crate::{
    VerifyError,
    keys::{Keys, from_base64},
    request::{Header, fixture},
};

struct Family {
    signature: Header,
    id: Header,
    topic: Header,
    shop: Header,
    details: [(&'static str, Header); 6],
}

macro_rules! family {
    ($prefix:literal) => {
        Family {
            signature: Header::new(concat!($prefix, "hmac-sha256")),
            id: Header::new(concat!($prefix, "webhook-id")),
            topic: Header::new(concat!($prefix, "topic")),
            shop: Header::new(concat!($prefix, "shop-domain")),
            details: [
                ("api_version", Header::new(concat!($prefix, "api-version"))),
                ("event_id", Header::new(concat!($prefix, "event-id"))),
                ("triggered_at", Header::new(concat!($prefix, "triggered-at"))),
                ("action", Header::new(concat!($prefix, "action"))),
                ("handle", Header::new(concat!($prefix, "handle"))),
                ("resource_id", Header::new(concat!($prefix, "resource-id"))),
            ],
        }
    };
}

static WEBHOOKS: Family = family!("x-shopify-");
static EVENTS: Family = family!("shopify-");

fn family_of(headers: &HeaderMap) -> &'static Family {
    [&WEBHOOKS, &EVENTS]
        .into_iter()
        .find(|family| family.signature.get(headers).is_some())
        .unwrap_or(&WEBHOOKS)
}

/// The source for a Shopify app or store.
#[derive(Clone, Debug)]
pub struct Shopify {
    keys: Keys,
}

impl Shopify {
    /// A source for an app's client secret, or the secret shown with webhooks made in a store's admin.
    pub fn new(secret: &str) -> Result<Self, Error> {
        Self::with_secrets([secret])
    }

    /// A source that accepts any of `secrets`, newest first.
    pub fn with_secrets(secrets: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self { keys: Keys::issued(secrets, &["shpat_"])? })
    }

    /// For tests: the request that `shop` would cause, signed with the newest secret.
    pub fn sign(
        &self,
        id: &str,
        topic: &str,
        shop: &str,
        body: impl Into<Bytes>,
    ) -> Result<Request<Bytes>, Error> {
        let (body, names) = (body.into(), &WEBHOOKS);
        let tag = STANDARD.encode(self.keys.sign(&[&body]));
        fixture(
            &[
                (&names.signature, &tag),
                (&names.id, id),
                (&names.topic, topic),
                (&names.shop, shop),
            ],
            body,
        )
    }

    fn verify(&self, request: &Incoming) -> Result<(), VerifyError> {
        let signature = &family_of(request.headers()).signature;
        let tag = from_base64(signature.require(request.headers())?);
        self.keys.verify(&[request.body()], [tag.ok_or(signature.malformed())?])
    }
}

impl Source for Shopify {
    type Proof = ();

    async fn authenticate(&self, request: &Incoming) -> Result<(), SourceError> {
        self.verify(request).map_err(SourceError::rejected)
    }

    fn open(&self, request: &Incoming, (): ()) -> Result<Opened, SourceError> {
        let headers = request.headers();
        let family = family_of(headers);
        let (id, topic) = (family.id.get(headers), family.topic.require(headers)?);
        let mut envelope = Envelope::new(id.unwrap_or_default(), topic, request.body().clone());
        let details = family.details.iter().map(|(key, header)| (*key, header));
        envelope.metadata = details
            .chain([("shop", &family.shop)])
            .filter_map(|(key, header)| Some((key.into(), header.get(headers)?.into())))
            .collect();
        Ok(Opened::Delivery(envelope))
    }

    fn rejection_status(&self) -> StatusCode {
        StatusCode::UNAUTHORIZED
    }
}

/// The topic `key`, whose whole payload is a `T`.
pub fn event<T: DeserializeOwned + 'static>(key: impl Into<String>) -> Event<T> {
    Event::json(key)
}
