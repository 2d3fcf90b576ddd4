//! [Resend](https://resend.com), with typed payloads for its email, contact and domain events.
//!
//! The id is `svix-id`, and the type is the body's `type`. The events here decode the body's `data`;
//! [`event`] does so for any other key, with a type of your own.
//!
//! The signature covers the id, the timestamp and the body, but neither the URL nor other headers.

mod payloads;

pub use self::payloads::{
    Attachment, Bounce, Click, Contact, ContactTopics, DnsRecord, Domain, Email, EmailHeader,
    ReceivedEmail, SendFailure, Subscription, Suppression,
};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::Request;
use serde::de::DeserializeOwned;
use tidewire_core::{
    Error,
    receiver::{Event, Incoming, Opened, Reply, Source, SourceError},
};

use crate::{
    request::{members, required},
    standard::{Naming, Scheme, Trust},
};

/// The source for a Resend webhook.
#[derive(Clone, Debug)]
pub struct Resend(Scheme);

impl Resend {
    /// A source for the secret `whsec_…`.
    pub fn new(secret: &str) -> Result<Self, Error> {
        Self::with_secrets([secret])
    }

    /// A source that accepts any of `secrets`, newest first.
    pub fn with_secrets(secrets: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self(Scheme::new(Naming::Svix, Trust::secrets(secrets)?)))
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
}

impl Source for Resend {
    type Proof = ();

    fn handshake(&self, request: &Incoming) -> Option<Reply> {
        self.0.handshake(request)
    }

    async fn authenticate(&self, request: &Incoming) -> Result<(), SourceError> {
        self.0.verify(request).map_err(SourceError::rejected)
    }

    fn open(&self, request: &Incoming, (): ()) -> Result<Opened, SourceError> {
        let [event_type] = members(request.body(), [&["type"]])?;
        self.0.open(request, required(event_type, "type")?)
    }
}

/// The event `key`, whose `data` is a `T`.
pub fn event<T: DeserializeOwned + 'static>(key: impl Into<String>) -> Event<T> {
    Event::json_at(key, &["data"])
}

macro_rules! events {
    ($($name:ident: $key:literal => $payload:ty,)*) => {$(
        #[doc = concat!("The event `", $key, "`.")]
        pub fn $name() -> Event<$payload> {
            event($key)
        }
    )*};
}

events! {
    email_sent: "email.sent" => Email,
    email_scheduled: "email.scheduled" => Email,
    email_delivered: "email.delivered" => Email,
    email_delivery_delayed: "email.delivery_delayed" => Email,
    email_complained: "email.complained" => Email,
    email_bounced: "email.bounced" => Email,
    email_opened: "email.opened" => Email,
    email_clicked: "email.clicked" => Email,
    email_failed: "email.failed" => Email,
    email_suppressed: "email.suppressed" => Email,
    email_received: "email.received" => ReceivedEmail,
    contact_created: "contact.created" => Contact,
    contact_updated: "contact.updated" => Contact,
    contact_deleted: "contact.deleted" => Contact,
    contact_topics_updated: "contact.topics.updated" => ContactTopics,
    domain_created: "domain.created" => Domain,
    domain_updated: "domain.updated" => Domain,
    domain_deleted: "domain.deleted" => Domain,
}
