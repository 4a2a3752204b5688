//! Version 2: one string of bytes.

use super::saved::{Paired, Residual, Saved, another_model, describe};
use crate::element::TypeEx;
use crate::error::{Result, error};
use crate::exchange::side::{Hop, Memory, Side};
use crate::exec::lock;
use crate::feedback::checkpoint::{
    self, put_floats, put_shape, put_state, read_floats, read_layout, read_state,
};
use crate::tensor::Layout;
use crate::wire::put_varint;

const MAGIC: &[u8; 4] = b"\x89GPH";
const VERSION: u8 = 2;
/// The version of the feedback state whose fields a residual has.
const RESIDUAL_VERSION: u8 = 2;
/// The first byte of an entry that holds paired powers. A residual's is its hop.
const PAIRED: u8 = 2;

pub(in crate::exchange) fn write(side: &Side, memory: &Memory) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &[VERSION, side.has_given_owners.into()]].concat();
    bytes.extend([memory.clock.steps, memory.run].map(u64::to_le_bytes).as_flattened());
    bytes.extend(memory.loss_scale.unwrap_or(0.0).to_le_bytes());
    let put_numbers = |bytes: &mut Vec<u8>, numbers: [usize; 3]| {
        numbers.into_iter().for_each(|number| put_varint(bytes, number as u64))
    };
    put_numbers(&mut bytes, [side.rank, side.ranks, side.layouts.len()]);
    for (layout, preconditioner) in side.layouts.iter().zip(&memory.shared) {
        bytes.push(layout.type_ex().code());
        put_shape(&mut bytes, layout.shape());
        put_floats(&mut bytes, preconditioner.as_ref().map_or(&[], |preconditioner| preconditioner.powers()));
    }
    for (shard, kept) in side.plan.shards.iter().zip(&memory.shards) {
        let kept = lock(kept);
        if let Some(state) = &kept.tracker.committed {
            bytes.push(side.hop_of(shard) as u8);
            put_numbers(&mut bytes, [shard.tensor, shard.start, shard.layout.len()]);
            put_state(&mut bytes, state, RESIDUAL_VERSION);
        }
        for (&sender, preconditioner) in &kept.paired {
            bytes.push(PAIRED);
            put_numbers(&mut bytes, [shard.tensor, shard.start, sender]);
            put_floats(&mut bytes, preconditioner.powers());
        }
    }
    checkpoint::seal(bytes)
}

impl Saved {
    /// Refuses the state of another model than that of `side`.
    pub(in crate::exchange) fn read(bytes: &[u8], side: &Side) -> Result<Self> {
        let (_, mut reader) = checkpoint::open(bytes, MAGIC, VERSION..=VERSION, "the state")?;
        let (had_given_owners, steps, run, loss_scale) =
            (reader.u8()? != 0, reader.u64()?, reader.u64()?, reader.f32()?);
        let [rank, ranks, tensors] = [reader.varint()?, reader.varint()?, reader.varint()?];
        let (run, loss_scale) =
            (Some(run).filter(|&run| run != 0), Some(loss_scale).filter(|&scale| scale != 0.0));
        let mut saved =
            Self { rank, ranks, steps, loss_scale, run, powers: vec![], residuals: vec![], paired: vec![] };
        let mut layouts = Vec::new();
        for _ in 0..tensors {
            let type_ex = TypeEx::from_code(reader.u8()?)
                .ok_or_else(|| error!(Corrupt, "it has an unknown element type"))?;
            layouts.push(read_layout(&mut reader, type_ex)?);
            saved.powers.push(read_floats(&mut reader)?.to_vec());
        }
        // Residuals are `f32` whatever the tensors' types, so a change of precision is no other model.
        if !layouts.iter().map(Layout::shape).eq(side.layouts.iter().map(Layout::shape)) {
            let len = |layouts: &[Layout]| layouts.iter().map(|layout| layout.len() as u128).sum::<u128>();
            // A caller that shards the model itself cuts it differently for another rank count.
            let is_resharded = had_given_owners
                && side.has_given_owners
                && ranks != side.ranks
                && len(&layouts) == len(&side.layouts);
            return if is_resharded {
                Ok(Self { powers: vec![], ..saved })
            } else {
                Err(another_model(&describe(&layouts), side))
            };
        }
        while !reader.rest().is_empty() {
            let (kind, [tensor, start, third]) =
                (reader.u8()?, [reader.varint()?, reader.varint()?, reader.varint()?]);
            if kind == PAIRED {
                saved.paired.push(Paired {
                    tensor,
                    start,
                    sender: third,
                    powers: read_floats(&mut reader)?.to_vec(),
                });
                continue;
            }
            let hop = [Hop::Reduce, Hop::Broadcast].get(usize::from(kind)).copied();
            let hop = hop.ok_or_else(|| error!(Corrupt, "it has an entry of unknown kind {kind}"))?;
            let residual =
                Residual { hop, tensor, start, state: read_state(&mut reader, third, RESIDUAL_VERSION)? };
            residual.check(side)?;
            saved.residuals.push(residual);
        }
        Ok(saved)
    }
}
