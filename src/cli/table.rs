//! Tables that print in a terminal and fill the HTML report alike.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::cli::escape::printable;

/// A column is no wider than this, so that one long name does not push every row aside.
const MAX_PADDED_WIDTH: usize = 72;

pub struct Cell {
    pub text: String,
    /// What a numeric cell sorts by.
    pub number: Option<f64>,
}

impl Cell {
    pub fn text(text: impl fmt::Display) -> Self {
        Self { text: printable(&text.to_string()), number: None }
    }

    pub fn number(number: f64, text: impl fmt::Display) -> Self {
        Self { number: Some(number), ..Self::text(text) }
    }

    /// A number to a fixed count of decimals, or a dash where there is none, as in the ratio of nothing.
    pub fn decimal(number: f64, decimals: usize) -> Self {
        if number.is_nan() {
            Self::number(0.0, "-")
        } else {
            Self::number(number, format!("{number:.decimals$}"))
        }
    }

    pub fn bytes(bytes: usize) -> Self {
        Self::number(bytes as f64, indicatif::BinaryBytes(bytes as u64))
    }

    pub fn shape(layout: &crate::Layout) -> Self {
        Self::text(format_args!("{:?}", layout.shape()))
    }
}

/// One row: each cell under its heading. All rows of a table have the same headings.
pub type Row = Vec<(&'static str, Cell)>;

/// Aligns the rows under their headings: text to the left, numbers to the right.
pub fn render(rows: &[Row]) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let mut lines = vec![String::new(); rows.len() + 1];
    for (column, (heading, first_cell)) in first.iter().enumerate() {
        let texts = || std::iter::once(*heading).chain(rows.iter().map(|row| row[column].1.text.as_str()));
        let width = texts().map(str::width).max().unwrap_or(0).min(MAX_PADDED_WIDTH);
        for (line, text) in lines.iter_mut().zip(texts()) {
            let padding = " ".repeat(width.saturating_sub(text.width()));
            line.extend(if first_cell.number.is_some() {
                [&padding, text, "  "]
            } else {
                [text, &padding, "  "]
            });
        }
    }
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// `1 tensor`, `2 tensors`.
pub fn count_tensors(count: usize) -> String {
    format!("{count} tensor{}", if count == 1 { "" } else { "s" })
}
