//! Which codec each tensor of a file gets.

use gradpack::{Compressor, Context, Layout, Result, Seed, TensorView};

use crate::REGISTRY;
use crate::failure::About;

/// The default codec, and the one for tensors that must not lose anything.
const LOSSLESS: &str = "EXACT";

/// One codec applied to a whole file, as `compress` writes it and `bench` measures it.
pub struct Packer {
    chosen: Compressor,
    lossless: Compressor,
    seed: u64,
}

impl Packer {
    pub fn new(chosen: Option<&Compressor>, seed: u64) -> Result<Self> {
        let lossless = REGISTRY.compressor(LOSSLESS)?;
        Ok(Self { chosen: chosen.unwrap_or(&lossless).clone(), lossless, seed })
    }

    /// Integers and bools are indices, counters and masks, which a lossy codec would break.
    fn compressor(&self, layout: &Layout) -> &Compressor {
        if self.chosen.is_lossy() && !layout.type_ex().is_float() { &self.lossless } else { &self.chosen }
    }

    /// Room for each tensor's frame, or the first tensor that the codec cannot take.
    pub fn frame_bounds(&self, tensors: &[(String, Layout)]) -> Result<Vec<usize>> {
        let bound = |(name, layout): &(String, Layout)| {
            self.compressor(layout).max_compressed_len(layout).about_tensor(name)
        };
        tensors.iter().map(bound).collect()
    }

    /// Compresses the tensor at `position` in its file and returns the length of its frame.
    pub fn pack(
        &self,
        position: usize,
        tensor: &TensorView<'_>,
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        cx.set_seed(Seed::new(self.seed).tensor(position as u64));
        self.compressor(tensor.layout()).compress_into(tensor, out, cx)
    }
}
