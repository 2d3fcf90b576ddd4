//! Mistakes that `build` refuses.

use std::{io, time::Duration};

use tidewire::{
    ErrorKind,
    providers::mailgun::Mailgun,
    webhook::{Event, Namespace, Receiver, ReceiverBuilder},
};

use crate::fixture::{Rig, Scripted};

#[track_caller]
fn assert_refused(builder: ReceiverBuilder, fault: &str) {
    let error = builder.build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    assert!(error.to_string().contains(fault), "{error}");
}

#[test]
fn an_override_needs_a_4xx_that_instructs_no_provider() {
    let with_status = |status: u16| Rig::new().scripted().reject(status, |_: &io::Error| true);
    for status in [200, 302, 399, 406, 408, 410, 429, 500, 503] {
        assert_refused(with_status(status), &status.to_string());
    }
    assert_refused(with_status(0), "4xx");
    assert!([400, 401, 403, 499].into_iter().all(|status| with_status(status).build().is_ok()));
}

#[test]
fn bindings_must_exist_be_valid_and_be_distinct() {
    let rig = Rig::new();
    let raw = |key| Event::new(key, |envelope| Ok(envelope.body.clone()));
    assert_refused(Receiver::builder(Scripted), "no binding");
    assert_refused(rig.bind(rig.scripted(), raw("order")), "\"order\" is bound twice");
    assert_refused(rig.bind(rig.bind(rig.scripted(), Event::any()), Event::any()), "catch-all");
    assert_refused(rig.bind(rig.scripted(), raw("").map(Ok)), "empty");
    assert_refused(rig.bind(rig.scripted(), raw("refund ")), "white space");
}

#[test]
fn only_an_empty_namespace_name_is_invalid() {
    let rig = Rig::new();
    let named = |name| rig.scripted().deduplicate(rig.store.clone(), Namespace::new(name));
    assert_refused(named(""), "empty name");
    assert!([" ", "a:b/*{}", "é\n"].into_iter().all(|name| named(name).build().is_ok()));
}

#[test]
fn limits_that_could_never_be_met_are_refused() {
    assert_refused(Rig::new().scripted().max_bytes_in_flight(1000), "max_bytes_in_flight");
    assert_refused(Rig::new().scripted().accept_timeout(Duration::ZERO), "timeout");
}

#[test]
fn mailgun_is_refused_without_receipts() {
    let builder = Receiver::builder(Mailgun::new("key").unwrap());
    assert_refused(Rig::new().bind(builder, Event::any()), "deduplicate");
}
