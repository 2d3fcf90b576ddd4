//! [Slack](https://docs.slack.dev/apis/events-api/): events, interactions and slash commands.
//!
//! | Request | Id | Type | Body for decoders |
//! |---|---|---|---|
//! | an event | `event_id` | `event.type` | as sent |
//! | another notice, such as `app_rate_limited` | none | `type` | as sent |
//! | an interaction | none | `type`, such as `block_actions` | the form's `payload` |
//! | a slash command | none | the command, such as `/deploy` | the form, as a JSON object |
//!
//! URL verification is answered once its signature has matched. The unsigned `ssl_check` probe gets
//! an empty 200. Neither reaches a binding.
//!
//! The signature covers the timestamp and the body, but neither the URL nor the retry headers.
//! Requests without an id can be replayed for as long as the tolerance lasts.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{
    HeaderValue, Request,
    header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
};
use serde::de::DeserializeOwned;
use tidewire_core::{
    Error,
    receiver::{Envelope, Event, Incoming, Opened, Reply, Source, SourceError, json},
};

use crate::{
    VerifyError,
    keys::{Keys, from_hex},
    request::{Header, document, fixture, form_field, members, required},
    timestamp,
};

static SIGNATURE: Header = Header::new("x-slack-signature");
static TIMESTAMP: Header = Header::new("x-slack-request-timestamp");

/// The source for a Slack app.
#[derive(Clone, Debug)]
pub struct Slack {
    keys: Keys,
    tolerance: Duration,
}

impl Slack {
    /// A source for the app's signing secret.
    pub fn new(secret: &str) -> Result<Self, Error> {
        Self::with_secrets([secret])
    }

    /// A source that accepts any of `secrets`, newest first.
    pub fn with_secrets(secrets: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let keys = Keys::issued(secrets, &["xoxb-", "xoxp-", "xapp-"])?;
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
        let tag = hex::encode(self.keys.sign(&[b"v0:", time.as_bytes(), b":", &body]));
        fixture(&[(&SIGNATURE, &format!("v0={tag}")), (&TIMESTAMP, &time)], body)
    }

    fn verify(&self, request: &Incoming) -> Result<(), VerifyError> {
        let tag = SIGNATURE.require(request.headers())?.strip_prefix("v0=").and_then(from_hex);
        let tag = tag.ok_or(SIGNATURE.malformed())?;
        let time = TIMESTAMP.require(request.headers())?;
        self.keys.verify(&[b"v0:", time.as_bytes(), b":", request.body()], [tag])?;
        timestamp::check(time, request.now(), self.tolerance)
    }
}

impl Source for Slack {
    type Proof = ();

    fn handshake(&self, request: &Incoming) -> Option<Reply> {
        form_field(request.body(), "ssl_check")
            .filter(|value| value == "1")
            .map(|_| Reply::default())
    }

    async fn authenticate(&self, request: &Incoming) -> Result<(), SourceError> {
        self.verify(request).map_err(SourceError::rejected)
    }

    fn open(&self, request: &Incoming, (): ()) -> Result<Opened, SourceError> {
        if let Some(command) = form_field(request.body(), "command") {
            let fields: BTreeMap<_, _> = form_urlencoded::parse(request.body()).collect();
            let body = serde_json::to_vec(&fields)?.into();
            return Ok(Opened::Delivery(Envelope::new("", command, body)));
        }
        let body = document(request.body());
        let [outer, inner, id] = members(&body, [&["type"], &["event", "type"], &["event_id"]])?;
        let event_type = match required(outer, "type")?.as_str() {
            "url_verification" => {
                return Ok(Opened::Reply(echo(json::decode(&body, &["challenge"])?)));
            }
            "event_callback" => required(inner, "event.type")?,
            other => other.to_owned(),
        };
        Ok(Opened::Delivery(Envelope::new(id.unwrap_or_default(), event_type, body)))
    }
}

fn echo(challenge: String) -> Reply {
    let headers = [
        (CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8")),
        (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ];
    Reply { headers: headers.into_iter().collect(), body: challenge.into() }
}

/// The Events API event `key`, whose inner `event` is a `T`. For the outer members such as `team_id`,
/// and for interactions and commands, use [`Event::json`].
pub fn event<T: DeserializeOwned + 'static>(key: impl Into<String>) -> Event<T> {
    Event::json_at(key, &["event"])
}
