//! What is particular to each provider.

use std::time::Duration;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::Request;
use serde_json::{Value, json};
use tidewire::{
    providers::{
        VerifyError,
        github::GitHub,
        mailgun::{self, Mailgun},
        shopify::Shopify,
        slack::Slack,
        standard_webhooks::StandardWebhooks,
        stripe::{self, Stripe},
        svix::Svix,
    },
    webhook::{Event, Namespace},
};

use crate::{
    fixture::{OLD_SECRET, Rig, SECRET, now, send, with},
    secrets::{BODY, cause},
};

fn header(request: &Request<Bytes>, name: &str) -> String {
    request.headers()[name].to_str().unwrap().into()
}

fn routes(rig: &Rig) -> Vec<String> {
    rig.handled()
        .iter()
        .map(|delivery| format!("{} {}", delivery.id, delivery.event_type))
        .collect()
}

fn raw(key: &str) -> Event<Bytes> {
    Event::new(key, |envelope| Ok(envelope.body.clone()))
}

#[tokio::test]
async fn standard_webhooks_takes_any_body_and_finds_a_type_where_there_is_one() {
    let (rig, source) =
        (Rig::new(), StandardWebhooks::new(SECRET).unwrap().type_member("event_type"));
    let receiver = rig.catch_all(source.clone());
    let bodies: [&[u8]; 4] = [br#"{"type":"no","event_type":"ping"}"#, b"\xff\xfe", b"[1]", b""];
    for (id, body) in bodies.into_iter().enumerate() {
        receiver.record(source.sign(&id.to_string(), body, now()).unwrap()).await;
    }
    assert_eq!(routes(&rig), ["0 ping", "1 ", "2 ", "3 "]);
}

#[tokio::test]
async fn a_standard_key_may_lack_its_prefix_and_padding_or_be_raw_bytes() {
    let signer = StandardWebhooks::with_raw_keys(["the newest test secret"]).unwrap();
    for secret in [SECRET, SECRET.trim_start_matches("whsec_").trim_end_matches('=')] {
        let receiver = Rig::new().catch_all(StandardWebhooks::new(secret).unwrap());
        assert_eq!(receiver.record(signer.sign("1", BODY, now()).unwrap()).await.status(), 200);
    }
}

#[tokio::test]
async fn the_standard_signature_covers_the_id_and_may_come_last_of_many() {
    let source = Svix::new(SECRET).unwrap();
    let receiver = Rig::new().catch_all(source.clone());
    let signed = source.sign("1", BODY, now()).unwrap();
    let old =
        header(&Svix::new(OLD_SECRET).unwrap().sign("1", BODY, now()).unwrap(), "svix-signature");
    let list = format!(
        "{} v9,new  junk {}",
        [old.as_str(); 50].join(" "),
        header(&signed, "svix-signature")
    );
    assert_eq!(receiver.record(with(signed.clone(), "svix-signature", &list)).await.status(), 200);
    assert_eq!(receiver.record(with(signed, "svix-id", "2")).await.status(), 400);
}

#[tokio::test]
async fn each_public_key_scheme_accepts_only_its_own_signatures() {
    let public = |seed| {
        STANDARD.encode(Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap().public_key())
    };
    let (keys, private) = ([public(1), public(2)], format!("whsk_{}", STANDARD.encode([2; 32])));
    let sources = [
        StandardWebhooks::v1a(&keys).unwrap(),
        StandardWebhooks::v2a("ep_a", &keys).unwrap(),
        StandardWebhooks::v2a("ep_b", &keys).unwrap(),
    ];
    for (signer, signing) in sources.iter().enumerate() {
        for (verifier, verifying) in sources.iter().enumerate() {
            let request = signing.sign_with(&private, "1", BODY, now()).unwrap();
            let response = Rig::new().catch_all(verifying.clone()).record(request).await;
            assert_eq!(response.status(), if signer == verifier { 200 } else { 400 });
        }
    }
    assert!(
        StandardWebhooks::v2a("a.b", &keys).is_err() && StandardWebhooks::v1a([SECRET]).is_err()
    );
}

#[tokio::test]
async fn a_challenge_is_answered_with_the_newest_key_and_never_delivered() {
    let (rig, source) = (Rig::new(), StandardWebhooks::new(SECRET).unwrap());
    let challenge = with(source.sign("1", BODY, now()).unwrap(), "webhook-challenge", "abc");
    let rotating = StandardWebhooks::with_secrets([SECRET, OLD_SECRET]).unwrap();
    let one = rig.catch_all(source).record(challenge.clone()).await;
    let both = rig.catch_all(rotating).record(challenge).await;
    assert_eq!(
        one.headers()["webhook-challenge-response"],
        both.headers()["webhook-challenge-response"]
    );
    assert!(rig.handled().is_empty() && rig.receipts().is_empty());
}

#[tokio::test]
async fn stripe_tries_every_signature_with_every_secret_and_ignores_other_keys() {
    let signed = |secret| Stripe::new(secret).unwrap().sign(BODY, now()).unwrap();
    let tag = |secret| {
        header(&signed(secret), "stripe-signature").split_once(",v1=").unwrap().1.to_owned()
    };
    let (right, wrong) = (tag(SECRET), tag("whsec_retired"));
    for secrets in [[SECRET, OLD_SECRET], [OLD_SECRET, SECRET]] {
        let receiver = Rig::new().catch_all(Stripe::with_secrets(secrets).unwrap());
        for (value, status) in [
            (format!("t=1800000000,v1={right},v1={wrong}"), 200),
            (format!("v1={wrong}, v1=zz, v1={right}, secret=whsec_**, t=1800000000"), 200),
            (format!("t=1800000000,v0={right},v1={wrong}"), 400),
        ] {
            let response = receiver.record(with(signed(SECRET), "stripe-signature", &value)).await;
            assert_eq!(response.status(), status, "{value}");
        }
    }
}

#[tokio::test]
async fn a_stripe_shape_matters_only_once_its_event_is_bound() {
    let (rig, source) = (Rig::new(), Stripe::new(SECRET).unwrap());
    let paid = stripe::event("paid").map(|object: String| Ok(Bytes::from(object)));
    let receiver = rig.bind(rig.bare(source.clone()), paid).build().unwrap();
    for (body, status) in [
        (json!({"id": "1", "type": "v2.core.event_destination.ping", "created": "soon"}), 200),
        (json!({"id": "2", "type": "paid", "data": {"object": {"id": "other version"}}}), 503),
        (json!({"id": "3", "type": "paid", "data": {"object": "in_1"}}), 200),
    ] {
        assert_eq!(
            receiver.record(source.sign(body.to_string(), now()).unwrap()).await.status(),
            status
        );
    }
    assert_eq!(rig.diagnostics(), ["ignored unbound", "failed decode"]);
    assert_eq!(rig.handled()[0].payload, "in_1");
}

#[tokio::test]
async fn a_github_form_gives_the_handler_its_json() {
    let (rig, source) = (Rig::new(), GitHub::new("secret").unwrap());
    let form = "payload=%7B%22action%22%3A%22opened%22%2C%22t%22%3A%22a+%26+%C3%A9%22%7D";
    rig.catch_all(source.clone()).record(source.sign("1", "issues", form).unwrap()).await;
    assert_eq!(routes(&rig), ["1 issues.opened"]);
    assert_eq!(rig.handled()[0].payload, r#"{"action":"opened","t":"a & é"}"#);
}

#[tokio::test]
async fn a_github_action_without_a_binding_falls_back_to_its_event() {
    let (opened, other, source) = (Rig::new(), Rig::new(), GitHub::new("secret").unwrap());
    let builder = opened.bind(opened.bare(source.clone()), raw("issues.opened"));
    let receiver = other.bind(builder, raw("issues")).build().unwrap();
    for action in ["opened", "closed"] {
        let body = json!({"text": "&payload=x", "action": action}).to_string();
        receiver.record(source.sign(action, "issues", body).unwrap()).await;
    }
    assert_eq!(
        [routes(&opened), routes(&other)],
        [["opened issues.opened"], ["closed issues.closed"]]
    );
}

#[tokio::test]
async fn github_does_not_fall_back_to_sha1() {
    let source = GitHub::new("secret").unwrap();
    let mut request = with(source.sign("1", "push", "{}").unwrap(), "x-hub-signature", "sha1=00");
    request.headers_mut().remove("x-hub-signature-256");
    let response = Rig::new().catch_all(source).record(request).await;
    assert_eq!(cause(&response), Some(VerifyError::Missing("x-hub-signature-256")));
}

fn mailgun_event(token: &str, id: &str, event: &str) -> Request<Bytes> {
    let data = json!({"id": id, "event": event, "timestamp": 1.5}).to_string();
    Mailgun::new(SECRET).unwrap().sign(token, &data, now() - Duration::from_mins(8)).unwrap()
}

#[tokio::test]
async fn a_mailgun_token_is_spent_by_any_200_and_by_nothing_else() {
    let rig = Rig::new();
    let builder = rig.bind(rig.bare(Mailgun::new(SECRET).unwrap()), raw("delivered"));
    let receiver =
        builder.handle(mailgun::event::<bool>("broken"), async |_| Ok(())).build().unwrap();
    for (token, id, event, status) in [
        ("a", "1", "broken", 503),
        ("a", "1", "delivered", 200),
        ("a", "forged", "delivered", 200),
        ("signed afresh", "1", "delivered", 200),
        ("signed afresh", "forged", "delivered", 200),
        ("unbound", "2", "opened", 200),
        ("unbound", "forged", "delivered", 200),
        ("b", "forged", "delivered", 200),
    ] {
        assert_eq!(receiver.record(mailgun_event(token, id, event)).await.status(), status);
        assert_eq!(rig.handled().iter().any(|it| it.id == "forged"), token == "b", "{token} {id}");
    }
    assert_eq!(routes(&rig), ["1 delivered", "forged delivered"]);
}

#[tokio::test]
async fn a_mailgun_token_admits_one_of_many_at_once_and_outlives_a_short_ttl() {
    let (rig, ttl) = (Rig::new(), Duration::from_secs(1));
    let builder = rig.bare(Mailgun::new(SECRET).unwrap());
    let builder = builder.deduplicate(rig.store.clone(), Namespace::new("mg").ttl(ttl));
    let receiver = rig.bind(builder, Event::any()).build().unwrap();
    let requests = (0..10).map(|id| send(&receiver, mailgun_event("a", &id.to_string(), "failed")));
    assert_eq!(try_join_all(requests).await.unwrap(), [200; 10]);
    let token = ("mg:token~MTc5OTk5OTUyMGE".into(), Some(Duration::from_hours(18) + ttl));
    assert_eq!(*rig.store.keys.lock(), [("mg:MA".into(), Some(ttl)), token].into());
    assert_eq!(rig.handled()[0].payload, r#"{"event":"failed","id":"0","timestamp":1.5}"#);
}

#[tokio::test]
async fn mailgun_takes_an_integer_timestamp_and_a_parent_signature() {
    let mut body: Value = serde_json::from_slice(mailgun_event("a", "1", "opened").body()).unwrap();
    let block = &mut body["signature"];
    block["timestamp"] = json!(1_799_999_520);
    block["parent-signature"] = std::mem::replace(&mut block["signature"], json!("00".repeat(32)));
    let rig = Rig::new();
    rig.catch_all(Mailgun::new(SECRET).unwrap()).record(Request::new(format!("{body:#}"))).await;
    assert_eq!(routes(&rig), ["1 opened"]);
}

#[tokio::test]
async fn slack_url_verification_is_echoed_only_when_signed() {
    let (rig, source) = (Rig::new(), Slack::new(SECRET).unwrap());
    let receiver = rig.catch_all(source.clone());
    let body = r#"{"token":"t","challenge":"<abc>","type":"url_verification"}"#;
    let response = receiver.record(source.sign(body, now()).unwrap()).await;
    assert_eq!((response.status().as_u16(), &response.body()[..]), (200, &b"<abc>"[..]));
    assert_eq!(response.headers()["content-type"], "text/plain; charset=utf-8");
    assert_eq!(receiver.record(Request::new(body)).await.status(), 400);
    assert!(rig.handled().is_empty());
}

#[tokio::test]
async fn an_unsigned_slack_ssl_check_gets_200_and_never_reaches_a_handler() {
    let rig = Rig::new();
    let receiver = rig.catch_all(Slack::new(SECRET).unwrap());
    let response = receiver.record(Request::new("command=%2Fdeploy&ssl_check=1")).await;
    assert_eq!((response.status().as_u16(), rig.handled().len()), (200, 0));
}

#[tokio::test]
async fn slack_routes_events_notices_interactions_and_commands() {
    let (rig, source) = (Rig::new(), Slack::new(SECRET).unwrap());
    let receiver = rig.catch_all(source.clone());
    for body in [
        r#"{"event":{"text":"&ssl_check=1&","type":"message"},"type":"event_callback","event_id":"Ev1"}"#,
        r#"{"type":"app_rate_limited"}"#,
        "payload=%7B%22type%22%3A%22block_actions%22%7D",
        "command=%2Fdeploy&text=a+b",
    ] {
        receiver.record(source.sign(body, now()).unwrap()).await;
    }
    assert_eq!(routes(&rig), ["Ev1 message", " app_rate_limited", " block_actions", " /deploy"]);
    assert_eq!(rig.handled()[3].payload, r#"{"command":"/deploy","text":"a b"}"#);
}

#[tokio::test]
async fn shopify_gives_the_shop_from_either_header_family_and_401_for_a_wrong_hmac() {
    let source = Shopify::new(SECRET).unwrap();
    let signed = source.sign("w-1", "orders/create", "a.myshopify.com", "{}").unwrap();
    let signed = with(signed, "x-shopify-event-id", "e-1");
    let renamed = signed.headers().iter().fold(Request::post("/"), |to, (name, value)| {
        to.header(name.as_str().trim_start_matches("x-"), value)
    });
    for request in [renamed.body(signed.body().clone()).unwrap(), signed] {
        let rig = Rig::new();
        let receiver = rig.catch_all(source.clone());
        assert_eq!(receiver.record(request.clone().map(|_| "{ }")).await.status(), 401);
        receiver.record(request).await;
        assert_eq!(routes(&rig), ["w-1 orders/create"]);
        let metadata = rig.handled().remove(0).metadata;
        assert_eq!(json!(metadata), json!({"event_id": "e-1", "shop": "a.myshopify.com"}));
    }
}

#[tokio::test]
async fn a_signed_body_that_is_not_json_is_named_as_the_cause() {
    let source = Stripe::new("whsec_test").unwrap();
    let request = source.sign(r#"{"total":NaN}"#, now()).unwrap();
    let response = Rig::new().catch_all(source).record(request).await;
    let error = response.extensions().get::<tidewire::webhook::ReceiveError>().unwrap().to_string();
    assert!(error.contains("the signed body is not a JSON object: expected value"), "{error}");
}
