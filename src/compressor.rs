//! A parsed descriptor string.

use std::fmt;
use std::ops::RangeInclusive;

use crate::codec::{CodecInfo, Policy};
use crate::error::Result;
use crate::exec::Context;
use crate::frame::{Chain, update};
use crate::simd::OutBytes;
use crate::tensor::{Layout, TensorView};

/// A codec with its parameters and byte stage, from [`Registry::compressor`](crate::Registry::compressor).
///
/// It displays as its descriptor in canonical spelling.
#[derive(Clone)]
pub struct Compressor {
    pub(crate) chain: Chain,
}

impl Compressor {
    /// The codec in front of any byte stage.
    pub fn info(&self) -> &CodecInfo {
        self.chain.info()
    }

    /// Whether decoded values may differ from the input.
    pub fn is_lossy(&self) -> bool {
        self.info().is_lossy()
    }

    /// What the codec declares under this descriptor.
    pub fn policy(&self) -> Policy {
        self.chain.codec.policy(&self.chain.params)
    }

    /// The most bits an element, if the codec takes a budget.
    pub fn bit_budget(&self) -> Option<f64> {
        self.chain.params.number(self.policy().bits_key?)
    }

    /// The budgets that the codec takes.
    pub(crate) fn bit_range(&self) -> Option<RangeInclusive<f64>> {
        let key = self.policy().bits_key?;
        self.info().parameters().iter().find(|parameter| parameter.key() == key)?.range().cloned()
    }

    /// This compressor with another budget from its [range](Self::bit_range).
    pub(crate) fn with_bit_budget(&self, bits: f64) -> Self {
        let mut changed = self.clone();
        self.policy().bits_key.inspect(|key| changed.chain.params.set_number(key, bits));
        changed
    }

    /// This compressor with so many low-rank components, if the codec takes some and the descriptor left that open.
    pub(crate) fn with_components(mut self, components: usize) -> Self {
        self.policy().components_key.inspect(|key| self.chain.params.set_integer(key, components as i64));
        self
    }

    /// The most bytes that a frame of any tensor of this layout takes.
    pub fn max_compressed_len(&self, layout: &Layout) -> Result<usize> {
        self.chain.max_frame_len(layout)
    }

    /// Compresses `input` into a new frame.
    pub fn compress(&self, input: &TensorView, cx: &mut Context) -> Result<Vec<u8>> {
        OutBytes::collect(self.max_compressed_len(input.layout())?, |out| {
            self.compress_to(input, None, out, cx)
        })
    }

    /// Writes a frame at the start of `out` and returns its length.
    ///
    /// [`max_compressed_len`](Self::max_compressed_len) bytes always suffice; fewer do if the frame fits.
    /// The rest of `out` is used as scratch. After an error `out` holds no frame.
    ///
    /// ```
    /// use gradpack::{Context, Registry, TensorView};
    ///
    /// let (registry, mut cx) = (Registry::new(), Context::new()?);
    /// let compressor = registry.compressor("FLOAT16:scale=auto")?;
    /// let gradient = TensorView::from_slice(&[1e-9f32; 1000]);
    /// let mut buffer = vec![0; compressor.max_compressed_len(gradient.layout())?];
    /// let len = compressor.compress_into(&gradient, &mut buffer, &mut cx)?;
    /// assert!(len < 2050);
    /// # Ok::<(), gradpack::Error>(())
    /// ```
    pub fn compress_into(&self, input: &TensorView, out: &mut [u8], cx: &mut Context) -> Result<usize> {
        self.compress_to(input, None, out.into(), cx)
    }

    /// The most bytes that a frame of any tensor of this layout takes against a base.
    pub fn max_compressed_len_against(&self, layout: &Layout) -> Result<usize> {
        update::max_len(&self.chain, layout)
    }

    /// Compresses `input` for a receiver that holds `base`. A lossless codec sends each element's step from the
    /// base's, and a lossy one the difference. A base of another shape or type is left unused.
    ///
    /// To learn what the receiver of a lossy frame will hold, [`apply`](crate::Registry::apply) it to the base.
    ///
    /// ```
    /// use gradpack::{Context, Registry, TensorView};
    ///
    /// let (registry, mut cx) = (Registry::new(), Context::new()?);
    /// let mut old: Vec<f32> = (0..10_000).map(|i| (i as f32).sin()).collect();
    /// let mut new = old.clone();
    /// new[7] += 1e-3;
    /// let (input, base) = (TensorView::from_slice(&new), TensorView::from_slice(&old));
    /// let update = registry.compressor("EXACT")?.compress_against(&input, &base, &mut cx)?;
    /// registry.apply(&update, &mut old, &mut cx)?;
    /// assert!(old == new && update.len() < 100);
    /// # Ok::<(), gradpack::Error>(())
    /// ```
    pub fn compress_against(
        &self,
        input: &TensorView,
        base: &TensorView,
        cx: &mut Context,
    ) -> Result<Vec<u8>> {
        let bound = self.max_compressed_len_against(input.layout())?;
        OutBytes::collect(bound, |out| self.compress_to(input, Some(base), out, cx))
    }

    /// As [`compress_against`](Self::compress_against), into a buffer as [`compress_into`](Self::compress_into) takes
    /// it. [`max_compressed_len_against`](Self::max_compressed_len_against) bytes always suffice. A lossy codec
    /// needs room for the coded difference, even where that turns out to change nothing.
    pub fn compress_against_into(
        &self,
        input: &TensorView,
        base: &TensorView,
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        self.compress_to(input, Some(base), out.into(), cx)
    }

    /// For bindings, whose frames lie in memory that their own language allocates.
    #[doc(hidden)]
    pub fn compress_to(
        &self,
        input: &TensorView,
        base: Option<&TensorView>,
        out: OutBytes,
        cx: &mut Context,
    ) -> Result<usize> {
        cx.call(|cx| match base {
            Some(base) => update::encode(&self.chain, input, base, out, cx),
            None => self.chain.encode(input, None, out, cx),
        })
    }
}

impl fmt::Display for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chain.fmt(f)
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compressor({self})")
    }
}
