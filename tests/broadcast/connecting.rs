//! URLs that lead to no driver.

use tidewire::{ErrorKind, connect, connect_queue};

#[tokio::test]
async fn a_url_that_cannot_work_gets_an_error_that_names_the_cause() {
    for (url, cause) in [
        ("kafka://user:hunter2@host", "unknown scheme `kafka`"),
        ("127.0.0.1:6379", "scheme"),
        ("memory://?prefx=a", "\"prefx\""),
        ("memory://shared", "clone its driver"),
    ] {
        let error = connect(url).await.expect_err(url);
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(
            error.to_string().contains(cause) && !error.to_string().contains("hunter2"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn mqtt_has_no_queues() {
    assert!(
        connect_queue("mqtt://host")
            .await
            .is_err_and(|error| error.kind() == ErrorKind::Unsupported)
    );
}
