//! [Mailgun](https://documentation.mailgun.com/docs/mailgun/user-manual/webhooks/)'s JSON event webhooks.
//!
//! The id is `event-data.id`, and the type is `event-data.event`. Decoders see `event-data` alone.
//! A subaccount's event verifies under its own key or the primary account's.
//!
//! **The signature covers a timestamp and a token, and nothing of the event.** One captured signature
//! would authenticate any event, so each token is good for one 200, and a receiver without receipts
//! fails to build. A token is unprotected until then, and while the receipt store is failing.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::Request;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tidewire_core::{
    Error,
    receiver::{Envelope, Event, Incoming, Opened, Source, SourceError, Token, json},
};

use crate::{
    VerifyError,
    keys::{Keys, from_hex},
    request::{fixture, members, required},
    timestamp,
};

/// The source for a Mailgun account.
#[derive(Clone, Debug)]
pub struct Mailgun {
    keys: Keys,
    tolerance: Duration,
}

#[derive(Deserialize)]
struct Signature {
    /// A string in Mailgun's examples, and an integer in its reference.
    timestamp: Box<RawValue>,
    token: String,
    signature: String,
    #[serde(rename = "parent-signature")]
    parent: Option<String>,
}

impl Mailgun {
    /// A source for the account's HTTP webhook signing key.
    pub fn new(secret: &str) -> Result<Self, Error> {
        Self::with_secrets([secret])
    }

    /// A source that accepts any of `secrets`, newest first.
    pub fn with_secrets(secrets: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self { keys: Keys::issued(secrets, &["pubkey-"])?, tolerance: Duration::from_hours(9) })
    }

    /// How far a signed timestamp may be from the clock, either way. Nine hours by default, since
    /// Mailgun retries for eight and may not sign afresh.
    #[must_use]
    pub fn tolerance(self, tolerance: Duration) -> Self {
        Self { tolerance, ..self }
    }

    /// For tests: the request that would carry the JSON `event_data` at `at`, signed with the newest secret.
    pub fn sign(
        &self,
        token: &str,
        event_data: &str,
        at: SystemTime,
    ) -> Result<Request<Bytes>, Error> {
        let time = timestamp::seconds(at).to_string();
        let tag = hex::encode(self.keys.sign(&[time.as_bytes(), token.as_bytes()]));
        let signature = serde_json::json!({ "timestamp": time, "token": token, "signature": tag });
        fixture(&[], format!(r#"{{"signature":{signature},"event-data":{event_data}}}"#).into())
    }

    fn verify(&self, request: &Incoming) -> Result<Token, VerifyError> {
        let block: Signature = json::decode(request.body(), &["signature"])
            .map_err(|_| VerifyError::Malformed("JSON body or its `signature` object"))?;
        let time = block.timestamp.get().trim_matches('"');
        // Remembered whole: nothing separates the two, so a digit can move between them unnoticed.
        let signed = format!("{time}{}", block.token);
        let offered = block.parent.iter().chain([&block.signature]).filter_map(|tag| from_hex(tag));
        self.keys.verify(&[signed.as_bytes()], offered)?;
        timestamp::check(time, request.now(), self.tolerance)?;
        // The window is the tolerance on both sides of the timestamp, whose last second counts whole.
        let lifetime = self.tolerance.saturating_mul(2).saturating_add(Duration::from_secs(1));
        Ok(Token { value: signed, lifetime })
    }
}

impl Source for Mailgun {
    type Proof = Token;

    async fn authenticate(&self, request: &Incoming) -> Result<Token, SourceError> {
        self.verify(request).map_err(SourceError::rejected)
    }

    fn open(&self, request: &Incoming, token: Token) -> Result<Opened, SourceError> {
        let data: Box<RawValue> = json::decode(request.body(), &["event-data"])?;
        let data = Bytes::from(String::from(Box::<str>::from(data)));
        let [id, event_type] = members(&data, [&["id"], &["event"]])?;
        let event_type = required(event_type, "event-data.event")?;
        let mut envelope = Envelope::new(id.unwrap_or_default(), event_type, data);
        envelope.token = Some(token);
        Ok(Opened::Delivery(envelope))
    }

    fn needs_receipts(&self) -> bool {
        true
    }
}

/// The event `key`, such as `delivered` or `failed`, whose `event-data` is a `T`.
pub fn event<T: DeserializeOwned + 'static>(key: impl Into<String>) -> Event<T> {
    Event::json(key)
}
