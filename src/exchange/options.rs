//! A reducer's options.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error};

/// How all-reduce moves frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    /// Whichever of the others has the busiest rank send less.
    #[default]
    Auto,
    /// Each rank sends its frames to every other, and each averages them all.
    Gather,
    /// A reduce-scatter, in which each shard's owner averages it, and then an all-gather of the means.
    Scatter,
}

impl FromStr for Route {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |route: &Self| route.to_string().eq_ignore_ascii_case(text.trim());
        let route = [Self::Auto, Self::Gather, Self::Scatter].into_iter().find(named);
        route.ok_or_else(|| error!(InvalidInput, "exchange must be auto, gather or scatter, not {text:?}"))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
        })
    }
}

/// The options of a [`Reducer`](super::Reducer). Every rank gives the same. What is `None` follows from the
/// codec and the tensors.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The share of each step's coding error that is added to the next, from 0 (no feedback) to 1.
    pub decay: Option<f32>,
    /// Under full feedback, the most of each gradient, from 0 to 1, that is sent a second time to make up for the
    /// delay of what is held back. Later steps take it back.
    pub lead: Option<f32>,
    /// Whether to divide each matrix by its running row and column magnitudes before coding it.
    pub balance: Option<bool>,
    /// For a codec with a threshold: the share of values toward which each tensor's threshold is steered.
    pub target_density: Option<f64>,
    /// Whether the tensors are gradients, which bear absolute error. If not, those that [do not](crate::model::Spared)
    /// travel exactly: small vectors, and tensors with no negative value.
    pub gradients: bool,
    /// Under a lossy codec, only tensors with fewer elements than this count as small. 0 spares no tensor at all.
    pub exact_below: Option<usize>,
    /// The route of all-reduce.
    pub route: Route,
    /// The rank that owns each tensor. This cuts no tensor into shards, and implies [`Route::Scatter`].
    pub owners: Option<Vec<usize>>,
    /// The seed of codecs that draw random numbers. Each step, rank and shard gets its own stream.
    /// Without one, each reducer draws a fresh seed, which is saved with its state.
    pub seed: Option<u64>,
}
