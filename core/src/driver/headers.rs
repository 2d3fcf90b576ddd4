//! A message's id, key and metadata as text headers: NATS headers, AMQP properties, MQTT 5 user
//! properties.
//!
//! The id is the header [`ID`], the key is [`KEY`], and each metadata entry is a header of its own.
//! A value is percent-escaped only where some broker would alter or refuse it: control characters,
//! Unicode non-characters, white space at either end, and a `%` that would read as an escape.

use std::borrow::Cow;

use percent_encoding::{percent_decode_str, percent_encode_byte};

use crate::{Error, ErrorKind, Message, Metadata};

/// The header that carries the id.
pub const ID: &str = "tidewire-id";
/// The header that carries the ordering key.
pub const KEY: &str = "tidewire-key";

/// The headers of `message`, escaped. Names are visible ASCII of at most 128 bytes, without `:`.
pub fn write(message: &Message) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
    let own = [(ID, message.id()), (KEY, message.key())];
    let own = own.into_iter().filter_map(|(name, value)| Some((name, value?)));
    own.chain(message.metadata().iter()).map(|(name, value)| (name, escape(value)))
}

/// Adds received headers to `message`. Those that cannot be metadata, such as the broker's own, are
/// passed over; of repeated ones the last counts. Going over a limit is `Malformed`.
pub fn read(
    message: Message,
    headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<Message, Error> {
    let add = |message: Message, (name, value): (&str, &str)| match unescape(value) {
        value if name.eq_ignore_ascii_case(ID) && !value.is_empty() => message.with_id(value),
        value if name.eq_ignore_ascii_case(KEY) && !value.is_empty() => message.with_key(value),
        value if Metadata::normalize(name).is_ok() => message.with_metadata(name, value),
        _ => Ok(message),
    };
    headers
        .into_iter()
        .try_fold(message, |message, (name, value)| add(message, (name.as_ref(), value.as_ref())))
        .map_err(|cause| Error::caused(ErrorKind::Malformed, "malformed headers", cause))
}

/// `value` in a form that every broker carries unchanged. At most three times as long.
pub fn escape(value: &str) -> Cow<'_, str> {
    let unsafe_at = |at: usize, c: char| {
        let at_edge = at == 0 || at + c.len_utf8() == value.len();
        let reads_as_escape = || {
            value
                .as_bytes()
                .get(at + 1..at + 3)
                .is_some_and(|next| next.iter().all(u8::is_ascii_hexdigit))
        };
        let non_character = matches!(c, '\u{FDD0}'..='\u{FDEF}') || u32::from(c) & 0xFFFE == 0xFFFE;
        c.is_control()
            || non_character
            || (at_edge && c.is_whitespace())
            || (c == '%' && reads_as_escape())
    };
    if !value.char_indices().any(|(at, c)| unsafe_at(at, c)) {
        return value.into();
    }
    let mut escaped = String::with_capacity(value.len() + 8);
    for (at, c) in value.char_indices() {
        if unsafe_at(at, c) {
            escaped.extend(c.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Undoes [`escape`]. Another client's value that does not decode to text is kept as it is.
pub fn unescape(value: &str) -> Cow<'_, str> {
    percent_decode_str(value).decode_utf8().unwrap_or(value.into())
}
