//! Evens out a matrix's rows and columns before it is coded.
//!
//! Adam divides each coordinate by its own magnitude, so a small row needs as many bits as a large one,
//! while a codec spends them on the large. The magnitudes come from past averaged gradients, which every
//! rank has bit for bit, so they cost no bytes. Replicas stay identical on different CPUs because each
//! sum here has a fixed order and every operation is exactly rounded.

use crate::tensor::Layout;

/// The weight of the newest step in the running means.
const RATE: f32 = 0.05;
/// The least power, which bounds how far a row or column that has been zero is amplified.
const FLOOR: f32 = 1e-3;
const LANES: usize = 8;

#[derive(Clone)]
pub(super) struct Preconditioner {
    rows: usize,
    /// The running mean square of each row, then of each column, relative to the whole matrix's.
    powers: Vec<f32>,
    /// This step's sums of squares in the same order, until the step is known to count.
    staged: Vec<f32>,
    scales: Vec<f32>,
}

impl Preconditioner {
    /// Rows are the first axis. A vector has nothing to balance.
    pub(super) fn new(layout: &Layout) -> Option<Self> {
        let rows = *layout.shape().first()?;
        let columns = layout.len().checked_div(rows)?;
        let ones = vec![1.0; rows + columns];
        (rows > 1 && columns > 1).then(|| Self { rows, powers: ones.clone(), staged: vec![], scales: ones })
    }

    pub(super) fn divide(&self, values: &mut [f32]) {
        let inverses: Vec<f32> = self.scales.iter().map(|scale| scale.recip()).collect();
        let (rows, columns) = inverses.split_at(self.rows);
        for (line, row) in values.chunks_exact_mut(columns.len()).zip(rows) {
            scale_line(line, *row, columns);
        }
    }

    /// Undoes [`divide`](Self::divide), and notes the magnitudes of the result.
    pub(super) fn multiply(&mut self, values: &mut [f32]) {
        let (rows, columns) = self.scales.split_at(self.rows);
        self.staged.clear();
        self.staged.resize(self.scales.len(), 0.0);
        let (row_sums, column_sums) = self.staged.split_at_mut(self.rows);
        for ((line, row), row_sum) in values.chunks_exact_mut(columns.len()).zip(rows).zip(row_sums) {
            scale_line(line, *row, columns);
            column_sums.iter_mut().zip(&*line).for_each(|(sum, value)| *sum += value * value);
            *row_sum = sum_of_squares(line);
        }
    }

    pub(super) fn end_step(&mut self, counts: bool) {
        let total: f32 = self.staged.iter().take(self.rows).sum();
        // Shares of the total do not depend on the loss scale. A total of zero or infinity says nothing.
        if counts && total.is_normal() {
            let columns = self.powers.len() - self.rows;
            for (index, (power, sum)) in self.powers.iter_mut().zip(&self.staged).enumerate() {
                let lines = if index < self.rows { self.rows } else { columns };
                *power = (*power + RATE * (sum / total * lines as f32 - *power)).max(FLOOR);
            }
            self.derive_scales();
        }
        self.staged.clear();
    }

    pub(super) fn powers(&self) -> &[f32] {
        &self.powers
    }

    pub(super) fn take_powers(&mut self, saved: &mut impl Iterator<Item = f32>) {
        self.powers.iter_mut().zip(saved).for_each(|(power, saved)| *power = saved);
        self.derive_scales();
    }

    fn derive_scales(&mut self) {
        self.scales.iter_mut().zip(&self.powers).for_each(|(scale, power)| *scale = power.sqrt());
    }
}

fn scale_line(line: &mut [f32], row: f32, columns: &[f32]) {
    line.iter_mut().zip(columns).for_each(|(value, column)| *value *= row * column);
}

fn sum_of_squares(line: &[f32]) -> f32 {
    let (groups, rest) = line.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for group in groups {
        sums.iter_mut().zip(group).for_each(|(sum, value)| *sum += value * value);
    }
    sums.iter().sum::<f32>() + rest.iter().map(|value| value * value).sum::<f32>()
}
