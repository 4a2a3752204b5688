//! One rank's side of the exchange.

use std::collections::BTreeSet;
use std::ops::Range;

use super::hop::HopFeedback;
use super::message::{self, Received};
use super::plan::{Plan, Shard, UNCHANGED};
use super::preconditioner::Preconditioner;
use super::schedule::{self, Hop, Round, Slot};
use super::{Options, Route, Transport};
use crate::compressor::Compressor;
use crate::element::TypeEx;
use crate::error::{Error, Result, ensure, error};
use crate::exec::{Buffer, Context, Seed, grown};
use crate::feedback::{ErrorFeedback, FeedbackOptions};
use crate::model::bit_allocation;
use crate::simd::convert::Conversion;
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
    /// The size of all messages that went to other ranks.
    pub sent_bytes: u64,
    /// Under error feedback, the last step's share of values that were sent as other than zero.
    pub density: f64,
    /// The L2 norm of the carried error.
    pub residual_norm: f64,
}

/// Averages a fixed set of tensors over the ranks, step after step, and carries the coding error forward.
///
/// A step is any number of calls, each with some of the tensors, and then [`end_step`](Self::end_step).
/// A call takes each tensor's number and its packed elements. All ranks make the same calls in the same order.
pub struct Reducer {
    settings: String,
    layouts: Vec<Layout>,
    pub(super) rank: usize,
    ranks: usize,
    pub(super) plan: Plan,
    pub(super) feedback: Option<FeedbackOptions>,
    pub(super) coder: Coder,
    pub(super) loss_scale: Option<f32>,
}

/// What changes from step to step.
pub(super) struct Coder {
    /// One for each [`Hop`].
    pub(super) hops: [HopFeedback; 2],
    /// One for each shard.
    pub(super) preconditioners: Vec<Option<Preconditioner>>,
    pub(super) stats: Stats,
    seed: Seed,
    step_is_finite: bool,
}

