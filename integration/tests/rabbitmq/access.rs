//! Logins, permissions, TLS, and limits that the broker enforces.

use std::time::Duration;

use tidewire::rabbitmq::Builder;
use tidewire_core::{Error, ErrorKind};
use tidewire_integration::{
    Broker, Certificates, Kind,
    direct::{deadline, job, message},
};

use crate::{
    probe::Probe,
    site::{Site, enqueue, publish},
};

async fn refusal(url: &str) -> Error {
    let builder = Builder::from_url(url).unwrap();
    let error = builder.clone().connect().await.unwrap_err();
    assert_eq!(builder.connect_queue().await.unwrap_err().kind(), error.kind());
    error
}

/// A broker that wants a client certificate, and takes no body over 64 KiB.
async fn strict() -> Site {
    let options = Broker::builder(Kind::RabbitMq).mutual_tls().config("max_message_size = 65536");
    Site::on(options.shared().await)
}

fn identity(certificates: &Certificates) -> String {
    let (chain, key) = (certificates.client_certificate(), certificates.client_key());
    format!("&cert={}&key={}", chain.display(), key.display())
}

fn trusted(site: &Site) -> String {
    let certificates = site.broker.certificates();
    format!("&ca={}{}", certificates.ca().display(), identity(certificates))
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_wrong_password_or_virtual_host_is_named_and_no_credential_is_shown() {
    let site = Site::new().await;
    let error = refusal(&site.broker.url_as("mallory", "hunter2")).await;
    assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error}");
    assert!(!error.to_string().contains("hunter2") && !error.to_string().contains("mallory"));

    let error = refusal(&format!("{}/nowhere", site.broker.url())).await;
    assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
    assert!(error.to_string().contains("nowhere"), "{error}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_restricted_user_publishes_what_it_may_and_only_the_rest_of_its_batch_fails() {
    let site = Site::in_container().await;
    let user = format!("user-{}", site.prefix.chars().rev().collect::<String>());
    site.control(&["add_user", &user, "secret"]).await;
    site.control(&["set_permissions", &user, "^$", "^tidewire$", "^$"]).await;
    site.control(&["set_topic_permissions", &user, "tidewire", "open", "^$"]).await;
    let probe = Probe::listen(&site.broadcast("").await).await;

    let restricted = site.builder(&site.broker.url_as(&user, "secret"), "");
    let driver = restricted.connect().await.unwrap();
    let batch = ["open.a", "shut.a", "open.b", "shut.a", "open.c"].map(|name| message(name, ""));
    let failed = publish(&driver, &batch).await.unwrap_err();

    let failures: Vec<_> =
        failed.failures().iter().map(|(at, error)| (*at, error.kind())).collect();
    assert_eq!(failures, [(1, ErrorKind::Unauthorized), (3, ErrorKind::Unauthorized)]);
    assert!(!failed.to_string().contains(&user), "{failed}");
    probe.until(|state| state.messages.contains(&batch[4])).await;
    let mut names: Vec<_> = probe.state().messages.iter().map(|one| one.name().clone()).collect();
    names.dedup();
    assert_eq!(names, ["open.a", "open.b", "open.c"]);

    let (shut, open) = tokio::join!(publish(&driver, &batch[1..2]), publish(&driver, &batch[..1]));
    assert_eq!(shut.unwrap_err().first().kind(), ErrorKind::Unauthorized);
    assert!(open.is_ok(), "a batch failed for its neighbour's sake: {open:?}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_documented_permissions_suffice_for_one_prefix_and_no_other() {
    let site = Site::in_container().await;
    let (user, own) = (&site.prefix, format!(r"^({}\.)?tidewire(\.|$)", site.prefix));
    site.control(&["add_user", user, "p@ss/word"]).await;
    site.control(&["set_permissions", user, &own, &own, &own]).await;
    let builder = site.builder(&site.broker.url_as(user, "p@ss/word"), "");

    let driver = builder.clone().connect().await.unwrap();
    let probe = Probe::listen(&driver).await;
    publish(&driver, &[message("a", "hello")]).await.unwrap();
    assert_eq!(probe.message().await.payload(), "hello");

    let queue = builder.clone().connect_queue().await.unwrap();
    let delayed = [job("later", Duration::from_millis(300))];
    queue.enqueue(&delayed, deadline()).await.unwrap();
    assert_eq!(Probe::work(&queue).await.job().await.1, "later");

    let other = builder.prefix("other".parse().unwrap()).connect_queue().await.unwrap();
    let failed = other.enqueue(&delayed, deadline()).await.unwrap_err();
    assert_eq!(failed.first().kind(), ErrorKind::Unauthorized, "{failed}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn broadcasts_and_jobs_cross_tls_with_a_private_ca_and_a_client_certificate() {
    let site = strict().await;
    let driver = site.broadcast(&trusted(&site)).await;
    let probe = Probe::listen(&driver).await;
    publish(&driver, &[message("a", "hello")]).await.unwrap();
    assert_eq!(probe.message().await.payload(), "hello");

    let queue = site.queue(&trusted(&site)).await;
    enqueue(&queue, 1).await;
    assert_eq!(Probe::work(&queue).await.job().await.1, "0");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_certificate_that_either_side_does_not_trust_is_refused() {
    let site = strict().await;
    let (ours, stranger) = (site.broker.certificates(), Certificates::generate());
    for options in [
        format!("ca={}{}", stranger.ca().display(), identity(ours)),
        format!("ca={}", ours.ca().display()),
    ] {
        let error = refusal(&format!("{}?{options}", site.broker.url())).await;
        assert_eq!(error.kind(), ErrorKind::Unauthorized, "{options}: {error}");
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_message_over_the_brokers_own_limit_fails_alone() {
    let site = strict().await;
    let driver = site.broadcast(&trusted(&site)).await;
    let probe = Probe::listen(&driver).await;
    let batch = [65536, 65537, 1].map(|size| message("a", vec![7; size]));

    let failed = publish(&driver, &batch).await.unwrap_err();

    assert_eq!(failed.failures().len(), 1, "{:?}", failed.failures());
    assert_eq!(failed.get(1).unwrap().kind(), ErrorKind::TooLarge);
    probe
        .until(|state| state.messages.contains(&batch[0]) && state.messages.contains(&batch[2]))
        .await;
}
