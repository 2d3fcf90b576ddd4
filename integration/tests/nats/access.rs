//! Logins, TLS and permissions.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use serde_json::{Value, json};
use tidewire::{connect, connect_queue};
use tidewire_core::{ErrorKind, Filter};
use tidewire_integration::{
    Broker, Certificates, Kind, Tap,
    direct::{deadline, job, message},
};

use crate::server::publish;

async fn assert_works(url: &str) {
    let driver = connect(url).await.unwrap();
    let mut tap = Tap::listen(&*driver, &["orders.created"]).await.unwrap();
    publish(&driver, "orders.created").await.unwrap();
    assert_eq!(tap.message().await.name(), &"orders.created");
}

async fn assert_refused(url: &str) {
    let error = connect(url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error}");
    assert!(!format!("{error:?}").contains("hunter"), "{error}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn only_the_right_password_is_let_in() {
    let broker = Broker::builder(Kind::Nats).login("app", "hunter2 /@,").start().await;
    assert_works(&broker.url()).await;
    connect_queue(&broker.url()).await.unwrap();
    assert_refused(&broker.url_as("app", "hunter3")).await;
    assert_refused(&format!("nats://{}", broker.address())).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn only_the_right_token_is_let_in() {
    let config = "authorization { token: hunter2, timeout: 10 }";
    let broker = Broker::builder(Kind::Nats).config(config).start().await;
    assert_works(&format!("nats://hunter2@{}", broker.address())).await;
    assert_refused(&format!("nats://hunter3@{}", broker.address())).await;
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = json!(2);
    let claims = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn only_a_credentials_file_from_a_known_account_is_let_in() {
    let (operator, account) = (KeyPair::new_operator(), KeyPair::new_account());
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1 });
    let config = format!(
        "operator: {:?}\nresolver: MEMORY\nresolver_preload: {{ {}: {:?} }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
    );
    let broker = Broker::builder(Kind::Nats).without_jetstream().config(config).start().await;
    let folder = tempfile::tempdir().unwrap();
    let url_signed_by = |account: &KeyPair| {
        let user = KeyPair::new_user();
        let token =
            jwt(account, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 }));
        let block = |label, text| {
            format!("-----BEGIN {label}-----\r\n{text}\r\n------END {label}------\r\n")
        };
        let path = folder.path().join(user.public_key());
        let text = block("NATS USER JWT", token) + &block("USER NKEY SEED", user.seed().unwrap());
        std::fs::write(&path, text).unwrap();
        format!("{}?creds={}", broker.url(), path.display())
    };
    assert_works(&url_signed_by(&account)).await;
    assert_refused(&url_signed_by(&KeyPair::new_account())).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn tls_trusts_only_the_given_authority() {
    let broker = Broker::builder(Kind::Nats).tls().start().await;
    assert_works(&format!("{}?ca={}", broker.url(), broker.certificates().ca().display())).await;
    let stranger = Certificates::generate();
    assert_refused(&format!("{}?ca={}", broker.url(), stranger.ca().display())).await;
    assert_refused(&broker.url()).await;
    assert_refused(&format!("nats://{}", broker.address())).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_tls_url_never_settles_for_plain_text() {
    let broker = Broker::builder(Kind::Nats).shared().await;
    let error = connect(&format!("tls://{}", broker.address())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig, "{error}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_server_that_wants_a_client_certificate_gets_it() {
    let broker = Broker::builder(Kind::Nats).mutual_tls().start().await;
    let files = broker.certificates();
    let anonymous = format!("{}?ca={}", broker.url(), files.ca().display());
    let (cert, key) = (files.client_certificate(), files.client_key());
    assert_works(&format!("{anonymous}&cert={}&key={}", cert.display(), key.display())).await;
    // The server's alert and its reset race, so the kind depends on which arrives first.
    connect(&anonymous).await.unwrap_err();
}

async fn restricted() -> Broker {
    let config = r#"authorization { timeout: 10, users: [
        { user: orders, password: p, permissions: {
            publish: ["orders.>", "_INBOX.>", "$JS.API.>"], subscribe: ["orders.>", "_INBOX.>"] } }
        { user: private, password: p, permissions: {
            publish: ["orders.>", "mine.>"], subscribe: ["orders.>", "mine.>"] } }
        { user: mute, password: p, permissions: { publish: ["orders.>"] } }
        { user: idle, password: p, permissions: { publish: { deny: "$JS.API.CONSUMER.>" } } }
    ] }"#;
    Broker::builder(Kind::Nats).config(config).shared().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Docker"]
async fn a_denied_publish_fails_alone_every_time() {
    let driver = connect(&restricted().await.url_as("orders", "p")).await.unwrap();
    let batch = ["orders.a", "secrets.a", "orders.b"].map(|name| message(name, "{}"));
    for _ in 0..200 {
        let failed = driver.publish(&batch, deadline()).await.unwrap_err();
        let [(1, error)] = failed.failures() else { panic!("{failed:?}") };
        assert_eq!(error.kind(), ErrorKind::Unauthorized);
        assert!(error.to_string().contains("secrets.a"), "{error}");
        publish(&driver, "orders.a").await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn no_denied_publish_passes_for_accepted_in_a_flood_of_denials() {
    let driver = connect(&restricted().await.url_as("orders", "p")).await.unwrap();
    let batch: Vec<_> = (0..1000).map(|n| message(&format!("secrets.{n}"), "{}")).collect();
    assert_eq!(driver.publish(&batch, deadline()).await.unwrap_err().failures().len(), 1000);
    publish(&driver, "orders.a").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Docker"]
async fn a_denied_subscription_is_never_ready() {
    let driver = connect(&restricted().await.url_as("orders", "p")).await.unwrap();
    for _ in 0..20 {
        let error = Tap::listen(&*driver, &["secrets.*"]).await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unauthorized);
        assert!(error.to_string().contains("secrets.*"), "{error}");
    }
    let tap = Tap::listen(&*driver, &["orders.*"]).await.unwrap();
    let error = tap.subscription.update(&[Filter::from_static("secrets")]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_user_without_reply_subjects_is_told_so_on_connecting() {
    let broker = restricted().await;
    for user in ["private", "mute"] {
        let error = connect(&broker.url_as(user, "p")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error}");
        assert!(error.to_string().contains("_INBOX"), "{error}");
    }
    assert_works(&format!("{}?inbox_prefix=mine", broker.url_as("private", "p"))).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn denied_jobs_and_workers_fail_without_waiting() {
    let broker = restricted().await;
    let queue = connect_queue(&broker.url_as("orders", "p")).await.unwrap();
    let failed = queue.enqueue(&[job("a", Duration::ZERO)], deadline()).await.unwrap_err();
    assert_eq!(failed.first().kind(), ErrorKind::Unauthorized);

    let queue = connect_queue(&broker.url_as("idle", "p")).await.unwrap();
    assert_eq!(Tap::work_greedily(&*queue).await.err().unwrap().kind(), ErrorKind::Unauthorized);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn queues_say_when_jetstream_is_off() {
    let broker = Broker::builder(Kind::Nats).without_jetstream().start().await;
    assert_works(&broker.url()).await;
    let error = connect_queue(&broker.url()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
}
