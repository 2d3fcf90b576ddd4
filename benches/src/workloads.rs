//! What is measured: the comparisons with their targets, and the survey of Tidewire alone.

use std::{env, time::Duration};

use anyhow::{Context, Result};
use harness::Load;
use peers::Broker::{self, Memory, Mqtt, Nats, RabbitMq, Redis};

use crate::{
    entry::{Contender, Entry},
    ours::{broadcast::Shape, webhooks::Provider},
};

pub(crate) struct Workload {
    pub(crate) name: String,
    /// Tidewire, then its rivals if it has any.
    pub(crate) entries: Vec<Entry>,
    /// The ratio to the fastest rival that it should reach.
    pub(crate) target: Option<f64>,
}

pub(crate) const SMALL: usize = 130;
const SIZES: [(usize, &str); 3] = [(SMALL, "130 B"), (4 << 10, "4 KiB"), (64 << 10, "64 KiB")];
const BODIES: [(usize, &str); 2] = [(2 << 10, "2 KiB"), (64 << 10, "64 KiB")];
const NETWORKED: [Broker; 4] = [Redis, Nats, RabbitMq, Mqtt];
const DURABLE: [Broker; 3] = [Redis, Nats, RabbitMq];

pub(crate) fn all() -> Result<Vec<Workload>> {
    let mut list = List(Vec::new());
    list.broadcast()?;
    list.jobs()?;
    list.webhooks();
    list.broadcast_survey()?;
    list.job_survey()?;
    list.webhook_survey()?;
    Ok(list.0)
}

fn label(broker: Broker) -> &'static str {
    match broker {
        Memory => "Memory",
        Redis => "Redis",
        Nats => "NATS",
        RabbitMq => "RabbitMQ",
        Mqtt => "MQTT",
    }
}

fn url(name: &str) -> Result<String> {
    let variable = format!("TIDEWIRE_BENCH_{}_URL", name.to_uppercase());
    env::var(&variable).with_context(|| format!("{variable} is not set; use benches/run"))
}

fn load(broker: Broker, size: usize, publishers: usize) -> Result<Load> {
    let url = if broker == Memory { "memory://".into() } else { url(label(broker))? };
    Ok(Load { url, publishers, ..unconnected(size) })
}

fn unconnected(size: usize) -> Load {
    Load {
        url: String::new(),
        size,
        publishers: 1,
        batch: 1,
        copies: 1,
        duration: Duration::from_secs(1),
        limit: u64::MAX,
        backlog: false,
        pace: None,
    }
}

/// Every request is signed beforehand, which limits their number.
fn requests(size: usize, receipts: &str, publishers: usize) -> Load {
    let limit = ((256 << 20) / size as u64).min(120_000);
    Load { url: receipts.into(), publishers, limit, ..unconnected(size) }
}

fn plain() -> Contender {
    Contender::Broadcast(Shape::default())
}

struct List(Vec<Workload>);

impl List {
    fn compare(&mut self, name: String, target: f64, entries: impl Into<Vec<Entry>>) {
        self.0.push(Workload { name, entries: entries.into(), target: Some(target) });
    }

    fn survey(&mut self, name: String, entry: Entry) {
        self.0.push(Workload { name, entries: vec![entry], target: None });
    }

    fn broadcast(&mut self) -> Result<()> {
        for (broker, publishers, target) in [
            (Memory, 1, 2.0),
            (Memory, 64, 2.0),
            (Redis, 1, 1.0),
            (Redis, 64, 2.0),
            (RabbitMq, 1, 1.0),
            (RabbitMq, 64, 3.0),
            (Mqtt, 64, 2.0),
            (Nats, 64, 0.95),
        ] {
            for (size, bytes) in SIZES {
                let load = load(broker, size, publishers)?;
                let (mut ours, mut name) = (plain().on(&load), label(broker).to_owned());
                if broker == Nats {
                    ours.load.url += "?confirm=false";
                    name += " unconfirmed";
                }
                let plural = if publishers == 1 { "" } else { "s" };
                self.compare(
                    format!("{name}, {publishers} publisher{plural}, {bytes}"),
                    if size == SMALL { target } else { 1.0 },
                    [ours, Contender::RuststreamBroadcast(broker).on(&load)],
                );
            }
        }
        for broker in NETWORKED {
            let load = Load { batch: 256, ..load(broker, SMALL, 1)? };
            let name = format!("{}, `publish_all` of 256, 130 B", label(broker));
            self.compare(name, 0.8, [plain().on(&load), Contender::Bare(broker).on(&load)]);
        }
        for broker in [Memory, Redis] {
            let load = load(broker, SMALL, 64)?;
            let crowded = Contender::Broadcast(Shape { bystanders: 1000, ..Shape::default() });
            let name = format!("{}, 1,000 other listeners against none", label(broker));
            self.compare(name, 0.9, [crowded.on(&load), plain().on(&load)]);
        }
        Ok(())
    }

