//! Each tensor's codec: whether it is spared, its share of a bit budget, its low-rank components and its lead.

use super::Options;
use crate::compressor::Compressor;
use crate::error::{Result, ensure};
use crate::linalg::sides::Sides;
use crate::model::Sparing;
use crate::tensor::Layout;

/// The least bits of a bias or a norm's gradient. At low budgets, training is no better with more.
const VECTOR_BITS: f64 = 4.0;
/// Bits a value beyond this are shared evenly: each then lowers any tensor's error alike.
const UNEVEN_BITS: f64 = 1.5;
/// The components at one bit a value, and the most at any budget. More cost time and gain nothing.
const COMPONENTS_AT_ONE_BIT: f64 = 8.0;
const MOST_COMPONENTS: f64 = 32.0;
/// With a lead, each whole step of delay gets this many, which is as many as are multiplied together.
const COMPONENT_GROUP: f64 = 4.0;
/// More lead gains nothing, and makes an optimiser take the difference of two gradients for their size.
const MOST_LEAD: f32 = 0.5;
/// However much headers and small tensors take, a matrix keeps this share of the budget's bits a value.
const LEAST_SHARE: f64 = 0.25;
/// Halvings that find the level to a part in a million.
const BISECTIONS: usize = 20;

/// How one tensor takes part in the budget.
#[derive(Clone, Copy)]
enum Share {
    Exact,
    Vector,
    /// Bits a value in proportion to this, which averages 1.
    Weighted(f64),
}

/// What becomes of feedback's delay.
#[derive(Clone, Copy)]
pub(super) enum Delay {
    /// A lead makes up for most of one hop's.
    MadeUp,
    /// There is no lead, or there is a second hop.
    Remains,
}

pub(super) struct Budget<'a> {
    delay: Delay,
    compressor: &'a Compressor,
    layouts: &'a [Layout],
    shares: Vec<Share>,
}

impl<'a> Budget<'a> {
    pub(super) fn new(
        compressor: &'a Compressor,
        layouts: &'a [Layout],
        options: &Options,
        delay: Delay,
    ) -> Self {
        let sparing = options.exact_below.map_or_else(|| Sparing::new(layouts), Sparing::below);
        let codes_vectors =
            options.gradients && options.exact_below.is_none() && compressor.bit_budget().is_some();
        let share = |layout: &Layout| match compressor.is_lossy() && sparing.by_layout(layout).is_some() {
            true if codes_vectors => Share::Vector,
            true => Share::Exact,
            false => Share::Weighted(weight(layout)),
        };
        let mut shares: Vec<_> = layouts.iter().map(share).collect();
        let (mut elements, mut weighted) = (0.0, 0.0);
        for (layout, share) in layouts.iter().zip(&shares) {
            if let Share::Weighted(weight) = share {
                (elements, weighted) =
                    (elements + layout.len() as f64, weighted + weight * layout.len() as f64);
            }
        }
        let uneven = compressor.bit_budget().map_or(0.0, |bits| (UNEVEN_BITS / bits).min(1.0));
        for share in &mut shares {
            if let Share::Weighted(weight) = share {
                *weight = uneven * *weight * elements / f64::max(weighted, 1.0) + (1.0 - uneven);
            }
        }
        Self { delay, compressor, layouts, shares }
    }

    /// The same, for values that are coded a second time on their way.
    pub(super) fn with_second_hop(self) -> Self {
        Self { delay: Delay::Remains, ..self }
    }

    /// Each tensor's codec, or `None` if it travels exactly. `bytes` says what those would send in all.
    ///
    /// Ranks on different systems must agree to the byte, so all arithmetic here is exactly rounded.
    pub(super) fn fit(
        &self,
        mut bytes: impl FnMut(&[Option<Compressor>]) -> Result<usize>,
    ) -> Result<Vec<Option<Compressor>>> {
        let Some(bits) = self.compressor.bit_budget() else { return Ok(self.at(0.0)) };
        let elements: f64 = self.layouts.iter().map(|layout| layout.len() as f64).sum();
        // Tensors that reach the codec's most bits leave the rest to others, so the level may have to pass the budget.
        let (mut low, mut high) = (0.0, 4.0 * bits);
        for _ in 0..BISECTIONS {
            let level = f64::midpoint(low, high);
            *if bytes(&self.at(level))? as f64 > bits * elements / 8.0 { &mut high } else { &mut low } =
                level;
        }
        Ok(self.at(low))
    }

    /// The most low-rank components that this gives a tensor.
    pub(super) fn components(&self) -> usize {
        self.compressor
            .policy()
            .components_key
            .and(self.compressor.bit_budget())
            .map_or(0, |bits| components(bits, self.delay))
    }

    fn at(&self, level: f64) -> Vec<Option<Compressor>> {
        let budget = self.compressor.bit_budget().zip(self.compressor.bit_range());
        let compressor = |share: &Share| {
            let Some((mean, range)) = &budget else {
                return (!matches!(share, Share::Exact)).then(|| self.compressor.clone());
            };
            let bits = match *share {
                Share::Exact => return None,
                Share::Vector => VECTOR_BITS.max(2.0 * mean),
                Share::Weighted(weight) => (level * weight).max(LEAST_SHARE * mean),
            };
            let compressor = self.compressor.with_bit_budget(bits.clamp(*range.start(), *range.end()));
            Some(compressor.with_components(components(*mean, self.delay)))
        };
        self.shares.iter().map(compressor).collect()
    }
}

/// The most lead: the one that is `given`, or else some under a bit budget. A residual that decays would not take
/// all of it back.
pub(super) fn lead(compressor: &Compressor, decay: f32, given: Option<f32>) -> Result<f32> {
    let is_carried = decay == 1.0;
    let lead = given.unwrap_or(if is_carried && compressor.bit_budget().is_some() { MOST_LEAD } else { 0.0 });
    ensure!((0.0..=1.0).contains(&lead), InvalidInput, "lead must be from 0 to 1, not {lead}");
    ensure!(is_carried || lead == 0.0, InvalidInput, "lead needs decay=1, but decay is {decay}");
    Ok(lead)
}

/// What must arrive on time is a matrix's leading components, whose size follows its sides and not its area.
/// A flat bucket counts as a square.
fn weight(layout: &Layout) -> f64 {
    let (shape, len) = (Sides::of(layout), layout.len().max(1) as f64);
    if shape.rows > 1 { (shape.rows + shape.columns) as f64 / len } else { 2.0 / len.sqrt() }
}

/// The low-rank components under a mean of `bits`. Feedback delays what is not sent, by about the inverse of the
/// bits, and delay harms the directions of high curvature. So the fewer the bits, the more of those go first.
fn components(bits: f64, delay: Delay) -> usize {
    let count = match delay {
        Delay::MadeUp => COMPONENT_GROUP * (1.0 / bits).floor(),
        Delay::Remains => (COMPONENTS_AT_ONE_BIT / (bits * bits)).round_ties_even(),
    };
    count.min(MOST_COMPONENTS) as usize
}
