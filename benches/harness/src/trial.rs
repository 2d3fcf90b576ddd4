//! One timed run of one contender.

use std::{fs, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};
use stats_alloc::INSTRUMENTED_SYSTEM;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};

use crate::{
    Feed, arrivals,
    feed::{CLAIMED, End},
};

/// What a trial asks of its contender.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    pub url: String,
    /// The bytes of JSON in a message.
    pub size: usize,
    /// Tasks that each await their own publishes.
    pub publishers: usize,
    /// The most messages in one call.
    pub batch: usize,
    /// How many handlers each message reaches.
    pub copies: u64,
    pub duration: Duration,
    /// The trial also ends after this many messages, its warm-up included.
    pub limit: u64,
    /// Whether all are sent before any is handled.
    pub backlog: bool,
    /// Messages a second. With a pace, latency is measured.
    pub pace: Option<f64>,
}

impl Load {
    /// How many messages may be in flight: few enough that no contender or broker drops any.
    pub(crate) fn window(&self) -> u64 {
        if self.backlog { self.limit * 2 } else { ((16 << 20) / self.size as u64).min(16_000) }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Measured {
    pub messages: u64,
    pub elapsed: Duration,
    pub cpu: Duration,
    /// Zero unless the program's allocator counts.
    pub allocations: usize,
    pub peak_resident_kib: u64,
    /// The median and the 99th percentile, if the load had a pace.
    pub latency: Option<[Duration; 2]>,
}

impl Measured {
    /// Messages a second.
    pub fn rate(&self) -> f64 {
        self.messages as f64 / self.elapsed.as_secs_f64()
    }
}

/// A running clock. Most contenders need only [`drive`].
pub struct Trial<'a> {
    load: &'a Load,
    began: Instant,
    cpu: ProcessTime,
    claimed: u64,
    allocations: usize,
}

/// Warms up, then times `task` on each of the load's publishers until all that they sent has arrived.
pub async fn drive<F>(load: &Load, task: impl Fn(Feed) -> F) -> Result<Trial<'_>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let warm_up = Load { duration: load.duration / 5, limit: load.limit / 5, ..load.clone() };
    let first = Trial::begin(&warm_up);
    first.send(&task).await?;
    first.drain().await?;
    let trial = Trial::begin(load);
    trial.send(&task).await?;
    trial.drain().await?;
    Ok(trial)
}

fn allocations() -> usize {
    let stats = INSTRUMENTED_SYSTEM.stats();
    stats.allocations + stats.reallocations
}

impl<'a> Trial<'a> {
    pub fn begin(load: &'a Load) -> Self {
        arrivals::TIMING.store(load.pace.is_some(), Relaxed);
        arrivals::LATENCIES.lock().expect("no holder panics").clear();
        let (claimed, allocations) = (CLAIMED.0.load(Relaxed), allocations());
        Self { load, began: Instant::now(), cpu: ProcessTime::now(), claimed, allocations }
    }

    pub async fn send<F>(&self, task: impl Fn(Feed) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let end = End { time: self.began + self.load.duration, count: self.load.limit };
        let mut tasks: JoinSet<_> =
            (0..self.load.publishers).map(|_| task(Feed::new(self.load, end))).collect();
        self.patiently(async {
            while let Some(ended) = tasks.join_next().await {
                ended??;
            }
            Ok(())
        })
        .await?
    }

    /// Waits until every message has reached its handlers, and none twice.
    pub async fn drain(&self) -> Result<()> {
        let expected = CLAIMED.0.load(Relaxed) * self.load.copies;
        self.patiently(arrivals::reach(expected)).await?;
        ensure!(arrivals::total() == expected, "{} arrived for {expected}", arrivals::total());
        Ok(())
    }

    async fn patiently<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        timeout(self.load.duration + Duration::from_secs(20), work).await.with_context(|| {
            format!("only {} of {} arrived", arrivals::total(), CLAIMED.0.load(Relaxed))
        })
    }

    pub fn end(self) -> Result<Measured> {
        let (elapsed, cpu) = (self.began.elapsed(), self.cpu.elapsed());
        let allocations = allocations() - self.allocations;
        let mut latencies = arrivals::LATENCIES.lock().expect("no holder panics");
        latencies.sort_unstable();
        let percentile = |share| Duration::from_nanos(latencies[latencies.len() * share / 100]);
        let status = fs::read_to_string("/proc/self/status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(Measured {
            messages: CLAIMED.0.load(Relaxed) - self.claimed,
            elapsed,
            cpu,
            allocations,
            peak_resident_kib: peak.context("no peak resident size")?.trim().parse()?,
            latency: (!latencies.is_empty()).then(|| [50, 99].map(percentile)),
        })
    }
}
