//! The results as tables, warnings and JSON.

use crate::Layout;
use serde_json::{Value, json};

use super::link::{Recommendation, recommend};
use super::measure::{Measurement, Outcome};
use crate::cli::escape::printable;
use crate::cli::quantity::{format_link, format_seconds};
use crate::cli::table::{self, Cell, Row};

pub const UNCOMPRESSED: &str = "uncompressed";

pub struct Report {
    pub simd: String,
    pub threads: u16,
    /// In bits a second.
    pub link: Option<f64>,
    pub files: Vec<FileReport>,
}

pub struct FileReport {
    pub name: String,
    pub tensors: Vec<(String, Layout)>,
    pub measurements: Vec<Measurement>,
    /// Each codec that cannot take the file, and why.
    pub refusals: Vec<(String, String)>,
}

impl Report {
    pub fn conditions(&self) -> String {
        let plural = if self.threads == 1 { "" } else { "s" };
        format!(
            "{}, {} thread{plural}. Speeds are GB/s of uncompressed bytes, with framing and checksums.\n\
             The error is that of one round trip. It does not predict training, where feedback sends later what a step drops.",
            self.simd, self.threads
        )
    }

    pub fn to_text(&self) -> String {
        let mut paragraphs = vec![self.conditions() + "\n"];
        for file in &self.files {
            paragraphs.push(format!("{}: {}\n", printable(&file.name), file.summary()));
            paragraphs.push(table::render(&file.codec_rows(self.link)));
            if let Some(link) = self.link.filter(|_| !file.measurements.is_empty()) {
                let rows = table::render(&file.recommendation_rows(link));
                paragraphs
                    .push(format!("Quickest across {} at each level of error:\n{rows}", format_link(link)));
            }
            paragraphs.push(file.notes().iter().flat_map(|note| [note, "\n"]).collect());
        }
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        paragraphs.join("\n")
    }

    pub fn to_json(&self) -> Value {
        let (mut results, mut skipped, mut recommendations) = (Vec::new(), Vec::new(), Vec::new());
        for FileReport { name, measurements, refusals, .. } in &self.files {
            results.extend(measurements.iter().map(|measurement| result_json(name, measurement, self.link)));
            skipped.extend(
                refusals
                    .iter()
                    .map(|(codec, reason)| json!({"file": name, "codec": codec, "reason": reason})),
            );
            for best in self.link.map_or(Vec::new(), |link| recommend(measurements, link)) {
                recommendations.push(json!({
                    "file": name,
                    "max_relative_error": best.max_error,
                    "codec": best.choice.map(|choice| &choice.codec),
                    "total_seconds": best.seconds,
                    "speedup": best.speedup,
                }));
            }
        }
        json!({
            "simd": self.simd,
            "threads": self.threads,
            "link_bits_per_second": self.link,
            "results": results,
            "skipped": skipped,
            "recommendations": recommendations,
        })
    }
}

fn result_json(file: &str, measurement: &Measurement, link: Option<f64>) -> Value {
    let total = &measurement.total;
    json!({
        "file": file,
        "codec": measurement.codec,
        "input_bytes": total.input_bytes,
        "encoded_bytes": total.encoded_bytes,
        "ratio": total.ratio(),
        "bits_per_element": total.bits_per_element(),
        "encode_gbps": measurement.gbps(measurement.encode_seconds),
        "decode_gbps": measurement.gbps(measurement.decode_seconds),
        "memcpy_gbps": measurement.gbps(measurement.copy_seconds),
        "snr_db": total.distortion.snr_db(),
        "max_abs_error": total.distortion.max_abs_error,
        "break_even_bits_per_second": measurement.break_even(),
        "total_seconds": link.map(|link| measurement.total_seconds(link)),
        "warnings": warnings(measurement),
    })
}

impl FileReport {
    pub fn summary(&self) -> String {
        let bytes = self.tensors.iter().map(|(_, layout)| layout.byte_len()).sum();
        format!("{}, {}", table::count_tensors(self.tensors.len()), Cell::bytes(bytes).text)
    }

