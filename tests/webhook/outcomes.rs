//! The table of acknowledgements: each row's status, receipt and diagnostic.

use std::{fmt, io, sync::Arc};

use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tidewire::{
    Error,
    events::Event as _,
    webhook::{
        Class, Event, Failed, FailureStage, Ignored, ReceiveError, Receiver, Rejected,
        RejectionReason,
    },
};

use crate::fixture::{Rig, Scripted, order, with};

fn verdict(verdict: &str) -> Request<&'static str> {
    with(order("1", ""), "verdict", verdict)
}

macro_rules! rows {
    ($($name:ident: $request:expr => $status:literal, $handled:literal, $receipts:literal, $diagnostic:literal;)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            let rig = Rig::new();
            let response = rig.scripted().build().unwrap().record($request).await;
            assert_eq!(response.status(), $status);
            assert_eq!(response.body().is_empty(), $status == 200);
            assert!(!format!("{:?}{:?}", response.headers(), response.body()).contains("private"));
            assert_eq!((rig.handled().len(), rig.receipts().len()), ($handled, $receipts));
            assert_eq!(rig.diagnostics().join(";"), $diagnostic);
        }
    )*};
}

// The request, then its status, handler runs, new receipts and diagnostic.
rows! {
    acceptance_is_recorded: order("1", "") => 200, 1, 1, "";
    acceptance_without_an_id_is_not_recorded: order("", "") => 200, 1, 0, "";
    an_unbound_event_is_ignored: with(order("1", ""), "type", "other") => 200, 0, 0, "ignored unbound";
    a_source_can_skip: verdict("skip") => 200, 0, 0, "";
    a_decoder_can_skip: order("1", "decoder skips") => 200, 0, 0, "";
    a_conversion_can_skip: order("1", "map skips") => 200, 0, 0, "";
    a_rejection_is_400: verdict("forged") => 400, 0, 0, "rejected verify 400";
    an_oversized_body_is_413: order("1", vec![0; (1 << 20) + 1]) => 413, 0, 0, "rejected body_too_large 413";
    a_source_outage_is_503: verdict("outage") => 503, 0, 0, "failed verify";
    a_skip_before_authentication_is_503: verdict("early skip") => 503, 0, 0, "failed verify";
    a_source_panic_is_503: verdict("panic") => 503, 0, 0, "failed verify";
    a_hung_source_is_503: verdict("hang") => 503, 0, 0, "failed verify";
    a_decoder_error_is_503: order("1", "decoder fails") => 503, 0, 0, "failed decode";
    a_decoder_panic_is_503: order("1", "decoder panics") => 503, 0, 0, "failed decode";
    a_conversion_error_is_503: order("1", "map fails") => 503, 0, 0, "failed decode";
    an_acceptance_error_is_503: order("1", "handler fails") => 503, 1, 0, "failed accept";
    a_permanent_acceptance_error_is_503: order("1", "handler fails for good") => 503, 1, 0, "failed accept";
    a_skip_from_acceptance_is_503: order("1", "handler skips") => 503, 1, 0, "failed accept";
    an_acceptance_panic_is_503: order("1", "handler panics") => 503, 1, 0, "failed accept";
    a_hung_acceptance_is_503: order("1", "wait") => 503, 1, 0, "failed accept";
}

#[tokio::test]
async fn a_recorded_id_gets_200_without_decoding_or_a_new_receipt() {
    let rig = Rig::new();
    let receiver = rig.scripted().build().unwrap();
    receiver.record(order("1", "")).await;
    let response = receiver.record(order("1", "decoder fails")).await;
    assert_eq!((response.status().as_u16(), response.body().len()), (200, 0));
    assert_eq!(*rig.store.calls.lock(), ["contains", "insert", "contains"]);
    assert_eq!((rig.handled().len(), rig.diagnostics().len()), (1, 0));
}

#[tokio::test]
async fn the_first_override_that_matches_any_cause_wins() {
    let rig = Rig::new();
    let receiver = rig
        .scripted()
        .reject(418, |_: &Error| false)
        .reject(401, |_: &fmt::Error| true)
        .reject(403, |_: &Error| true)
        .reject(422, |_: &io::Error| true)
        .build()
        .unwrap();
    assert_eq!(receiver.record(verdict("outage")).await.status(), 401);
    assert_eq!(receiver.record(verdict("forged")).await.status(), 422);
    assert_eq!(rig.diagnostics(), ["rejected verify 401", "rejected verify 422"]);
    assert!(rig.receipts().is_empty());
}