#[derive(Default)]
struct Floats(Buffer<u8>);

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
        let (policy, exact_below) = (compressor.policy(), options.exact_below.unwrap_or(1024));
        let (decay, balance) =
            (options.decay.unwrap_or(policy.feedback_decay), options.balance.unwrap_or(policy.balance));
        let feedback = FeedbackOptions::default().decay(decay);
        let feedback =
            options.target_density.map_or(Ok(feedback), |density| feedback.target_density(density))?;
        // Checks the options even if no tensor turns out to need feedback.
        ErrorFeedback::new(compressor.clone(), feedback)?;
        let feedback = (decay > 0.0 || options.target_density.is_some()).then_some(feedback);

        let is_exact = |layout: &Layout| compressor.is_lossy() && layout.len() < exact_below;
        let lengths: Vec<_> =
            layouts.iter().map(|layout| if is_exact(layout) { 0 } else { layout.len() }).collect();
        let compressors =
            bit_allocation::allocate(compressor, &lengths, compressor.bit_budget().unwrap_or_default());
        let whole = |(number, layout): (usize, &Layout)| {
            let about = |error: Error| error.about(format_args!("tensor {number}, {layout}"));
            if !GRADIENT_TYPES.contains(&layout.type_ex()) {
                return Err(about(error!(InvalidInput, "only floats of 16 bits or more can be averaged")));
            }
            Shard::whole(layout, if is_exact(layout) { &UNCHANGED } else { &compressors[number] })
                .map_err(about)
        };
        let wholes = layouts.iter().enumerate().map(whole).collect::<Result<_>>()?;
        let plan = match &options.owners {
            Some(owners) => {
                let fits = owners.len() == layouts.len() && owners.iter().all(|&owner| owner < ranks);
                ensure!(fits, InvalidInput, "each of {} tensors needs an owner below {ranks}", layouts.len());
                Plan::with_owners(wholes, owners)
            }
            None => Plan::new(wholes, ranks, options.route),
        };
        let preconditioner = |shard: &Shard| {
            Preconditioner::new(&shard.layout).filter(|_| balance && shard.compressor.is_lossy())
        };
        let seed = options.seed.unwrap_or(0);
        let steering =
            options.target_density.map(|target| format!(", target_density={target}")).unwrap_or_default();
        let owners =
            options.owners.as_ref().map(|owners| format!(", owned by {owners:?}")).unwrap_or_default();
        let settings = format!(
            "{compressor} (decay={decay}, balance={balance}{steering}, exact_below={exact_below}, exchange={}, \
             seed={seed}) on {ranks} ranks for {} tensors: {}{owners}",
            plan.route,
            layouts.len(),
            layouts.iter().map(Layout::to_string).collect::<Vec<_>>().join(", ")
        );
        let coder = Coder {
            hops: [HopFeedback::new(feedback, &plan)?, HopFeedback::new(feedback, &plan)?],
            preconditioners: plan.shards.iter().map(preconditioner).collect(),
            stats: Stats::default(),
            seed: Seed::new(seed),
            step_is_finite: true,
        };
        Ok(Self { settings, layouts, rank, ranks, plan, feedback, coder, loss_scale: None })
    }

    /// All that the ranks must have in common. Compare it across them before the first step.
    pub fn settings(&self) -> &str {
        &self.settings
    }

    /// The tensors, by number.
    pub fn layouts(&self) -> &[Layout] {
        &self.layouts
    }

    /// The route of [`all_reduce`](Self::all_reduce), which is never [`Route::Auto`].
    pub fn route(&self) -> Route {
        self.plan.route
    }

    /// The elements of a tensor that this rank averages.
    pub fn owned(&self, tensor: usize) -> impl Iterator<Item = Range<usize>> {
        let shards = &self.plan.shards[self.plan.of_tensor.get(tensor).cloned().unwrap_or_default()];
        let owned = shards.iter().filter(|shard| shard.owner.is_none_or(|owner| owner == self.rank));
        owned.map(|shard| shard.start..shard.start + shard.layout.len())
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
        self.run(hops, true, tensors, transport, cx)
    }

    /// Replaces the elements that this rank [owns](Self::owned) by their mean over the ranks.
    pub fn reduce_scatter(
        &mut self,
        tensors: &mut [(usize, &mut [u8])],
        transport: &mut impl Transport,
        cx: &mut Context,
    ) -> Result<()> {
        self.run(&[Hop::Reduce], self.route() == Route::Gather, tensors, transport, cx)
    }

    /// Replaces all elements by their owner's, as they decode, so bit-identical on all ranks.
    pub fn all_gather(
        &mut self,
        tensors: &mut [(usize, &mut [u8])],
        transport: &mut impl Transport,
        cx: &mut Context,
    ) -> Result<()> {
        self.run(&[Hop::Broadcast], true, tensors, transport, cx)
    }

    /// Brings the carried error to the units of the gradients that follow.
    pub fn set_loss_scale(&mut self, scale: f32) -> Result<()> {
        // A scaler that has collapsed to zero or overflowed gives no units to convert to.
        if let Some(old) = scale.is_normal().then(|| self.loss_scale.replace(scale)).flatten()
            && old != scale
        {
            self.coder.feedbacks_mut().try_for_each(|feedback| feedback.rescale(scale / old))?;
        }
        Ok(())
    }

    /// Notes an overflow that this rank's reducer did not see. Every rank must do likewise.
    pub fn void_step(&mut self) {
        self.coder.step_is_finite = false;
    }

    /// Keeps the step's changes of state if every mean was finite, and says whether it did.
    pub fn end_step(&mut self) -> bool {
        let counts = std::mem::replace(&mut self.coder.step_is_finite, true);
        for feedback in self.coder.feedbacks_mut() {
            if counts { _ = feedback.commit() } else { feedback.abandon() }
        }
        self.coder
            .preconditioners
            .iter_mut()
            .flatten()
            .for_each(|preconditioner| preconditioner.end_step(counts));
        let Stats { steps, skipped_steps, .. } = &mut self.coder.stats;
        *if counts { steps } else { skipped_steps } += 1;
        counts
    }

    /// This rank's figures.
    pub fn stats(&self) -> Stats {
        let [first, second] = self.coder.hops.each_ref().map(HopFeedback::stats);
        Stats {
            density: first.density(),
            residual_norm: first.residual_norm().hypot(second.residual_norm()),
            ..self.coder.stats
        }
    }

    /// Takes the tensors through `hops`. Only a result that all ranks get can be `balanced`.
    fn run(
        &mut self,
        hops: &[Hop],
        balanced: bool,
        tensors: &mut [(usize, &mut [u8])],
        transport: &mut impl Transport,
        cx: &mut Context,
    ) -> Result<()> {
        let mut seen = BTreeSet::new();
        for (number, bytes) in &*tensors {
            let layout = self.layouts.get(*number).filter(|_| seen.insert(*number));
            let layout =
                layout.ok_or_else(|| error!(InvalidInput, "tensor {number} is unknown or given twice"))?;
            layout
                .check_byte_len(bytes.len())
                .map_err(|error| error.about(format_args!("tensor {number}")))?;
        }
        let Self { plan, coder, layouts, rank, ranks, .. } = self;
        coder.stats.gradient_bytes += tensors.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>();
        let slots = schedule::rounds(plan, &tensors.iter().map(|(number, _)| *number).collect::<Vec<_>>());
        let round = |hop, index: usize| Round { plan, slots: &slots[index], hop, rank: *rank, ranks: *ranks };
        let place = |slot: Slot| {
            let (shard, type_ex) = (&plan.shards[slot.shard], layouts[slot.tensor].type_ex());
            (
                shard,
                type_ex,
                shard.start * type_ex.width()..(shard.start + shard.layout.len()) * type_ex.width(),
            )
        };
        let (first, last, seed) = (hops[0], hops[hops.len() - 1], cx.seed());
        let result = cx.call(|cx| {
            let mut own = Vec::new();
            for index in 0..slots.len() {
                let (kept, sent) = round(first, index).start(transport, |slot, out| {
                    let (shard, type_ex, range) = place(slot);
                    cx.set_seed(coder.seed(first as usize * *ranks + *rank, slot));
                    coder.encode(
                        first,
                        balanced,
                        (slot, shard),
                        (&tensors[slot.argument].1[range], type_ex),
                        out,
                        cx,
                    )
                })?;
                own.push(kept);
                coder.stats.sent_bytes += sent as u64;
            }
            for (index, own) in own.iter_mut().enumerate().filter(|_| first != last) {
                let received = transport.finish()?;
                let mut shares = round(first, index).read(own, &received, cx)?.into_iter();
                let (kept, sent) = round(last, index).start(transport, |slot, out| {
                    let (_, frames) = shares.next().expect("an owner has received each of its shards");
                    cx.set_seed(coder.seed(*ranks + *rank, slot));
                    coder.encode_mean((slot, place(slot).0), &frames, out, cx)
                })?;
                drop(shares);
                *own = kept;
                coder.stats.sent_bytes += sent as u64;
            }
            let received = own.iter().map(|_| transport.finish()).collect::<Result<Vec<_>>>()?;
            let rounds =
                (0..slots.len()).map(|index| round(last, index).read(&own[index], &received[index], cx));
            for (slot, frames) in rounds.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
                let (shard, type_ex, range) = place(slot);
                coder.decode(
                    balanced,
                    (slot, shard),
                    &frames,
                    (&mut tensors[slot.argument].1[range], type_ex),
                    cx,
                )?;
            }
            Ok(())
        });
        cx.set_seed(seed);
        result
    }
}

