//! Names as subjects, and messages as NATS carries them.

use async_nats::{HeaderMap, HeaderName, HeaderValue, message::OutboundMessage};
use tidewire_core::{
    Error, ErrorKind, Filter, Message, Name,
    driver::{Prefix, headers},
};

use crate::call::outbound;

/// The most that the header block adds to a message's size, escapes aside.
pub(crate) const HEADROOM: usize = 512;

/// Marks one of the client's inboxes as plumbing, whatever prefix it has.
pub(crate) fn private(inbox: &str) -> String {
    let (prefix, unique) = inbox.rsplit_once('.').unwrap_or_default();
    format!("{prefix}.${unique}")
}

/// Whether this is a reply to some client, or belongs to the server's services or to job queues.
fn is_plumbing(subject: &str) -> bool {
    is_reply(subject) || subject.starts_with('$') || subject.contains(".$")
}

fn is_reply(subject: &str) -> bool {
    subject.starts_with("_INBOX.") || subject.starts_with("_R_.")
}

/// The subjects that together match what `filter` does. No name matches two of them.
pub(crate) fn subjects(prefix: &Prefix, filter: &Filter) -> Vec<String> {
    let subject = prefix.apply(filter.as_str());
    let Some(stem) = subject.strip_suffix('#') else { return vec![subject.into_owned()] };
    // `>` stands for at least one token, and `#` for none as well.
    let without_rest = stem.strip_suffix('.').filter(|_| filter.as_str() != "#");
    without_rest.map(str::to_owned).into_iter().chain([format!("{stem}>")]).collect()
}

pub(crate) fn write(prefix: &Prefix, message: &Message) -> Result<OutboundMessage, Error> {
    let subject = prefix.apply(message.name().as_str());
    if is_reply(&subject) {
        let text = format!("invalid name {subject:?}: NATS keeps its first token for replies");
        return Err(Error::new(ErrorKind::InvalidName, text));
    }
    let mut written = outbound(subject.into_owned(), message.payload().clone());
    if !message.is_bare() {
        written.headers = Some(header_map(headers::write(message)));
    }
    Ok(written)
}

/// Headers whose names are valid, as the core's and our own are, and whose values are escaped.
pub(crate) fn header_map<'a>(
    headers: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>,
) -> HeaderMap {
    let convert = |(name, value): (&str, _)| {
        Some((name.parse::<HeaderName>().ok()?, HeaderValue::from_lossy(AsRef::as_ref(&value))))
    };
    headers.into_iter().filter_map(convert).collect()
}

/// The name of a received message, or `None` if it is not for listeners.
pub(crate) fn name(prefix: &Prefix, subject: &str) -> Result<Option<Name>, Error> {
    let name = prefix.strip(subject).filter(|_| !is_plumbing(subject));
    let parsed = name.map(Name::parse).transpose();
    parsed.map_err(|cause| Error::caused(ErrorKind::Malformed, "a subject is no name", cause))
}

pub(crate) fn read(name: Name, received: async_nats::Message) -> Result<Message, Error> {
    let message = Message::new(name, received.payload);
    let Some(all) = &received.headers else { return Ok(message) };
    headers::read(message, all.iter().filter_map(|(name, values)| Some((name, values.last()?))))
}

#[cfg(test)]
mod tests {
    use tidewire_core::Metadata;

    use super::*;

    #[test]
    fn a_final_hash_also_subscribes_to_its_stem() {
        for (prefix, filter, expected) in [
            ("", "a.b", &["a.b"][..]),
            ("", "a.*", &["a.*"]),
            ("", "a.#", &["a", "a.>"]),
            ("", "*.#", &["*", "*.>"]),
            ("", "#", &[">"]),
            ("shop", "#", &["shop.>"]),
            ("shop", "a.#", &["shop.a", "shop.a.>"]),
        ] {
            assert_eq!(subjects(&prefix.parse().unwrap(), &filter.parse().unwrap()), expected);
        }
    }

    #[test]
    fn plumbing_is_neither_a_name_nor_malformed() {
        let own = private("replies.app.Xy12");
        for subject in ["_INBOX.Xy12.1", "_R_.a.b", "$JS.API.INFO", "$TIDEWIRE.mail.ready", &own] {
            assert_eq!(name(&Prefix::default(), subject).unwrap(), None, "{subject}");
        }
        let error = name(&Prefix::default(), "orders.crée").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Malformed);
    }

    #[test]
    fn a_name_that_no_listener_would_get_is_refused() {
        let message = Message::new(Name::from_static("_INBOX.a"), "");
        assert_eq!(write(&Prefix::default(), &message).unwrap_err().kind(), ErrorKind::InvalidName);
        assert_eq!(&*write(&"shop".parse().unwrap(), &message).unwrap().subject, "shop._INBOX.a");
    }

    #[test]
    fn the_headroom_covers_the_fullest_header_block() {
        let bare = Message::new(Name::from_static("a"), "");
        let mut message = bare.with_id("i").unwrap().with_key("k").unwrap();
        for entry in 0..Metadata::MAX_ENTRIES {
            message = message.with_metadata(format!("k{entry}"), "v").unwrap();
        }
        let headers = write(&Prefix::default(), &message).unwrap().headers.unwrap();
        assert_eq!(headers.len(), Metadata::MAX_ENTRIES + 2);
        let lines = headers.iter().map(|(name, values)| format!("{name}: {}\r\n", values[0]).len());
        assert!("NATS/1.0\r\n\r\n".len() + lines.sum::<usize>() <= message.size() + HEADROOM);
    }
}
