//! Finding and coding the low-rank part that `rank=` takes out first.

use half::bf16;

use super::step::StepSearch;
use super::target::{SearchConfig, SearchTarget};
use crate::codec::PlanCx;
use crate::codecs::rate::format::factors::{self, MAX_VALUES};
use crate::codecs::rate::format::{Chunk, RoundingMode, Transform, chunk};
use crate::element::TypeEx;
use crate::entropy::context_rans::StreamLayout;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::linalg::product::Components;
use crate::linalg::sides::Sides;
use crate::linalg::subspace::Matrix;
use crate::simd::reduce;
use crate::tensor::{Layout, TensorView};
use crate::wire::Reader;

/// Rounds of power iteration. A third gains little, since what the factors miss is coded too.
const ITERATIONS: usize = 2;
/// Tries at making the factors fit the bytes that they may take.
const MAX_ATTEMPTS: usize = 3;
/// How far the factors may pass their planned bytes, which leave a tenth of the budget free.
const MAX_OVERSHOOT: f64 = 1.05;
/// A component pays for its bytes once its values' mean square is this many squared steps.
const LEAST_SQUARED_STEPS: f64 = 0.2;
/// What is left counts as at least this share of the energy, which is about what `f32` resolves.
const LEAST_REST: f64 = 1e-8;
/// At low rates, the factors' step over the tensor's at which a bit buys as much in either.
const LOW_RATE_STEP: f64 = 0.6;
/// A value of variance `v` squared steps takes about `log2(1 + v * ENTROPY_FACTOR) / 2` bits.
const ENTROPY_FACTOR: f64 = 20.0;
/// The step grows by this factor until the factors fit.
const STEP_GROWTH: f64 = 1.05;

/// What coding the tensor without factors came to, and what they may take.
#[derive(Clone, Copy)]
pub(super) struct Baseline {
    pub(super) step: f32,
    pub(super) spare_bytes: f64,
}

/// The most components, up to `wanted`, whose factors are at most half as many values as the tensor.
pub(super) fn usable_components(layout: &Layout, wanted: usize) -> usize {
    wanted.min((layout.len() / 2).min(MAX_VALUES) / Sides::of(layout).both().max(1))
}

/// Codes those of the `count` leading components that are worth their bytes, if any are.
pub(super) fn fit(
    matrix: &Matrix,
    layout: &Layout,
    count: usize,
    baseline: Baseline,
    cx: &mut PlanCx,
) -> Result<Option<(Transform, Vec<u8>)>> {
    let (isa, sides) = (cx.isa(), matrix.sides);
    let Components { left, right } = matrix.leading_components(count, ITERATIONS, cx)?;
    let energies: Vec<f64> = right.chunks(sides.columns).map(|v| reduce::sum_of_squares(isa, v)).collect();
    let nonzero = |vectors: &[f32], len: usize| vectors[..len].iter().filter(|&&value| value != 0.0).count();
    let values_each = (nonzero(&left, sides.rows) + nonzero(&right, sides.columns)) as f64;
    let mut planned = baseline;
    for _ in 0..MAX_ATTEMPTS {
        let (step, least) = choose_step(&energies, matrix, values_each, planned);
        let all = left.chunks(sides.rows).zip(right.chunks(sides.columns)).zip(energies.iter().copied());
        let Some(stored) = write(all.filter(|&(_, energy)| energy > least), sides, step, cx)? else {
            break;
        };
        let overshoot = stored.len() as f64 / baseline.spare_bytes;
        if overshoot <= MAX_OVERSHOOT {
            let product =
                factors::read(isa, &mut Reader::new(&stored, "the factors"), layout, StreamLayout::Split)?;
            return Ok(Some((Transform::Factors(product), stored)));
        }
        planned.spare_bytes /= overshoot;
    }
    Ok(None)
}

/// The factors' step, and the energy that a component needs to be sent.
///
/// The factors' errors join what is left to code. That costs least when they are about as large as it is,
/// or, at rates so low that little of it is sent, when a bit buys as much here as there.
fn choose_step(energies: &[f64], matrix: &Matrix, values_each: f64, baseline: Baseline) -> (f32, f64) {
    let (total, nonzero, mut step) = (matrix.energy, matrix.nonzero_len(), 0.0f64);
    loop {
        let least = LEAST_SQUARED_STEPS * values_each * step * step;
        let kept = energies.iter().filter(|&&energy| energy > least);
        let rest = (total - kept.clone().sum::<f64>()).max(LEAST_REST * total);
        let spread = (12.0 * rest / nonzero as f64).sqrt();
        let balanced = spread.max(LOW_RATE_STEP * f64::from(baseline.step) * (rest / total).sqrt());
        let bits_each =
            |energy: &f64| (1.0 + ENTROPY_FACTOR * energy / (values_each * step * step)).log2() / 2.0;
        let bytes = values_each * kept.map(bits_each).sum::<f64>() / 8.0;
        if step >= balanced && bytes <= baseline.spare_bytes {
            return (step as f32, least);
        }
        step = balanced.max(STEP_GROWTH * step);
    }
}

/// Stores components, each a left and a right vector and their energy, if there are any.
fn write<'a>(
    components: impl Iterator<Item = ((&'a [f32], &'a [f32]), f64)>,
    sides: Sides,
    step: f32,
    cx: &mut PlanCx,
) -> Result<Option<Vec<u8>>> {
    // With both vectors scaled to the singular value, an error in either does equal harm.
    let (mut gains, mut joined) = (Vec::new(), Vec::new());
    for ((left, right), energy) in components {
        let gain = bf16::from_f32((1.0 / energy.sqrt()) as f32);
        let length = 1.0 / gain.to_f32();
        gains.push(gain);
        joined.extend(left.iter().map(|value| value * length));
        joined.extend_from_slice(right);
    }
    if gains.is_empty() {
        return Ok(None);
    }
    Ok(Some(factors::write(sides, &gains, &encode(&joined, sides, step, cx)?)))
}

fn encode(joined: &[f32], sides: Sides, step: f32, cx: &mut PlanCx) -> Result<Vec<u8>> {
    let (isa, view) = (cx.isa(), TensorView::new(joined, &[joined.len() / sides.both(), sides.both()])?);
    let config = SearchConfig {
        mode: RoundingMode::DeadZone,
        key: 0,
        chunk_len: joined.len(),
        literal_len: 4,
        bits: 2.0,
        shrinks: false,
        bias: 0.0,
        has_feedback: false,
        thinning: 1.0,
    };
    let mut search = StepSearch::new(&view, config, SearchTarget::Step(step), cx)?;
    let choice = search.choose(isa, SearchTarget::Step(step))?;
    let mut body = Vec::new();
    choice.quantiser.write(0, &mut body);
    cx.scratch(|(chunk, capacity): &mut (Chunk, Buffer<u8>), _| {
        let capacity = grown(capacity, chunk::max_len(joined.len(), TypeEx::Float))?;
        chunk.patches.clear();
        chunk.code(isa, (search.stats(), &choice), 0, joined)?;
        let len = chunk.write(isa, &choice.quantiser, (bytemuck::cast_slice(joined), 4), capacity);
        body.extend_from_slice(&capacity[..len]);
        Result::<()>::Ok(())
    })?;
    search.recycle(cx);
    Ok(body)
}
