//! Cuts tensors into pieces and picks their route, by bytes.
//!
//! The plan depends on the tensors and never on DDP's buckets, so a resumed run makes the same one.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use gradpack::{Compressor, Layout, Result, TensorView, TypeEx};

use crate::error::invalid;
use crate::runtime::REGISTRY;

/// What scattering must save a rank to be worth a second trip across the link and a second loss.
const SECOND_LEG_BYTES: usize = 16 << 10;
/// A cut that costs more than this in headers, repeated low-rank factors or imbalance is not made.
const CUT_ALLOWANCE: f64 = 1.08;

pub static UNCHANGED: LazyLock<Compressor> =
    LazyLock::new(|| REGISTRY.compressor("NOOP").expect("it is built in"));

/// What a rank sends in place of a piece that is all zeros.
pub fn nothing() -> TensorView<'static> {
    TensorView::from_slice::<f32>(&[])
}

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Gather,
    Scatter,
}

impl Route {
    /// `None` leaves the choice to the plan.
    pub fn parse(name: &str) -> Result<Option<Self>> {
        match name.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(None),
            "gather" => Ok(Some(Self::Gather)),
            "scatter" => Ok(Some(Self::Scatter)),
            _ => Err(invalid(format!("exchange must be auto, gather or scatter, not {name:?}"))),
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Gather { "gather" } else { "scatter" }
    }
}

/// A run of one tensor's elements that travels as one frame.
#[derive(Clone)]
pub struct Piece {
    /// Its first element's place in the tensor.
    pub start: usize,
    /// As it travels: in `f32` under a lossy codec, else in the tensor's own type.
    pub layout: Layout,
    pub compressor: Compressor,
    /// The longest that its frame can be.
    pub bound: usize,
    /// The rank that averages it; under [`Route::Gather`] all do.
    pub owner: Option<usize>,
}

impl Piece {
    pub fn whole(layout: &Layout, compressor: &Compressor) -> Result<Self> {
        let type_ex = if compressor.is_lossy() { TypeEx::Float } else { layout.type_ex() };
        Self::new(0, Layout::new(type_ex, layout.shape())?, compressor)
    }

    fn new(start: usize, layout: Layout, compressor: &Compressor) -> Result<Self> {
        let bound =
            compressor.max_compressed_len(&layout)?.max(UNCHANGED.max_compressed_len(nothing().layout())?);
        Ok(Self { start, layout, compressor: compressor.clone(), bound, owner: None })
    }

    /// A piece for each rank if that is cheap: of whole rows, so that the codec still sees a matrix, or flat.
    fn cut(&self, ranks: usize) -> Vec<Self> {
        let is_cheap = |pieces: &Vec<Self>| {
            pieces.iter().all(|piece| (piece.bound * ranks) as f64 <= CUT_ALLOWANCE * self.bound as f64)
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

pub struct Plan {
    pub route: Route,
    pub pieces: Vec<Piece>,
    /// Which pieces make up each tensor.
    pub of_tensor: Vec<Range<usize>>,
}

impl Plan {
    /// `wholes` has one piece for each tensor.
    pub fn new(wholes: Vec<Piece>, ranks: usize, route: Option<Route>) -> Self {
        let mut scatter = Self::of(Route::Scatter, wholes.iter().map(|whole| whole.cut(ranks)));
        let busiest_share = scatter.assign_owners(ranks);
        let gather = Self::of(Route::Gather, wholes.into_iter().map(|whole| vec![whole]));

        let gather_bytes = (ranks - 1) * gather.bound();
        let scatter_bytes = scatter.bound() - busiest_share + (ranks - 1) * busiest_share;
        let cheaper =
            if scatter_bytes + SECOND_LEG_BYTES < gather_bytes { Route::Scatter } else { Route::Gather };
        // Between two ranks both routes send one frame, whatever the rounding of the bounds says.
        match route.unwrap_or(if ranks > 2 { cheaper } else { Route::Gather }) {
            Route::Gather => gather,
            Route::Scatter => scatter,
        }
    }

    fn of(route: Route, tensors: impl Iterator<Item = Vec<Piece>>) -> Self {
        let mut plan = Self { route, pieces: vec![], of_tensor: vec![] };
        for pieces in tensors {
            plan.of_tensor.push(plan.pieces.len()..plan.pieces.len() + pieces.len());
            plan.pieces.extend(pieces);
        }
        plan
    }

    fn bound(&self) -> usize {
        self.pieces.iter().map(|piece| piece.bound).sum()
    }

    /// Spreads each cut tensor over all ranks, so that every bucket is balanced, then gives the uncut
    /// ones, largest first, to the rank with least to do. Returns the most bytes that one rank owns.
    fn assign_owners(&mut self, ranks: usize) -> usize {
        let mut loads = vec![0; ranks];
        let mut tensors = self.of_tensor.clone();
        tensors.sort_by_key(|pieces| Reverse((pieces.len(), self.pieces[pieces.start].bound)));
        for pieces in tensors {
            let idlest = (0..ranks).min_by_key(|&rank| loads[rank]).unwrap_or(0);
            for (offset, piece) in self.pieces[pieces].iter_mut().enumerate() {
                let owner = (idlest + offset) % ranks;
                piece.owner = Some(owner);
                loads[owner] += piece.bound;
            }
        }
        loads.into_iter().max().unwrap_or(0)
    }
}
