//! The second half of `ci/checks/tls`: runs the probes that it built against brokers with TLS.

use std::{env, path::Path};

use tidewire_integration::{Broker, Certificates, Kind, Process, aws, unique_prefix};
use tokio::process::Command;

const DRIVERS: [(&str, Kind); 5] = [
    ("redis", Kind::Redis),
    ("nats", Kind::Nats),
    ("rabbitmq", Kind::RabbitMq),
    ("mqtt", Kind::Mqtt),
    ("aws", Kind::Aws),
];

#[tokio::main]
async fn main() {
    let probes = env::args_os().nth(1).expect("run ci/checks/tls");
    check_features(Path::new(&probes)).await;
    let checks = DRIVERS.map(|(driver, kind)| check(Path::new(&probes), driver, kind));
    futures_util::future::join_all(checks).await;
}

/// A scheme whose feature is off gets an error that names the feature, before any connection.
async fn check_features(probes: &Path) {
    for (program, url, feature) in [
        ("redis", "memory://", "memory"),
        ("nats", "redis://127.0.0.1:0", "redis"),
        ("redis", "nats://127.0.0.1:0", "nats"),
        ("redis", "amqp://127.0.0.1:0", "rabbitmq"),
        ("redis", "mqtt://127.0.0.1:0", "mqtt"),
        ("redis", "sqs://orders?region=us-east-1&endpoint=http://127.0.0.1:0", "aws"),
    ] {
        // MQTT has no queues, whatever the features.
        for variable in [None, (feature != "mqtt").then_some(("QUEUE", "1"))] {
            let mut probe = Command::new(probes.join(program));
            let outcome = Process::spawn(probe.arg(url).envs(variable)).finish().await.stdout;
            let names_it = outcome.contains(&format!("needs the `{feature}` feature"));
            assert!(names_it && outcome.contains("Unsupported"), "{url}: {outcome}");
        }
        println!("{url} without its driver: names the `{feature}` feature");
    }
}

async fn check(probes: &Path, driver: &str, kind: Kind) {
    let broker = Broker::builder(kind).tls().start().await;
    let stranger = Certificates::generate();
    for (build, program, variable) in [
        ("alone", driver, None),
        ("with ring linked", "ring", None),
        ("with ring as the default", "ring", Some(("INSTALL_RING", "1"))),
    ] {
        let run = async |ca: Option<&Path>| {
            let mut probe = Command::new(probes.join(program));
            probe.arg(url(&broker, kind, ca)).envs(variable);
            let finished = Process::spawn(&mut probe).finish().await;
            assert!(finished.status.success(), "{driver} {build}: {finished:?}");
            finished.stdout
        };
        assert_eq!(run(Some(&broker.certificates().ca())).await, "delivered\n", "{driver} {build}");
        for ca in [Some(&*stranger.ca()), None] {
            let outcome = run(ca).await;
            assert!(
                outcome.starts_with("Unauthorized: ") && outcome.contains("certificate"),
                "{driver} {build}, trusting {ca:?}: {outcome}"
            );
        }
        println!("{driver} {build}: delivers, and refuses an untrusted certificate");
    }
}

/// A URL that trusts `ca`, or else the system's roots.
fn url(broker: &Broker, kind: Kind, ca: Option<&Path>) -> String {
    let url = match kind {
        Kind::Aws => aws::url(&format!("sqs://{}?provision=true", unique_prefix()), &broker.url()),
        _ => broker.url() + "?",
    };
    url + &ca.map(|ca| format!("&ca={}", ca.display())).unwrap_or_default()
}
