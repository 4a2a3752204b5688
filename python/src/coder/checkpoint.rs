//! A coder's state as bytes: each leg's error feedback, then a frame of every balance's powers.

use gradpack::{Context, Result, TensorView};

use super::Coder;
use super::leg::Leg;
use super::plan::UNCHANGED;
use crate::error::invalid;
use crate::runtime::REGISTRY;

impl Coder {
    pub(super) fn saved_parts(&self, cx: &mut Context) -> Result<[Vec<u8>; 3]> {
        let powers = UNCHANGED.compress(&TensorView::from_slice(&self.powers()), cx)?;
        Ok([self.legs[0].feedback.save(), self.legs[1].feedback.save(), powers])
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
        let &[first, second, frame] = parts else {
            return Err(invalid(format!("it has {} parts, not 3", parts.len())));
        };
        let mut legs = [Leg::new(&self.settings)?, Leg::new(&self.settings)?];
        legs[0].feedback.restore(first)?;
        legs[1].feedback.restore(second)?;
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
