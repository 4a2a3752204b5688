//! Version 1, whose powers were each shard's own and whose residuals were in balanced units.

use std::collections::BTreeMap;

use super::saved::{Residual, Saved, another_model, describe};
use crate::error::{Result, error};
use crate::exchange::preconditioner::Preconditioner;
use crate::exchange::side::{Hop, Side};
use crate::exec::Context;
use crate::feedback::checkpoint::Checkpoint;
use crate::registry::Registry;
use crate::simd::{Isa, reduce};
use crate::tensor::Layout;

/// The fields of a version 1 state, which was a Python dict.
#[derive(Clone, Debug)]
pub struct StateV1<'a> {
    /// The descriptor, options, rank count and tensors.
    pub settings: &'a str,
    /// The rank that saved it.
    pub rank: usize,
    /// The steps that counted.
    pub steps: u64,
    /// The loss scale that the residuals are in.
    pub loss_scale: Option<f32>,
    /// A frame of powers, then the feedback states of each hop.
    pub parts: Vec<&'a [u8]>,
}

/// A shard as a matrix: its first element, rows and columns.
type Cut = (usize, usize, usize);

impl StateV1<'_> {
    pub(in crate::exchange) fn migrate(&self, side: &Side) -> Result<Saved> {
        let model = self.settings.split_once(" ranks for ").map_or("", |(_, model)| model);
        if model != describe(&side.layouts) {
            return Err(another_model(model, side));
        }
        let (ranks, exact_below) = (self.number_after(") on ")?, self.number_after("exact_below=")?);
        let Some((powers, feedbacks)) = self.parts.split_first().filter(|(_, rest)| rest.len() % 2 == 0)
        else {
            return Err(error!(Corrupt, "it cannot have {} parts", self.parts.len()));
        };
        let (mut residuals, mut shapes) = (Vec::new(), BTreeMap::new());
        for (index, part) in feedbacks.iter().enumerate() {
            let Checkpoint { clock, tensors, .. } = Checkpoint::read(part)?;
            for (key, (layout, mut state)) in tensors {
                let place = key
                    .split_once('.')
                    .and_then(|(tensor, start)| tensor.parse().ok().zip(start.parse().ok()));
                let (tensor, start) = place.ok_or_else(|| error!(Corrupt, "{key:?} names no shard"))?;
                let threshold = state.threshold * clock.unit / self.loss_scale.map_or(1.0, f64::from);
                state.threshold = if threshold > 0.0 { threshold.clamp(1e-38, 1e38) } else { 0.0 };
                let hop = if index < feedbacks.len() / 2 { Hop::Reduce } else { Hop::Broadcast };
                let residual = Residual { hop, tensor, start, state };
                residual.check(side)?;
                residuals.push(residual);
                shapes.insert(tensor, layout);
            }
        }
        let mut cx = Context::new()?;
        cx.set_max_bytes(powers.len() as u64);
        let powers = Registry::new().decompress(powers, &mut cx)?;
        let is_scattered = self.settings.contains("exchange=scatter") && ranks <= 1 << 20;
        let cuts_of = |(tensor, layout): (usize, &Layout)| match layout.len() < exact_below {
            true => vec![],
            // A shard that was only ever zeros left no residual to tell its shape. Most matrices were cut by rows.
            false => cuts(layout, shapes.get(&tensor), if is_scattered { ranks } else { 1 }),
        };
        let cuts: Vec<_> = side.layouts.iter().enumerate().map(cuts_of).collect();
        let mut powers = unbalance(powers.as_slice()?, &cuts, &mut residuals).unwrap_or_default();
        // Shards of a single row had no powers, which leaves their tensor's incomplete.
        for (powers, layout) in powers.iter_mut().zip(&side.layouts) {
            if Preconditioner::new(layout).is_none_or(|fresh| fresh.powers().len() != powers.len()) {
                powers.clear();
            }
        }
        let Self { rank, steps, loss_scale, .. } = *self;
        Ok(Saved { rank, ranks, steps, loss_scale, run: None, powers, residuals, paired: vec![] })
    }

    fn number_after(&self, text: &str) -> Result<usize> {
        let rest = self.settings.split_once(text).map_or("", |(_, rest)| rest);
        let number =
            rest.split(|next: char| !next.is_ascii_digit()).next().and_then(|digits| digits.parse().ok());
        number.ok_or_else(|| error!(Corrupt, "its settings lack a number after {text:?}"))
    }
}

/// The balanced shards of a tensor, given the layout of one of its shards.
fn cuts(tensor: &Layout, shard: Option<&Layout>, ranks: usize) -> Vec<Cut> {
    let rows = tensor.shape().first().copied().unwrap_or(1).max(1);
    let (columns, is_whole) =
        (tensor.len() / rows, shard.map_or(rows < ranks, |shard| shard.len() == tensor.len()));
    let parts = match shard {
        _ if is_whole => 1,
        Some(shard) if shard.rank() != tensor.rank() => 0,
        _ => ranks,
    };
    let cut =
        |part| (rows * part / parts * columns, rows * (part + 1) / parts - rows * part / parts, columns);
    (0..parts).map(cut).filter(|&(_, rows, columns)| rows > 1 && columns > 1).collect()
}

/// Brings the residuals to their tensors' own units, and joins each tensor's powers.
/// `None` if the powers do not suit the cuts, as when nothing was balanced.
fn unbalance(mut powers: &[f32], cuts: &[Vec<Cut>], residuals: &mut [Residual]) -> Option<Vec<Vec<f32>>> {
    let expected: usize = cuts.iter().flatten().map(|(_, rows, columns)| rows + columns).sum();
    if powers.len() != expected || !powers.iter().all(|power| power.is_normal() && *power > 0.0) {
        return None;
    }
    let (mut by_shard, mut joined) = (BTreeMap::new(), Vec::new());
    for (tensor, cuts) in cuts.iter().enumerate() {
        let (mut all_rows, mut largest_columns) =
            (Vec::new(), vec![0.0; cuts.first().map_or(0, |cut| cut.2)]);
        for &(start, rows, columns) in cuts {
            let (row_powers, column_powers) = (powers.split_off(..rows)?, powers.split_off(..columns)?);
            by_shard.insert((tensor, start), (row_powers, column_powers));
            all_rows.extend(row_powers);
            largest_columns.iter_mut().zip(column_powers).for_each(|(most, power)| *most = power.max(*most));
        }
        joined.push([all_rows, largest_columns].concat());
    }
    for Residual { tensor, start, state, .. } in residuals {
        let Some((rows, columns)) = by_shard.get(&(*tensor, *start)) else { continue };
        for (line, row) in state.residual.chunks_mut(columns.len()).zip(*rows) {
            for (value, column) in line.iter_mut().zip(*columns) {
                *value = (*value * (row.sqrt() * column.sqrt())).clamp(f32::MIN, f32::MAX);
            }
        }
        state.squares = reduce::sum_of_squares(Isa::Scalar, &state.residual);
    }
    Some(joined)
}
