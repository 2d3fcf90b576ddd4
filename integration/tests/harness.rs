//! The harness does what the driver tests rely on, as seen by plain clients.

use std::time::Duration;

use tidewire_integration::{Broker, Certificates, Kind, Process, Signal, unique_prefix};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

fn shell(script: &str) -> Process {
    Process::spawn(Command::new("sh").args(["-c", script]))
}

async fn docker(arguments: &[&str]) -> String {
    let finished = Process::spawn(Command::new("docker").args(arguments)).finish().await;
    assert!(finished.status.success(), "{finished:?}");
    finished.stdout
}

async fn exists(container: &str) -> bool {
    !docker(&["ps", "--all", "--quiet", "--filter", &format!("id={container}")]).await.is_empty()
}

async fn redis_command(url: &str, command: &[&str]) -> redis::RedisResult<Option<String>> {
    let patient =
        redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let mut connection =
        redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&patient).await?;
    redis::Cmd::new().arg(command).query_async(&mut connection).await
}

/// Runs this binary's test `name` again, as a process that is told how to end.
fn rerun(name: &str, variable: &str, value: &str) -> Process {
    let mut test = Command::new(std::env::current_exe().expect("the test binary has a path"));
    Process::spawn(
        test.args([name, "--exact", "--include-ignored", "--nocapture"]).env(variable, value),
    )
}

#[tokio::test]
async fn a_process_is_fed_read_measured_and_signalled() {
    let mut echo = shell(
        "trap 'echo bye; exit 3' TERM; echo ready >&2; while read -r line; do echo \"got $line\"; done",
    );
    echo.ready().await;
    echo.write("one\n").await;
    assert_eq!(echo.line().await, "got one");
    assert!((100 << 10..100 << 20).contains(&echo.resident_bytes()));

    echo.signal(Signal::Terminate);
    let finished = echo.finish().await;
    assert_eq!(
        (finished.status.code(), &*finished.stdout, &*finished.stderr),
        (Some(3), "bye\n", "ready\n")
    );
}

#[tokio::test]
#[should_panic(expected = "no such broker")]
async fn a_process_that_ends_before_it_is_ready_fails_the_test_with_its_reason() {
    shell("echo no such broker >&2").ready().await;
}

