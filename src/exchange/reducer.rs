//! One rank's side of the exchange.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use super::collective::Collective;
use super::plan::Plan;
use super::side::{Call, Hop, Memory, Side};
use super::state::{Saved, StateV1};
use super::transport::Metered;
use super::{Options, Route, Sent, Transport, agreement, budget};
use crate::compressor::Compressor;
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::exec::{Context, Seed, lock};
use crate::feedback::{FeedbackOptions, StepStats};
use crate::simd::{Store, with_standard_floats};
use crate::tensor::Layout;

const GRADIENT_TYPES: [TypeEx; 4] = [TypeEx::Float16, TypeEx::Bfloat16, TypeEx::Float, TypeEx::Double];

/// One rank's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The steps that counted, those of a restored state included.
    pub steps: u64,
    /// The steps that were dropped for Inf or NaN.
    pub skipped_steps: u64,
    /// The size of all tensors that were passed in.
    pub gradient_bytes: u64,
    /// The size of all frames that went to other ranks.
    pub sent_bytes: u64,
    /// Under error feedback, the last step's share of values that were sent as other than zero.
    pub density: f64,
    /// The L2 norm of the carried error.
    pub residual_norm: f64,
    /// The time spent encoding and decoding.
    pub coding_seconds: f64,
    /// The time spent in the transport, waiting for the link or for other ranks.
    pub waiting_seconds: f64,
}

/// Averages a fixed set of tensors over the ranks, step after step, and carries the coding error forward.
///
/// A step is any number of calls, each with some of the tensors, and then [`end_step`](Self::end_step).
/// A call takes each tensor's number and its packed elements. All ranks make the same calls in the same order.
pub struct Reducer {
    settings: String,
    side: Side,
    memory: Memory,
    stats: Stats,
    has_overflow: bool,
    /// Whether the ranks have compared their preconditioners since those were made or restored.
    is_aligned: bool,
    /// Whether the caller gave the seed, which a restored state then does not replace.
    has_given_seed: bool,
    spare_messages: Vec<Sent>,
}

impl Reducer {
    /// The reducer of `rank`, one of `ranks`, for tensors with these layouts.
    pub fn new(
        compressor: &Compressor,
        layouts: Vec<Layout>,
        rank: usize,
        ranks: usize,
        options: &Options,
    ) -> Result<Self> {
        ensure!(rank < ranks, InvalidInput, "there is no rank {rank} among {ranks}");
        if let Some((number, layout)) =
            layouts.iter().enumerate().find(|(_, layout)| !GRADIENT_TYPES.contains(&layout.type_ex()))
        {
            return Err(error!(
                InvalidInput,
                "tensor {number}, {layout}: only floats of 16 bits or more can be averaged"
            ));
        }
        let policy = compressor.policy();
        // A bound on the error holds for the values that the codec gets, so by default those are the caller's.
        let balance = options.balance.unwrap_or(policy.balance && policy.error_bound.is_none());
        let decay =
            options.decay.unwrap_or(if policy.error_bound.is_some() { 0.0 } else { policy.feedback_decay });
        let feedback = FeedbackOptions::default().decay(decay);
        let feedback =
            options.target_density.map_or(Ok(feedback), |density| feedback.target_density(density))?;
        let feedback = feedback.settled(compressor)?;
        let lead = budget::lead(compressor, decay, options.lead)?;
        let plan = with_standard_floats(|| Plan::new(compressor, &layouts, ranks, options, lead))?;
        let Options { target_density, exact_below, gradients, seed, .. } = options;
        let given = [
            ("target_density", target_density.map(|it| it.to_string())),
            ("exact_below", exact_below.map(|it| it.to_string())),
            ("seed", seed.map(|it| it.to_string())),
        ];
        let given: String =
            given.into_iter().filter_map(|(name, value)| Some(format!(", {name}={}", value?))).collect();
        let settings = format!(
            "{compressor} (decay={decay}, lead={lead}, balance={balance}{given}, gradients={gradients}, exchange={}; gradpack {}, plan {:016x}) \
             on {ranks} ranks for {}",
            plan.route,
            env!("CARGO_PKG_VERSION"),
            plan.digest(),
            super::state::describe(&layouts),
        );
        let spares_by_sign = !gradients && *exact_below != Some(0);
        let side = Side {
            rank,
            ranks,
            layouts,
            plan,
            feedback,
            balance,
            lead,
            spares_by_sign,
            has_given_owners: options.owners.is_some(),
        };
        // Other codecs draw only to break ties, and two runs under them should be equal.
        let memory =
            Memory::new(&side, seed.unwrap_or_else(|| if policy.random { Seed::fresh_run() } else { 0 }));
        let (stats, has_given_seed) = (Stats::default(), seed.is_some());
        Ok(Self {
            settings,
            side,
            memory,
            stats,
            has_overflow: false,
            is_aligned: false,
            has_given_seed,
            spare_messages: Vec::new(),
        })
    }

