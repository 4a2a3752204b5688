//! Finding the matrices in a flat tensor. Columns differ in magnitude, so a run of exponents correlates
//! with the run that lies a whole number of rows further on.

use std::ops::Range;

use super::columns::Matrix;
use super::sample::Sampler;
use crate::codecs::exact::format::sections::{self, Sections};
use crate::codecs::exact::format::tile::TILE_LEN;
use crate::codecs::exact::kernels::periods::{self, GROUP};

/// The runs that are compared.
const RUN_LEN: usize = 2048;
/// Row lengths are looked for among the multiples of [`GROUP`] up to this.
const MAX_ROW_LEN: usize = 1 << 14;
const WINDOW_LEN: usize = MAX_ROW_LEN + RUN_LEN;
/// Four times the spread that chance gives the correlation of two runs.
const LEAST_EVIDENCE: f32 = 0.09;
/// The distance between the places that are searched doubles from the least to the most.
const MIN_STRIDE: usize = 1 << 16;
const MAX_STRIDE: usize = 1 << 20;
/// How many times the usual variance marks the end of a row. Chance seldom gives as much.
const ROW_END_CONTRAST: f32 = 3.0;
/// How closely the ends of a matrix are found.
const RESOLUTION: usize = 2 * TILE_LEN;
/// Searching a shorter tensor would take too large a share of its time.
const MIN_TENSOR_LEN: usize = 1 << 18;

/// The matrices that show in a tensor of `len`, in order. Each is long enough for a section, and so is
/// whatever comes before the first.
pub(super) fn find_matrices(sampler: &mut Sampler, len: usize) -> Vec<Matrix> {
    if len < MIN_TENSOR_LEN {
        return Vec::new();
    }
    let len = (len as u64).min(Sections::MAX_START) as usize;
    let mut search = PeriodSearch { sampler, window: vec![0; WINDOW_LEN], energy: 1.0, means: [0; _] };
    let (mut matrices, mut at, mut stride) = (Vec::<Matrix>::new(), MAX_ROW_LEN, MIN_STRIDE);
    while at + MIN_STRIDE <= len {
        let (covered, mut next) = (matrices.last().map_or(0, |matrix| matrix.range.end), at + stride);
        if let Some(matrix) = search.matrix(at, covered..len) {
            // Only a long find resets the stride, so that many short ones cannot make the search slow.
            stride = if matrix.range.len() >= 4 * MIN_STRIDE { MIN_STRIDE / 2 } else { stride };
            next = (matrix.range.end + 2 * RESOLUTION).max(at + stride);
            matrices.push(matrix);
        }
        (at, stride) = (next, MAX_STRIDE.min(2 * stride));
    }
    matrices
}

/// How many rows away, up to `most`, the rows are still `alike`: found in growing steps, and then by halving.
fn extent(most: usize, row_len: usize, mut alike: impl FnMut(usize) -> bool) -> usize {
    let (mut good, mut bad, mut step) = (0, most + 1, MIN_STRIDE / row_len);
    while (bad - good) * row_len > RESOLUTION {
        let tried = good + step.min((bad - good) / 2);
        // A single row can be odd, so a miss gets a second look.
        match alike(tried) || tried + 1 < bad && alike(tried + 1) {
            true => good = tried,
            false => bad = tried,
        }
        step = (2 * step).min(MAX_STRIDE / 2 / row_len);
    }
    if bad > most { most } else { good.midpoint(bad) }
}

struct PeriodSearch<'a, 'b> {
    sampler: &'a mut Sampler<'b>,
    /// Deviations of exponents. The first run is the one that others are compared with.
    window: Vec<i16>,
    /// The product of that run and one that is wholly like it.
    energy: f32,
    /// Of each group in the window, in quarters of an octave.
    means: [i16; WINDOW_LEN / GROUP],
}

