//! Cuts tensors into shards, gives those their codecs and owners, and picks the route, by bytes.
//!
//! The plan depends on the tensors and never on DDP's buckets, so a resumed run makes the same one.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use super::budget::{Budget, Delay};
use super::{Options, Route};
use crate::compressor::Compressor;
use crate::element::TypeEx;
use crate::error::{Result, ensure};
use crate::registry::Registry;
use crate::tensor::{Layout, TensorView};

/// What scattering must save a rank to be worth a second trip across the link and a second loss.
const SECOND_HOP_BYTES: usize = 16 << 10;
/// A cut that costs more than this in headers, repeated low-rank factors or imbalance is not made.
const CUT_ALLOWANCE: f64 = 1.08;
/// Each shard repeats the factor of the columns. With fewer rows than this for each component, that takes its bits.
const ROWS_A_COMPONENT: usize = 8;

fn built_in(descriptor: &str) -> Compressor {
    Registry::new().compressor(descriptor).expect("it is built in")
}

/// For small tensors, on which coding gains nothing.
pub(super) static UNCHANGED: LazyLock<Compressor> = LazyLock::new(|| built_in("NOOP"));
/// For a shard whose values a lossy codec must spare.
pub(super) static LOSSLESS: LazyLock<Compressor> = LazyLock::new(|| built_in("EXACT"));

/// What a rank sends in place of a shard that is all zeros.
pub(super) fn nothing() -> TensorView<'static> {
    TensorView::from_slice::<f32>(&[])
}

/// A run of one tensor's elements that travels as one frame.
#[derive(Clone)]
pub(super) struct Shard {
    pub(super) tensor: usize,
    /// Its first element's place in the tensor.
    pub(super) start: usize,
    /// In the tensor's own type.
    pub(super) layout: Layout,
    pub(super) compressor: Compressor,
    /// The longest that its frame under that codec can be.
    pub(super) bound: usize,
    /// The rank that averages it; under [`Route::Gather`] all do.
    pub(super) owner: Option<usize>,
}

impl Shard {
    fn new(tensor: usize, start: usize, layout: Layout, compressor: Option<&Compressor>) -> Result<Self> {
        let mut shard = Self { tensor, start, layout, compressor: UNCHANGED.clone(), bound: 0, owner: None };
        shard.set_compressor(compressor)?;
        Ok(shard)
    }

    fn set_compressor(&mut self, compressor: Option<&Compressor>) -> Result<()> {
        self.compressor = compressor.unwrap_or(&UNCHANGED).clone();
        let bound = self.compressor.max_compressed_len(&self.frame_layout()?);
        self.bound =
            bound.map_err(|error| error.about(format_args!("tensor {}, {}", self.tensor, self.layout)))?;
        Ok(())
    }

    /// Whether it is coded in `f32`, where it can be balanced and carry a residual. A bound on the error of
    /// doubles holds only if the codec gets them as they are.
    pub(super) fn is_coded_in_f32(&self) -> bool {
        self.compressor.is_lossy()
            && !(self.layout.type_ex() == TypeEx::Double && self.compressor.policy().error_bound.is_some())
    }

    pub(super) fn frame_type(&self) -> TypeEx {
        if self.is_coded_in_f32() { TypeEx::Float } else { self.layout.type_ex() }
    }

    pub(super) fn frame_layout(&self) -> Result<Layout> {
        Layout::new(self.frame_type(), self.layout.shape())
    }

    /// The room for the symbols of its frame.
    pub(super) fn symbols_len(&self) -> Result<usize> {
        match self.is_coded_in_f32() {
            true => self.compressor.chain.symbols_len(&self.frame_layout()?),
            false => Ok(0),
        }
    }

    /// Its elements' places in the tensor.
    pub(super) fn range(&self) -> Range<usize> {
        self.start..self.start + self.layout.len()
    }

    /// The longest that any frame of it can be.
    pub(super) fn capacity(&self) -> Result<usize> {
        let others =
            LOSSLESS.max_compressed_len(&self.layout)?.max(UNCHANGED.max_compressed_len(nothing().layout())?);
        Ok(self.bound.max(others))
    }

    /// A shard for each rank if that is cheap: of whole rows, so that the codec still sees a matrix, or flat.
    fn cut(&self, ranks: usize) -> Vec<Self> {
        let is_cheap = |shards: &Vec<Self>| {
            shards.iter().all(|shard| (shard.bound * ranks) as f64 <= CUT_ALLOWANCE * self.bound as f64)
        };
        [self.layout.shape(), &[self.layout.len()]]
            .into_iter()
            .filter(|shape| !self.layout.is_empty() && shape.first().is_some_and(|&rows| rows >= ranks))
            .filter_map(|shape| self.cut_first_axis(shape, ranks).ok())
            .find(is_cheap)
            .unwrap_or_else(|| vec![self.clone()])
    }