    fn jobs(&mut self) -> Result<()> {
        for broker in DURABLE {
            for (size, bytes) in SIZES {
                let load = Load { duration: Duration::from_secs(2), ..load(broker, size, 64)? };
                let contenders =
                    [Contender::Jobs, Contender::RuststreamJobs(broker), Contender::Shove(broker)];
                self.compare(
                    format!("{} jobs, 64 dispatchers, {bytes}", label(broker)),
                    if size == SMALL { 2.0 } else { 1.0 },
                    contenders.map(|contender| contender.on(&load)),
                );
            }
        }
        Ok(())
    }

    fn webhooks(&mut self) {
        let receiver = Contender::Receiver(Provider::StandardWebhooks);
        let over_http = [Contender::ReceiverOverHttp, Contender::PeerOverHttp];
        for (name, target, contenders, receipts, senders) in [
            ("Webhook signature", 3.0, [Contender::Verify, Contender::PeerVerify], "", 1),
            ("Webhook in process", 1.0, [receiver, Contender::PeerReceiver], "", 1),
            ("Webhook over HTTP with receipts", 1.0, over_http, "memory://", 64),
        ] {
            for (size, bytes) in BODIES {
                let load = requests(size, receipts, senders);
                let entries = contenders.map(|contender| contender.on(&load));
                self.compare(format!("{name}, {bytes}"), target, entries);
            }
        }
    }

    fn broadcast_survey(&mut self) -> Result<()> {
        let none = Shape::default();
        let slow = Shape { concurrency: 100, work: Duration::from_millis(5), ..none };
        for broker in [Memory].into_iter().chain(NETWORKED) {
            let (name, load) = (label(broker), load(broker, SMALL, 64)?);
            self.survey(format!("{name}: plain"), plain().on(&load));
            let mut shapes = vec![
                ("id and metadata", Shape { attributes: true, ..none }),
                ("a pattern over 10,000 names", Shape { names: 10_000, ..none }),
                ("listeners changing", Shape { churn: true, ..none }),
            ];
            if broker == Memory {
                shapes.extend([
                    ("10,000 other listeners", Shape { bystanders: 10_000, ..none }),
                    ("concurrency 16", Shape { concurrency: 16, ..none }),
                    ("concurrency 16, 1,000 keys", Shape { concurrency: 16, keys: 1000, ..none }),
                    ("concurrency 100, 5 ms", slow),
                    ("concurrency 100, 5 ms, 1,000 keys", Shape { keys: 1000, ..slow }),
                    ("concurrency 1,000, 5 ms", Shape { concurrency: 1000, ..slow }),
                ]);
            }
            for (how, shape) in shapes {
                self.survey(format!("{name}: {how}"), Contender::Broadcast(shape).on(&load));
            }
            let mut loads = vec![
                ("10 consumers", Load { copies: 10, ..load.clone() }),
                ("640 publishers", Load { publishers: 640, ..load.clone() }),
                ("600 KB", Load { size: 600_000, publishers: 4, ..load.clone() }),
            ];
            if matches!(broker, Redis | Mqtt) {
                loads.push(("TLS", Load { url: url(&format!("{name}_TLS"))?, ..load.clone() }));
            }
            for (how, load) in loads {
                self.survey(format!("{name}: {how}"), plain().on(&load));
            }
            let alone = Entry { single_threaded: true, ..plain().on(&load) };
            self.survey(format!("{name}: one thread"), alone);
        }
        Ok(())
    }

    fn job_survey(&mut self) -> Result<()> {
        for broker in [Memory].into_iter().chain(DURABLE) {
            let (name, load) = (label(broker), load(broker, SMALL, 64)?);
            self.survey(format!("{name} jobs: plain"), Contender::Jobs.on(&load));
            let load = Load { publishers: 1, batch: 1000, ..load };
            self.survey(format!("{name} jobs: `dispatch_all`"), Contender::Jobs.on(&load));
            for (limit, count) in [(100_000, "100,000"), (1_000_000, "1,000,000")] {
                // The memory queue is bounded below that.
                if broker != Memory || limit < 1_000_000 {
                    let duration = Duration::from_mins(10);
                    let load = Load { backlog: true, limit, duration, ..load.clone() };
                    self.survey(
                        format!("{name} jobs: backlog of {count}"),
                        Contender::Jobs.on(&load),
                    );
                }
            }
        }
        Ok(())
    }

    fn webhook_survey(&mut self) -> Result<()> {
        for provider in Provider::ALL {
            for (size, bytes) in BODIES {
                let entry = Contender::Receiver(provider).on(&requests(size, "memory://", 1));
                self.survey(format!("Receiver: {provider:?}, {bytes}"), entry);
            }
        }
        let load = requests(2 << 10, &url("redis")?, 64);
        self.survey("Receiver: HTTP, Redis receipts".into(), Contender::ReceiverOverHttp.on(&load));
        Ok(())
    }
}
