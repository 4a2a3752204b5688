//! Choosing entropy tables: the best built-in shape, with rows fitted where they pay for their bytes.

use crate::codecs::rate::format::{Binning, BuiltIn, Model, SHAPES};
use crate::entropy::context_rans::{CONTEXTS, Counts};

/// A context that takes fewer bits than this cannot save enough to be worth fitting.
const LEAST_BITS_TO_FIT: f32 = 300.0;

/// The bits that a row seems to save by fitting a sample's noise, for each symbol that a count stands for.
const OVERFIT_BITS: f32 = 8.0;
/// Storing any row takes a flag for each context, and half a byte of padding on average.
const ROW_LIST_BITS: f32 = CONTEXTS as f32 + 4.0;

impl Model {
    /// The cheapest model, and the bits that it and the counted symbols take. Each count stands for
    /// `thinning` symbols.
    pub(super) fn fit(binning: Binning, counts: &Counts, thinning: f64) -> (Self, f64) {
        let total = |bits: &[f32; CONTEXTS]| bits.iter().sum::<f32>();
        let shapes = (0..SHAPES).map(|shape| (shape, counts.bits(&BuiltIn::get(binning, shape).prices)));
        let (shape, bits) =
            shapes.min_by(|a, b| total(&a.1).total_cmp(&total(&b.1))).expect("there are shapes");
        let overfit = OVERFIT_BITS * (thinning as f32 - 1.0).max(0.0);
        let mut saved = -ROW_LIST_BITS;
        let fitted = std::array::from_fn(|context| {
            let (row, fitted_bits) = (bits[context] >= LEAST_BITS_TO_FIT).then(|| counts.fit(context))?;
            let saving = bits[context] - fitted_bits;
            (saving > overfit).then_some(row).inspect(|_| saved += saving)
        });
        let model = if saved > 0.0 {
            Self::with_rows(binning, shape, fitted)
        } else {
            Self::built_in(binning, shape)
        };
        (model, f64::from(total(&bits) - saved.max(0.0)))
    }
}