    fn cut_first_axis(&self, shape: &[usize], ranks: usize) -> Result<Vec<Self>> {
        let first_row = |rank| shape[0] * rank / ranks;
        (0..ranks)
            .map(|rank| {
                let shape_of_part = [&[first_row(rank + 1) - first_row(rank)], &shape[1..]].concat();
                let layout = Layout::new(self.layout.type_ex(), &shape_of_part)?;
                Self::new(
                    self.tensor,
                    first_row(rank) * (self.layout.len() / shape[0]),
                    layout,
                    Some(&self.compressor),
                )
            })
            .collect()
    }
}

pub(super) struct Plan {
    pub(super) route: Route,
    pub(super) shards: Vec<Shard>,
    /// Which shards make up each tensor.
    pub(super) of_tensor: Vec<Range<usize>>,
}

impl Plan {
    pub(super) fn new(
        compressor: &Compressor,
        layouts: &[Layout],
        ranks: usize,
        options: &Options,
        lead: f32,
    ) -> Result<Self> {
        let whole =
            |(tensor, layout): (usize, &Layout)| Ok(vec![Shard::new(tensor, 0, layout.clone(), None)?]);
        let mut gather =
            Self::of(Route::Gather, layouts.iter().enumerate().map(whole).collect::<Result<_>>()?);
        let budget = Budget::new(
            compressor,
            layouts,
            options,
            if lead > 0.0 { Delay::MadeUp } else { Delay::Remains },
        );
        gather.fit(&budget)?;
        if let Some(owners) = &options.owners {
            let fits = owners.len() == layouts.len() && owners.iter().all(|&owner| owner < ranks);
            ensure!(fits, InvalidInput, "each of {} tensors needs an owner below {ranks}", layouts.len());
            gather.shards.iter_mut().zip(owners).for_each(|(shard, &owner)| shard.owner = Some(owner));
            return Ok(Self { route: Route::Scatter, ..gather });
        }
        // Between two ranks both routes send one frame, whatever the rounding of the bounds says.
        if options.route == Route::Gather || options.route == Route::Auto && ranks <= 2 {
            return Ok(gather);
        }
        let budget = budget.with_second_hop();
        let (least_rows, fair_share) =
            (ranks * ROWS_A_COMPONENT * budget.components(), gather.bound() / ranks);
        let cut = |whole: &Shard| match whole.layout.shape() {
            [rows, _, ..] if *rows < least_rows && whole.bound <= fair_share => vec![whole.clone()],
            _ => whole.cut(ranks),
        };
        let mut scatter = Self::of(Route::Scatter, gather.shards.iter().map(cut).collect());
        scatter.fit(&budget)?;
        let busiest_share = scatter.assign_owners(ranks);
        let scatter_bytes = scatter.bound() - busiest_share + (ranks - 1) * busiest_share;
        let pays = scatter_bytes + SECOND_HOP_BYTES < (ranks - 1) * gather.bound();
        Ok(if options.route == Route::Scatter || pays { scatter } else { gather })
    }

    fn of(route: Route, tensors: Vec<Vec<Shard>>) -> Self {
        let mut plan = Self { route, shards: vec![], of_tensor: vec![] };
        for shards in tensors {
            plan.of_tensor.push(plan.shards.len()..plan.shards.len() + shards.len());
            plan.shards.extend(shards);
        }
        plan
    }

    /// Gives the shards codecs whose frames, headers and all, keep to the budget.
    fn fit(&mut self, budget: &Budget) -> Result<()> {
        let mut apply = |compressors: &[Option<Compressor>]| {
            self.shards
                .iter_mut()
                .try_for_each(|shard| shard.set_compressor(compressors[shard.tensor].as_ref()))?;
            Ok(self.bound())
        };
        let compressors = budget.fit(&mut apply)?;
        apply(&compressors).map(drop)
    }

    fn bound(&self) -> usize {
        self.shards.iter().map(|shard| shard.bound).sum()
    }

    /// Spreads each cut tensor over all ranks, so that every bucket is balanced, then gives the uncut
    /// ones, largest first, to the rank with least to do. Returns the most bytes that one rank owns.
    fn assign_owners(&mut self, ranks: usize) -> usize {
        let mut loads = vec![0; ranks];
        let mut tensors = self.of_tensor.clone();
        tensors.sort_by_key(|shards| Reverse((shards.len(), self.shards[shards.start].bound)));
        for shards in tensors {
            let idlest = (0..ranks).min_by_key(|&rank| loads[rank]).unwrap_or(0);
            for (offset, shard) in self.shards[shards].iter_mut().enumerate() {
                let owner = (idlest + offset) % ranks;
                shard.owner = Some(owner);
                loads[owner] += shard.bound;
            }
        }
        loads.into_iter().max().unwrap_or(0)
    }

    /// A hash of all that was decided, for ranks to compare.
    pub(super) fn digest(&self) -> u64 {
        let describe = |Shard { tensor, start, layout, compressor, bound, owner }: &Shard| {
            format!(
                "{tensor} {start} {layout} {compressor} {} {bound} {owner:?};",
                compressor.info().payload_version()
            )
        };
        twox_hash::XxHash3_64::oneshot(self.shards.iter().map(describe).collect::<String>().as_bytes())
    }
}
