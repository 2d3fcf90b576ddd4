//! Publishes and dispatches at a fixed rate, and handles both. `tidewire_integration::load` drives it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tidewire::queue::{Dispatcher, Job, JobContext, Worker};
use tidewire::{Consumer, Error, Failure, Message, Name, Publisher, Registration, Running};
use tidewire_integration::load::{Figures, Load, Plan};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::ledger::Ledger;

/// Two listeners that overlap and never leave.
const PERMANENT: [&str; 2] = ["load.orders.*", "load.*.created"];
/// Each name, and whether a permanent listener wants it.
const NAMES: [(&str, bool); 4] = [
    ("load.orders.created", true),
    ("load.orders.paid", true),
    ("load.users.created", true),
    ("load.users.paid", false),
];
const SECOND: Duration = Duration::from_secs(1);
const STEP: Job<u64> = Job::new("step").backoff(SECOND, SECOND);
/// Calls are made in bursts that share a round trip, so that every broker can be loaded at once.
const BURST: u32 = 10;

type Shared = Arc<Mutex<Ledger>>;

pub(crate) async fn run(plan: &str) -> anyhow::Result<()> {
    let plan: Plan = serde_json::from_str(plan)?;
    let stop = CancellationToken::new();
    let (messages, jobs) = (Shared::default(), Shared::default());

    let driver = tidewire::connect(&plan.url).await?;
    *messages.lock() = Ledger::new(driver.guarantees());
    let consumer = Consumer::builder(driver.clone()).concurrency(10).build();
    for pattern in PERMANENT {
        listen(&consumer, pattern, &messages)?;
    }
    let mut runs = vec![consumer.start().await?];
    let publisher = Publisher::builder(driver.clone()).timeout(Load::DEADLINE).build();
    let publish = move |number: u64| {
        let (name, is_wanted) = NAMES[number as usize % NAMES.len()];
        let mut payload = vec![0; plan.message_size];
        payload[..8].copy_from_slice(&number.to_be_bytes());
        let (publisher, message) =
            (publisher.clone(), Message::new(Name::from_static(name), payload));
        async move { (publisher.send(message).await, is_wanted) }
    };
    let mut senders = vec![tokio::spawn(send(plan.rate, messages.clone(), stop.clone(), publish))];

    let mut queue = None;
    if let Some(url) = &plan.queue_url {
        let queue = queue.insert(tidewire::connect_queue(url).await?);
        *jobs.lock() = Ledger::new(queue.guarantees());
        runs.push(work(Worker::builder(queue.clone()).concurrency(10).build(), &jobs).await?);
        let dispatcher = Dispatcher::builder(queue.clone()).timeout(Load::DEADLINE).build();
        let dispatch = move |number: u64| {
            let (dispatcher, delay) = (dispatcher.clone(), SECOND * u32::from(number % 20 == 1));
            async move { (dispatcher.dispatch_after(&STEP, &number, delay).await.map(drop), true) }
        };
        senders.push(tokio::spawn(send(plan.rate, jobs.clone(), stop.clone(), dispatch)));
    }

    let mut toggled = HashMap::<String, Registration>::new();
    let serve = crate::serve(|command| {
        if command == "stop" {
            stop.cancel();
        } else if let Some(pattern) = command.strip_prefix("toggle ") {
            if let Some(registration) = toggled.remove(pattern) {
                registration.unsubscribe();
                messages.lock().remove_listener(pattern);
            } else {
                toggled.insert(pattern.into(), listen(&consumer, pattern, &messages)?);
            }
        }
        Ok(Figures {
            messages: messages.lock().flow(),
            jobs: jobs.lock().flow(),
            connected: runs[0].health().connected,
            reconnects: runs.iter().map(|run| run.health().reconnects).sum(),
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks() as u64,
            sockets: sockets()?,
        })
    });
    let run_ended =
        futures_util::future::select_all(runs.iter().map(|run| Box::pin(run.stopped())));
    tokio::select! {
        served = serve => served?,
        (ended, ..) = run_ended => anyhow::bail!("a run ended by itself: {ended:?}"),
        Err(panicked) = futures_util::future::try_join_all(senders) => return Err(panicked.into()),
    }

    for run in runs {
        let report = run.shutdown(Duration::from_secs(60)).await?;
        anyhow::ensure!(report.abandoned == 0, "the shutdown hung: {report:?}");
    }
    if let Some(queue) = queue {
        queue.close().await?;
    }
    Ok(driver.close().await?)
}

fn listen(consumer: &Consumer, pattern: &str, ledger: &Shared) -> Result<Registration, Error> {
    ledger.lock().add_listener(pattern);
    let (ledger, listener) = (ledger.clone(), Arc::<str>::from(pattern));
    consumer.listen_pattern(pattern, |message: Message| async move {
        let number = message.payload().first_chunk().ok_or("the payload was cut short")?;
        ledger.lock().handled(&listener, u64::from_be_bytes(*number));
        Ok(())
    })
}

async fn work(worker: Worker, ledger: &Shared) -> Result<Running, Error> {
    ledger.lock().add_listener("worker");
    let ledger = ledger.clone();
    worker.handle_with(&STEP, |number, job: JobContext| async move {
        if number % 50 == 0 && job.attempt == 1 {
            return Err(Failure::retryable("a first attempt that fails"));
        }
        // So that an outage finds jobs in flight.
        tokio::time::sleep(Duration::from_millis(number % 40)).await;
        ledger.lock().handled("worker", number);
        Ok(())
    })?;
    worker.start().await
}

/// Makes `rate` calls a second until `stop`, and records how each ends.
async fn send<F: Future<Output = (Result<(), Error>, bool)>>(
    rate: u32,
    ledger: Shared,
    stop: CancellationToken,
    call: impl Fn(u64) -> F,
) {
    let mut bursts = tokio::time::interval(SECOND * BURST / rate);
    bursts.set_missed_tick_behavior(MissedTickBehavior::Skip);
    // Not a task each, which would hide the library's own among them.
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            _ = bursts.tick(), if !stop.is_cancelled() => {
                for _ in 0..BURST {
                    let (number, started) = (ledger.lock().send(), Instant::now());
                    let outcome = call(number);
                    calls.push(async move { (number, outcome.await, started.elapsed()) });
                }
            }
            Some((number, (result, is_wanted), took)) = calls.next() => {
                ledger.lock().returned(number, result, took, is_wanted);
            }
            else => return,
        }
    }
}

fn sockets() -> std::io::Result<u64> {
    let files = std::fs::read_dir("/proc/self/fd")?.flatten();
    let targets = files.filter_map(|file| file.path().read_link().ok());
    Ok(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count() as u64)
}
