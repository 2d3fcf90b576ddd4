use serde_json::json;
use tidewire_core::Metadata;

use super::*;

fn message(name: &str, payload: &'static str) -> Message {
    Message::new(Name::parse(name).expect("name"), payload)
}

fn prefix(text: &str) -> Prefix {
    text.parse().expect("prefix")
}

fn wrap(body: &str) -> String {
    json!({ "Type": "Notification", "TopicArn": "arn", "Message": body }).to_string()
}

/// The message or the kind of error, or `None` if it is left alone.
fn read(body: &str, reader: &str) -> Option<Result<Message, ErrorKind>> {
    match decode(body.into(), &prefix(reader)) {
        Arrival::Ours(message) => Some(message.map_err(|error| error.kind())),
        Arrival::Foreign(_) => None,
    }
}

#[test]
fn a_prefix_is_in_the_name_and_in_a_member_of_its_own() {
    let entry = encode(&message("a.b", r#"{"name":"x"}"#), &prefix("shop"), false);
    let body = r#"{"$tidewire":1,"prefix":"shop","name":"shop.a.b","payload":{"name":"x"}}"#;
    assert_eq!((&*entry.body, entry.attributes), (body, vec![("name", "shop.a.b".into())]));
}

#[test]
fn only_the_same_prefix_takes_a_message() {
    let (sent, prefixes) = (message("a", "1"), ["shop", "shop.eu", "shopping", ""]);
    for writer in prefixes {
        let body = encode(&sent, &prefix(writer), false).body;
        for reader in prefixes {
            let expected = (reader == writer).then(|| Ok(sent.clone()));
            assert_eq!(read(&body, reader), expected, "{writer:?} to {reader:?}");
            assert_eq!(read(&wrap(&body), reader), expected, "{writer:?} to {reader:?}, wrapped");
        }
    }
}

#[test]
fn another_client_may_leave_out_the_prefix_member_and_use_any_layout() {
    let body = "\r\n{ \"payload\": 1,\r\n \"name\": \"shop.a\", \"$tidewire\": 1 }";
    assert_eq!(read(body, "shop"), Some(Ok(message("a", "1"))));
}

#[test]
fn framing_covers_the_longest_name_prefix_and_metadata() {
    let (name, long) = ("n".repeat(Name::MAX_LEN), "p".repeat(Prefix::MAX_LEN));
    let mut sent = message(&name, "1").with_id("i").and_then(|m| m.with_key("k")).expect("ids");
    for key in 0..Metadata::MAX_ENTRIES {
        sent = sent.with_metadata(key.to_string(), "v").expect("metadata");
    }
    let entry = encode(&sent, &prefix(&long), true);
    assert!(entry.size() <= sent.size() + FRAMING);
    assert_eq!(read(&entry.body, &long), Some(Ok(sent)));
}

#[test]
fn a_wrapper_look_alike_is_not_unwrapped() {
    let inner = r#"{"$tidewire":1,"name":"inner","payload":1}"#;
    let outer = json!({ "$tidewire": 1, "name": "a", "payload": 2, "Type": "Notification", "Message": inner });
    assert_eq!(read(&outer.to_string(), ""), Some(Ok(message("a", "2"))));
    assert_eq!(read(&wrap(&wrap(inner)), ""), Some(Err(ErrorKind::Malformed)));
}

#[test]
fn what_is_no_envelope_is_malformed() {
    for body in ["{}", "[1,2,3]", "text", r#"{"name":"x"}"#, r#"{"$tidewire":1,"name":"p.a b"}"#] {
        assert_eq!(read(body, "p"), Some(Err(ErrorKind::Malformed)), "{body}");
        assert_eq!(read(&wrap(body), "p"), Some(Err(ErrorKind::Malformed)), "{body}");
    }
}

#[test]
fn what_another_reader_could_use_is_left() {
    let job = envelope::seal_job(&message("a", "1"), Default::default());
    let confirmation = r#"{"Type":"SubscriptionConfirmation","Message":"visit the link"}"#;
    for body in [&job, r#"{"$tidewire":2,"name":["new"]}"#, confirmation] {
        assert_eq!(read(body, ""), None, "{body}");
    }
}

#[test]
fn a_fifo_group_is_the_key_or_else_the_name_in_a_form_that_aws_takes() {
    let fifo = |message: &Message| encode(message, &prefix("p"), true).fifo.expect("fifo");
    let keyed = |key: &str| fifo(&message("a", "1").with_key(key).expect("key")).group;
    let bare = message("a", "1");
    assert_eq!([fifo(&bare).group, keyed("k")], ["p.a", "p.k"]);
    assert_eq!(keyed("a b"), "813c7b44f58750c6fa7c41b3e8b1bb8f");
    assert_eq!(keyed(&"k".repeat(128)).len(), 32);
    assert_ne!(fifo(&bare).deduplication, fifo(&bare).deduplication);
}
