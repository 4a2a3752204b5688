//! How loud each column of a matrix is, beside its neighbours.

use super::kernels::{BLOCK, Columns};
use super::scale::{LEVEL, log_of};
use crate::codec::PlanCx;
use crate::entropy::bits::{self, BitReader, BitWriter, fold_sign, number_bits, unfold_sign};
use crate::error::{Result, ensure};
use crate::exec::{Buffer, grown};
use crate::linalg::subspace::Sides;
use crate::tensor::TensorView;
use crate::wire::{Reader, put_varint};

/// An offset is at most this many levels either way.
const MAX_OFFSET: i32 = 12;
const MIN_ROWS: usize = 8;

/// A number of levels to add to a block's for each column.
#[derive(Clone, Debug)]
pub(super) struct Profile {
    /// Zero if all offsets are, and nothing is stored.
    columns: usize,
    /// As [`Columns`] takes them.
    offsets: Vec<i8>,
}

impl Profile {
    pub(super) fn flat() -> Self {
        Self { columns: 0, offsets: continued(&[0]) }
    }

    pub(super) fn is_flat(&self) -> bool {
        self.columns == 0
    }

    pub(super) fn offsets(&self, start: usize) -> Columns<'_, i8> {
        Columns::new(&self.offsets, start)
    }

    /// Measures some rows of `input`, and stays flat unless that saves more than it costs at about
    /// `bits` an element.
    pub(super) fn fit(input: &TensorView, bits: f64, cx: &mut PlanCx) -> Result<Self> {
        let Sides { rows, columns } = Sides::of(input.layout());
        if rows < MIN_ROWS || columns < 2 {
            return Ok(Self::flat());
        }
        let sampled = (rows / 8).clamp(128, 512).min(rows);
        let (scales, heard) = relative_scales(input, sampled, cx)?;
        let logs = scales
            .iter()
            .map(|&scale| i32::from(log_of(scale)).clamp(-MAX_OFFSET * LEVEL, MAX_OFFSET * LEVEL));
        let offsets: Vec<i8> = logs.clone().map(|log| (log + LEVEL / 2).div_euclid(LEVEL) as i8).collect();

        // Scales average 1, so a value saves the mean of their negated logarithms, less what rounding them
        // loses. Sampling noise looks like as large a gain as the loss that it is.
        let gain = -logs.map(f64::from).sum::<f64>() / f64::from(2 * LEVEL) / columns as f64;
        let noise = if sampled < rows { 1.2 / heard.max(1.0) } else { 0.0 };
        let saved =
            (gain - noise - 0.012) * (0.8 * bits).min(1.0) * (rows * columns) as f64 * heard / sampled as f64;
        let cost = best_code(&offsets).1 as f64 + 32.0;
        Ok(if saved > cost { Self { columns, offsets: continued(&offsets) } } else { Self::flat() })
    }

    /// What to multiply magnitudes by so that loud columns do not decide a block's mean alone.
    pub(super) fn weights(&self) -> Vec<f32> {
        if self.is_flat() {
            return continued(&[1.0]);
        }
        // Quiet columns are not raised all the way: one stray value there would swamp its block.
        let scales: [f32; 2 * MAX_OFFSET as usize + 1] =
            std::array::from_fn(|index| ((index as i32 - MAX_OFFSET) as f32 / 2.0).exp2());
        let scale = |offset: i8| scales[(i32::from(offset) + MAX_OFFSET) as usize];
        let mut weights = Vec::with_capacity(self.columns);
        for group in groups(self.columns).map(|group| &self.offsets[group]) {
            let mean =
                group.iter().map(|&offset| scale(offset.min(-2) + 2)).sum::<f32>() / group.len() as f32;
            weights.extend(group.iter().map(|&offset| 1.0 / (scale(offset.max(-2)) * mean)));
        }
        continued(&weights)
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let offsets = &self.offsets[..self.columns];
        let ((centre, order), bits) = best_code(offsets);
        put_varint(out, self.columns as u64);
        let start = out.len();
        out.resize(start + bits / 8 + 2 + bits::SLACK, 0);
        let mut writer = BitWriter::new(&mut out[start..]);
        writer.put(centre as u32, 3);
        writer.put(order, 2);
        offsets.iter().for_each(|&offset| writer.put_number(fold_sign(i32::from(offset) + centre), order));
        let len = writer.len();
        out.truncate(start + len);
    }

    /// Reads the profile of a tensor of `len` elements.
    pub(super) fn read(reader: &mut Reader, len: usize) -> Result<Self> {
        const SUBJECT: &str = "the column profile";
        let columns = reader.varint()?;
        let fits = (1..=len).contains(&columns) && columns / 8 < reader.rest().len();
        ensure!(fits, Corrupt, "{SUBJECT} cannot hold {columns} columns");
        let mut bits = BitReader::new(reader.rest());
        let (centre, order) = (bits.get(3) as i32, bits.get(2));
        let mut offsets = Vec::with_capacity(columns);
        for _ in 0..columns {
            let offset = unfold_sign(bits.get_number(order)) - centre;
            ensure!(offset.abs() <= MAX_OFFSET, Corrupt, "{SUBJECT} has an offset of {offset}");
            offsets.push(offset as i8);
        }
        bits.finish_in(reader, SUBJECT)?;
        Ok(Self { columns, offsets: continued(&offsets) })
    }
}

