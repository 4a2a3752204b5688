//! Finding the matrices in a flat tensor. Loud and quiet columns make a run of exponents resemble the run
//! that lies a whole number of rows further on.

use std::ops::Range;

use super::block::BLOCK_LEN;
use super::columns::Matrix;
use super::kernels::periods::{self, GROUP};
use super::sample::Sampler;
use super::sections::{self, Sections};

/// The runs that are compared.
const RUN_LEN: usize = 2048;
/// Row lengths are looked for among the multiples of [`GROUP`] up to this.
const MAX_ROW_LEN: usize = 1 << 14;
const WINDOW_LEN: usize = MAX_ROW_LEN + RUN_LEN;
/// Four times the spread that chance gives the likeness of two runs.
const LEAST_EVIDENCE: f32 = 0.09;
/// A search moves on by the first at the least, and by the second at the most.
const STRIDES: (usize, usize) = (1 << 16, 1 << 20);
/// How closely the ends of a matrix are found.
const RESOLUTION: usize = 2 * BLOCK_LEN;
/// Searching a shorter tensor would take too large a share of its time.
const MIN_TENSOR_LEN: usize = 1 << 18;

/// The matrices that show in a tensor of `len`, in order. Each is long enough for a section, and so is
/// whatever comes before the first.
pub(super) fn find_matrices(sampler: &mut Sampler, len: usize) -> Vec<Matrix> {
    if len < MIN_TENSOR_LEN {
        return Vec::new();
    }
    let len = (len as u64).min(Sections::MAX_START) as usize;
    let mut search = Search { sampler, window: vec![0; WINDOW_LEN], energy: 1.0, means: [0; _] };
    let (mut matrices, mut at, mut stride) = (Vec::<Matrix>::new(), MAX_ROW_LEN, STRIDES.0);
    while at + STRIDES.0 <= len {
        let (covered, mut next) = (matrices.last().map_or(0, |matrix| matrix.range.end), at + stride);
        if let Some(matrix) = search.matrix(at, covered..len) {
            // Only a long find resets the stride, so that many short ones cannot make the search slow.
            stride = if matrix.range.len() >= 4 * STRIDES.0 { STRIDES.0 / 2 } else { stride };
            next = (matrix.range.end + 2 * RESOLUTION).max(at + stride);
            matrices.push(matrix);
        }
        (at, stride) = (next, STRIDES.1.min(2 * stride));
    }
    matrices
}

/// How many rows away, up to `most`, the rows are still `alike`: found in growing steps, and then by halving.
fn reach(most: usize, row_len: usize, mut alike: impl FnMut(usize) -> bool) -> usize {
    let (mut good, mut bad, mut step) = (0, most + 1, STRIDES.0 / row_len);
    while (bad - good) * row_len > RESOLUTION {
        let tried = good + step.min((bad - good) / 2);
        // A single row can be odd, so a miss gets a second look.
        match alike(tried) || tried + 1 < bad && alike(tried + 1) {
            true => good = tried,
            false => bad = tried,
        }
        step = (2 * step).min(STRIDES.1 / 2 / row_len);
    }
    if bad > most { most } else { good.midpoint(bad) }
}

struct Search<'a, 'b> {
    sampler: &'a mut Sampler<'b>,
    /// Deviations of exponents. The first run is the one that others are compared with.
    window: Vec<i16>,
    /// The product of that run and one that is wholly like it.
    energy: f32,
    /// Of each group in the window, in quarters of an octave.
    means: [i16; WINDOW_LEN / GROUP],
}

impl Search<'_, '_> {
    /// The matrix around element `at`, which is a row or more from the start of `bounds`.
    fn matrix(&mut self, at: usize, bounds: Range<usize>) -> Option<Matrix> {
        let (row_len, threshold) = self.row_len(at)?;
        let phase = self.phase(at, row_len);
        // Rows are counted from the one that starts at `phase`.
        let (row, offset) = ((at - phase) / row_len, phase + (at - phase) % row_len);
        let mut alike = |row: usize| self.likeness(row * row_len + offset) > threshold;
        let least = bounds.start.saturating_sub(phase).div_ceil(row_len);
        let most = (bounds.end - RUN_LEN - offset) / row_len;
        let first = row - reach(row - least, row_len, |rows| alike(row - rows));
        let last = row + reach(most - row, row_len, |rows| alike(row + rows));
        let mut range = phase + first * row_len..bounds.end.min(phase + (last + 1) * row_len);
        if range.start < RESOLUTION {
            range.start = if phase == 0 { 0 } else { phase + sections::MIN_LEN.next_multiple_of(row_len) };
        }
        (range.len() >= RESOLUTION).then_some(Matrix { range, row_len })
    }

    /// The row length at element `start`, and the likeness that tells runs of its matrix from others.
    fn row_len(&mut self, start: usize) -> Option<(usize, f32)> {
        let isa = self.sampler.isa();
        for (index, part) in self.window.chunks_mut(BLOCK_LEN).enumerate() {
            let exponents = self.sampler.exponents(start + index * BLOCK_LEN, part.len());
            periods::deviations(
                isa,
                &exponents[..part.len()],
                part,
                &mut self.means[index * BLOCK_LEN / GROUP..],
            );
        }
        self.energy = periods::dot(isa, &self.window[..RUN_LEN], &self.window).max(1) as f32;
        let likenesses: Vec<f32> =
            (GROUP..=MAX_ROW_LEN).step_by(GROUP).map(|lag| self.likeness_at(lag)).collect();
        let usual = likenesses.iter().sum::<f32>() / likenesses.len() as f32;
        // Several rows are as alike as one, so the true length is the one with most evidence from its multiples.
        let candidates = (2..=likenesses.len()).map(|groups| {
            let count = (likenesses.len() / groups) as f32;
            let excess = likenesses[groups - 1..].iter().step_by(groups).sum::<f32>() / count - usual;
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
        let stands_out =
            |&(_, most): &(usize, f32)| most > 3.0 * at_zero.max((total - most) / (phases.len() - 1) as f32);
        phases
            .iter()
            .copied()
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .filter(stands_out)
            .map_or(0, |phase| phase.0)
    }

    /// The likeness of the run at element `start`.
    fn likeness(&mut self, start: usize) -> f32 {
        let isa = self.sampler.isa();
        periods::deviations(
            isa,
            &self.sampler.exponents(start, RUN_LEN)[..RUN_LEN],
            &mut self.window[RUN_LEN..],
            &mut self.means,
        );
        self.likeness_at(RUN_LEN)
    }

    fn likeness_at(&self, offset: usize) -> f32 {
        periods::dot(self.sampler.isa(), &self.window[..RUN_LEN], &self.window[offset..]) as f32 / self.energy
    }
}
