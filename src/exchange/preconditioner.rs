//! Evens out a matrix's rows and columns before it is coded.
//!
//! Adam divides each coordinate by its own magnitude, so a small row needs bits too, while a codec spends
//! them on the large. The magnitudes come from past decoded values, which sender and receivers all have bit
//! for bit, so they cost no bytes. They stay identical on different CPUs because each sum has a fixed
//! order and every operation is exactly rounded.

use crate::error::{Result, ensure};
use crate::simd::update::balanced::{Scales, SquareSums};
use crate::tensor::Layout;

/// The weight of the newest step in the running means.
const NEWEST_WEIGHT: f32 = 0.05;
/// The least power, which bounds how far a row or column that has been zero is amplified.
const LEAST_POWER: f32 = 1e-3;

#[derive(Clone)]
pub(super) struct Preconditioner {
    rows: usize,
    /// The running mean square of each row, then of each column, relative to the whole matrix's.
    powers: Vec<f32>,
    /// This step's sums of squares in the same order, until the step is known to count.
    staged: Vec<f32>,
    scales: Vec<f32>,
    inverses: Vec<f32>,
}

/// The sums of squares of one run of decoded values.
pub(super) struct RunSums {
    /// The run's first element and its length.
    start: usize,
    len: usize,
    rows: Vec<f32>,
    columns: Vec<f32>,
}

impl RunSums {
    /// Zeros, for `len` elements under `scales`.
    pub(super) fn new(scales: Scales, len: usize) -> Self {
        let width = scales.columns.len();
        let rows = (scales.start % width + len).div_ceil(width);
        Self { start: scales.start, len, rows: vec![0.0; rows], columns: vec![0.0; width.min(len)] }
    }

    /// Those of the rest of the run, from where `scales` start.
    pub(super) fn room_from(&mut self, scales: Scales) -> SquareSums<'_> {
        let width = scales.columns.len();
        let first_column = if self.len < width { scales.start - self.start } else { 0 };
        SquareSums {
            rows: &mut self.rows[scales.start / width - self.start / width..],
            columns: &mut self.columns[first_column..],
        }
    }
}

impl Preconditioner {
    /// Rows are the first axis. A vector has nothing to balance.
    pub(super) fn new(layout: &Layout) -> Option<Self> {
        let rows = *layout.shape().first()?;
        let columns = layout.len().checked_div(rows)?;
        (rows > 1 && columns > 1).then(|| {
            let ones = vec![1.0; rows + columns];
            Self { rows, powers: ones.clone(), staged: vec![], scales: ones.clone(), inverses: ones }
        })
    }

    /// What takes values to the codec, from element `start` on.
    pub(super) fn forward(&self, start: usize) -> Scales<'_> {
        let (rows, columns) = self.inverses.split_at(self.rows);
        Scales { rows, columns, start }
    }

    /// What brings them back.
    pub(super) fn backward(&self, start: usize) -> Scales<'_> {
        let (rows, columns) = self.scales.split_at(self.rows);
        Scales { rows, columns, start }
    }

    /// Adds a run's sums to this step's.
    pub(super) fn note(&mut self, sums: &RunSums) {
        self.staged.resize(self.powers.len(), 0.0);
        let (rows, columns) = self.staged.split_at_mut(self.rows);
        let add = |totals: &mut [f32], sums: &[f32]| {
            totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum)
        };
        add(&mut rows[sums.start / columns.len()..], &sums.rows);
        // A run that is shorter than a row has its sums in its own order, which may pass the row's end.
        let first = if sums.len < columns.len() { sums.start % columns.len() } else { 0 };
        let (before_end, wrapped) = sums.columns.split_at(sums.columns.len().min(columns.len() - first));
        add(&mut columns[first..], before_end);
        add(columns, wrapped);
    }

    pub(super) fn end_step(&mut self, counts: bool) {
        let total: f32 = self.staged.iter().take(self.rows).sum();
        // Shares of the total do not depend on the loss scale. A total of zero or infinity says nothing.
        if counts && total.is_normal() {
            let (rows, columns) = self.powers.split_at_mut(self.rows);
            let (row_sums, column_sums) = self.staged.split_at(self.rows);
            for (powers, sums) in [(rows, row_sums), (columns, column_sums)] {
                let lines = powers.len() as f32;
                for (power, sum) in powers.iter_mut().zip(sums) {
                    *power = (*power + NEWEST_WEIGHT * (sum / total * lines - *power)).max(LEAST_POWER);
                }
            }
            self.derive_scales();
        }
        self.staged.clear();
    }

    pub(super) fn powers(&self) -> &[f32] {
        &self.powers
    }

    pub(super) fn set_powers(&mut self, powers: &[f32]) -> Result<()> {
        let valid = powers.len() == self.powers.len()
            && powers.iter().all(|power| (LEAST_POWER..=f32::MAX).contains(power));
        ensure!(valid, Corrupt, "its row and column magnitudes do not suit their matrix");
        self.powers.copy_from_slice(powers);
        self.derive_scales();
        Ok(())
    }

    pub(super) fn reset(&mut self) {
        self.powers.fill(1.0);
        self.derive_scales();
    }

    /// The root of each magnitude. An error in a row harms the loss by the row's curvature, which grows with
    /// its magnitude, over that magnitude squared, by which Adam divides: so it goes only half way to even.
    fn derive_scales(&mut self) {
        self.scales.iter_mut().zip(&self.powers).for_each(|(scale, power)| *scale = power.sqrt().sqrt());
        self.inverses.iter_mut().zip(&self.scales).for_each(|(inverse, scale)| *inverse = scale.recip());
    }
}

#[test]
fn sums_do_not_depend_on_where_runs_and_pieces_end() {
    use crate::simd::update::balanced::combine;
    use crate::simd::{Isa, Store};

    let (rows, columns) = (7, 150);
    let values: Vec<f32> = (0..rows * columns).map(|index| (index * index % 11) as f32).collect();
    let mut expected = vec![0.0; rows + columns];
    for (index, value) in values.iter().enumerate() {
        expected[index / columns] += value * value;
        expected[rows + index % columns] += value * value;
    }
    let layout = Layout::new(crate::element::TypeEx::Float, &[rows, columns]).unwrap();
    for (run_len, piece_len) in [(1050, 1050), (1050, 64), (400, 192), (128, 64), (128, 128)] {
        let mut preconditioner = Preconditioner::new(&layout).unwrap();
        for (start, run) in (0..).step_by(run_len).zip(values.chunks(run_len)) {
            let mut sums = RunSums::new(preconditioner.backward(start), run.len());
            for (start, piece) in (start..).step_by(piece_len).zip(run.chunks(piece_len)) {
                let (scales, out) = (preconditioner.backward(start), &mut vec![0.0; piece.len()]);
                combine(
                    Isa::Scalar,
                    [(piece, 0.5); 2],
                    scales,
                    (out, Store::Cached),
                    sums.room_from(scales),
                    &mut [],
                );
            }
            preconditioner.note(&sums);
        }
        assert_eq!(preconditioner.staged, expected, "runs of {run_len} in pieces of {piece_len}");
    }
}
