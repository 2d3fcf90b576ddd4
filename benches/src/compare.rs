//! Tidewire beside its rivals: interleaved rounds, and the ratio of the medians.

use anyhow::{Context, Result};

use crate::{
    entry::{Mode, measure},
    figures::{median, thousands},
    workloads::Workload,
};

pub(crate) const HEADER: &str = "\
| Workload | Tidewire | Rivals | Ratio | Spread | Target |
|---|--:|---|--:|--:|---|";

pub(crate) struct Comparison {
    pub(crate) name: String,
    /// Messages a second: Tidewire's, then each rival's.
    ours: f64,
    rivals: Vec<(&'static str, f64)>,
    /// To the fastest rival.
    pub(crate) ratio: f64,
    /// The lowest and highest ratio within one round.
    spread: (f64, f64),
    pub(crate) target: f64,
}

impl Comparison {
    pub(crate) fn run(workload: &Workload, target: f64, rounds: usize) -> Result<Self> {
        let count = workload.entries.len();
        let mut rates = vec![Vec::new(); count];
        for round in 0..rounds {
            // Each goes first in turn.
            for index in (0..count).map(|turn| (round + turn) % count) {
                rates[index].push(measure(&workload.name, index, Mode::Rate)?.rate());
            }
        }
        let medians: Vec<_> = rates.iter().map(|rates| median(rates.iter().copied())).collect();
        let best = (1..count).max_by(|a, b| medians[*a].total_cmp(&medians[*b]));
        let best = best.context("a comparison needs a rival")?;
        let ratios = rates[0].iter().zip(&rates[best]).map(|(ours, theirs)| ours / theirs);
        let names = workload.entries.iter().map(|entry| entry.contender.name());
        Ok(Self {
            name: workload.name.clone(),
            ours: medians[0],
            rivals: names.zip(medians.iter().copied()).skip(1).collect(),
            ratio: medians[0] / medians[best],
            spread: ratios.fold((f64::MAX, 0.0), |(low, high), r| (low.min(r), high.max(r))),
            target,
        })
    }

    pub(crate) fn is_met(&self) -> bool {
        self.ratio >= self.target
    }

    pub(crate) fn row(&self) -> String {
        let Self { name, ratio, spread: (low, high), target, .. } = self;
        let rivals = self.rivals.iter().map(|(name, rate)| format!("{name} {}", thousands(*rate)));
        let (ours, rivals) = (thousands(self.ours), rivals.collect::<Vec<_>>().join(", "));
        let verdict = if self.is_met() { "" } else { ", **missed**" };
        format!(
            "| {name} | {ours} | {rivals} | {ratio:.2} | {low:.2}–{high:.2} | {target}{verdict} |"
        )
    }
}
