//! Messages as Redis carries them: the name is the channel, and the body is the payload itself
//! unless the message needs an envelope.

use bytes::{Bytes, BytesMut};
use tidewire_core::{
    Error, ErrorKind, Message, Name,
    driver::{
        Prefix,
        envelope::{self, Opened},
    },
};

use crate::resp;

/// A function that appends the `PUBLISH` of a message.
pub(crate) fn publisher(prefix: &Prefix) -> impl FnMut(&mut BytesMut, &Message) {
    let (prefix, mut prefixed) = (prefix.as_str(), String::new());
    move |out, message| {
        let mut channel = message.name().as_str();
        if !prefix.is_empty() {
            prefixed.clear();
            prefixed.extend([prefix, channel]);
            channel = &prefixed;
        }
        let sealed = envelope::is_needed(message).then(|| envelope::seal(message));
        let body = sealed.as_ref().map_or(&message.payload()[..], String::as_bytes);
        resp::command(out, &[b"PUBLISH", channel.as_bytes(), body]);
    }
}

/// The name of a channel, or `None` if it is outside the prefix or the grammar, and so not ours.
pub(crate) fn name(prefix: &Prefix, channel: &[u8]) -> Option<Name> {
    Name::parse(prefix.strip(str::from_utf8(channel).ok()?)?).ok()
}

/// The message that `body` holds.
pub(crate) fn message(name: Name, body: Bytes) -> Result<Message, Error> {
    let fault = match envelope::open(&body, Some(&name)) {
        Ok(Opened::Plain) => return Ok(Message::new(name, body)),
        Ok(Opened::Message(message) | Opened::Job(message, _)) => return Ok(message),
        Ok(Opened::Newer) => {
            Error::new(ErrorKind::Unsupported, "its envelope is from a newer release of Tidewire")
        }
        Err(error) => error,
    };
    Err(Error::caused(fault.kind(), format_args!("cannot read a message on `{name}`"), fault))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::Scan;

    const NAME: Name = Name::from_static("orders.created");

    fn published(prefix: &str, message: &Message) -> [String; 2] {
        let mut out = BytesMut::new();
        publisher(&prefix.parse().unwrap())(&mut out, message);
        let Scan::Whole(frame) = resp::scan(&out).unwrap() else { panic!("cut short") };
        let [_, channel, body, _] = frame.read(&out);
        [channel, body].map(|part| String::from_utf8(part.to_vec()).unwrap())
    }

    #[test]
    fn a_bare_message_is_its_payload_on_its_channel() {
        let message = Message::new(NAME, r#"{"id":1}"#);
        assert_eq!(published("", &message), ["orders.created", r#"{"id":1}"#]);
        assert_eq!(published("shop", &message)[0], "shop.orders.created");
    }

    #[test]
    fn attributes_and_a_payload_that_looks_like_an_envelope_come_back() {
        let look_alike = Message::new(NAME, r#"{"$tidewire":1,"payload":2}"#);
        for sent in [look_alike, Message::new(NAME, "text").with_id("o-1").unwrap()] {
            let [_, body] = published("", &sent);
            assert_eq!(message(NAME, body.into()).unwrap(), sent);
        }
    }

    #[test]
    fn an_unreadable_envelope_is_an_error_that_names_its_channel() {
        for (body, kind) in [
            (r#"{"$tidewire":1}"#, ErrorKind::Malformed),
            (r#"{"$tidewire":2}"#, ErrorKind::Unsupported),
        ] {
            let error = message(NAME, body.into()).unwrap_err();
            assert_eq!(error.kind(), kind);
            assert!(error.to_string().contains("orders.created"), "{error}");
        }
    }
}
