//! Lost and stalled connections.

use std::time::Duration;

use tidewire::connect;
use tidewire_core::ErrorKind;
use tidewire_integration::{
    Tap,
    direct::{deadline, message},
};
use tokio::time::Instant;

use crate::server::{Corner, publish};

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_url_with_several_servers_fails_over_among_them() {
    let corner = Corner::new().await;
    let servers = [corner.broker.proxy().await, corner.broker.proxy().await];
    let [one, two] = &servers;
    let url = format!("nats://{},{}?prefix={}", one.address(), two.address(), corner.prefix);
    for (down, up) in [(one, two), (two, one)] {
        up.refuse();
        down.restore();
        let driver = connect(&url).await.unwrap();
        let mut before = Tap::listen(&*driver, &["a"]).await.unwrap();

        up.restore();
        down.refuse();
        assert_eq!(before.lost().await.kind(), ErrorKind::Unavailable);
        let mut after = Tap::listen(&*driver, &["a"]).await.unwrap();
        publish(&driver, "a").await.unwrap();
        assert_eq!(after.message().await.name(), &"a");
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_client_does_not_reconnect_behind_the_drivers_back() {
    let corner = Corner::new().await;
    let proxy = corner.broker.proxy().await;
    let driver = connect(&corner.broker.url_through(&proxy)).await.unwrap();
    let mut tap = Tap::listen(&*driver, &[&corner.prefix]).await.unwrap();
    proxy.cut();
    tap.lost().await;
    let _again = Tap::listen(&*driver, &[&corner.prefix]).await.unwrap();
    driver.ping().await.unwrap();
    assert_eq!(proxy.connections(), 4, "two before the cut, and two after");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn unconfirmed_publishes_stop_piling_up_behind_a_stalled_link() {
    let corner = Corner::new().await;
    let proxy = corner.broker.proxy().await;
    let url = format!("{}?confirm=false", corner.broker.url_through(&proxy));
    let driver = connect(&url).await.unwrap();
    proxy.black_hole();

    let batch = vec![message(&corner.prefix, vec![0; 64 << 10]); 2000];
    let failed = driver.publish(&batch, Instant::now() + Duration::from_secs(1)).await.unwrap_err();
    let (accepted, error) = &failed.failures()[0];
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(*accepted <= 512, "{accepted} messages of 64 KiB were taken");
    assert!(driver.try_publish(&batch[0]).is_none());
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn closing_sends_the_unconfirmed_publishes_that_are_still_buffered() {
    let corner = Corner::new().await;
    let mut tap = Tap::listen(&*corner.driver().await, &["a"]).await.unwrap();
    let driver = connect(&format!("{}&confirm=false", corner.url())).await.unwrap();
    let batch: Vec<_> = (0..5000).map(|n| message("a", n.to_string())).collect();
    driver.publish(&batch, deadline()).await.unwrap();
    driver.close().await.unwrap();
    for sent in batch {
        assert_eq!(tap.message().await, sent);
    }
}