/// Repeats a value for each column as far as [`Columns`] needs.
fn continued<T: Copy>(values: &[T]) -> Vec<T> {
    let len = BLOCK.next_multiple_of(values.len()) + BLOCK - 1;
    let mut repeated = Vec::with_capacity(len);
    while repeated.len() < len {
        repeated.extend_from_slice(&values[..values.len().min(len - repeated.len())]);
    }
    repeated
}

/// Ranges of about a block's width. Scales are relative within each, since block levels carry the rest.
fn groups(columns: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let count = ((columns + BLOCK / 2) / BLOCK).max(1);
    (0..count).map(move |index| index * BLOCK..if index + 1 < count { (index + 1) * BLOCK } else { columns })
}

/// Each column's mean magnitude over that of its group, and how many of the `sampled` rows had any.
fn relative_scales(input: &TensorView, sampled: usize, cx: &mut PlanCx) -> Result<(Vec<f32>, f64)> {
    #[derive(Default)]
    struct Row(Buffer<f32>);

    let Sides { rows, columns } = Sides::of(input.layout());
    let (mut scales, mut heard) = (vec![0.0f32; columns], 0.0);
    cx.scratch(|Row(buffer), cx| {
        let row = grown(buffer, columns)?;
        for index in 0..sampled {
            // Rows often cycle with a short period, which an even stride would see one phase of.
            let jitter = crate::simd::random::mix(index as u64) as usize % (rows / sampled);
            cx.read(
                input,
                (index * (rows / sampled) + index * (rows % sampled) / sampled + jitter) * columns,
                row,
            )?;
            for group in groups(columns) {
                let weight = 1.0 / sum_of_magnitudes(&row[group.clone()]);
                if weight.is_normal() {
                    heard += group.len() as f64 / columns as f64;
                    let pairs = scales[group.clone()].iter_mut().zip(&row[group]);
                    pairs.for_each(|(scale, value)| *scale += value.abs() * weight);
                }
            }
        }
        Result::<()>::Ok(())
    })?;
    for group in groups(columns) {
        let mean = sum_of_magnitudes(&scales[group.clone()]) / group.len() as f32;
        scales[group].iter_mut().for_each(|scale| *scale = if mean > 0.0 { *scale / mean } else { 1.0 });
    }
    Ok((scales, heard))
}

fn sum_of_magnitudes(values: &[f32]) -> f32 {
    let (vectors, tail) = values.as_chunks::<8>();
    let lanes =
        vectors.iter().fold([0.0; 8], |sums, vector| std::array::from_fn(|i| sums[i] + vector[i].abs()));
    lanes.iter().chain(tail).map(|value| value.abs()).sum()
}

/// The centre and the Exp-Golomb order that make `offsets` shortest, and their bits then.
fn best_code(offsets: &[i8]) -> ((i32, u32), usize) {
    let mut counts = [0; 2 * MAX_OFFSET as usize + 1];
    offsets.iter().for_each(|&offset| counts[(i32::from(offset) + MAX_OFFSET) as usize] += 1);
    let bits = |(centre, order)| {
        let each = (-MAX_OFFSET..).map(|offset| number_bits(fold_sign(offset + centre), order) as usize);
        each.zip(counts).map(|(bits, count)| bits * count).sum()
    };
    let codes = (0..4).flat_map(|centre| (0..4).map(move |order| (centre, order)));
    codes.map(|code| (code, bits(code))).min_by_key(|&(_, bits)| bits).expect("there are codes")
}
