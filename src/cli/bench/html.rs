//! The self-contained page.

use minijinja::{Environment, Value, context};

use super::chart;
use super::report::{FileReport, Report};
use crate::cli::escape::printable;
use crate::cli::failure::{Failure, Result};
use crate::cli::quantity::format_link;
use crate::cli::table::Row;

/// The page always speaks of a link; this one unless `--link` names another.
const DEFAULT_LINK: f64 = 1e9;

pub fn render(report: &Report) -> Result<String> {
    let link = report.link.unwrap_or(DEFAULT_LINK);
    let files = report.files.iter().map(|file| section(file, link)).collect::<Result<Vec<_>>>()?;
    let page = context!(files, conditions => report.conditions(), link => format_link(link));
    // The template's name ends in .html, which has every value escaped.
    Environment::new()
        .render_named_str("report.html", include_str!("report.html"), page)
        .map_err(Failure::new)
}

fn section(file: &FileReport, link: f64) -> Result<Value> {
    let measurements = &file.measurements[..];
    let charts = match measurements.first() {
        Some(any) if any.total.elements > 0 => Some(context!(
            error => chart::error_against_bits(measurements)?,
            speed => chart::ratio_against_speed(measurements)?,
            time => chart::time_against_link(measurements, link)?,
        )),
        _ => None,
    };
    Ok(context!(
        name => printable(&file.name),
        summary => file.summary(),
        notes => file.notes(),
        charts,
        codec_names => measurements.iter().map(|measurement| measurement.codec.clone()).collect::<Vec<_>>(),
        recommendations => table(file.recommendation_rows(link)),
        codecs => table(file.codec_rows(Some(link))),
        tensors => table(file.tensor_rows()),
    ))
}

fn table(rows: Vec<Row>) -> Vec<Value> {
    let cells = |row: Row| -> Vec<_> {
        let key = |number: f64| format!("{number:e}");
        row.into_iter()
            .map(|(heading, cell)| context!(heading, text => cell.text, key => cell.number.map(key)))
            .collect()
    };
    rows.into_iter().map(|row| cells(row).into()).collect()
}
