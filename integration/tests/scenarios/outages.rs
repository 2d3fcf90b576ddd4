//! Broadcast under load, while the broker is cut off, paused, restarted and replaced.

use std::time::Instant;

use tidewire_integration::load::{Load, Plan};
use tidewire_integration::{Fault, Kind, Stage, Transport};

/// Less than is published during the outages, so a client that keeps it all goes over.
const GROWTH_LIMIT: u64 = 64 << 20;

on!(every_transport: delivery_resumes_and_every_promise_holds);
async fn delivery_resumes_and_every_promise_holds(transport: Transport) {
    let stage = Stage::start(transport).await;
    let (rate, message_size) =
        if transport.kind() == Kind::Aws { (10, 1 << 10) } else { (200, 16 << 10) };
    let mut load =
        Load::start(&Plan { url: stage.url(), queue_url: None, rate, message_size }).await;
    let at_start = load.process().resident_bytes();

    let mut recoveries = Vec::new();
    // The conformance kit has the black hole, which a client cannot tell from a pause.
    let faults = stage.faults().iter().filter(|fault| **fault != Fault::BlackHole);
    for (&fault, pattern) in faults.zip(Load::PATTERNS) {
        stage.inflict(fault).await;
        let before = load.figures().await;
        load.toggle(pattern).await;
        load.until("the outage on both sides", |now| {
            !now.connected && now.messages.failed > before.messages.failed
        })
        .await;
        stage.heal(fault).await;
        let healed = Instant::now();
        load.flowing().await;
        recoveries.push(format!("{fault:?} {:.1?}", healed.elapsed()));
    }

    let figures = load.drain().await;
    let peak = load.process().peak_resident_bytes();
    load.finish().await;
    let (recoveries, from, to) = (recoveries.join(", "), at_start >> 20, peak >> 20);
    figures!("{figures}; resumed after {recoveries}; {from} MiB at the start, peak {to} MiB");
    assert_eq!(figures.broken_promises(), [""; 0]);
    assert_eq!(figures.messages.retains, transport.kind() == Kind::Aws);
    assert!(peak < at_start + GROWTH_LIMIT);
}

// An SQS queue that has gone ends its consumer's run with an error, which the driver's own tests show.
on!([redis, nats, rabbitmq, mqtt]: everything_resumes_on_a_broker_that_silently_came_back_empty);
async fn everything_resumes_on_a_broker_that_silently_came_back_empty(transport: Transport) {
    let stage = Stage::start(transport).await;
    let plan = Plan { url: stage.url(), queue_url: stage.queue_url(), rate: 100, message_size: 8 };
    let mut load = Load::start(&plan).await;

    stage.replace_silently().await;
    let replaced = Instant::now();
    let figures = load.flowing().await;
    figures!("resumed after {:.1?} and {} reconnects", replaced.elapsed(), figures.reconnects);
    assert!((1..=10).contains(&figures.reconnects));
    assert_eq!(figures.broken_promises(), [""; 0]);
    load.finish().await;
}