#[tokio::test]
async fn a_variable_points_the_shared_broker_elsewhere() {
    const URL: &str = "amqp://app:secret@127.0.0.1:1/orders";
    if std::env::var("TIDEWIRE_TEST_RABBITMQ_URL").as_deref() != Ok(URL) {
        let child = rerun(
            "a_variable_points_the_shared_broker_elsewhere",
            "TIDEWIRE_TEST_RABBITMQ_URL",
            URL,
        );
        let finished = child.finish().await;
        assert!(finished.status.success() && finished.stdout.contains(" 1 passed"), "{finished:?}");
        return;
    }
    let broker = Broker::shared(Kind::RabbitMq).await;
    let proxy = broker.proxy().await;
    assert_eq!((broker.url().as_str(), broker.address().port()), (URL, 1));
    assert_eq!(broker.url_through(&proxy), format!("amqp://app:secret@{}/orders", proxy.address()));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn restarts_keep_the_address_and_keep_or_discard_the_data() {
    let broker = Broker::builder(Kind::Redis)
        .login("app", "p@ss word")
        .config("appendonly yes")
        .start()
        .await;
    let proxy = broker.proxy().await;
    let url = broker.url_through(&proxy);
    let get = async || redis_command(&url, &["GET", "key"]).await;
    redis_command(&url, &["SET", "key", "kept"]).await.unwrap();
    assert!(redis_command(&broker.url_as("app", "wrong"), &["PING"]).await.is_err());

    broker.restart().await;
    assert_eq!(get().await.unwrap().as_deref(), Some("kept"));

    broker.kill().await;
    assert!(get().await.is_err());
    broker.start_again().await;
    assert_eq!(get().await.unwrap().as_deref(), Some("kept"));
    assert_eq!(
        broker.logs().await.matches("Received SIGTERM").count(),
        1,
        "only the restart was clean"
    );

    broker.restart_without_data().await;
    assert_eq!(get().await.unwrap(), None);

    broker.pause().await;
    assert!(timeout(Duration::from_millis(300), get()).await.is_err());
    broker.unpause().await;
    assert_eq!(get().await.unwrap(), None);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_container_listens_on_loopback_only_and_goes_when_dropped_even_if_paused() {
    let broker = Broker::start(Kind::Nats).await;
    let id = broker.container_id().to_owned();
    assert_eq!(
        docker(&["port", &id]).await,
        format!("4222/tcp -> 127.0.0.1:{}\n", broker.address().port())
    );
    let volume = docker(&["inspect", "--format", "{{range .Mounts}}{{.Name}}{{end}}", &id]).await;
    assert!(docker(&["volume", "ls", "--quiet"]).await.contains(&volume));

    broker.pause().await;
    drop(broker);
    assert!(!exists(&id).await);
    assert!(!docker(&["volume", "ls", "--quiet"]).await.contains(&volume));
}

#[test]
#[ignore = "needs Docker"]
fn a_shared_broker_outlives_the_runtime_that_started_it_and_cannot_be_stopped() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let first = runtime().block_on(Broker::builder(Kind::Redis).shared()).container_id().to_owned();
    runtime().block_on(async {
        let broker = Broker::builder(Kind::Redis).shared().await;
        assert_eq!(broker.container_id(), first);
        let stopper = broker.clone();
        assert!(tokio::spawn(async move { stopper.stop().await }).await.unwrap_err().is_panic());
        assert_eq!(broker.exec(&["redis-cli", "PING"]).await, "PONG\n");
    });
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn no_container_outlives_a_passing_panicking_or_interrupted_run() {
    if let Ok(ending) = std::env::var("TIDEWIRE_TEST_ENDING") {
        eprintln!("{}\nready", Broker::builder(Kind::Redis).shared().await.container_id());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        assert_ne!(ending, "panic");
        return;
    }
    let bystander = Broker::builder(Kind::Redis).shared().await;
    let endings = [
        ("pass", None),
        ("panic", None),
        ("wait", Some(Signal::Interrupt)),
        ("wait", Some(Signal::Kill)),
    ];
    futures_util::future::join_all(endings.map(async |(ending, signal)| {
        let name = "no_container_outlives_a_passing_panicking_or_interrupted_run";
        let mut run = rerun(name, "TIDEWIRE_TEST_ENDING", ending);
        run.ready().await;
        let id = run.stderr().lines().next().unwrap().to_owned();
        assert!(exists(&id).await);

        signal.inspect(|&signal| run.signal(signal));
        let status = run.finish().await.status;
        assert!(
            signal.is_some() || status.success() == (ending == "pass"),
            "{ending} ended with {status}"
        );
        let gone = async {
            while exists(&id).await {
                sleep(Duration::from_millis(200)).await;
            }
        };
        timeout(Duration::from_secs(120), gone)
            .await
            .unwrap_or_else(|_| panic!("{ending} {signal:?} left {id}"));
    }))
    .await;
    assert!(exists(bystander.container_id()).await, "another process's container was removed");
}

/// Connects from inside the container with Python's `ssl`, and reports whether the server took the handshake.
async fn accepts_tls(broker: &Broker, port: u16, identity: &str) -> bool {
    let script = format!(
        "import socket, ssl
context = ssl.create_default_context(cafile='/etc/broker/ca.pem')
context.maximum_version = ssl.TLSVersion.TLSv1_2  # In 1.3 a refusal comes only after the handshake.
if '{identity}': context.load_cert_chain('/etc/broker/{identity}.pem', '/etc/broker/{identity}.key')
plain = socket.create_connection(('127.0.0.1', {port}))
if {port} == 4222: plain.makefile().readline()
try: context.wrap_socket(plain, server_hostname='localhost'); print('accepted')
except OSError: print('refused')"
    );
    broker.exec(&["python", "-c", &script]).await == "accepted\n"
}

async fn secured(kind: Kind, tls_port: u16) -> Broker {
    let stranger = Certificates::generate();
    let read = |path| std::fs::read(path).expect("the PEM file exists");
    let broker = Broker::builder(kind)
        .login("app", "secret")
        .mutual_tls()
        .file("stranger.pem", read(stranger.client_certificate()))
        .file("stranger.key", read(stranger.client_key()))
        .start()
        .await;
    assert!(accepts_tls(&broker, tls_port, "client").await);
    assert!(!accepts_tls(&broker, tls_port, "stranger").await);
    assert!(!accepts_tls(&broker, tls_port, "").await);
    broker
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn redis_enforces_its_login_and_client_certificates() {
    let broker = secured(Kind::Redis, 6380).await;
    assert_eq!(broker.url(), format!("rediss://app:secret@{}", broker.address()));
    assert_eq!(
        broker.exec(&["redis-cli", "--user", "app", "--pass", "secret", "PING"]).await,
        "PONG\n"
    );
    assert!(broker.exec(&["redis-cli", "PING"]).await.contains("NOAUTH"));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn nats_enforces_its_login_and_client_certificates_and_has_jetstream() {
    let broker = secured(Kind::Nats, 4222).await;
    let certificates = broker.certificates();
    let connect = |password: &str| {
        async_nats::ConnectOptions::with_user_and_password("app".into(), password.into())
            .add_root_certificates(certificates.ca())
            .add_client_certificate(certificates.client_certificate(), certificates.client_key())
            .connection_timeout(Duration::from_secs(60))
            .connect(format!("tls://{}", broker.address()))
    };
    let jetstream = async_nats::jetstream::new(connect("secret").await.unwrap());
    let stream =
        async_nats::jetstream::stream::Config { name: "JOBS".into(), ..Default::default() };
    assert_eq!(jetstream.create_stream(stream).await.unwrap().cached_info().state.messages, 0);
    assert!(connect("wrong").await.is_err());
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn mosquitto_enforces_its_login_and_client_certificates() {
    let broker = secured(Kind::Mqtt, 8883).await;
    broker.restart().await;
    broker
        .exec(&[
            "mosquitto_pub",
            "-u",
            "app",
            "-P",
            "secret",
            "-q",
            "1",
            "-r",
            "-t",
            "a",
            "-m",
            "hello",
        ])
        .await;
    assert_eq!(
        broker.exec(&["mosquitto_sub", "-u", "app", "-P", "secret", "-t", "a", "-C", "1"]).await,
        "hello\n"
    );
    assert!(
        !broker.spawn(&["mosquitto_pub", "-t", "a", "-m", "hello"]).finish().await.status.success()
    );
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn rabbitmq_enforces_its_login_and_client_certificates_and_keeps_or_discards_its_queues() {
    let broker = secured(Kind::RabbitMq, 5671).await;
    let declare = |login| {
        let connection =
            format!("pika.BlockingConnection(pika.URLParameters('amqp://{login}@127.0.0.1'))");
        let script =
            format!("import pika; {connection}.channel().queue_declare('kept', durable=True)");
        broker.spawn(&["python", "-c", &script]).finish()
    };
    assert!(declare("guest:guest").await.stderr.contains("ACCESS_REFUSED"));
    assert!(declare("app:secret").await.status.success());

    broker.restart().await;
    let queues = || broker.exec(&["rabbitmqctl", "list_queues", "--silent", "name"]);
    assert_eq!(queues().await, "kept\n");
    broker.restart_without_data().await;
    assert_eq!(queues().await, "");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn plain_tls_needs_no_client_certificate() {
    let ports = [
        (Kind::Redis, 6380),
        (Kind::Nats, 4222),
        (Kind::RabbitMq, 5671),
        (Kind::Mqtt, 8883),
        (Kind::Aws, 5000),
    ];
    for (kind, port) in ports {
        assert!(
            accepts_tls(&Broker::builder(kind).tls().start().await, port, "").await,
            "{kind:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn moto_serves_boto3() {
    let broker = Broker::start(Kind::Aws).await;
    let name = unique_prefix();
    let script =
        format!("import boto3; print(boto3.client('sns').create_topic(Name='{name}')['TopicArn'])");
    assert_eq!(
        broker.exec(&["python", "-c", &script]).await,
        format!("arn:aws:sns:us-east-1:123456789012:{name}\n")
    );
}
