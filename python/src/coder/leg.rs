//! One trip across the link, with the error that it carries from step to step.

use gradpack::{Context, ErrorFeedback, Result, TensorView};

use super::plan::{Piece, UNCHANGED, nothing};
use super::settings::Settings;
use crate::feedback;

pub struct Leg {
    pub feedback: ErrorFeedback,
    has_state: bool,
}

impl Leg {
    pub fn new(settings: &Settings) -> Result<Self> {
        let options = feedback::options(settings.decay, settings.target_density)?;
        Ok(Self {
            feedback: ErrorFeedback::new(settings.compressor.clone(), options)?,
            has_state: settings.decay > 0.0 || settings.target_density.is_some(),
        })
    }

    /// Writes the frame of piece `number` at the start of `out`, and returns its length.
    pub fn encode(
        &mut self,
        number: usize,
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
        if self.has_state && piece.compressor.is_lossy() {
            self.feedback.compress_into(&number.to_string(), &input, out, cx)
        } else {
            piece.compressor.compress_into(&input, out, cx)
        }
    }
}
