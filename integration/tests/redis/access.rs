//! Passwords, ACLs, TLS, and the kinds of server that are refused.

use std::time::Duration;

use tidewire::redis::Builder;
use tidewire_core::{
    Error, ErrorKind,
    driver::{DeadAction, DeadJob, Selection, Settlement},
};
use tidewire_integration::{
    Broker, Certificates, Kind, Tap,
    direct::{QUEUE, deadline, filters, job, message},
};

use crate::fixture::Fixture;

/// Sends one message and one job through `url`.
async fn use_both(url: &str) {
    let builder = Builder::from_url(url).expect("a URL");
    let driver = builder.clone().connect().await.expect("a connection");
    let mut tap = Tap::listen(&*driver, &["a"]).await.expect("a subscription");
    driver.publish(&[message("a", "1")], deadline()).await.expect("a publish");
    assert_eq!(tap.message().await, message("a", "1"));

    let queue = builder.connect_queue().await.expect("a connection");
    queue.enqueue(&[job("1", Duration::ZERO)], deadline()).await.expect("a job");
    assert_eq!(Tap::work(&*queue).await.expect("a subscription").fetch().await.1, "1");
}

async fn refusals(url: &str) -> [Error; 2] {
    let builder = Builder::from_url(url).expect("a URL");
    [
        builder.clone().connect().await.expect_err("a refusal"),
        builder.connect_queue().await.expect_err("a refusal"),
    ]
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_password_works_in_each_usual_form_and_a_wrong_one_is_not_shown() {
    let broker = Broker::builder(Kind::Redis).login("default", "s3cret").start().await;
    let address = broker.address();
    for login in ["default:s3cret", ":s3cret", "s3cret"] {
        use_both(&format!("redis://{login}@{address}")).await;
    }
    for login in ["", ":hunter2@", "nobody:hunter2@"] {
        for error in refusals(&format!("redis://{login}{address}")).await {
            assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error}");
            assert!(!format!("{error} {error:?}").contains("hunter2"));
        }
    }
    let driver = Builder::from_url(&broker.url()).unwrap().connect_queue().await.unwrap();
    assert!(!format!("{driver:?}").contains("s3cret"));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_private_ca_is_trusted_only_when_given() {
    let broker = Broker::builder(Kind::Redis).login("app", "p@ss/word").tls().start().await;
    use_both(&format!("{}?ca={}", broker.url(), broker.certificates().ca().display())).await;

    let stranger = Certificates::generate();
    for url in [broker.url(), format!("{}?ca={}", broker.url(), stranger.ca().display())] {
        for error in refusals(&url).await {
            assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error}");
            assert!(error.to_string().contains("certificate"), "{error}");
        }
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_client_certificate_gets_in_where_one_is_required() {
    let broker = Broker::builder(Kind::Redis).mutual_tls().start().await;
    let files = broker.certificates();
    let anonymous = format!("{}?ca={}", broker.url(), files.ca().display());
    let (cert, key) = (files.client_certificate(), files.client_key());
    use_both(&format!("{anonymous}&cert={}&key={}", cert.display(), key.display())).await;
    for error in refusals(&anonymous).await {
        assert!(error.to_string().starts_with("cannot connect to Redis"), "{error}");
    }
}

/// Adds a user with these ACL rules, and returns settings that sign in as it.
async fn restricted(redis: &Fixture, rules: &str) -> Builder {
    let rules = format!("ACL SETUSER {} on >secret {rules}", redis.prefix);
    redis.run::<()>(&rules.split_whitespace().collect::<Vec<_>>()).await;
    redis.builder_for(&redis.broker.url_as(&redis.prefix, "secret"))
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_denied_channel_fails_alone() {
    let redis = Fixture::shared().await;
    let rules = format!("+ping +@pubsub resetchannels &{}", redis.channel("open"));
    let driver = restricted(&redis, &rules).await.connect().await.unwrap();
    let mut tap = Tap::listen(&*driver, &["open"]).await.unwrap();

    let batch = [message("open", "1"), message("shut", "2"), message("open", "3")];
    let failed = driver.publish(&batch, deadline()).await.unwrap_err();
    let failed: Vec<_> = failed.into_iter().map(|(at, error)| (at, error.kind())).collect();
    assert_eq!(failed, [(1, ErrorKind::Unauthorized)]);
    assert_eq!([tap.message().await, tap.message().await], [batch[0].clone(), batch[2].clone()]);

    let at_start = Tap::listen(&*driver, &["open", "shut.*"]).await.err().unwrap();
    let later = tap.subscription.update(&filters(&["open", "shut"])).await.unwrap_err();
    assert_eq!([at_start.kind(), later.kind()], [ErrorKind::Unauthorized; 2]);
    redis.run::<()>(&["ACL", "DELUSER", &redis.prefix]).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_documented_acl_is_enough_for_jobs_and_less_is_unauthorized() {
    let redis = Fixture::shared().await;
    let rules = "+ping +time +@stream +@sortedset +eval +evalsha +script|load";
    let builder = restricted(&redis, &format!("{rules} ~{}.tidewire:*", redis.prefix)).await;
    let queue = builder.connect_queue().await.unwrap();
    queue.enqueue(&[job("1", Duration::from_millis(1))], deadline()).await.unwrap();
    let mut tap = Tap::work(&*queue).await.unwrap();
    let (lease, body) = tap.fetch().await;
    tap.leases().renew(&[lease.id]).await.unwrap();
    let dead = DeadJob { id: "1".into(), body, reason: "failed".into() };
    tap.leases().settle(&[(lease.id, Settlement::Bury(dead))]).await.unwrap();
    assert_eq!(queue.take_dead(&QUEUE, &Selection::All, DeadAction::Requeue).await.unwrap(), 1);

    let (lease, _) = tap.fetch().await;
    redis.run::<()>(&["ACL", "SETUSER", &redis.prefix, "-xadd", "-xpending", "-xgroup"]).await;
    let errors = [
        queue.enqueue(&[job("2", Duration::ZERO)], deadline()).await.unwrap_err().into(),
        tap.leases().renew(&[lease.id]).await.unwrap_err().into(),
        Tap::work(&*queue).await.err().unwrap(),
    ];
    assert_eq!(errors.each_ref().map(Error::kind), [ErrorKind::Unauthorized; 3], "{errors:?}");
    redis.run::<()>(&["ACL", "DELUSER", &redis.prefix]).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_cluster_node_serves_broadcast_and_is_refused_for_jobs() {
    let redis =
        Fixture::on(Broker::builder(Kind::Redis).config("cluster-enabled yes").start().await).await;
    redis.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await;
    let driver = redis.driver().await;
    let mut tap = Tap::listen(&*driver, &["a.*"]).await.unwrap();
    driver.publish(&[message("a.b", "1")], deadline()).await.unwrap();
    assert_eq!(tap.message().await, message("a.b", "1"));

    let error = redis.builder().connect_queue().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("Redis Cluster"), "{error}");
    let error = redis.builder().connect_receipts().await.map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_sentinel_is_refused_for_everything() {
    let broker = Broker::builder(Kind::Redis).start().await;
    // Only the usual port is published, so the server makes way for the Sentinel there.
    broker.exec(&["redis-cli", "CONFIG", "SET", "port", "6378"]).await;
    let script = "echo 'port 6379' > /data/s.conf && exec redis-server /data/s.conf --sentinel";
    let mut sentinel = broker.spawn(&["sh", "-c", script]);
    while !sentinel.line().await.contains("Sentinel ID") {}

    for url in [broker.url(), format!("{}/2", broker.url())] {
        for error in [
            tidewire::connect(&url).await.unwrap_err(),
            tidewire::connect_queue(&url).await.unwrap_err(),
            tidewire::connect_receipts(&url).await.map(drop).unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
            assert!(error.to_string().contains("is a Sentinel"), "{error}");
        }
    }
}
