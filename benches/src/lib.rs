//! The benchmarks. `benches/run` starts the brokers and then this.

mod compare;
mod entry;
mod figures;
mod ours;
mod page;
mod survey;
mod workloads;

use anyhow::{Context, Result, ensure};

use crate::{
    compare::Comparison,
    workloads::{SMALL, Workload},
};

/// `[--rounds N] [--only comparisons|survey] [FILTER...]` measures the workloads whose names contain
/// a filter. With no filter it measures all of them, and writes the page.
///
/// `--trial INDEX NAME` runs one contender once, which is also the way to profile it.
pub fn main() -> Result<()> {
    let mut arguments = pico_args::Arguments::from_env();
    let mut workloads = workloads::all()?;
    if let Some(index) = arguments.opt_value_from_str::<_, usize>("--trial")? {
        let pace = arguments.opt_value_from_str("--pace")?;
        let name: String = arguments.free_from_str()?;
        let workload = workloads.iter().find(|workload| workload.name == name);
        let entry = workload.and_then(|workload| workload.entries.get(index));
        let measured = entry.context("there is no such trial")?.clone().run(pace)?;
        println!("{}", serde_json::to_string(&measured)?);
        return Ok(());
    }
    let rounds = arguments.opt_value_from_str("--rounds")?.unwrap_or(5).max(1);
    let only: Option<String> = arguments.opt_value_from_str("--only")?;
    let filters = arguments.finish();
    workloads.retain(|Workload { name, target, .. }| {
        let table = if target.is_some() { "comparisons" } else { "survey" };
        let is_named = filters.iter().any(|filter| name.contains(&*filter.to_string_lossy()));
        (filters.is_empty() || is_named) && only.as_ref().is_none_or(|only| only == table)
    });
    ensure!(!workloads.is_empty(), "no workload matches");
    compare_all(&workloads, rounds, filters.is_empty())?;
    survey_all(&workloads, rounds, filters.is_empty())
}

fn compare_all(workloads: &[Workload], rounds: usize, writes: bool) -> Result<()> {
    let mut results = Vec::new();
    for workload in workloads {
        let Some(target) = workload.target else { continue };
        let comparison = Comparison::run(workload, target, rounds)?;
        println!("{}", comparison.row());
        let is_charted = [SMALL, 2 << 10].contains(&workload.entries[0].load.size);
        results.push((comparison, is_charted));
    }
    if writes && !results.is_empty() {
        let rows: Vec<_> = results.iter().map(|(comparison, _)| comparison.row()).collect();
        page::replace_table(compare::HEADER, &rows)?;
        let charted = results.iter().filter(|(_, is_charted)| *is_charted);
        page::draw(&charted.map(|(comparison, _)| comparison).collect::<Vec<_>>())?;
    }
    Ok(())
}

fn survey_all(workloads: &[Workload], rounds: usize, writes: bool) -> Result<()> {
    let mut rows = Vec::new();
    for workload in workloads.iter().filter(|workload| workload.target.is_none()) {
        let row = survey::row(workload, rounds)?;
        println!("{row}");
        rows.push(row);
    }
    if writes && !rows.is_empty() {
        page::replace_table(survey::HEADER, &rows)?;
    }
    Ok(())
}
