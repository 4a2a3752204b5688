//! Which shards travel together, and who sends them to whom.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Route;
use super::message::{self, Received};
use super::plan::{Plan, Shard};
use super::side::{Hop, Side};
use crate::error::{Result, ensure};
use crate::exec::Context;

/// A call's tensors go in several rounds, so that one travels while the next is encoded.
const MOST_ROUNDS: usize = 4;
/// A smaller round costs more in calls and latency than it gains in overlap.
const LEAST_ROUND_BYTES: usize = 64 << 10;

/// Groups the shards of the numbered tensors into rounds, in order.
pub(super) fn rounds(plan: &Plan, tensors: impl Iterator<Item = usize> + Clone) -> Vec<Vec<usize>> {
    let shards_of = tensors.map(|tensor| plan.of_tensor[tensor].clone());
    let bound = |shards: Range<usize>| plan.shards[shards].iter().map(|shard| shard.bound).sum::<usize>();
    let full = (shards_of.clone().map(bound).sum::<usize>() / MOST_ROUNDS).max(LEAST_ROUND_BYTES);
    let (mut rounds, mut open, mut len) = (Vec::new(), Vec::new(), 0);
    for shards in shards_of {
        len += bound(shards.clone());
        open.extend(shards);
        if len >= full {
            rounds.push(std::mem::take(&mut open));
            len = 0;
        }
    }
    rounds.extend((!open.is_empty()).then_some(open));
    rounds
}

/// Each shard's frames, in the order of their senders.
pub(super) type Frames<'m> = BTreeMap<usize, Vec<Received<'m>>>;

/// One hop of some shards, as one rank sees it.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub(super) side: &'a Side,
    pub(super) shards: &'a [usize],
    pub(super) hop: Hop,
}

impl<'a> Round<'a> {
    /// The shards in the message from one rank to another, or to itself.
    pub(super) fn between(self, sender: usize, receiver: usize) -> impl Iterator<Item = (usize, &'a Shard)> {
        let shards = self.shards.iter().map(move |&index| (index, &self.side.plan.shards[index]));
        shards.filter(move |(_, shard)| match (self.hop, shard.owner) {
            (Hop::Reduce, owner) => owner.is_none_or(|owner| owner == receiver && owner != sender),
            (Hop::Broadcast, owner) => owner == Some(sender),
        })
    }

    pub(super) fn is_same_for_all(self) -> bool {
        self.hop == Hop::Broadcast || self.side.plan.route == Route::Gather
    }

    /// The shards of each message that this rank writes: one for all ranks, or one for each.
    pub(super) fn outgoing(self) -> impl Iterator<Item = impl Iterator<Item = (usize, &'a Shard)>> {
        let receivers = 0..if self.is_same_for_all() { 1 } else { self.side.ranks };
        receivers.map(move |receiver| self.between(self.side.rank, receiver))
    }

    fn senders(self) -> impl Iterator<Item = usize> {
        (0..self.side.ranks).filter(move |&sender| self.between(sender, self.side.rank).next().is_some())
    }

    /// The other ranks that send to this one, each with the most bytes that its message can have.
    pub(super) fn incoming(self) -> Result<Vec<(usize, usize)>> {
        let capacity = |peer| {
            self.between(peer, self.side.rank).map(|(_, shard)| shard.capacity()).sum::<Result<usize>>()
        };
        self.senders()
            .filter(|&peer| peer != self.side.rank)
            .map(|peer| Ok((peer, capacity(peer)?)))
            .collect()
    }

    /// Checks this rank's `own` message and those `received`, and sorts their frames.
    pub(super) fn read<'m>(
        self,
        own: &'m [u8],
        received: &'m [impl AsRef<[u8]>],
        cx: &mut Context,
    ) -> Result<Frames<'m>> {
        let rank = self.side.rank;
        let (given, expected) = (received.len(), self.senders().filter(|&sender| sender != rank).count());
        ensure!(given == expected, InvalidInput, "the transport gave {given} messages, not {expected}");
        let (mut frames, mut received) = (Frames::new(), received.iter().map(AsRef::as_ref));
        for sender in self.senders() {
            let message = if sender == rank { own } else { received.next().unwrap_or_default() };
            let read = message::read(
                sender,
                message,
                self.between(sender, rank).map(|(_, shard)| shard),
                sender != rank,
                cx,
            )?;
            self.between(sender, rank)
                .zip(read)
                .for_each(|((index, _), frame)| frames.entry(index).or_default().push(frame));
        }
        Ok(frames)
    }
}