impl Coder {
    pub(super) fn feedbacks_mut(&mut self) -> impl Iterator<Item = &mut ErrorFeedback> {
        self.hops.iter_mut().flat_map(HopFeedback::feedbacks_mut)
    }

    fn seed(&self, sender: usize, slot: Slot) -> Seed {
        self.seed.step(self.stats.steps).sender(sender as u64).tensor(slot.shard as u64)
    }

    fn encode(
        &mut self,
        hop: Hop,
        balanced: bool,
        (slot, shard): (Slot, &Shard),
        (bytes, type_ex): (&[u8], TypeEx),
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        if !shard.compressor.is_lossy() {
            return self.hops[hop as usize].encode(slot.tensor, shard, bytes, out, cx);
        }
        cx.with_scratch(|Floats(buffer), cx| {
            let floats = grown(buffer, shard.layout.byte_len())?;
            Conversion::keeping_finite(cx.isa, type_ex, TypeEx::Float).run(bytes, floats);
            if let Some(preconditioner) =
                self.preconditioners[slot.shard].as_ref().filter(|_| balanced && !floats.is_empty())
            {
                preconditioner.divide(bytemuck::cast_slice_mut(floats));
            }
            self.hops[hop as usize].encode(slot.tensor, shard, floats, out, cx)
        })
    }

    /// Averages everyone's frames of a shard that this rank owns, and encodes the result.
    fn encode_mean(
        &mut self,
        (slot, shard): (Slot, &Shard),
        frames: &[Received],
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        cx.with_scratch(|(Floats(mean), Floats(floats)), cx| {
            let mean = grown(mean, shard.layout.byte_len())?;
            let conversion = Conversion::keeping_finite(cx.isa, TypeEx::Float, shard.layout.type_ex());
            if !mean.is_empty() {
                floats.convert_into(conversion, mean, |floats| {
                    message::mean(frames, shard, bytemuck::cast_slice_mut(floats), cx)
                })?;
            }
            self.hops[Hop::Broadcast as usize].encode(slot.tensor, shard, mean, out, cx)
        })
    }

    fn decode(
        &mut self,
        balanced: bool,
        (slot, shard): (Slot, &Shard),
        frames: &[Received],
        (bytes, type_ex): (&mut [u8], TypeEx),
        cx: &mut Context,
    ) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        cx.with_scratch(|Floats(buffer), cx| {
            buffer.convert_into(Conversion::keeping_finite(cx.isa, TypeEx::Float, type_ex), bytes, |floats| {
                let mean = bytemuck::cast_slice_mut(floats);
                message::mean(frames, shard, mean, cx)?;
                if let Some(preconditioner) = self.preconditioners[slot.shard].as_mut().filter(|_| balanced) {
                    preconditioner.multiply(mean);
                }
                // Without an early exit, so that it vectorises.
                self.step_is_finite &= mean.iter().fold(true, |all, value| all & value.is_finite());
                Ok(())
            })
        })
    }
}
