//! What saving did.

use super::Spared;
use crate::compressor::Compressor;

/// What went into an archive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The length of the whole archive.
    pub archive_bytes: u64,
    /// One for each tensor, in order.
    pub tensors: Vec<Outcome>,
}

/// How one tensor was stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Its codec, with its own share of any bit budget.
    pub compressor: Compressor,
    /// Why it is exact, if its rule has a lossy codec.
    pub spared: Option<Spared>,
    /// The position of an equal tensor, whose frame it shares.
    pub same_as: Option<usize>,
    /// The length of its frame, or 0 if that is another tensor's.
    pub frame_bytes: usize,
    /// The error of a lossy frame of its own, under [`Options::measure_error`](super::Options).
    pub error: Option<SquaredError>,
    pub(crate) frame: usize,
}

/// Sums of squares over some tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SquaredError {
    /// Of the values.
    pub signal: f64,
    /// Of their errors.
    pub noise: f64,
}

impl SquaredError {
    /// The root-mean-square error over the root-mean-square value.
    pub fn relative(self) -> f64 {
        if self.noise == 0.0 { 0.0 } else { (self.noise / self.signal).sqrt() }
    }
}

impl std::iter::Sum for SquaredError {
    fn sum<I: Iterator<Item = Self>>(errors: I) -> Self {
        errors.fold(Self::default(), |a, b| Self { signal: a.signal + b.signal, noise: a.noise + b.noise })
    }
}