    pub fn codec_rows(&self, link: Option<f64>) -> Vec<Row> {
        let row = |measurement: &Measurement| {
            let speed = |seconds| Cell::decimal(measurement.gbps(seconds), 2);
            let mut row = vec![("codec", Cell::text(&measurement.codec))];
            row.extend(outcome_cells(&measurement.total));
            row.extend([
                ("encode", speed(measurement.encode_seconds)),
                ("decode", speed(measurement.decode_seconds)),
                ("memcpy", speed(measurement.copy_seconds)),
            ]);
            if let Some(link) = link {
                let break_even =
                    measurement.break_even().map(|speed| Cell::number(speed, format_link(speed)));
                row.push(("total time", seconds_cell(measurement.total_seconds(link))));
                row.push(("break-even", break_even.unwrap_or_else(|| Cell::number(0.0, "never"))));
            }
            row
        };
        self.measurements.iter().map(row).collect()
    }

    pub fn recommendation_rows(&self, link: f64) -> Vec<Row> {
        let row = |Recommendation { max_error, choice, seconds, speedup }| {
            let level =
                if max_error == 0.0 { "none".to_owned() } else { format!("up to {}%", 100.0 * max_error) };
            vec![
                ("error", Cell::text(level)),
                ("codec", Cell::text(choice.map_or(UNCOMPRESSED, |choice| &choice.codec))),
                ("total time", seconds_cell(seconds)),
                ("speedup", Cell::number(speedup, format!("{speedup:.2}x"))),
            ]
        };
        recommend(&self.measurements, link).into_iter().map(row).collect()
    }

    /// A row for each tensor under each codec.
    pub fn tensor_rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for (position, (name, layout)) in self.tensors.iter().enumerate() {
            for measurement in &self.measurements {
                let mut row = vec![("tensor", Cell::text(name)), ("codec", Cell::text(&measurement.codec))];
                row.extend(outcome_cells(&measurement.tensors[position]));
                row.push(("size", Cell::bytes(layout.byte_len())));
                row.extend([("type", Cell::text(layout.type_ex())), ("shape", Cell::shape(layout))]);
                rows.push(row);
            }
        }
        rows
    }

    /// Warnings, then the codecs that were skipped, a printable line each.
    pub fn notes(&self) -> Vec<String> {
        let warned = self.measurements.iter().map(|measurement| (&measurement.codec, warnings(measurement)));
        let warned = warned.filter(|(_, warnings)| !warnings.is_empty());
        let warned = warned.map(|(codec, warnings)| format!("warning: {codec}: {}", warnings.join("; ")));
        let skipped = self.refusals.iter().map(|(codec, reason)| format!("skipped: {codec}: {reason}"));
        warned.chain(skipped).map(|note| printable(&note)).collect()
    }
}

fn seconds_cell(seconds: f64) -> Cell {
    Cell::number(seconds, format_seconds(seconds))
}

fn outcome_cells(outcome: &Outcome) -> Row {
    let (snr_db, error) = (outcome.distortion.snr_db(), outcome.distortion.max_abs_error);
    vec![
        ("ratio", Cell::decimal(outcome.ratio(), 3)),
        ("bits", Cell::decimal(outcome.bits_per_element(), 2)),
        ("SNR dB", snr_db.map_or_else(|| Cell::number(f64::MAX, "exact"), |snr_db| Cell::decimal(snr_db, 1))),
        (
            "max error",
            Cell::number(error, if error == 0.0 { "0".to_owned() } else { format!("{error:.1e}") }),
        ),
    ]
}

/// What the round trip destroyed, and what the codec says of itself.
fn warnings(measurement: &Measurement) -> Vec<String> {
    let distortion = &measurement.total.distortion;
    let mut warnings = Vec::new();
    if distortion.erased_tensors > 0 {
        let all = table::count_tensors(measurement.tensors.len());
        warnings.push(format!("erased {} of {all} to all zeros", distortion.erased_tensors));
    }
    if distortion.broken_values > 0 {
        warnings
            .push(format!("changed {} of the values to or from infinity or NaN", distortion.broken_values));
    }
    warnings.extend(measurement.caution.clone());
    warnings
}
