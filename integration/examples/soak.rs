//! Mixed load on each driver, through random outages and listener changes. Run it with `ci/soak`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use fastrand::Rng;
use tidewire_integration::load::{Load, Plan};
use tidewire_integration::{Kind, Stage, Transport};
use tokio::time::sleep;

const USAGE: &str = "usage: ci/soak [MINUTES] [BROKER...], with brokers from: memory redis nats rabbitmq mqtt sqs sns";
/// What may be added to the time asked for, by the start, the last outage and the drain.
const OVERTIME: Duration = Duration::from_mins(10);

/// What is measured between outages, and by how much it may grow: pools and allocators keep some slack.
const GAUGES: [(&str, u64); 3] = [("KiB resident", 8 << 10), ("tasks", 4), ("sockets", 2)];
type Sample = [u64; GAUGES.len()];

/// A network transport, or `None` for the memory driver.
type Target = Option<Transport>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let (duration, targets, seed) = match arguments() {
        Ok(arguments) => arguments,
        Err(error) => {
            eprintln!("error: {error}\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    println!("soaking for {duration:?} with TIDEWIRE_SOAK_SEED={seed}");
    let start = |target| {
        (
            target,
            tokio::spawn(tokio::time::timeout(duration + OVERTIME, soak(target, duration, seed))),
        )
    };
    let mut status = ExitCode::SUCCESS;
    for (target, soak) in targets.into_iter().map(start).collect::<Vec<_>>() {
        let broken = match soak.await {
            Ok(Ok(broken)) => broken,
            Ok(Err(_)) => vec!["it did not end in time".into()],
            Err(_) => vec!["see its panic above".into()],
        };
        if broken.is_empty() {
            println!("{}: ok", name(target));
        } else {
            println!("{}: FAILED: {}", name(target), broken.join("; "));
            status = ExitCode::FAILURE;
        }
    }
    status
}

fn arguments() -> anyhow::Result<(Duration, Vec<Target>, u64)> {
    let mut arguments = std::env::args().skip(1).peekable();
    let minutes = arguments.next_if(|first| !first.starts_with(char::is_alphabetic));
    let minutes = minutes.map_or(Some(10), |minutes| minutes.parse::<u32>().ok());
    let minutes =
        minutes.filter(|minutes| *minutes > 0).context("MINUTES is a whole number from 1")?;
    let target = |name: String| match name.eq_ignore_ascii_case("memory") {
        true => Ok(None),
        false => name.parse().map(Some),
    };
    let mut targets = arguments.map(target).collect::<anyhow::Result<Vec<_>>>()?;
    if targets.is_empty() {
        targets = [None].into_iter().chain(Transport::ALL.map(Some)).collect();
    }
    let seed = match std::env::var("TIDEWIRE_SOAK_SEED") {
        Ok(seed) => seed.trim().parse().context("TIDEWIRE_SOAK_SEED is a whole number")?,
        Err(_) => fastrand::u64(..1_000_000),
    };
    Ok((Duration::from_mins(minutes.into()), targets, seed))
}

fn name(target: Target) -> String {
    target.map_or("memory".into(), |transport| transport.to_string())
}

/// Returns the promises that were broken. A hang or a lost job is a panic that shows the load's log.
async fn soak(target: Target, duration: Duration, seed: u64) -> Vec<String> {
    let name = name(target);
    // Each broker has a sequence of its own, which does not depend on what else is soaking.
    let mut random = Rng::with_seed(seed.wrapping_add(target.map_or(0, |it| it as u64 + 1) << 32));
    let stage = match target {
        Some(transport) => Some(Stage::start(transport).await),
        None => None,
    };
    let mut load = Load::start(&Plan {
        url: stage.as_ref().map_or("memory://".into(), Stage::url),
        queue_url: stage.as_ref().map_or(Some("memory://".into()), Stage::queue_url),
        rate: if target.is_some_and(|it| it.kind() == Kind::Aws) { 5 } else { 50 },
        message_size: 1024,
    })
    .await;

    let (started, mut samples) = (Instant::now(), Vec::new());
    let (mut outages, mut changes, mut slowest_recovery) = (0, 0, Duration::ZERO);
    while started.elapsed() < duration {
        if let Some(stage) = &stage {
            let fault = stage.faults()[random.usize(..stage.faults().len())];
            // From a blink to longer than every deadline, lease and heartbeat.
            let seconds = [0, 1, 2, 5, 14][random.usize(..5)];
            stage.inflict(fault).await;
            changes += change_listeners(&mut load, &mut random, seconds).await;
            stage.heal(fault).await;
            let healed = Instant::now();
            load.flowing().await;
            let (at, recovery) = (started.elapsed().as_secs(), healed.elapsed());
            eprintln!("{name} at {at} s: {fault:?} for {seconds} s, flowing after {recovery:.1?}");
            (outages, slowest_recovery) = (outages + 1, slowest_recovery.max(recovery));
        }
        changes += change_listeners(&mut load, &mut random, 5).await;
        let now = load.flowing().await;
        samples.push([load.process().resident_bytes() >> 10, now.tasks, now.sockets]);
    }

    let figures = load.drain().await;
    let peak = load.process().peak_resident_bytes() >> 10;
    load.finish().await;
    let mut broken = figures.broken_promises();
    if target.is_none() && figures.messages.missing > 0 {
        broken.push("messages were lost without an outage".into());
    }
    println!(
        "{name}: {outages} outages, slowest recovery {slowest_recovery:.1?}, {changes} listener changes"
    );
    println!("{name}: {figures}");
    let mut levels = Vec::new();
    for (gauge, (unit, slack)) in GAUGES.into_iter().enumerate() {
        let (early, late) = trend(&samples, gauge);
        levels.push(format!("{early} -> {late} {unit}"));
        if late > early + slack {
            broken.push(format!("grew from {early} to {late} {unit}"));
        }
    }
    println!("{name}: {}; peak {peak} KiB", levels.join(", "));
    broken
}

/// Spends `seconds` adding and removing listeners, and says how many changes it made.
async fn change_listeners(load: &mut Load, random: &mut Rng, seconds: u32) -> u32 {
    for _ in 0..seconds * 2 {
        load.toggle(Load::PATTERNS[random.usize(..Load::PATTERNS.len())]).await;
        sleep(Duration::from_millis(500)).await;
    }
    seconds * 2
}

/// A gauge's lowest reading in the second quarter of the run, once it is warm, and in the last.
/// Work in flight only ever adds to a reading, and a leak raises the lowest too.
fn trend(samples: &[Sample], gauge: usize) -> (u64, u64) {
    let quarter = samples.len().div_ceil(4);
    let lowest = |from: usize| {
        samples[from..].iter().take(quarter).map(|sample| sample[gauge]).min().unwrap_or(0)
    };
    (lowest(samples.len() / 4), lowest(samples.len() - quarter))
}
