//! Which shards travel together, and who sends them to whom.

use super::Transport;
use super::message::{self, Received};
use super::plan::Plan;
use crate::error::{Result, ensure};
use crate::exec::Context;

/// A call's tensors go in several rounds, so that one travels while the next is encoded.
const MOST_ROUNDS: usize = 8;
/// A smaller round costs more in calls and latency than it gains in overlap.
const LEAST_ROUND_BYTES: usize = 16 << 10;

/// A shard, and where its tensor stands among the arguments of a call.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) argument: usize,
    pub(super) tensor: usize,
    pub(super) shard: usize,
}

/// The two trips that a shard can make.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hop {
    /// From every rank to those that average it.
    Reduce,
    /// From its owner to every rank.
    Broadcast,
}

/// Groups the shards of the numbered tensors into rounds.
pub(super) fn rounds(plan: &Plan, tensors: &[usize]) -> Vec<Vec<Slot>> {
    let bound = |tensor: usize| {
        plan.shards[plan.of_tensor[tensor].clone()].iter().map(|shard| shard.bound).sum::<usize>()
    };
    let full =
        (tensors.iter().map(|&tensor| bound(tensor)).sum::<usize>() / MOST_ROUNDS).max(LEAST_ROUND_BYTES);
    let (mut rounds, mut len) = (Vec::<Vec<Slot>>::new(), full);
    for (argument, &tensor) in tensors.iter().enumerate() {
        if len >= full {
            rounds.push(Vec::new());
            len = 0;
        }
        let slots = plan.of_tensor[tensor].clone().map(|shard| Slot { argument, tensor, shard });
        rounds.last_mut().expect("a round was opened").extend(slots);
        len += bound(tensor);
    }
    rounds
}

/// One hop of some shards, as one rank sees it.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub(super) plan: &'a Plan,
    pub(super) slots: &'a [Slot],
    pub(super) hop: Hop,
    pub(super) rank: usize,
    pub(super) ranks: usize,
}

impl<'a> Round<'a> {
    /// The shards in the message from one rank to another, or to itself.
    pub(super) fn between(self, sender: usize, receiver: usize) -> impl Iterator<Item = Slot> + 'a {
        self.slots.iter().copied().filter(move |slot| match (self.hop, self.plan.shards[slot.shard].owner) {
            (Hop::Reduce, owner) => owner.is_none_or(|owner| owner == receiver),
            (Hop::Broadcast, owner) => owner == Some(sender),
        })
    }

    fn bound(self, sender: usize, receiver: usize) -> usize {
        self.between(sender, receiver).map(|slot| self.plan.shards[slot.shard].bound).sum()
    }

    fn senders(self) -> impl Iterator<Item = usize> + 'a {
        (0..self.ranks).filter(move |&sender| self.between(sender, self.rank).next().is_some())
    }

    /// Has `encode` write each frame that this rank sends, and starts the round. Returns the message that
    /// the rank keeps for itself, and the bytes that it sent to others.
    pub(super) fn start(
        self,
        transport: &mut impl Transport,
        mut encode: impl FnMut(Slot, &mut [u8]) -> Result<usize>,
    ) -> Result<(Vec<u8>, usize)> {
        let same_for_all = self.hop == Hop::Broadcast || self.plan.route == super::Route::Gather;
        let mut messages = Vec::new();
        for receiver in 0..if same_for_all { 1 } else { self.ranks } {
            let (mut message, mut len) = (vec![0; self.bound(self.rank, receiver)], 0);
            for slot in self.between(self.rank, receiver) {
                len += encode(slot, &mut message[len..])?;
            }
            message.truncate(len);
            messages.push(message);
        }
        let index = |receiver: usize| if same_for_all { 0 } else { receiver };
        let peers = (0..self.ranks).filter(|&peer| peer != self.rank && !messages[index(peer)].is_empty());
        let outgoing: Vec<_> = peers.map(|peer| (peer, &*messages[index(peer)])).collect();
        let peers = self.senders().filter(|&peer| peer != self.rank);
        let incoming: Vec<_> = peers.map(|peer| (peer, self.bound(peer, self.rank))).collect();
        transport.start(&outgoing, &incoming)?;
        let sent = outgoing.iter().map(|(_, message)| message.len()).sum();
        Ok((messages.swap_remove(index(self.rank)), sent))
    }

    /// Each shard that came to this rank, with its frames in the order of their senders.
    pub(super) fn read<'m>(
        self,
        own: &'m [u8],
        received: &'m [impl AsRef<[u8]>],
        cx: &mut Context,
    ) -> Result<Vec<(Slot, Vec<Received<'m>>)>> {
        let expected = self.senders().filter(|&sender| sender != self.rank).count();
        ensure!(
            received.len() == expected,
            InvalidInput,
            "the transport gave {} messages, not {expected}",
            received.len()
        );
        let (mut shards, mut received) =
            (std::collections::BTreeMap::new(), received.iter().map(AsRef::as_ref));
        for sender in self.senders() {
            let message = if sender == self.rank { own } else { received.next().unwrap_or_default() };
            let slots = || self.between(sender, self.rank);
            let frames =
                message::read(sender, message, slots().map(|slot| &self.plan.shards[slot.shard]), cx)?;
            for (slot, frame) in slots().zip(frames) {
                shards.entry((slot.argument, slot.shard)).or_insert_with(|| (slot, Vec::new())).1.push(frame);
            }
        }
        Ok(shards.into_values().collect())
    }
}
