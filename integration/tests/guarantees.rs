//! Pins what each driver declares, by generating the comparison in the manual from it.

use std::{fmt::Write, time::Duration};

use tidewire::driver::{
    Acceptance, Distribution, Guarantees, OnShutdown, Order, Overflow, Retention,
};
use tidewire_integration::{Broker, Kind, aws};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/drivers.md");

type Column = (&'static str, fn(&Guarantees) -> String);

const ACCEPTED: Column = ("Accepted when", |claims| {
    let when = match claims.acceptance {
        Acceptance::Buffered => "it is in the client's buffer",
        Acceptance::Written => "it is written to the socket",
        Acceptance::Admitted => "it is in each consumer's buffer",
        Acceptance::Confirmed => "the broker has confirmed it",
        Acceptance::Stored => "it is stored",
    };
    format!("{when}{}", if claims.resends { "; resent if unconfirmed" } else { "" })
});
const OFFLINE: Column = ("With no consumer", |claims| match claims.retention {
    Retention::None => "lost".into(),
    Retention::Process => "kept until the process ends".into(),
    Retention::Broker => "kept".into(),
});
const FAILURE: Column = ("Retryable failure", |claims| {
    if claims.redelivery { "redelivered" } else { "no retry" }.into()
});
const CONSUMERS: Column = ("Consumers", |claims| match claims.distribution {
    Distribution::FanOut => "each gets it".into(),
    Distribution::Competing => "one per queue gets it".into(),
});
const ORDER: Column = ("Order", |claims| match claims.order {
    Order::None => "none".into(),
    Order::PerName => "per name".into(),
    Order::PerGroup => "per key, or else name".into(),
});
const DUPLICATES: Column =
    ("Duplicates", |claims| if claims.duplicates { "possible" } else { "no" }.into());
const OVERFLOW: Column = ("Slow consumer", |claims| match claims.overflow {
    Overflow::Drop => "drops and counts".into(),
    Overflow::PushBack => "pushes back".into(),
    Overflow::LeaveInBroker => "fetches less".into(),
});
const SHUTDOWN: Column = ("Shutdown", |claims| match claims.shutdown {
    OnShutdown::FinishAdmitted => "finishes its buffer".into(),
    OnShutdown::FinishReceived => "finishes all accepted so far".into(),
    OnShutdown::Release => "releases the unstarted".into(),
});
const SIZE: Column = ("Size limit", |claims| format!("{} KiB", claims.max_message_size >> 10));
const DELAY: Column = ("Longest delay", |claims| match claims.max_delay {
    long if long >= Duration::from_hours(48) => format!("{} days", long.as_secs() / 86_400),
    short => format!("{} min", short.as_secs() / 60),
});

fn table(columns: &[Column], rows: &[(&str, Guarantees)]) -> Result<String, std::fmt::Error> {
    let titles: Vec<_> = columns.iter().map(|(title, _)| *title).collect();
    let mut table =
        format!("| Driver | {} |\n|---|{}\n", titles.join(" | "), "---|".repeat(titles.len()));
    for (driver, claims) in rows {
        writeln!(
            table,
            "| {driver} | {} |",
            Vec::from_iter(columns.iter().map(|(_, cell)| cell(claims))).join(" | ")
        )?;
    }
    Ok(table)
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_comparison_in_the_manual_is_what_the_drivers_declare() -> anyhow::Result<()> {
    let url = async |kind| Broker::shared(kind).await.url();
    let (redis, nats, rabbitmq, mqtt, moto) = tokio::join!(
        url(Kind::Redis),
        url(Kind::Nats),
        url(Kind::RabbitMq),
        url(Kind::Mqtt),
        url(Kind::Aws)
    );
    let aws = |resource: &str| aws::url(&format!("{resource}provision=true"), &moto);
    let (mut broadcast, mut jobs) = (Vec::new(), Vec::new());
    for (driver, url, has_queues) in [
        ("memory", "memory://".into(), true),
        ("Redis", redis, true),
        ("NATS", nats.clone(), true),
        ("NATS, `confirm=false`", format!("{nats}?confirm=false"), false),
        ("RabbitMQ", rabbitmq, true),
        ("MQTT", mqtt.clone(), false),
        ("MQTT, `qos=0`", format!("{mqtt}?qos=0"), false),
        ("SNS", aws("sns://compared?queue=subscribed&"), false),
        ("SQS", aws("sqs://compared?"), true),
        ("SQS FIFO", aws("sqs://compared.fifo?"), false),
    ] {
        broadcast.push((driver, tidewire::connect(&url).await?.guarantees()));
        if has_queues {
            jobs.push((driver, tidewire::connect_queue(&url).await?.guarantees()));
        }
    }
    let generated = format!(
        "## Broadcast\n\n{}\n{}\n## Jobs\n\n{}",
        table(&[ACCEPTED, OFFLINE, FAILURE, CONSUMERS, DUPLICATES], &broadcast)?,
        table(&[ORDER, OVERFLOW, SHUTDOWN, SIZE], &broadcast)?,
        table(
            &[ACCEPTED, ("With no worker", OFFLINE.1), DUPLICATES, SHUTDOWN, SIZE, DELAY],
            &jobs
        )?,
    );

    let page = std::fs::read_to_string(PAGE)?;
    let (begin, end) = ("<!-- generated: begin -->\n", "<!-- generated: end -->");
    let range =
        page.find(begin).expect("a marker") + begin.len()..page.find(end).expect("a marker");
    if std::env::var_os("TIDEWIRE_WRITE_DOCS").is_some() {
        std::fs::write(PAGE, [&page[..range.start], &generated, &page[range.end..]].concat())?;
    }
    assert_eq!(page[range], generated, "TIDEWIRE_WRITE_DOCS=1 rewrites the page");
    Ok(())
}
