//! A whole message as one JSON text, for transports without usable headers and for stored jobs.
//!
//! ```json
//! {"$tidewire":1,"name":"orders.created","id":"o-1","key":"k","metadata":{"tenant":"acme"},"payload":{"id":1}}
//! ```
//!
//! `id`, `key` and `metadata` are left out when empty. A payload that would not come back byte for
//! byte as JSON goes in `payload_base64`. A job has one more member, `job`, with its [`JobState`].
//! The text uses only characters that SQS accepts.

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock};

use base64::{
    Engine, engine::general_purpose::STANDARD, engine::general_purpose::STANDARD_PAD_INDIFFERENT,
};
use bytes::Bytes;
use memchr::memmem::Finder;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{BoxError, Error, ErrorKind, Message, Name};

/// The version that this release writes, and the newest that it reads.
pub const VERSION: u64 = 1;

/// The most that an envelope adds to [`Message::size`] when the payload is compact JSON and the
/// id, key and metadata need no escapes.
pub const OVERHEAD: usize = 1024;

/// The characters that JSON allows and SQS does not.
const UNSENDABLE: [char; 2] = ['\u{FFFE}', '\u{FFFF}'];

/// What a stored job remembers between deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct JobState {
    /// The attempts that have failed.
    pub attempts: u32,
    /// The deliveries that a worker neither settled nor released.
    pub crashes: u32,
}

/// What a body turned out to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opened {
    /// A broadcast message.
    Message(Message),
    /// A stored job.
    Job(Message, JobState),
    /// An envelope from a later release. It is not malformed, and must not be deleted.
    Newer,
    /// Not an envelope: no JSON object with a top-level `$tidewire` member.
    Plain,
}

/// Whether `message` would not survive as its payload alone: it has an id, key or metadata, or its
/// payload might be taken for an envelope.
pub fn is_needed(message: &Message) -> bool {
    !message.is_bare() || has_marker(message.payload())
}

fn has_marker(body: &[u8]) -> bool {
    static MARKER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""$tidewire""#));
    body.trim_ascii_start().starts_with(b"{") && MARKER.find(body).is_some()
}

/// The envelope of a broadcast message.
pub fn seal(message: &Message) -> String {
    write(message, None)
}

/// The envelope of a job.
pub fn seal_job(message: &Message, state: JobState) -> String {
    write(message, Some(state))
}

fn write(message: &Message, job: Option<JobState>) -> String {
    use std::fmt::Write;

    let mut out = String::with_capacity(message.size() + message.name().as_str().len() + 96);
    out.extend([r#"{"$tidewire":1,"name":""#, message.name().as_str(), "\""]);
    for (member, value) in [(r#","id":"#, message.id()), (r#","key":"#, message.key())] {
        if let Some(value) = value {
            out.push_str(member);
            write_string(&mut out, value);
        }
    }
    if !message.metadata().is_empty() {
        for (position, (key, value)) in message.metadata().iter().enumerate() {
            out.push_str(if position == 0 { r#","metadata":{"# } else { "," });
            write_string(&mut out, key);
            out.push(':');
            write_string(&mut out, value);
        }
        out.push('}');
    }
    if let Some(JobState { attempts, crashes }) = job {
        // Writing to a `String` cannot fail.
        let _ = write!(out, r#","job":{{"attempts":{attempts},"crashes":{crashes}}}"#);
    }
    match exact_json(message.payload()) {
        Some(json) => out.extend([r#","payload":"#, json, "}"]),
        None => {
            out.push_str(r#","payload_base64":""#);
            STANDARD.encode_string(message.payload(), &mut out);
            out.push_str("\"}");
        }
    }
    out
}

fn write_string(out: &mut String, text: &str) {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) {
        return out.extend(["\"", text, "\""]);
    }
    let quoted = serde_json::Value::from(text).to_string();
    out.push_str(&quoted.replace(UNSENDABLE[0], r"\ufffe").replace(UNSENDABLE[1], r"\uffff"));
}

/// The payload as text, if it is one JSON value that can be embedded and read back unchanged.
fn exact_json(payload: &[u8]) -> Option<&str> {
    let json = serde_json::from_slice::<&RawValue>(payload).ok()?.get();
    (json.len() == payload.len() && (json.is_ascii() || !json.contains(UNSENDABLE))).then_some(json)
}

/// The members, unread, so that a later version with other shapes is still recognised.
#[derive(Deserialize)]
struct Members<'a> {
    #[serde(rename = "$tidewire", borrow)]
    version: &'a RawValue,
    name: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    key: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
    job: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "even_if_null")]
    payload: Option<&'a RawValue>,
    payload_base64: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(json: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads a body, with its members in any order and any spacing. Where the transport gives a name of
/// its own, pass it, and it overrides the envelope's. The error is `Malformed`, and quotes no value.
pub fn open(body: &Bytes, name: Option<&Name>) -> Result<Opened, Error> {
    if !has_marker(body) {
        return Ok(Opened::Plain);
    }
    let members = str::from_utf8(body).ok().map(serde_json::from_str::<Members<'_>>);
    let Some(Ok(members)) = members else { return Ok(Opened::Plain) };
    members
        .open(body, name)
        .map_err(|cause| Error::caused(ErrorKind::Malformed, "malformed envelope", cause))
}

impl Members<'_> {
    fn open(&self, body: &Bytes, name: Option<&Name>) -> Result<Opened, BoxError> {
        match self.version.get().parse::<u64>() {
            Ok(VERSION) => {}
            Ok(version) if version > VERSION => return Ok(Opened::Newer),
            _ => return Err("`$tidewire` is not a version number".into()),
        }
        let name = match name {
            Some(name) => name.clone(),
            None => {
                Name::parse(&member::<Text<'_>>("name", self.name)?.ok_or("`name` is missing")?.0)?
            }
        };
        let payload =
            match (self.payload, member::<Text<'_>>("payload_base64", self.payload_base64)?) {
                (Some(json), None) => body.slice_ref(json.get().as_bytes()),
                (None, Some(Text(encoded))) => STANDARD_PAD_INDIFFERENT
                    .decode(&*encoded)
                    .map_err(|_| "`payload_base64` is not base64")?
                    .into(),
                _ => return Err("it needs exactly one of `payload` and `payload_base64`".into()),
            };
        let mut message = Message::new(name, payload);
        if let Some(Text(id)) = member::<Text<'_>>("id", self.id)?.filter(|id| !id.0.is_empty()) {
            message = message.with_id(id)?;
        }
        if let Some(Text(key)) =
            member::<Text<'_>>("key", self.key)?.filter(|key| !key.0.is_empty())
        {
            message = message.with_key(key)?;
        }
        for (key, Text(value)) in
            member::<BTreeMap<String, Text<'_>>>("metadata", self.metadata)?.unwrap_or_default()
        {
            message = message.with_metadata(key, value)?;
        }
        Ok(match member("job", self.job)? {
            Some(state) => Opened::Job(message, state),
            None => Opened::Message(message),
        })
    }
}

fn member<'a, T: Deserialize<'a>>(
    name: &str,
    json: Option<&'a RawValue>,
) -> Result<Option<T>, String> {
    let read = |json: &'a RawValue| {
        serde_json::from_str(json.get()).map_err(|_| format!("`{name}` has the wrong type"))
    };
    json.map(read).transpose()
}