#[tokio::test]
async fn overrides_apply_to_source_errors_only() {
    let receiver = Rig::new().scripted().reject(401, |_: &io::Error| true).build().unwrap();
    assert_eq!(receiver.record(order("1", "handler fails")).await.status(), 503);
}

#[tokio::test]
async fn a_failure_is_the_same_problem_whatever_the_cause_or_the_accept_header() {
    let receiver = Rig::new().scripted().build().unwrap();
    for (request, accept) in
        [(verdict("outage"), "text/html"), (order("1", "map fails"), "*/*;q=0")]
    {
        let response = receiver.record(with(request, "accept", accept)).await;
        assert_eq!(response.status(), 503);
        assert_eq!(response.headers().len(), 1);
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        let expected = json!({
            "type": "about:blank",
            "title": "Service Unavailable",
            "status": 503,
            "detail": "The webhook could not be processed. Send it again later.",
        });
        assert_eq!(serde_json::from_slice::<Value>(response.body()).unwrap(), expected);
    }
}

#[tokio::test]
async fn the_class_and_the_cause_ride_in_the_extensions() {
    let receiver = Rig::new().scripted().build().unwrap();
    for (request, class) in [
        (verdict("forged"), Class::Rejected(RejectionReason::Verify)),
        (order("1", "handler fails"), Class::Unavailable(FailureStage::Accept)),
    ] {
        let response = receiver.record(request).await;
        let error: &ReceiveError = response.extensions().get().unwrap();
        assert_eq!((error.class(), error.status()), (class, response.status()));
        assert_eq!(error.cause().downcast_ref::<io::Error>().unwrap().to_string(), "private cause");
    }
    let response = receiver.record(order("1", "handler panics")).await;
    assert!(
        response.extensions().get::<ReceiveError>().unwrap().to_string().contains("private panic")
    );
}

#[tokio::test]
async fn diagnostics_have_stable_topics_and_members_and_carry_the_label() {
    assert_eq!(
        [Rejected::TOPIC, Failed::TOPIC, Ignored::TOPIC],
        ["http.webhook.rejected", "http.webhook.failed", "http.webhook.ignored"]
    );
    let (rig, seen) = (Rig::new(), Arc::new(Mutex::new(Vec::new())));
    let [a, b, c] = [(); 3].map(|()| seen.clone());
    rig.events.listen(move |event: &Rejected| a.lock().push(json!(event)));
    rig.events.listen(move |event: &Failed| b.lock().push(json!(event)));
    rig.events.listen(move |event: &Ignored| c.lock().push(json!(event)));
    let labelled = rig.scripted().label("primary").build().unwrap();
    labelled.record(verdict("forged")).await;
    labelled.record(verdict("outage")).await;
    rig.scripted().build().unwrap().record(with(order("1", ""), "type", "other")).await;
    let expected = [
        json!({"label": "primary", "reason": "verify", "status": 400}),
        json!({"label": "primary", "stage": "verify"}),
        json!({"label": "", "reason": "unbound"}),
    ];
    assert_eq!(*seen.lock(), expected);
}

#[tokio::test]
async fn an_observer_that_panics_changes_no_outcome() {
    let rig = Rig::new();
    rig.events.listen(|_: &Ignored| panic!("the observer is broken"));
    let response = rig.scripted().build().unwrap().record(with(order("1", ""), "type", "x")).await;
    assert_eq!(response.status(), 200);
}

#[tokio::test]
async fn the_catch_all_takes_only_what_no_other_binding_does() {
    let (keyed, rest) = (Rig::new(), Rig::new());
    let receiver = rest.bind(keyed.scripted(), Event::any()).build().unwrap();
    receiver.record(order("1", "")).await;
    receiver.record(with(order("2", ""), "type", "refund")).await;
    assert_eq!((keyed.handled().len(), rest.handled().len()), (1, 1));
    assert_eq!(rest.handled()[0].event_type, "refund");
}

#[tokio::test]
async fn a_mapped_delivery_keeps_its_id_and_type_under_stable_members() {
    let (sender, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let event = Event::<Vec<u8>>::json("order");
    let receiver = Receiver::builder(Scripted)
        .handle(event.map(|numbers| Ok(numbers.len())), move |delivery| async move {
            Ok(sender.send(serde_json::to_string(&delivery)?)?)
        })
        .build()
        .unwrap();
    receiver.record(order("o-1", Bytes::from("[7,8]"))).await;
    assert_eq!(seen.try_recv().unwrap(), r#"{"id":"o-1","type":"order","payload":2}"#);
}
