//! The Standard Webhooks scheme, which Svix and Resend also use.

mod trust;

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request};
use tidewire_core::{
    Error,
    receiver::{Envelope, Incoming, Opened, Reply, SourceError, json},
};
pub(crate) use trust::Trust;

use crate::{
    VerifyError,
    request::{Header, fixture, members},
    timestamp,
};

static CHALLENGE: Header = Header::new("webhook-challenge");
static CHALLENGE_RESPONSE: Header = Header::new("webhook-challenge-response");

/// The id, timestamp and signature headers.
type Headers = [Header; 3];

static WEBHOOK: Headers =
    [Header::new("webhook-id"), Header::new("webhook-timestamp"), Header::new("webhook-signature")];
static SVIX: Headers =
    [Header::new("svix-id"), Header::new("svix-timestamp"), Header::new("svix-signature")];

/// The headers that a sender uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Naming {
    Webhook,
    /// Its own, or for a white-label account the standard ones.
    Svix,
}

#[derive(Clone, Debug)]
pub(crate) struct Scheme {
    naming: Naming,
    trust: Trust,
    pub(crate) tolerance: Duration,
    pub(crate) type_member: String,
}

impl Scheme {
    pub(crate) fn new(naming: Naming, trust: Trust) -> Self {
        Self { naming, trust, tolerance: timestamp::TOLERANCE, type_member: "type".into() }
    }

    fn headers(&self) -> &'static Headers {
        match self.naming {
            Naming::Webhook => &WEBHOOK,
            Naming::Svix => &SVIX,
        }
    }

    fn header<'a>(&self, position: usize, headers: &'a HeaderMap) -> Result<&'a str, VerifyError> {
        let own = self.headers()[position].require(headers);
        own.or_else(|error| WEBHOOK[position].get(headers).ok_or(error))
    }

    pub(crate) fn handshake(&self, request: &Incoming) -> Option<Reply> {
        let challenge = request.headers().get(CHALLENGE.name())?;
        let answer = self.trust.answer(challenge.as_bytes());
        let answer = answer.and_then(|answer| HeaderValue::try_from(answer).ok());
        let headers = answer.map(|answer| (CHALLENGE_RESPONSE.name(), answer));
        Some(Reply { headers: headers.into_iter().collect(), body: Bytes::new() })
    }

    pub(crate) fn verify(&self, request: &Incoming) -> Result<(), VerifyError> {
        let header = |position| self.header(position, request.headers());
        let (signatures, id, time) = (header(2)?, header(0)?, header(1)?);
        self.trust.verify(&content(id, time, request.body()), signatures)?;
        timestamp::check(time, request.now(), self.tolerance)
    }

    /// The standard only recommends JSON with a type, so any other body is an event without one.
    pub(crate) fn event_type(&self, body: &[u8]) -> Result<Option<String>, SourceError> {
        if !json::is_object(body) {
            return Ok(None);
        }
        let [event_type] = members(body, [&[&self.type_member]])?;
        Ok(event_type)
    }

    pub(crate) fn open(
        &self,
        request: &Incoming,
        event_type: String,
    ) -> Result<Opened, SourceError> {
        let id = self.header(0, request.headers())?;
        Ok(Opened::Delivery(Envelope::new(id, event_type, request.body().clone())))
    }

    pub(crate) fn sign(
        &self,
        private_key: Option<&str>,
        id: &str,
        body: Bytes,
        at: SystemTime,
    ) -> Result<Request<Bytes>, Error> {
        let time = timestamp::seconds(at).to_string();
        let signature = self.trust.sign(private_key, &content(id, &time, &body))?;
        let [id_header, time_header, signature_header] = self.headers();
        fixture(&[(id_header, id), (time_header, &time), (signature_header, &signature)], body)
    }
}

fn content<'a>(id: &'a str, time: &'a str, body: &'a [u8]) -> [&'a [u8]; 5] {
    [id.as_bytes(), b".", time.as_bytes(), b".", body]
}
