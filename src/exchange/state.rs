//! Saving and restoring a reducer. `docs/format/hook-state.md` has the layout.

use super::Reducer;
use super::hop::HopFeedback;
use super::plan::UNCHANGED;
use crate::error::{Result, ensure, error};
use crate::exec::Context;
use crate::feedback::ErrorFeedback;
use crate::registry::Registry;
use crate::tensor::TensorView;

/// One rank's state between steps.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedState {
    /// The [settings](Reducer::settings) that it was saved under.
    pub settings: String,
    /// The rank that saved it.
    pub rank: usize,
    /// The steps that counted.
    pub steps: u64,
    /// The loss scale that the residuals are in.
    pub loss_scale: Option<f32>,
    /// A frame of every preconditioner's powers, then each error feedback of each hop.
    pub parts: Vec<Vec<u8>>,
}

impl Reducer {
    /// This rank's state. A restored run continues bit for bit.
    pub fn save(&self, cx: &mut Context) -> Result<SavedState> {
        let powers = UNCHANGED.compress(&TensorView::from_slice(&self.powers()), cx)?;
        let feedbacks = self.coder.hops.iter().flat_map(HopFeedback::feedbacks).map(ErrorFeedback::save);
        Ok(SavedState {
            settings: self.settings().into(),
            rank: self.rank,
            steps: self.coder.stats.steps,
            loss_scale: self.loss_scale,
            parts: [powers].into_iter().chain(feedbacks).collect(),
        })
    }

    /// Continues from what the same rank saved under the same settings. An error changes nothing.
    pub fn restore(&mut self, state: &SavedState, cx: &mut Context) -> Result<()> {
        let SavedState { settings, rank, steps, loss_scale, parts } = state;
        ensure!(
            settings == self.settings(),
            InvalidInput,
            "it was saved with {settings:.300}, not {:.300}",
            self.settings()
        );
        ensure!(
            *rank == self.rank,
            InvalidInput,
            "it was saved by rank {rank}, and this is rank {}; each rank saves its own",
            self.rank
        );
        if let Some(scale) = loss_scale.filter(|scale| !scale.is_normal()) {
            return Err(error!(Corrupt, "its loss scale is {scale}"));
        }
        let mut hops =
            [HopFeedback::new(self.feedback, &self.plan)?, HopFeedback::new(self.feedback, &self.plan)?];
        let expected = 1 + hops.iter().flat_map(HopFeedback::feedbacks).count();
        ensure!(parts.len() == expected, Corrupt, "it has {} parts, not {expected}", parts.len());
        for (feedback, saved) in hops.iter_mut().flat_map(HopFeedback::feedbacks_mut).zip(&parts[1..]) {
            feedback.restore(saved)?;
        }
        let mut powers = self.powers();
        Registry::new().decompress_into(&parts[0], &mut powers, cx)?;

        let mut powers = powers.into_iter();
        self.coder
            .preconditioners
            .iter_mut()
            .flatten()
            .for_each(|preconditioner| preconditioner.take_powers(&mut powers));
        (self.coder.hops, self.coder.stats.steps, self.loss_scale) = (hops, *steps, *loss_scale);
        Ok(())
    }

    fn powers(&self) -> Vec<f32> {
        self.coder
            .preconditioners
            .iter()
            .flatten()
            .flat_map(|preconditioner| preconditioner.powers())
            .copied()
            .collect()
    }
}