impl PeriodSearch<'_, '_> {
    /// The matrix around element `at`, which is a row or more from the start of `bounds`.
    fn matrix(&mut self, at: usize, bounds: Range<usize>) -> Option<Matrix> {
        let (row_len, threshold) = self.row_len(at)?;
        let phase = self.phase(at, row_len);
        // Rows are counted from the one that starts at `phase`.
        let (row, offset) = ((at - phase) / row_len, phase + (at - phase) % row_len);
        let mut alike = |row: usize| self.correlation(row * row_len + offset) > threshold;
        let least = bounds.start.saturating_sub(phase).div_ceil(row_len);
        let most = (bounds.end - RUN_LEN - offset) / row_len;
        let first = row - extent(row - least, row_len, |rows| alike(row - rows));
        let last = row + extent(most - row, row_len, |rows| alike(row + rows));
        let mut range = phase + first * row_len..bounds.end.min(phase + (last + 1) * row_len);
        if range.start < RESOLUTION {
            range.start = if phase == 0 { 0 } else { phase + sections::MIN_LEN.next_multiple_of(row_len) };
        }
        (range.len() >= RESOLUTION).then_some(Matrix { range, row_len })
    }

    /// The row length at element `start`, and the correlation that tells runs of its matrix from others.
    fn row_len(&mut self, start: usize) -> Option<(usize, f32)> {
        let isa = self.sampler.isa();
        for (index, part) in self.window.chunks_mut(TILE_LEN).enumerate() {
            let exponents = self.sampler.exponents(start + index * TILE_LEN, part.len());
            periods::deviations(
                isa,
                &exponents[..part.len()],
                part,
                &mut self.means[index * TILE_LEN / GROUP..],
            );
        }
        self.energy = periods::dot(isa, &self.window[..RUN_LEN], &self.window).max(1) as f32;
        let correlations: Vec<f32> =
            (GROUP..=MAX_ROW_LEN).step_by(GROUP).map(|lag| self.correlation_at(lag)).collect();
        let usual = correlations.iter().sum::<f32>() / correlations.len() as f32;
        // Several rows are as alike as one, so the true length is the one with most evidence from its multiples.
        let candidates = (2..=correlations.len()).map(|groups| {
            let count = (correlations.len() / groups) as f32;
            let excess = correlations[groups - 1..].iter().step_by(groups).sum::<f32>() / count - usual;
            (groups * GROUP, excess, excess * count.sqrt())
        });
        let (len, excess, evidence) = candidates.max_by(|a, b| a.2.total_cmp(&b.2))?;
        if evidence < LEAST_EVIDENCE {
            return None;
        }
        // The sum of all the window's rows shows the columns far more clearly than one run does.
        let (first, later) = self.window.split_at_mut(len);
        for row in later.chunks_exact(len) {
            first.iter_mut().zip(row).for_each(|(sum, deviation)| *sum += deviation);
        }
        self.energy *= (self.window.len() / len) as f32;
        (len..RUN_LEN).for_each(|index| self.window[index] = self.window[index - len]);
        Some((len, usual + excess / 2.0))
    }

    /// Where rows of `len` start, modulo `len`, given the window at `start`. Rows differ in scale, so the step
    /// from one group to the next varies most where a row ends. In a bucket, 0 is the best guess.
    fn phase(&self, start: usize, len: usize) -> usize {
        let variance = |group: usize| {
            let steps =
                self.means[group..].windows(2).step_by(len / GROUP).map(|pair| f32::from(pair[1] - pair[0]));
            let (count, sum) = (steps.len() as f32, steps.clone().sum::<f32>());
            (steps.map(|step| step * step).sum::<f32>() - sum * sum / count) / (count - 1.0).max(1.0)
        };
        let phases: Vec<_> =
            (0..len / GROUP).map(|group| ((start + (group + 1) * GROUP) % len, variance(group))).collect();
        let total: f32 = phases.iter().map(|phase| phase.1).sum();
        let at_zero = phases.iter().min_by_key(|phase| phase.0).map_or(0.0, |phase| phase.1);
        let stands_out = |&(_, most): &(usize, f32)| {
            most > ROW_END_CONTRAST * at_zero.max((total - most) / (phases.len() - 1) as f32)
        };
        phases
            .iter()
            .copied()
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .filter(stands_out)
            .map_or(0, |phase| phase.0)
    }

    /// The correlation of the run at element `start`.
    fn correlation(&mut self, start: usize) -> f32 {
        let isa = self.sampler.isa();
        periods::deviations(
            isa,
            &self.sampler.exponents(start, RUN_LEN)[..RUN_LEN],
            &mut self.window[RUN_LEN..],
            &mut self.means,
        );
        self.correlation_at(RUN_LEN)
    }

    fn correlation_at(&self, offset: usize) -> f32 {
        periods::dot(self.sampler.isa(), &self.window[..RUN_LEN], &self.window[offset..]) as f32 / self.energy
    }
}
