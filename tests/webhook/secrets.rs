//! What holds for all eight providers: secrets, rotation and timestamps.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Request, Response};
use tidewire::{
    Error, ErrorKind,
    providers::{
        VerifyError, github::GitHub, mailgun::Mailgun, resend::Resend, shopify::Shopify,
        slack::Slack, standard_webhooks::StandardWebhooks, stripe::Stripe, svix::Svix,
    },
    webhook::{ReceiveError, Receiver},
};

use crate::fixture::{OLD_SECRET, Rig, SECRET, now};

/// A body that every provider can open.
pub(crate) const BODY: &str = r#"{"id":"e-1","type":"order","event":"order"}"#;

type Signer = dyn Fn(&str, SystemTime) -> Request<Bytes>;

pub(crate) struct Provider {
    pub(crate) receiver: Receiver,
    pub(crate) sign: Box<Signer>,
    debug: String,
}

pub(crate) const PROVIDERS: [&str; 8] =
    ["standard", "svix", "resend", "stripe", "github", "mailgun", "slack", "shopify"];

pub(crate) fn provider(name: &str, secrets: &[&str], rig: &Rig) -> Result<Provider, Error> {
    macro_rules! make {
        ($type:ty, $sign:expr) => {{
            let source = <$type>::with_secrets(secrets)?;
            let sign: fn(&$type, &str, SystemTime) -> Result<_, Error> = $sign;
            let (receiver, debug) = (rig.catch_all(source.clone()), format!("{source:?}"));
            Provider {
                receiver,
                debug,
                sign: Box::new(move |body, at| sign(&source, body, at).unwrap()),
            }
        }};
    }
    Ok(match name {
        "standard" => make!(StandardWebhooks, |it, body, at| it.sign("1", body.to_owned(), at)),
        "svix" => make!(Svix, |it, body, at| it.sign("1", body.to_owned(), at)),
        "resend" => make!(Resend, |it, body, at| it.sign("1", body.to_owned(), at)),
        "stripe" => make!(Stripe, |it, body, at| it.sign(body.to_owned(), at)),
        "github" => make!(GitHub, |it, body, _| it.sign("1", "push", body.to_owned())),
        "mailgun" => make!(Mailgun, |it, body, at| it.sign("token", body, at)),
        "slack" => make!(Slack, |it, body, at| it.sign(body.to_owned(), at)),
        _ => make!(Shopify, |it, body, _| it.sign("1", "orders/create", "shop", body.to_owned())),
    })
}

pub(crate) fn cause(response: &Response<Bytes>) -> Option<VerifyError> {
    response.extensions().get::<ReceiveError>()?.cause().downcast_ref().copied()
}

/// Why a request signed with `signed` at `at` is rejected by a source with `trusted`, if it is.
async fn verdict(
    name: &str,
    trusted: &[&str],
    signed: &str,
    at: SystemTime,
) -> Option<VerifyError> {
    let rig = Rig::new();
    let request = (provider(name, &[signed], &rig).unwrap().sign)(BODY, at);
    let response = provider(name, trusted, &rig).unwrap().receiver.record(request).await;
    assert_eq!(rig.handled().len(), usize::from(cause(&response).is_none()), "{name}");
    cause(&response)
}

#[tokio::test]
async fn any_configured_secret_verifies_and_no_other_does() {
    for name in PROVIDERS {
        for signed in [SECRET, OLD_SECRET] {
            assert_eq!(verdict(name, &[SECRET, OLD_SECRET], signed, now()).await, None, "{name}");
        }
        let wrong = verdict(name, &[SECRET], OLD_SECRET, now()).await;
        assert_eq!(wrong, Some(VerifyError::InvalidSignature), "{name}");
    }
}

#[tokio::test]
async fn a_secret_works_as_it_was_pasted() {
    for name in PROVIDERS {
        for pasted in [format!("{SECRET}\n"), format!("{SECRET}\r\n"), format!(" {SECRET} \n")] {
            assert_eq!(verdict(name, &[&pasted], SECRET, now()).await, None, "{name}");
        }
    }
}

#[test]
fn a_bad_secret_is_refused_and_no_secret_is_shown() {
    let general: [&[&str]; 5] = [&[], &[""], &[" \n"], &[SECRET, ""], &["hidden\nhidden"]];
    let general = PROVIDERS.into_iter().flat_map(|name| general.map(|secrets| (name, secrets)));
    let particular: [(&str, &[&str]); 8] = [
        ("standard", &["whsec_"]),
        ("standard", &["v1,whsec_hiddenAA"]),
        ("svix", &["whpk_hiddenAA"]),
        ("resend", &["re_hidden"]),
        ("stripe", &["sk_test_hidden"]),
        ("stripe", &["\"whsec_hidden\""]),
        ("slack", &["xoxb-hidden"]),
        ("shopify", &["shpat_hidden"]),
    ];
    for (name, secrets) in general.chain(particular) {
        let error = provider(name, secrets, &Rig::new()).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig, "{name} {secrets:?}");
        assert!(!format!("{error:?}").contains("hidden"), "{error}");
    }
    for name in PROVIDERS {
        assert!(
            !provider(name, &["whsec_hiddenAA"], &Rig::new()).unwrap().debug.contains("hidden")
        );
    }
}

#[tokio::test]
async fn a_stale_timestamp_is_told_from_a_bad_signature_in_both_directions() {
    let tolerances = ["standard", "svix", "resend", "stripe", "slack"].map(|name| (name, 300));
    for (name, tolerance) in tolerances.into_iter().chain([("mailgun", 9 * 3600)]) {
        let (edge, skew) = (Duration::from_secs(tolerance), Duration::from_secs(tolerance + 1));
        for (inside, outside) in [(now() - edge, now() - skew), (now() + edge, now() + skew)] {
            assert_eq!(verdict(name, &[SECRET], SECRET, inside).await, None, "{name}");
            let stale = verdict(name, &[SECRET], SECRET, outside).await;
            assert_eq!(stale, Some(VerifyError::StaleTimestamp { skew }), "{name}");
            let forged = verdict(name, &[SECRET], OLD_SECRET, outside).await;
            assert_eq!(forged, Some(VerifyError::InvalidSignature), "{name}");
        }
    }
}

#[tokio::test]
async fn an_unsigned_request_is_rejected_and_shopify_says_401() {
    for name in PROVIDERS {
        let receiver = provider(name, &[SECRET], &Rig::new()).unwrap().receiver;
        let response = receiver.record(Request::new(BODY)).await;
        assert_eq!(response.status(), if name == "shopify" { 401 } else { 400 }, "{name}");
        assert!(matches!(
            cause(&response),
            Some(VerifyError::Missing(_) | VerifyError::Malformed(_))
        ));
    }
}
