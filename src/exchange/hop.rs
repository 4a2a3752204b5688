//! One trip across the link, with the error that it carries from step to step.

use super::plan::{Plan, Shard, UNCHANGED, nothing};
use crate::compressor::Compressor;
use crate::error::Result;
use crate::exec::Context;
use crate::feedback::{ErrorFeedback, FeedbackOptions, StepStats};
use crate::tensor::TensorView;

/// For each tensor, its feedback if it needs any.
pub(super) struct HopFeedback(Vec<Option<ErrorFeedback>>);

impl HopFeedback {
    /// Without `options`, no error is carried.
    pub(super) fn new(options: Option<FeedbackOptions>, plan: &Plan) -> Result<Self> {
        let feedback = |compressor: &Compressor| {
            let options = options.filter(|_| compressor.is_lossy());
            options.map(|options| ErrorFeedback::new(compressor.clone(), options)).transpose()
        };
        let tensors = plan.of_tensor.iter().map(|shards| feedback(&plan.shards[shards.start].compressor));
        tensors.collect::<Result<_>>().map(Self)
    }

    pub(super) fn feedbacks(&self) -> impl Iterator<Item = &ErrorFeedback> {
        self.0.iter().flatten()
    }

    pub(super) fn feedbacks_mut(&mut self) -> impl Iterator<Item = &mut ErrorFeedback> {
        self.0.iter_mut().flatten()
    }

    pub(super) fn stats(&self) -> StepStats {
        self.feedbacks().map(ErrorFeedback::stats).sum()
    }

    /// Writes the frame of `shard`, which belongs to `tensor`, at the start of `out`, and returns its length.
    pub(super) fn encode(
        &mut self,
        tensor: usize,
        shard: &Shard,
        bytes: &[u8],
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        // All zeros means an unused parameter or a rank that has run out of inputs. DDP discards the mean
        // of a parameter that no rank used, so any carried error must wait for a later step.
        if bytes.chunks(256).all(|chunk| chunk.iter().fold(0, |any, byte| any | byte) == 0) {
            return UNCHANGED.compress_into(&nothing(), out, cx);
        }
        let input = TensorView::from_bytes(bytes, shard.layout.type_ex(), shard.layout.shape())?;
        match &mut self.0[tensor] {
            // The key also picks the random stream, so no two shards of a model share one.
            Some(feedback) => feedback.compress_into(&format!("{tensor}.{}", shard.start), &input, out, cx),
            None => shard.compressor.compress_into(&input, out, cx),
        }
    }
}
