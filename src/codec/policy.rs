//! What a codec tells the layers above it, so that none of them needs its name.

/// How a codec, under given parameters, is best used from step to step.
///
/// ```
/// let unbiased = gradpack::Policy::default().unbiased_if(true);
/// assert_eq!(unbiased.feedback_decay, 0.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// Whether a decoded value is, on average over seeds, the input.
    pub unbiased: bool,
    /// Whether the codec rounds or selects at random, so that runs with no seed given should differ.
    pub random: bool,
    /// The share of the coding error that feedback carries to the next step, unless the caller chooses.
    pub feedback_decay: f32,
    /// Whether the exchange evens out a matrix's rows and columns first, unless the caller chooses.
    pub balance: bool,
    /// Whether Inf or NaN never decodes as all finite, finite input never as non-finite, and zeros as zeros.
    pub keeps_finiteness: bool,
    /// The number parameter that limits the bits an element, which can then be shared among tensors.
    pub bits_key: Option<&'static str>,
    /// The integer parameter that limits how many low-rank components are sent first, if the caller left it open.
    pub components_key: Option<&'static str>,
    /// The number parameter that promises a bound on the error of the values that the codec is given.
    pub error_bound: Option<ErrorBound>,
    /// The number parameter that is a threshold in the values' own units, which feedback can steer.
    pub threshold_key: Option<&'static str>,
}

/// A parameter that bounds the error, by its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorBound {
    /// The largest error of any value, in the values' own units.
    Absolute(&'static str),
    /// The least signal-to-noise ratio, in decibels.
    Decibels(&'static str),
}

impl Default for Policy {
    /// A biased codec with full error feedback.
    fn default() -> Self {
        Self {
            unbiased: false,
            random: false,
            feedback_decay: 1.0,
            balance: false,
            keeps_finiteness: true,
            bits_key: None,
            components_key: None,
            error_bound: None,
            threshold_key: None,
        }
    }
}

impl Policy {
    /// Marks the codec as unbiased, and so turns feedback off: such a codec's error can be larger than its
    /// input, and then grows if it is fed back.
    #[must_use]
    pub fn unbiased_if(self, unbiased: bool) -> Self {
        if unbiased { Self { unbiased, random: true, feedback_decay: 0.0, ..self } } else { self }
    }
}