    /// All that the ranks must have in common. Compare it across them before the first step.
    pub fn settings(&self) -> &str {
        &self.settings
    }

    /// The tensors, by number.
    pub fn layouts(&self) -> &[Layout] {
        &self.side.layouts
    }

    /// The route of [`all_reduce`](Self::all_reduce), which is never [`Route::Auto`].
    pub fn route(&self) -> Route {
        self.side.plan.route
    }

    /// The elements of a tensor that this rank averages.
    pub fn owned(&self, tensor: usize) -> impl Iterator<Item = Range<usize>> {
        let shards =
            &self.side.plan.shards[self.side.plan.of_tensor.get(tensor).cloned().unwrap_or_default()];
        let owned = shards.iter().filter(|shard| shard.owner.is_none_or(|owner| owner == self.side.rank));
        owned.map(|shard| shard.range())
    }

    /// Replaces each tensor by its mean over the ranks, bit-identical on all of them.
    ///
    /// A failure of the transport or a damaged message leaves the tensors as they were.
    pub fn all_reduce(
        &mut self,
        tensors: &mut [(usize, &mut [u8])],
        transport: &mut impl Transport,
        cx: &mut Context,
    ) -> Result<()> {
        let hops: &[Hop] =
            if self.route() == Route::Gather { &[Hop::Reduce] } else { &[Hop::Reduce, Hop::Broadcast] };
        self.run(hops, tensors, transport, cx)
    }

    /// Replaces the elements that this rank [owns](Self::owned) by their mean over the ranks.
    pub fn reduce_scatter(
        &mut self,
        tensors: &mut [(usize, &mut [u8])],
        transport: &mut impl Transport,
        cx: &mut Context,
    ) -> Result<()> {
        self.run(&[Hop::Reduce], tensors, transport, cx)
    }

    /// Replaces all elements by their owner's, as they decode, so bit-identical on all ranks.
    pub fn all_gather(
        &mut self,
        tensors: &mut [(usize, &mut [u8])],
        transport: &mut impl Transport,
        cx: &mut Context,
    ) -> Result<()> {
        ensure!(
            self.route() == Route::Scatter,
            InvalidInput,
            "all-gather needs owners; give some, or the scatter route"
        );
        self.run(&[Hop::Broadcast], tensors, transport, cx)
    }

    /// Says that the gradients which follow are multiplied by `scale`. The carried error and any threshold follow.
    pub fn set_loss_scale(&mut self, scale: f32) {
        // A scaler that has collapsed to zero or overflowed gives no units to convert to.
        if !(scale.is_normal() && scale > 0.0) {
            return;
        }
        let memory = &mut self.memory;
        memory.clock.unit = scale.into();
        if let Some(old) = memory.loss_scale.replace(scale).filter(|&old| old != scale) {
            let clock = memory.clock;
            with_standard_floats(|| {
                memory
                    .shards_mut()
                    .for_each(|shard| shard.tracker.rescale((scale / old).min(f32::MAX), clock))
            });
        }
    }

    /// Notes an overflow that this rank's reducer did not see. Every rank must do likewise.
    pub fn void_step(&mut self) {
        self.has_overflow = true;
    }

    /// Keeps the step's changes of state if every mean was finite, and says whether it did.
    pub fn end_step(&mut self) -> bool {
        let (counts, memory) = (!std::mem::take(&mut self.has_overflow), &mut self.memory);
        let (clock, mut sent) = (memory.clock, Vec::new());
        with_standard_floats(|| {
            for shard in memory.shards_mut() {
                shard.tracker.end_step(counts, clock);
                sent.extend(shard.tracker.stats.take());
                shard.paired.values_mut().for_each(|preconditioner| preconditioner.end_step(counts));
            }
            memory.shared.iter_mut().flatten().for_each(|preconditioner| preconditioner.end_step(counts));
        });
        self.stats.density = sent.into_iter().sum::<StepStats>().density();
        self.stats.skipped_steps += u64::from(!counts);
        memory.clock.steps = clock.steps.wrapping_add(counts.into());
        memory.clock.overflows += u64::from(!counts && memory.loss_scale.is_none());
        counts
    }

