//! Passwords, certificates and permissions.

use tidewire::{ErrorKind, Publisher, connect};
use tidewire_integration::{Broker, Certificates, Kind};

use crate::tail::{Tail, message};

async fn round_trip(url: &str) {
    let driver = connect(url).await.unwrap();
    let mut tail = Tail::start(&driver, &["orders.#"]).await.unwrap();
    // Many TLS records, and more than one write.
    let sent = message("orders.created", vec![7; 900_000]);
    Publisher::new(driver).send(sent.clone()).await.unwrap();
    assert_eq!(tail.message().await, sent);
}

async fn refusal(url: &str) -> String {
    let error = connect(url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error}");
    format!("{error:?}")
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn only_the_right_password_connects_and_none_is_shown() {
    let broker = Broker::builder(Kind::Mqtt).login("app", "p@ss/word").start().await;
    round_trip(&broker.url()).await;
    assert!(!format!("{:?}", connect(&broker.url()).await.unwrap()).contains("word"));

    assert!(!refusal(&broker.url_as("app", "hunter2")).await.contains("hunter2"));
    refusal(&format!("mqtt://{}", broker.address())).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn tls_trusts_the_given_authority_and_no_other() {
    let broker = Broker::builder(Kind::Mqtt).tls().start().await;
    round_trip(&format!("{}?ca={}", broker.url(), broker.certificates().ca().display())).await;

    let stranger = Certificates::generate();
    for url in [broker.url(), format!("{}?ca={}", broker.url(), stranger.ca().display())] {
        assert!(refusal(&url).await.contains("certificate"));
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_broker_that_requires_a_client_certificate_takes_only_its_own() {
    let broker = Broker::builder(Kind::Mqtt).mutual_tls().start().await;
    let anonymous = format!("{}?ca={}", broker.url(), broker.certificates().ca().display());
    let with = |identity: &Certificates| {
        let (cert, key) = (identity.client_certificate(), identity.client_key());
        format!("{anonymous}&cert={}&key={}", cert.display(), key.display())
    };
    round_trip(&with(broker.certificates())).await;
    refusal(&anonymous).await;
    refusal(&with(&Certificates::generate())).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_denied_publish_fails_alone() {
    let rules = Broker::builder(Kind::Mqtt).file("acl", "topic readwrite orders/#\n");
    let broker = rules.config("acl_file /etc/broker/acl").start().await;
    let driver = connect(&broker.url()).await.unwrap();
    let mut tail = Tail::start(&driver, &["orders.#"]).await.unwrap();

    let name = |n: usize| if n % 7 == 3 { "payroll.run" } else { "orders.created" };
    let batch: Vec<_> = (0..100).map(|n| message(name(n), n.to_string())).collect();
    let failed = Publisher::new(driver).send_all(batch.clone()).await.unwrap_err();
    for (position, sent) in batch.iter().enumerate() {
        if sent.name() == "payroll.run" {
            let error = failed.get(position).unwrap();
            assert_eq!(error.kind(), ErrorKind::Unauthorized);
            assert!(error.to_string().contains("payroll/run"), "{error}");
        } else {
            assert!(failed.get(position).is_none());
            assert_eq!(tail.message().await, *sent);
        }
    }
}
