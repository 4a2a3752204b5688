//! Groups a bucket's pieces into messages, which are frames end to end.

use gradpack::{CompressionDescriptor, Context, Result};

use super::plan::{Plan, Route};
use crate::error::invalid;
use crate::runtime::REGISTRY;

/// A gathered bucket goes as several messages, so that one travels while the next is encoded.
const MOST_MESSAGES: usize = 8;
const LEAST_MESSAGE_BYTES: usize = 16 << 10;

/// A piece of a tensor, and the place of its first element in the bucket.
#[derive(Clone, Copy)]
pub struct Slot {
    pub tensor: usize,
    pub piece: usize,
    pub start: usize,
}

#[derive(Clone, Default)]
pub struct Message {
    pub owner: Option<usize>,
    pub slots: Vec<Slot>,
    pub bound: usize,
}

pub fn group(plan: &Plan, slots: &[Slot], ranks: usize) -> Vec<Message> {
    let total: usize = slots.iter().map(|slot| plan.pieces[slot.piece].bound).sum();
    let full = (total / MOST_MESSAGES).max(LEAST_MESSAGE_BYTES);
    let mut messages = vec![Message::default(); if plan.route == Route::Scatter { ranks } else { 1 }];
    for &slot in slots {
        let piece = &plan.pieces[slot.piece];
        if piece.owner.is_none() && messages[messages.len() - 1].bound >= full {
            messages.push(Message::default());
        }
        let index = piece.owner.unwrap_or(messages.len() - 1);
        let message = &mut messages[index];
        message.owner = piece.owner;
        message.slots.push(slot);
        message.bound += piece.bound;
    }
    messages.retain(|message| !message.slots.is_empty());
    messages
}

/// The unread frames of the same message from each of some ranks.
pub struct Received<'a>(pub Vec<(usize, &'a [u8])>);

impl Received<'_> {
    /// Writes the mean of each rank's next frame to `out`. An empty frame stands for zeros.
    pub fn next_mean(&mut self, out: &mut [f32], cx: &mut Context) -> Result<()> {
        let blame =
            |rank: usize| move |error: gradpack::Error| error.about(format_args!("a frame from rank {rank}"));
        let (mut ranks, mut frames) = (vec![], vec![]);
        for (rank, unread) in &mut self.0 {
            let header = CompressionDescriptor::read(unread).map_err(blame(*rank))?;
            let frame = unread.split_off(..header.compressed_len());
            let frame = frame.ok_or_else(|| blame(*rank)(invalid("it is longer than its message")))?;
            if !header.layout().is_empty() {
                ranks.push(*rank);
                frames.push(frame);
            }
        }
        if frames.is_empty() {
            out.fill(0.0);
            return Ok(());
        }
        if let Err(error) = REGISTRY.mean(&frames, out, cx) {
            for (&rank, frame) in ranks.iter().zip(frames) {
                REGISTRY.accumulate(frame, out, 1.0, cx).map_err(blame(rank))?;
            }
            return Err(error);
        }
        if frames.len() < self.0.len() {
            let share = frames.len() as f32 / self.0.len() as f32;
            out.iter_mut().for_each(|value| *value *= share);
        }
        Ok(())
    }
}
