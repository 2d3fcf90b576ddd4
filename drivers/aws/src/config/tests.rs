use super::*;

/// The error of a URL that is refused before any call. Were one made, it would go to a listener of
/// the test's own, with static keys.
async fn refusal(target: &str, options: &str) -> Error {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("listener");
    let endpoint = format!("http://{}", listener.local_addr().expect("address"));
    let url = format!("{target}?region=us-east-1&endpoint={endpoint}&{options}");
    match Builder::from_url(&url) {
        Ok(builder) => {
            builder.credentials(Credentials::new("k", "s")).connect().await.expect_err(&url)
        }
        Err(error) => error,
    }
}

#[test]
fn a_url_gives_every_setting() {
    let url = " SNS://Orders.fifo/?Queue=arn:aws:sqs:eu-west-1:123:Billing.fifo&provision=TRUE\
               &prefix=shop&lease=60&wait=2&max_message_size=1000&region=eu-west-1 ";
    let Builder { target, access, settings } = Builder::from_url(url).expect("valid");
    let Target::Topic { topic, queue: Some(queue) } = target else { panic!("{target:?}") };
    assert_eq!((&*topic.name, topic.home), ("Orders.fifo", None));
    assert_eq!((&*queue.name, &*queue.home.expect("an ARN").account), ("Billing.fifo", "123"));
    assert_eq!(access.region.as_deref(), Some("eu-west-1"));
    let Settings { prefix, provision, max_message_size, lease, wait } = settings;
    assert_eq!((prefix.as_str(), provision, max_message_size), ("shop.", true, Some(1000)));
    assert_eq!([lease.as_secs(), wait.as_secs()], [60, 2]);
}

#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause() {
    for (target, options, cause) in [
        ("sqs://", "", "invalid queue"),
        ("sqs://a.b", "", "invalid queue"),
        ("sqs://arn:aws:sns:us-east-1:1:a", "", "invalid queue"),
        ("sqs://host/1/a", "", "no path"),
        ("sqs://arn:aws:sqs:eu-west-1:1:a", "", "one region"),
        ("sqs://a", "queue=b", "unknown option \"queue\""),
        ("sqs://a", "provison=true", "unknown option \"provison\""),
        ("sqs://a", "lease=0", "`lease`"),
        ("sqs://a", "lease=43201", "`lease`"),
        ("sqs://a", "wait=11", "`wait`"),
        ("sqs://a", "max_message_size=1048576", "`max_message_size`"),
        ("sns://a", "queue=b.fifo", "FIFO topic"),
        ("redis://a", "", "scheme"),
    ] {
        let error = refusal(target, options).await;
        assert_eq!(error.kind(), ErrorKind::InvalidConfig, "{target}?{options}");
        assert!(error.to_string().contains(cause), "{target}?{options}: {error}");
    }
}

#[test]
fn no_output_shows_a_credential() {
    let builder = Builder::from_url("sqs://AKIAHUNTER:hunter2@orders").expect("valid");
    let forgot_the_name = Builder::from_url("sqs://AKIAHUNTER:hunter2").expect_err("invalid");
    assert!(!format!("{builder:?} {forgot_the_name:?}").to_lowercase().contains("hunter"));
}
