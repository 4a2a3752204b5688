//! A few of a tensor's values, to tell cheaply whether a rare candidate is worth planning.

use crate::codec::{Gather, PlanCx};
use crate::error::Result;
use crate::tensor::TensorView;

/// This many runs, spread over the tensor, know the mean to a twentieth of the values' spread. An ordinary
/// tensor has more distinct values in them than a palette holds.
const RUNS: usize = 32;
const RUN_LEN: usize = 16;

pub(super) fn read(input: &TensorView, cx: &PlanCx) -> Result<Vec<f32>> {
    let len = input.layout().len();
    let mut values = vec![0.0; len.min(RUNS * RUN_LEN)];
    for (start, run) in starts(len).zip(values.chunks_mut(RUN_LEN)) {
        cx.read(input, start, run)?;
    }
    Ok(values)
}

/// The same values, of a long tensor that has yet to be worked out.
pub(super) fn gathered(len: usize, gather: Gather, cx: &mut PlanCx) -> Result<Vec<f32>> {
    let mut values = vec![0.0; RUNS * RUN_LEN];
    gather(&starts(len).map(|start| start..start + RUN_LEN).collect::<Vec<_>>(), &mut values, cx)?;
    Ok(values)
}

fn starts(len: usize) -> impl Iterator<Item = usize> {
    (0..RUNS).map(move |index| index * (len / RUNS).max(RUN_LEN))
}

/// Whether `values` differ far less within their runs than between them.
pub(super) fn is_smooth(values: &[f32]) -> bool {
    const MOST_WITHIN: f64 = 0.25;
    let spread = |values: &[f32]| {
        let mean = values.iter().copied().map(f64::from).sum::<f64>() / values.len() as f64;
        values.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum::<f64>()
    };
    values.len() == RUNS * RUN_LEN
        && values.chunks(RUN_LEN).map(spread).sum::<f64>() < MOST_WITHIN * spread(values)
}
