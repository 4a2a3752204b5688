//! Coding the messages of one bucket: a rank's share, an owner's mean, and the result.

use gradpack::{Context, Layout, Result, Seed, TypeEx, bf16, f16};

use super::Coder;
use super::message::{self, Message, Received, Slot};
use crate::error::invalid;

impl Coder {
    /// Groups the pieces of the numbered tensors, which lie end to end in a bucket of this layout.
    pub(super) fn plan_bucket(&mut self, tensors: &[usize], bucket: &Layout) -> Result<()> {
        let (mut slots, mut len) = (vec![], 0);
        for &tensor in tensors {
            let layout = self.layouts.get(tensor).filter(|layout| layout.type_ex() == bucket.type_ex());
            let layout = layout.ok_or_else(|| {
                invalid(format!("tensor {tensor} came as {}, which is not its type", bucket.type_ex()))
            })?;
            let pieces = self.plan.of_tensor[tensor].clone();
            slots.extend(pieces.map(|piece| Slot {
                tensor,
                piece,
                start: len + self.plan.pieces[piece].start,
            }));
            len += layout.len();
        }
        if len != bucket.len() {
            return Err(invalid(format!("a bucket of {len} elements came with {}", bucket.len())));
        }
        self.messages = message::group(&self.plan, &slots, self.ranks);
        self.bucket_type = bucket.type_ex();
        self.gradient_bytes += bucket.byte_len() as u64;
        Ok(())
    }

    /// Writes this rank's share of a message. It may overwrite that part of the bucket.
    pub(super) fn encode_share(
        &mut self,
        message: &Message,
        bucket: &mut [u8],
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        let mut len = 0;
        for slot in &message.slots {
            cx.set_seed(self.seed(self.rank, slot.piece));
            let piece = &self.plan.pieces[slot.piece];
            let mut bytes = part(bucket, self.bucket_type, slot.start, piece.layout.len());
            if piece.compressor.is_lossy() {
                let values = self.floats.read(bytes, self.bucket_type)?;
                if let Some(balance) = &self.balances[slot.piece] {
                    balance.divide(values);
                }
                bytes = bytemuck::cast_slice_mut(values);
            }
            len += self.legs[0].encode(slot.tensor, piece, bytes, &mut out[len..], cx)?;
        }
        Ok(len)
    }

    /// Averages everyone's shares of a message that this rank owns, and encodes the result.
    pub(super) fn encode_mean(
        &mut self,
        message: &Message,
        mut shares: Received,
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        let mut len = 0;
        for slot in &message.slots {
            cx.set_seed(self.seed(self.ranks + self.rank, slot.piece));
            let piece = &self.plan.pieces[slot.piece];
            let room = self.owned_mean.take(piece.layout.byte_len().div_ceil(size_of::<f32>()))?;
            let bytes = &mut bytemuck::cast_slice_mut(room)[..piece.layout.byte_len()];
            self.floats.write(bytes, piece.layout.type_ex(), |mean| shares.next_mean(mean, cx))?;
            len += self.legs[1].encode(slot.tensor, piece, bytes, &mut out[len..], cx)?;
        }
        Ok(len)
    }

    /// Writes the mean of what was received, everyone's shares or the owner's result, into the bucket.
    pub(super) fn decode_mean(
        &mut self,
        message: &Message,
        mut received: Received,
        bucket: &mut [u8],
        cx: &mut Context,
    ) -> Result<()> {
        for slot in &message.slots {
            let bytes = part(bucket, self.bucket_type, slot.start, self.plan.pieces[slot.piece].layout.len());
            self.step_is_finite &= self.floats.write(bytes, self.bucket_type, |mean| {
                received.next_mean(mean, cx)?;
                if let Some(balance) = &mut self.balances[slot.piece] {
                    balance.multiply(mean);
                }
                Ok(saturate(mean, self.bucket_type))
            })?;
        }
        Ok(())
    }

    fn seed(&self, sender: usize, piece: usize) -> Seed {
        Seed::new(self.settings.seed).step(self.steps).sender(sender as u64).tensor(piece as u64)
    }
}

fn part(bucket: &mut [u8], type_ex: TypeEx, start: usize, len: usize) -> &mut [u8] {
    &mut bucket[start * type_ex.width()..][..len * type_ex.width()]
}

/// Keeps coding error from pushing a finite value out of a narrow type. Returns whether all are finite.
fn saturate(values: &mut [f32], type_ex: TypeEx) -> bool {
    let largest = match type_ex {
        TypeEx::Float16 => f16::MAX.to_f32(),
        TypeEx::Bfloat16 => bf16::MAX.to_f32(),
        _ => f32::MAX,
    };
    // Without an early exit, so that it vectorises.
    if values.iter().fold(true, |fits, value| fits & (value.abs() <= largest)) {
        return true;
    }
    values
        .iter_mut()
        .filter(|value| value.is_finite())
        .for_each(|value| *value = value.clamp(-largest, largest));
    values.iter().all(|value| value.is_finite())
}
