//! What `compress` says after a lossy codec: the size, the error, and what it spared.

use std::cmp::Reverse;

use indicatif::BinaryBytes;

use super::table::count_tensors;
use crate::formats::Files;
use crate::model::{Report, Spared, SquaredError};

/// Names listed for each reason. `inspect` has them all.
const EXAMPLES: usize = 3;

const REASONS: [(Spared, &str); 6] = [
    (Spared::Small, "small, or one value a channel"),
    (Spared::NoNegatives, "no negative value"),
    (Spared::NotFinite, "Inf or NaN"),
    (Spared::OutOfRange, "beyond the range of f32"),
    (Spared::NotFloat, "integers or booleans"),
    (Spared::OtherType, "a type that the codec does not take"),
];

pub fn lines(name: &str, files: &Files, report: &Report) -> Vec<String> {
    let tensors = || files.tensors().zip(&report.tensors);
    let (before, after) = (files.paths().map(|(_, len)| len).sum::<u64>(), report.archive_bytes);
    let ratio = before as f64 / after as f64;
    let mut size = format!("{name}: {} to {}, ratio {ratio:.2}", BinaryBytes(before), BinaryBytes(after));
    let values: usize = tensors().filter(|(_, it)| it.same_as.is_none()).map(|((_, it), _)| it.len()).sum();
    if values > 0 {
        size += &format!(", {:.2} bits a value", 8.0 * after as f64 / values as f64);
    }
    let mut lines = vec![size];

    let errors = || tensors().filter_map(|((name, _), outcome)| Some((name, outcome.error?)));
    lines.push(match errors().max_by(|a, b| a.1.relative().total_cmp(&b.1.relative())) {
        None => "lossy: no tensor".to_owned(),
        Some((worst, error)) => format!(
            "lossy: {}, with an error of {} of their RMS value; the most is {}, in {worst}",
            count_tensors(report.tensors.iter().filter(|outcome| outcome.compressor.is_lossy()).count()),
            percent(errors().map(|(_, error)| error).sum()),
            percent(error),
        ),
    });
    for (reason, words) in REASONS {
        let spared: Vec<_> = tensors().filter(|(_, outcome)| outcome.spared == Some(reason)).collect();
        let bytes = spared.iter().map(|(_, outcome)| outcome.frame_bytes as u64).sum();
        if !spared.is_empty() {
            let (count, names) =
                (count_tensors(spared.len()), examples(spared.iter().map(|((name, _), _)| *name)));
            lines.push(format!("spared, kept exact ({words}): {count} in {}: {names}", BinaryBytes(bytes)));
        }
    }
    let mut others: Vec<_> = files.others().collect();
    others.sort_by_key(|&(_, len)| Reverse(len));
    if !others.is_empty() {
        let bytes = BinaryBytes(others.iter().map(|(_, len)| len).sum());
        let paths = examples(others.iter().map(|(path, _)| *path));
        lines.push(format!(
            "not read as tensors, kept exact: {} of the files, with {bytes}: {paths}",
            others.len()
        ));
    }
    lines
}

fn examples<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = (names.len() > EXAMPLES).then_some("...");
    names.take(EXAMPLES).chain(more).collect::<Vec<_>>().join(", ")
}

/// With two significant digits or more.
fn percent(error: SquaredError) -> String {
    let percent = 100.0 * error.relative();
    let decimals = if percent > 0.0 { (1.0 - percent.log10().floor()).clamp(0.0, 9.0) as usize } else { 0 };
    format!("{percent:.decimals$}%")
}
