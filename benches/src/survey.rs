//! What one workload costs Tidewire: rate, latency, CPU, allocations and memory.

use anyhow::Result;
use harness::Measured;

use crate::{
    entry::{Contender, Mode, measure},
    figures::{median, significant, thousands},
    workloads::Workload,
};

pub(crate) const HEADER: &str = "\
| Workload | Rate | p50 ms | p99 ms | CPU µs | Allocations | Peak MiB |
|---|--:|--:|--:|--:|--:|--:|";

pub(crate) fn row(workload: &Workload, rounds: usize) -> Result<String> {
    let (name, entry) = (&workload.name, &workload.entries[0]);
    let is_queued = matches!(entry.contender, Contender::Broadcast(_) | Contender::Jobs);
    let is_backlog = entry.load.backlog;
    let rounds = if is_backlog { 1 } else { rounds.div_ceil(2) };
    let runs = (0..rounds).map(|_| measure(name, 0, Mode::Rate)).collect::<Result<Vec<_>>>()?;
    let typical = |figure: fn(&Measured) -> f64| median(runs.iter().map(figure));

    let rate = typical(Measured::rate);
    let paced = (is_queued && !is_backlog).then(|| measure(name, 0, Mode::Paced(rate / 2.0)));
    let latency = paced.transpose()?.and_then(|paced| paced.latency);
    let counted = (!is_backlog).then(|| measure(name, 0, Mode::Allocations)).transpose()?;
    let figures = [
        latency.map(|[p50, _]| p50.as_secs_f64() * 1e3),
        latency.map(|[_, p99]| p99.as_secs_f64() * 1e3),
        Some(typical(|run| run.cpu.as_secs_f64() * 1e6 / run.messages as f64)),
        counted.map(|run| run.allocations as f64 / run.messages as f64),
        // A receiver's figure would be that of the signed requests.
        is_queued.then(|| typical(|run| run.peak_resident_kib as f64 / 1024.0)),
    ];
    let figures = figures.map(|figure| figure.map(significant).unwrap_or_default());
    Ok(format!("| {name} | {} | {} |", thousands(rate), figures.join(" | ")))
}
