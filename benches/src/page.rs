//! Writes the tables into docs/performance.md, and the chart beside it.

use std::{fmt::Write, fs, path::Path};

use anyhow::{Context, Result};

use crate::compare::Comparison;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

/// Replaces the table that starts with `header`.
pub(crate) fn replace_table(header: &str, rows: &[String]) -> Result<()> {
    let path = Path::new(DOCS).join("performance.md");
    let page = fs::read_to_string(&path)?;
    let (before, rest) = page.split_once(header).context("the page lacks a table's header")?;
    let after = rest.split_once("\n\n").map_or("", |(_, after)| after);
    Ok(fs::write(path, format!("{before}{header}\n{}\n\n{after}", rows.join("\n")))?)
}

/// A bar for each ratio, with a tick at its target.
pub(crate) fn draw(comparisons: &[&Comparison]) -> Result<()> {
    const LEFT: f64 = 300.0;
    const ROW: usize = 24;
    let longest = comparisons.iter().map(|row| row.ratio.max(row.target)).fold(1.0, f64::max);
    let (scale, height) = (400.0 / longest, (comparisons.len() + 2) * ROW);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="{LEFT}" y="18">Tidewire's rate over its fastest rival's; a tick marks the target</text>
"#
    );
    for (row, comparison) in comparisons.iter().enumerate() {
        let Comparison { name, ratio, target, .. } = comparison;
        let (name, top) = (name.replace('`', ""), (row + 1) * ROW + 8);
        let (line, colour) = (top + 13, if comparison.is_met() { "#2a7ab0" } else { "#d9822b" });
        let (bar, tick) = (ratio * scale, LEFT + target * scale);
        let label = tick.max(LEFT + bar) + 6.0;
        writeln!(
            svg,
            r#"<text x="{}" y="{line}" text-anchor="end">{name}</text><rect x="{LEFT}" y="{top}" width="{bar:.0}" height="17" fill="{colour}"/><rect x="{tick:.0}" y="{}" width="2" height="21"/><text x="{label:.0}" y="{line}">{ratio:.2}</text>"#,
            LEFT - 8.0,
            top - 2,
        )?;
    }
    Ok(fs::write(Path::new(DOCS).join("performance.svg"), svg + "</svg>\n")?)
}
