//! Seeded properties of the header and body parsers.

use bytes::Bytes;
use http::{HeaderValue, Request};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::Value;
use tidewire::webhook::{ReceiveError, json};

use crate::{
    fixture::{Rig, SECRET, now},
    secrets::{BODY, PROVIDERS, provider},
};

/// Pieces that the parsers give a meaning to.
const PIECES: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    ":",
    ",",
    "\"",
    "\\",
    "\"type\":",
    "\"id\":",
    "\"event\":",
    "\"action\":",
    "\"a\"",
    "\"url_verification\"",
    "\"event_callback\"",
    "null",
    "-1",
    "1e999",
    "\\ud800",
    "é",
    "\u{feff}",
    "payload=",
    "command=",
    "&",
    "%7B",
    "%ff",
    "%",
    " ",
    "=",
    "t=",
    "v1=",
    "v1,",
    "v0=",
    "sha256=",
    "18446744073709551616",
    "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
];

fn text() -> impl Strategy<Value = String> {
    vec(select(PIECES), 0..12).prop_map(|pieces| pieces.concat())
}

fn document() -> impl Strategy<Value = Value> {
    let name = || select(&["type", "event", "é\n"][..]).prop_map(String::from);
    let leaf = prop_oneof![text().prop_map(Value::from), any::<i8>().prop_map(Value::from)];
    let object = move |member| vec((name(), member), 0..4).prop_map(Value::from_iter);
    object(leaf.prop_recursive(2, 12, 3, object).boxed())
}

/// The status and the number of handler runs for a signed `body` after `alter`. The receiver turns
/// a panic into a 503, so this looks for one in the cause.
fn receive(name: &str, body: &str, alter: impl FnOnce(&mut Request<Bytes>)) -> (u16, usize) {
    let rig = Rig::new();
    let provider = provider(name, &[SECRET], &rig).unwrap();
    let mut request = (provider.sign)(body, now());
    alter(&mut request);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let response = runtime.block_on(provider.receiver.record(request));
    let error = response.extensions().get::<ReceiveError>();
    assert!(
        error.is_none_or(|error| error.cause().downcast_ref::<tidewire::Panicked>().is_none()),
        "{error:?}"
    );
    (response.status().as_u16(), rig.handled().len())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mangled_header_never_panics_and_a_refusal_never_reaches_a_handler(
        name in select(&PROVIDERS[..]), header: Index, cut: Index, tail in text(), raw in vec(0x80..=0xff_u8, 0..2),
    ) {
        let (status, handled) = receive(name, BODY, |request| {
            let position = header.index(request.headers().len());
            let value = request.headers_mut().values_mut().nth(position).unwrap();
            let kept = &value.as_bytes()[..cut.index(value.len() + 1)];
            *value = HeaderValue::from_bytes(&[kept, tail.as_bytes(), &raw].concat()).unwrap();
        });
        prop_assert_eq!(handled, usize::from(status == 200));
    }

    #[test]
    fn a_signed_body_of_any_shape_never_panics_or_counts_as_forged(
        name in select(&PROVIDERS[..]),
        body in prop_oneof![text(), text().prop_map(|text| format!("{{{text}")), document().prop_map(|it| it.to_string())],
    ) {
        let (status, _) = receive(name, &body, |_| {});
        // Mailgun's signature is inside the body, so broken JSON takes it along.
        prop_assert!(matches!(status, 200 | 503) || name == "mailgun");
    }

    #[test]
    fn changing_any_signed_byte_is_rejected(name in select(&PROVIDERS[..]), position: Index, flip in 1..=255_u8) {
        let mut is_signed = true;
        let (status, handled) = receive(name, BODY, |request| {
            let mut body = request.body().to_vec();
            let position = position.index(body.len());
            let token = body.windows(8).position(|window| window == b":\"token\"");
            is_signed = token.is_none_or(|start| (start + 2..start + 7).contains(&position));
            body[position] ^= flip;
            *request.body_mut() = body.into();
        });
        prop_assert!(!is_signed || matches!((status, handled), (400 | 401, 0)));
    }

    #[test]
    fn peeking_agrees_with_a_full_parse(document in document()) {
        let found = json::peek(format!("{document:#}").as_bytes(), [&["type"], &["event", "type"], &["é\n"]])?;
        let expected = [&document["type"], &document["event"]["type"], &document["é\n"]];
        prop_assert_eq!(found, expected.map(|value| value.as_str().map(String::from)));
    }
}