    /// This rank's figures.
    pub fn stats(&self) -> Stats {
        let squares = self
            .memory
            .shards
            .iter()
            .filter_map(|shard| Some(lock(shard).tracker.committed.as_ref()?.squares));
        Stats {
            steps: self.memory.clock.steps,
            residual_norm: squares.fold(0.0, |sum, next| sum + next).sqrt(),
            ..self.stats
        }
    }

    /// This rank's state, between steps. On the same rank and under the same settings, a restored run continues bit for bit.
    pub fn save(&self) -> Vec<u8> {
        super::state::write(&self.side, &self.memory)
    }

    /// Continues from a [saved](Self::save) state of the same model. Of a state from another rank, rank count or codec,
    /// it keeps what still applies and starts the rest afresh. An error changes nothing.
    ///
    /// If one rank restores a state after its first call, all must, before the same call.
    pub fn restore(&mut self, saved: &[u8]) -> Result<()> {
        with_standard_floats(|| self.adopt(Saved::read(saved, &self.side)?))
    }

    /// As [`restore`](Self::restore), for the parts of a version 1 state.
    pub fn restore_v1(&mut self, state: &StateV1) -> Result<()> {
        with_standard_floats(|| self.adopt(state.migrate(&self.side)?))
    }

    fn adopt(&mut self, saved: Saved) -> Result<()> {
        let run = saved
            .run
            .filter(|_| !self.has_given_seed && saved.rank == self.side.rank)
            .unwrap_or(self.memory.run);
        self.memory = saved.into_memory(&self.side, run)?;
        (self.has_overflow, self.is_aligned) = (false, false);
        Ok(())
    }

    fn run(
        &mut self,
        hops: &[Hop],
        tensors: &mut [(usize, &mut [u8])],
        transport: &mut impl Transport,
        cx: &mut Context,
    ) -> Result<()> {
        let mut seen = BTreeSet::new();
        for (number, bytes) in &*tensors {
            let layout = self.side.layouts.get(*number).filter(|_| seen.insert(*number));
            let layout =
                layout.ok_or_else(|| error!(InvalidInput, "tensor {number} is unknown or given twice"))?;
            layout
                .check_byte_len(bytes.len())
                .map_err(|error| error.about(format_args!("tensor {number}")))?;
        }
        let (start, mut transport) = (Instant::now(), Metered::new(transport));
        let result = cx.call(|cx| self.exchange(hops, tensors, &mut transport, cx));
        self.stats.waiting_seconds += transport.waited.as_secs_f64();
        self.stats.coding_seconds += start.elapsed().saturating_sub(transport.waited).as_secs_f64();
        // What was staged must not count, and would be in the way of another try.
        if result.is_err() {
            let clock = self.memory.clock;
            self.memory.shards_mut().for_each(|shard| shard.tracker.end_step(false, clock));
        }
        result
    }

    fn exchange<T: Transport>(
        &mut self,
        hops: &[Hop],
        tensors: &mut [(usize, &mut [u8])],
        transport: &mut Metered<T>,
        cx: &mut Context,
    ) -> Result<()> {
        let Self { side, memory, spare_messages, .. } = self;
        if side.balance && !self.is_aligned {
            agreement::align_preconditioners(side, memory, transport)?;
            self.is_aligned = true;
        }
        let is_paired = hops == [Hop::Reduce] && side.plan.route == Route::Scatter;
        if is_paired {
            tensors.iter().for_each(|(number, _)| memory.pair(side, *number));
        }
        let (bytes, sent_before) = (tensors.iter().map(|(_, bytes)| bytes.len()).sum(), transport.sent_bytes);
        let leading_hop = hops.last().copied().filter(|_| hops[0] == Hop::Reduce);
        let call = Call { side, memory, is_paired, leading_hop, store: Store::for_output(bytes) };
        let found = Collective { call, transport, spare_messages }.run(hops, tensors, cx)?;
        self.stats.gradient_bytes += bytes as u64;
        self.stats.sent_bytes += transport.sent_bytes - sent_before;
        for (index, findings) in found {
            self.has_overflow |= findings.has_overflow;
            if let Some(preconditioner) = &mut memory.shared[side.plan.shards[index].tensor] {
                findings.sums.iter().for_each(|sums| preconditioner.note(sums));
            }
        }
        // Only its owner has seen each mean, but all ranks must drop the same steps.
        if is_paired {
            self.has_overflow = agreement::any_overflow(side, self.has_overflow, transport)?;
        }
        Ok(())
    }
}
