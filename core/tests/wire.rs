//! A message's limits, and its two forms on the wire.

use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
use tidewire_core::{
    Bytes, Error, ErrorKind, Message, Name,
    driver::{
        envelope::{self, JobState, Opened},
        headers,
    },
};

fn bare(payload: impl Into<Bytes>) -> Message {
    Message::new(Name::from_static("orders.created"), payload)
}

fn open(body: &str) -> Result<Opened, Error> {
    envelope::open(&body.to_owned().into(), None)
}

fn message() -> impl Strategy<Value = Message> {
    const TEXT: &str =
        "([a-f0-9% \"\\\\\r\n\t\0\u{7f}\u{85}\u{a0}é\u{fdd0}\u{fffe}\u{ffff}\u{1f600}]){1,12}";
    let json = prop::sample::select(
        &[
            "null",
            "1.0",
            "1e999",
            " {}",
            "{}\n",
            "{ \"a\" : [1] }",
            "\"\u{ffff}\"",
            r#""\ud800""#,
            r#"{"$tidewire":1}"#,
            "{",
            "",
        ][..],
    );
    let payload = prop_oneof![vec(any::<u8>(), 0..40), json.prop_map(Vec::from)];
    (payload, option::of(TEXT), option::of(TEXT), vec(("k[!-9;-~]{0,6}", TEXT), 0..4)).prop_map(
        |(payload, id, key, metadata)| {
            let message = id.iter().try_fold(bare(payload), Message::with_id);
            let message =
                message.and_then(|message| key.iter().try_fold(message, Message::with_key));
            let add = |message: Message, (key, value): &(String, String)| {
                message.with_metadata(key, value)
            };
            message
                .and_then(|message| metadata.iter().try_fold(message, add))
                .expect("within the limits")
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(512) })]

    #[test]
    fn an_envelope_gives_back_exactly_what_was_sealed(message in message(), attempts: u32, crashes: u32) {
        let sealed = envelope::seal(&message);
        let sqs_takes = |c: char| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
        prop_assert!(sealed.chars().all(sqs_takes));
        prop_assert_eq!(open(&sealed)?, Opened::Message(message.clone()));
        let state = JobState { attempts, crashes };
        prop_assert_eq!(open(&envelope::seal_job(&message, state))?, Opened::Job(message, state));
    }

    #[test]
    fn a_payload_sent_without_an_envelope_is_never_read_as_one(message in message()) {
        if !envelope::is_needed(&message) {
            prop_assert_eq!(envelope::open(message.payload(), None)?, Opened::Plain);
        }
    }

    #[test]
    fn headers_give_back_exactly_what_was_written(message in message()) {
        for (_, value) in headers::write(&message) {
            prop_assert!(value.trim() == value && !value.contains(char::is_control));
        }
        prop_assert_eq!(&headers::read(bare(message.payload().clone()), headers::write(&message))?, &message);
    }
}

#[test]
fn the_envelope_has_its_documented_form() -> Result<(), Error> {
    let message =
        bare(r#"{"id":1}"#).with_id("o-1")?.with_key("k")?.with_metadata("Tenant", "acme")?;
    assert_eq!(
        envelope::seal(&message),
        r#"{"$tidewire":1,"name":"orders.created","id":"o-1","key":"k","metadata":{"tenant":"acme"},"payload":{"id":1}}"#
    );
    assert_eq!(
        envelope::seal(&bare(vec![255])),
        r#"{"$tidewire":1,"name":"orders.created","payload_base64":"/w=="}"#
    );
    Ok(())
}

#[test]
fn another_clients_envelope_may_have_any_order_spacing_and_extra_members() -> Result<(), Error> {
    let body = "\r\n{ \"payload\": [1],\r\n \"id\": null, \"metadata\": {\"A\": \"b\"}, \"x\": 1, \"name\": \"orders.created\", \"$tidewire\": 1 }\r\n";
    assert_eq!(open(body)?, Opened::Message(bare("[1]").with_metadata("a", "b")?));
    Ok(())
}

#[test]
fn only_a_top_level_marker_makes_an_envelope() -> Result<(), Error> {
    for body in [r#"{"a":{"$tidewire":1}}"#, r#"{"a":"$tidewire"}"#, r#"[1,"$tidewire"]"#, "{}", ""]
    {
        assert_eq!(open(body)?, Opened::Plain, "{body}");
    }
    Ok(())
}

#[test]
fn a_newer_envelope_is_not_malformed_whatever_its_shape() -> Result<(), Error> {
    assert_eq!(open(r#"{"$tidewire":2,"name":{"parts":[]}}"#)?, Opened::Newer);
    Ok(())
}

#[test]
fn a_malformed_envelope_names_its_fault_and_quotes_no_value() {
    for (members, fault) in [
        (r#""payload":"secret""#, "`name` is missing"),
        (r#""name":"a b","payload":1"#, "invalid name"),
        (r#""name":"a""#, "exactly one"),
        (r#""name":"a","payload_base64":"secret!""#, "not base64"),
        (r#""name":"a","payload":1,"metadata":"secret""#, "`metadata` has the wrong type"),
    ] {
        let error = open(&format!(r#"{{"$tidewire":1,{members}}}"#)).expect_err(members);
        assert_eq!(error.kind(), ErrorKind::Malformed);
        assert!(
            error.to_string().contains(fault) && !error.to_string().contains("secret"),
            "{error}"
        );
    }
}

#[test]
fn the_envelopes_overhead_covers_the_largest_attributes() -> Result<(), Error> {
    let message = Message::new(Name::parse(&"n".repeat(190))?, "1").with_id("i")?.with_key("k")?;
    let message =
        (0..64).try_fold(message, |message, at| message.with_metadata(at.to_string(), ""))?;
    let sealed = envelope::seal_job(&message, JobState { attempts: u32::MAX, crashes: u32::MAX });
    assert!(sealed.len() <= message.size() + envelope::OVERHEAD);
    Ok(())
}

#[test]
fn ordinary_header_values_are_not_escaped() {
    for value in ["100%", "a b", "Zoë", "a=b;c"] {
        assert_eq!(headers::escape(value), value);
    }
    assert_eq!(headers::escape(" a\r\n%41"), "%20a%0D%0A%2541");
}

#[test]
fn attributes_past_their_limits_are_refused() -> Result<(), Error> {
    let full =
        (0..64).try_fold(bare(""), |message, at| message.with_metadata(at.to_string(), "v"))?;
    assert_eq!(full.clone().with_metadata("0", "replaced")?.metadata().len(), 64);
    assert_eq!(
        bare("").with_id("i".repeat(128))?.with_metadata("k", "v".repeat(8191))?.size(),
        128 + 8192
    );
    let reserved = ["CC", "bcc", "Nats-Msg-Id", "x-death", "tidewire-id", "", "a b", "a:b"]
        .map(|key| bare("").with_metadata(key, "v"));
    let over = [
        full.with_metadata("one-more", ""),
        bare("").with_metadata("k", "v".repeat(8192)),
        bare("").with_id(""),
        bare("").with_key("k".repeat(129)),
    ];
    for refused in reserved.into_iter().chain(over) {
        assert_eq!(refused.map_err(|error| error.kind()), Err(ErrorKind::InvalidMessage));
    }
    Ok(())
}

#[test]
fn debug_output_has_no_payload_or_metadata_value() -> Result<(), Error> {
    let shown = format!("{:?}", bare("secret").with_metadata("token", "secret")?);
    assert!(shown.contains("orders.created") && !shown.contains("secret"), "{shown}");
    Ok(())
}
