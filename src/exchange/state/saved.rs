//! A state of any version, and what of it applies to a reducer.

use std::ops::Range;

use crate::error::{Error, Result, ensure, error};
use crate::exchange::side::{Hop, Memory, Side};
use crate::exec::lock;
use crate::feedback::{State, Tracker};
use crate::simd::{Isa, reduce};
use crate::tensor::{Layout, Storage};

/// Nothing in it depends on the plan, so another rank count or budget can use it.
pub(in crate::exchange) struct Saved {
    pub(in crate::exchange) rank: usize,
    pub(super) ranks: usize,
    pub(super) steps: u64,
    pub(super) loss_scale: Option<f32>,
    pub(in crate::exchange) run: Option<u64>,
    /// For each tensor, its shared preconditioner's powers, or none.
    pub(super) powers: Vec<Vec<f32>>,
    pub(super) residuals: Vec<Residual>,
    pub(super) paired: Vec<Paired>,
}

/// The error that a rank carries for a run of a tensor's elements, in the tensor's own units.
pub(super) struct Residual {
    pub(super) hop: Hop,
    pub(super) tensor: usize,
    pub(super) start: usize,
    pub(super) state: State,
}

/// The powers of one sender's frames of a shard.
pub(super) struct Paired {
    pub(super) tensor: usize,
    pub(super) start: usize,
    pub(super) sender: usize,
    pub(super) powers: Vec<f32>,
}

/// A model as messages and version 1 spell it.
pub(in crate::exchange) fn describe(layouts: &[Layout]) -> String {
    format!(
        "{} tensors: {}",
        layouts.len(),
        layouts.iter().map(Layout::to_string).collect::<Vec<_>>().join(", ")
    )
}

pub(super) fn another_model(saved: &str, side: &Side) -> Error {
    let saved: String = saved.chars().take(300).collect();
    error!(
        InvalidInput,
        "it was saved with another model, of {saved:?}, and this one has {:.300}",
        describe(&side.layouts)
    )
}

impl Residual {
    fn range(&self) -> Range<usize> {
        self.start..self.start + self.state.residual.len()
    }

    pub(super) fn check(&self, side: &Side) -> Result<()> {
        let room = side.layouts.get(self.tensor).and_then(|layout| layout.len().checked_sub(self.start));
        ensure!(
            room >= Some(self.state.residual.len()),
            Corrupt,
            "a residual lies outside tensor {}",
            self.tensor
        );
        Ok(())
    }
}

impl Saved {
    pub(in crate::exchange) fn into_memory(self, side: &Side, run: u64) -> Result<Memory> {
        let is_valid = self.loss_scale.is_none_or(|scale| scale.is_normal() && scale > 0.0);
        ensure!(is_valid, Corrupt, "its loss scale is {}", self.loss_scale.unwrap_or_default());
        ensure!(self.rank < self.ranks, Corrupt, "it is of rank {} among {}", self.rank, self.ranks);
        let mut memory = Memory::new(side, run);
        (memory.clock.steps, memory.loss_scale) = (self.steps, self.loss_scale);
        memory.clock.unit = self.loss_scale.map_or(1.0, f64::from);
        for (preconditioner, powers) in
            memory.shared.iter_mut().zip(&self.powers).filter(|(_, powers)| !powers.is_empty())
        {
            preconditioner.iter_mut().try_for_each(|preconditioner| preconditioner.set_powers(powers))?;
        }
        // The rest is the saver's own. On a second rank, its error would be sent twice.
        if self.rank != side.rank {
            return Ok(memory);
        }
        for Paired { tensor, start, sender, powers } in
            self.paired.iter().filter(|_| self.ranks == side.ranks)
        {
            let mut shards = side.plan.of_tensor.get(*tensor).cloned().unwrap_or_default();
            let Some(index) = shards.find(|&index| side.plan.shards[index].start == *start) else { continue };
            let shard = &side.plan.shards[index];
            let is_needed =
                shard.owner.is_some() && side.paired_senders(shard).any(|needed| needed == *sender);
            let fresh = side.preconditioner(shard, &shard.layout);
            if let Some(mut preconditioner) =
                fresh.filter(|fresh| is_needed && fresh.powers().len() == powers.len())
            {
                preconditioner.set_powers(powers)?;
                lock(&memory.shards[index]).paired.insert(*sender, preconditioner);
            }
        }
        // Those that suit a shard as they are go first, so that the others add to them.
        let suits = |residual: &Residual| {
            let mut shards = side.plan.of_tensor[residual.tensor].clone();
            shards.find(|&index| {
                let shard = &side.plan.shards[index];
                side.carries_error(shard)
                    && shard.range() == residual.range()
                    && side.hop_of(shard) == residual.hop
            })
        };
        let mut others = Vec::new();
        for residual in self.residuals {
            match suits(&residual) {
                Some(index) => lock(&memory.shards[index]).tracker = Tracker::restored(residual.state),
                None => others.push(residual),
            }
        }
        others.iter().try_for_each(|residual| spread(residual, self.ranks, side, &memory))?;
        Ok(memory)
    }
}

/// Adds a residual to those of the shards that it overlaps.
fn spread(residual: &Residual, saved_ranks: usize, side: &Side, memory: &Memory) -> Result<()> {
    for index in side.plan.of_tensor[residual.tensor].clone() {
        let shard = &side.plan.shards[index];
        let overlap = shard.start.max(residual.start)..shard.range().end.min(residual.range().end);
        if overlap.is_empty() || !side.carries_error(shard) {
            continue;
        }
        // A mean's error counts as much as that of all ranks' gradients.
        let weight = match (residual.hop, side.hop_of(shard)) {
            (Hop::Reduce, Hop::Broadcast) => 1.0 / saved_ranks as f32,
            (Hop::Broadcast, Hop::Reduce) => side.ranks as f32,
            _ => 1.0,
        };
        let tracker = &mut lock(&memory.shards[index]).tracker;
        let state = match &mut tracker.committed {
            Some(state) => state,
            none => none.insert(State { residual: Storage::zeros(shard.layout.len())?, ..State::default() }),
        };
        let values = &residual.state.residual[overlap.start - residual.start..][..overlap.len()];
        for (sum, value) in state.residual[overlap.start - shard.start..].iter_mut().zip(values) {
            *sum = (*sum + weight * value).clamp(f32::MIN, f32::MAX);
        }
        state.squares = reduce::sum_of_squares(Isa::Scalar, &state.residual);
    }
    Ok(())
}
