//! Which of a model's tensors a lossy codec must leave exact.
//!
//! A lossy codec's error is absolute: it follows the tensor's large values. That ruins a value whose own
//! size matters, such as a variance that is divided by, or a bias that shifts a whole channel.

use crate::element::TypeEx;
use crate::exec::Context;
use crate::simd::convert::Conversion;
use crate::simd::reduce::max_magnitude_bits;
use crate::tensor::{Layout, TensorView};

/// Below this many elements, a frame's header takes much of what a lossy codec could save.
const DEFAULT_EXACT_BELOW: usize = 1024;

/// Why a tensor is kept exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Spared {
    /// It holds integers or booleans.
    NotFloat,
    /// It is small, or a vector of one value for each channel of some layer.
    Small,
    /// It has no negative value, as variances, second moments, scales and probabilities do not.
    NoNegatives,
    /// It is stored, and holds Inf or NaN, as a mask does.
    NotFinite,
    /// It is stored, and holds a double that no `f32` comes close to.
    OutOfRange,
    /// Its elements are of a type that the codec does not take.
    OtherType,
}

/// The rule for one model.
#[derive(Clone, Copy, Debug)]
pub struct Sparing {
    exact_below: usize,
    /// The longest axis of any matrix. A longer vector is no bias or norm, but tensors laid end to end.
    widest_layer: usize,
}

impl Sparing {
    /// The rule for a model of these tensors.
    pub fn new<'a>(layouts: impl IntoIterator<Item = &'a Layout>) -> Self {
        let matrices = layouts.into_iter().filter(|layout| !is_vector(layout));
        let widest_layer = matrices.flat_map(|layout| layout.shape().iter().copied()).max().unwrap_or(0);
        Self { exact_below: DEFAULT_EXACT_BELOW, widest_layer }
    }

    /// A rule for which small means fewer than `len` elements, whatever the shape.
    pub fn below(len: usize) -> Self {
        Self { exact_below: len, widest_layer: 0 }
    }

    /// What can be told without the values.
    pub fn by_layout(&self, layout: &Layout) -> Option<Spared> {
        let is_small =
            layout.len() < self.exact_below || is_vector(layout) && layout.len() <= self.widest_layer;
        if layout.type_ex().is_float() { is_small.then_some(Spared::Small) } else { Some(Spared::NotFloat) }
    }

    /// [`Spared::NoNegatives`], if it holds. This stops at the first negative value or NaN.
    pub fn by_sign(tensor: &TensorView, cx: &Context) -> Option<Spared> {
        const RUN: usize = 256;
        let (layout, mut elements, mut doubles) = (tensor.layout(), [0; 8 * RUN], [0.0f64; RUN]);
        let conversion = Conversion::keeping_finite(cx.isa, layout.type_ex(), TypeEx::Double);
        for start in (0..layout.len()).step_by(RUN) {
            let len = RUN.min(layout.len() - start);
            let (elements, doubles) = (&mut elements[..len * layout.type_ex().width()], &mut doubles[..len]);
            tensor.gather(cx.isa, start, elements);
            conversion.run(elements, bytemuck::cast_slice_mut(doubles));
            if !doubles.iter().fold(true, |all, &value| all & (value >= 0.0)) {
                return None;
            }
        }
        Some(Spared::NoNegatives)
    }

    /// [`Spared::NotFinite`] or [`Spared::OutOfRange`] for packed floats, if either holds.
    pub(super) fn by_range(elements: &[u8], type_ex: TypeEx, cx: &Context) -> Option<Spared> {
        const RUN: usize = 4096;
        if type_ex == TypeEx::Double {
            let normal = f64::from(f32::MIN_POSITIVE)..=f64::from(f32::MAX);
            let mut sizes = elements.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes).abs());
            let outlier = sizes.find(|size| *size != 0.0 && !normal.contains(size))?;
            return Some(if outlier.is_finite() { Spared::OutOfRange } else { Spared::NotFinite });
        }
        let (conversion, mut floats) =
            (Conversion::keeping_finite(cx.isa, type_ex, TypeEx::Float), [0.0; RUN]);
        let is_not_finite = |run: &[u8]| {
            let floats = &mut floats[..run.len() / type_ex.width()];
            conversion.run(run, bytemuck::cast_slice_mut(floats));
            max_magnitude_bits(cx.isa, floats) >= f32::INFINITY.to_bits()
        };
        elements.chunks(RUN * type_ex.width()).any(is_not_finite).then_some(Spared::NotFinite)
    }
}

/// Whether at most one axis is longer than 1, as in `[C]` or `[1, C, 1, 1]`.
fn is_vector(layout: &Layout) -> bool {
    layout.is_empty() || layout.shape().iter().filter(|&&extent| extent > 1).count() <= 1
}
