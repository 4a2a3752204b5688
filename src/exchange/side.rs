//! All that one rank knows of an exchange.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::plan::{Plan, Shard};
use super::preconditioner::Preconditioner;
use crate::exec::lock;
use crate::feedback::{self, Clock, Tracker};
use crate::simd::Store;
use crate::tensor::Layout;

/// The two trips that a shard can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hop {
    /// From every rank to those that average it.
    Reduce = 0,
    /// From its owner to every rank.
    Broadcast = 1,
}

/// What is fixed when a reducer is built.
pub(super) struct Side {
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) layouts: Vec<Layout>,
    pub(super) plan: Plan,
    pub(super) feedback: feedback::Settings,
    pub(super) balance: bool,
    /// The most of a gradient that is sent ahead.
    pub(super) lead: f32,
    /// Whether a shard with no negative value travels exactly.
    pub(super) spares_by_sign: bool,
    /// Whether the caller chose the owners, so that the tensors are its own shards.
    pub(super) has_given_owners: bool,
}

impl Side {
    /// The one hop on which this rank codes `shard`. An owner uses its own gradient as it is.
    pub(super) fn hop_of(&self, shard: &Shard) -> Hop {
        if shard.owner == Some(self.rank) { Hop::Broadcast } else { Hop::Reduce }
    }

    /// The ranks whose frames of `shard` this rank decodes in a reduce-scatter.
    pub(super) fn paired_senders(&self, shard: &Shard) -> impl Iterator<Item = usize> + use<> {
        let (rank, is_owner) = (self.rank, shard.owner == Some(self.rank));
        let senders = if is_owner { 0..self.ranks } else { rank..rank + 1 };
        senders.filter(move |&sender| !is_owner || sender != rank)
    }

    pub(super) fn carries_error(&self, shard: &Shard) -> bool {
        shard.is_coded_in_f32() && self.feedback.has_state()
    }

    /// A fresh preconditioner for a `layout` of which `shard` is all or a part, if it is balanced.
    pub(super) fn preconditioner(&self, shard: &Shard, layout: &Layout) -> Option<Preconditioner> {
        (self.balance && shard.is_coded_in_f32()).then(|| Preconditioner::new(layout)).flatten()
    }
}

/// What changes from step to step.
pub(super) struct Memory {
    pub(super) clock: Clock,
    pub(super) loss_scale: Option<f32>,
    pub(super) run: u64,
    /// For each tensor, from the results that all ranks got.
    pub(super) shared: Vec<Option<Preconditioner>>,
    pub(super) shards: Vec<Mutex<ShardMemory>>,
}

#[derive(Default)]
pub(super) struct ShardMemory {
    /// For the [one hop](Side::hop_of) on which this rank codes the shard.
    pub(super) tracker: Tracker,
    /// By sender. After a reduce-scatter only the owner has the mean, but each sender shares its own frames with it.
    pub(super) paired: BTreeMap<usize, Preconditioner>,
}

impl Memory {
    pub(super) fn new(side: &Side, run: u64) -> Self {
        let shared = |(layout, shards): (&Layout, &Range<usize>)| {
            side.preconditioner(&side.plan.shards[shards.start], layout)
        };
        Self {
            clock: Clock::default(),
            loss_scale: None,
            run,
            shared: side.layouts.iter().zip(&side.plan.of_tensor).map(shared).collect(),
            shards: side.plan.shards.iter().map(|_| Mutex::default()).collect(),
        }
    }

    /// Starts those paired preconditioners of a tensor that this rank needs and lacks.
    pub(super) fn pair(&self, side: &Side, tensor: usize) {
        for index in side.plan.of_tensor[tensor].clone() {
            let (shard, paired) = (&side.plan.shards[index], &mut lock(&self.shards[index]).paired);
            let missing: Vec<_> =
                side.paired_senders(shard).filter(|sender| !paired.contains_key(sender)).collect();
            paired.extend(
                missing
                    .into_iter()
                    .filter_map(|sender| Some((sender, side.preconditioner(shard, &shard.layout)?))),
            );
        }
    }

    pub(super) fn shards_mut(&mut self) -> impl Iterator<Item = &mut ShardMemory> {
        self.shards.iter_mut().map(|shard| shard.get_mut().unwrap_or_else(PoisonError::into_inner))
    }
}

/// One call's view of a rank.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) side: &'a Side,
    pub(super) memory: &'a Memory,
    /// Whether shards go no further than their owners, and so use the paired preconditioners.
    pub(super) is_paired: bool,
    /// The last hop of a mean. Were both to lead, the second would amplify the first.
    pub(super) leading_hop: Option<Hop>,
    /// Whether results are written past the cache.
    pub(super) store: Store,
}

impl<'a> Call<'a> {
    /// The preconditioner of `sender`'s frame of a shard, and the place of the shard's first element in it.
    pub(super) fn preconditioner<'s>(
        self,
        shard: &Shard,
        paired: &'s BTreeMap<usize, Preconditioner>,
        sender: usize,
    ) -> Option<(&'s Preconditioner, usize)>
    where
        'a: 's,
    {
        match self.is_paired {
            true => paired.get(&sender).map(|preconditioner| (preconditioner, 0)),
            false => {
                self.memory.shared[shard.tensor].as_ref().map(|preconditioner| (preconditioner, shard.start))
            }
        }
    }
}
