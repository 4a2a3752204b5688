//! A coder's state as bytes: a frame of every balance's powers, then each error feedback of each leg.

use gradpack::{Context, ErrorFeedback, Result, TensorView};

use super::Coder;
use super::leg::Leg;
use super::plan::UNCHANGED;
use crate::error::invalid;
use crate::runtime::REGISTRY;

impl Coder {
    pub(super) fn saved_parts(&self, cx: &mut Context) -> Result<Vec<Vec<u8>>> {
        let powers = UNCHANGED.compress(&TensorView::from_slice(&self.powers()), cx)?;
        Ok([powers]
            .into_iter()
            .chain(self.legs.iter().flat_map(Leg::feedbacks).map(ErrorFeedback::save))
            .collect())
    }

    /// Checks everything before it changes anything.
    pub(super) fn restore_all(
        &mut self,
        rank: usize,
        steps: u64,
        loss_scale: Option<f32>,
        parts: &[&[u8]],
    ) -> Result<()> {
        if rank != self.rank {
            return Err(invalid(format!(
                "it was saved by rank {rank}, and this is rank {}; each rank saves its own",
                self.rank
            )));
        }
        if let Some(scale) = loss_scale.filter(|scale| !scale.is_normal()) {
            return Err(invalid(format!("its loss scale is {scale}")));
        }
        let mut legs = [Leg::new(&self.settings, &self.plan)?, Leg::new(&self.settings, &self.plan)?];
        let expected = 1 + legs.iter().flat_map(Leg::feedbacks).count();
        let Some((frame, saved)) = parts.split_first().filter(|_| parts.len() == expected) else {
            return Err(invalid(format!("it has {} parts, not {expected}", parts.len())));
        };
        for (feedback, saved) in legs.iter_mut().flat_map(Leg::feedbacks_mut).zip(saved) {
            feedback.restore(saved)?;
        }
        let mut powers = self.powers();
        self.call.run(|cx| REGISTRY.decompress_into(frame, &mut powers, cx))?;

        let mut powers = powers.into_iter();
        self.balances.iter_mut().flatten().for_each(|balance| balance.take_powers(&mut powers));
        (self.legs, self.steps, self.loss_scale) = (legs, steps, loss_scale);
        Ok(())
    }

    fn powers(&self) -> Vec<f32> {
        self.balances.iter().flatten().flat_map(|balance| balance.powers()).copied().collect()
    }
}
