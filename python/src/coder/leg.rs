//! One trip across the link, with the error that it carries from step to step.

use gradpack::{Compressor, Context, ErrorFeedback, Result, StepStats, TensorView};

use super::plan::{Piece, Plan, UNCHANGED, nothing};
use super::settings::Settings;

/// For each tensor, its feedback if it needs any.
pub struct Leg(Vec<Option<ErrorFeedback>>);

impl Leg {
    pub fn new(settings: &Settings, plan: &Plan) -> Result<Self> {
        let has_state = settings.decay > 0.0 || settings.target_density.is_some();
        let feedback = |compressor: &Compressor| {
            (has_state && compressor.is_lossy()).then(|| settings.feedback(compressor)).transpose()
        };
        let tensors = plan.of_tensor.iter().map(|pieces| feedback(&plan.pieces[pieces.start].compressor));
        tensors.collect::<Result<_>>().map(Self)
    }

    pub fn feedbacks(&self) -> impl Iterator<Item = &ErrorFeedback> {
        self.0.iter().flatten()
    }

    pub fn feedbacks_mut(&mut self) -> impl Iterator<Item = &mut ErrorFeedback> {
        self.0.iter_mut().flatten()
    }

    pub fn stats(&self) -> StepStats {
        self.feedbacks().map(ErrorFeedback::stats).sum()
    }

    /// Writes the frame of `piece`, which belongs to `tensor`, at the start of `out`, and returns its length.
    pub fn encode(
        &mut self,
        tensor: usize,
        piece: &Piece,
        bytes: &[u8],
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        // All zeros means an unused parameter or a rank that has run out of inputs. DDP discards the mean
        // of a parameter that no rank used, so any carried error must wait for a later step.
        if bytes.chunks(256).all(|chunk| chunk.iter().fold(0, |any, byte| any | byte) == 0) {
            return UNCHANGED.compress_into(&nothing(), out, cx);
        }
        let input = TensorView::from_bytes(bytes, piece.layout.type_ex(), piece.layout.shape())?;
        match &mut self.0[tensor] {
            // The key also picks the random stream, so no two pieces of a model share one.
            Some(feedback) => feedback.compress_into(&format!("{tensor}.{}", piece.start), &input, out, cx),
            None => piece.compressor.compress_into(&input, out, cx),
        }
    }
}
