//! Cuts tensors into shards and picks their route, by bytes.
//!
//! The plan depends on the tensors and never on DDP's buckets, so a resumed run makes the same one.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use super::Route;
use crate::compressor::Compressor;
use crate::element::TypeEx;
use crate::error::Result;
use crate::registry::Registry;
use crate::tensor::{Layout, TensorView};

/// What scattering must save a rank to be worth a second trip across the link and a second loss.
const SECOND_HOP_BYTES: usize = 16 << 10;
/// A cut that costs more than this in headers, repeated low-rank factors or imbalance is not made.
const CUT_ALLOWANCE: f64 = 1.08;

pub(super) static UNCHANGED: LazyLock<Compressor> =
    LazyLock::new(|| Registry::new().compressor("NOOP").expect("it is built in"));

/// What a rank sends in place of a shard that is all zeros.
pub(super) fn nothing() -> TensorView<'static> {
    TensorView::from_slice::<f32>(&[])
}

/// A run of one tensor's elements that travels as one frame.
#[derive(Clone)]
pub(super) struct Shard {
    /// Its first element's place in the tensor.
    pub(super) start: usize,
    /// As it travels: in `f32` under a lossy codec, else in the tensor's own type.
    pub(super) layout: Layout,
    pub(super) compressor: Compressor,
    /// The longest that its frame can be.
    pub(super) bound: usize,
    /// The rank that averages it; under [`Route::Gather`] all do.
    pub(super) owner: Option<usize>,
}

impl Shard {
    pub(super) fn whole(layout: &Layout, compressor: &Compressor) -> Result<Self> {
        let type_ex = if compressor.is_lossy() { TypeEx::Float } else { layout.type_ex() };
        Self::new(0, Layout::new(type_ex, layout.shape())?, compressor)
    }

    fn new(start: usize, layout: Layout, compressor: &Compressor) -> Result<Self> {
        let bound =
            compressor.max_compressed_len(&layout)?.max(UNCHANGED.max_compressed_len(nothing().layout())?);
        Ok(Self { start, layout, compressor: compressor.clone(), bound, owner: None })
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
                Self::new(first_row(rank) * (self.layout.len() / shape[0]), layout, &self.compressor)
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
    /// `wholes` has one shard for each tensor.
    pub(super) fn new(wholes: Vec<Shard>, ranks: usize, route: Route) -> Self {
        let mut scatter = Self::of(Route::Scatter, wholes.iter().map(|whole| whole.cut(ranks)));
        let busiest_share = scatter.assign_owners(ranks);
        let gather = Self::of(Route::Gather, wholes.into_iter().map(|whole| vec![whole]));

        let gather_bytes = (ranks - 1) * gather.bound();
        let scatter_bytes = scatter.bound() - busiest_share + (ranks - 1) * busiest_share;
        let cheaper =
            if scatter_bytes + SECOND_HOP_BYTES < gather_bytes { Route::Scatter } else { Route::Gather };
        // Between two ranks both routes send one frame, whatever the rounding of the bounds says.
        let automatic = if ranks > 2 { cheaper } else { Route::Gather };
        if route == Route::Scatter || route == Route::Auto && automatic == Route::Scatter {
            scatter
        } else {
            gather
        }
    }

    /// Each tensor whole, with the owner that the caller chose.
    pub(super) fn with_owners(wholes: Vec<Shard>, owners: &[usize]) -> Self {
        let owned = |(whole, &owner)| vec![Shard { owner: Some(owner), ..whole }];
        Self::of(Route::Scatter, wholes.into_iter().zip(owners).map(owned))
    }

    fn of(route: Route, tensors: impl Iterator<Item = Vec<Shard>>) -> Self {
        let mut plan = Self { route, shards: vec![], of_tensor: vec![] };
        for shards in tensors {
            plan.of_tensor.push(plan.shards.len()..plan.shards.len() + shards.len());
            plan.shards.extend(shards);
        }
        plan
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
}
