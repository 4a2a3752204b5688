//! The low-rank part that `rank=` takes out first. Its factors are themselves coded as one RATE chunk.

use super::chunk::{self, Chunk};
use super::coding::Coding;
use super::kernels::BLOCK;
use super::plan::{Aim, Brief, Plan};
use super::scale::Family;
use crate::codec::{Domain, PlanCx};
use crate::codecs::lowrank::{self, Product};
use crate::element::TypeEx;
use crate::error::{Result, ensure};
use crate::exec::{Buffer, grown};
use crate::linalg::subspace::{Components, Sides};
use crate::simd::{Isa, Store, reduce};
use crate::tensor::{Layout, Storage, TensorView};
use crate::wire::{Reader, put_varint};
use half::bf16;

const ITERATIONS: usize = 2;
/// Tries at making the factors fit the bytes that they may take.
const MAX_ATTEMPTS: usize = 3;
/// Keeps the factors within what one chunk's fields can count.
const MAX_VALUES: usize = 1 << 26;

pub(super) struct Factors {
    pub(super) stored: Vec<u8>,
    pub(super) product: Product,
}

/// What coding the tensor without factors came to, and what they may take.
#[derive(Clone, Copy)]
pub(super) struct Baseline {
    pub(super) step: f32,
    /// The elements outside blocks of zeros.
    pub(super) heard: usize,
    pub(super) spare_bytes: f64,
}

/// The highest rank, up to `wanted`, whose factors are at most half as many values as the tensor.
pub(super) fn usable_rank(layout: &Layout, wanted: usize) -> usize {
    wanted.min((layout.len() / 2).min(MAX_VALUES) / Sides::of(layout).both().max(1))
}

impl Factors {
    /// Codes those of the `rank` leading components that are worth their bytes, if any are.
    pub(super) fn fit(
        values: &[f32],
        layout: &Layout,
        rank: usize,
        baseline: Baseline,
        cx: &mut PlanCx,
    ) -> Result<Option<Self>> {
        let (isa, sides) = (cx.isa(), Sides::of(layout));
        let Components { left, right } = Components::find(values, sides, rank, ITERATIONS, cx)?;
        let energies: Vec<f64> =
            right.chunks(sides.columns).map(|v| reduce::sum_of_squares(isa, v)).collect();
        let heard =
            |vectors: &[f32], len: usize| vectors[..len].iter().filter(|&&value| value != 0.0).count();
        let values_each = (heard(&left, sides.rows) + heard(&right, sides.columns)) as f64;
        let total = reduce::sum_of_squares(isa, values);
        let mut planned = baseline;
        for _ in 0..MAX_ATTEMPTS {
            let (step, least) = choose_step(&energies, total, values_each, planned);
            let all = left.chunks(sides.rows).zip(right.chunks(sides.columns)).zip(energies.iter().copied());
            let Some(stored) = write(all.filter(|&(_, energy)| energy > least), sides, step, cx)? else {
                break;
            };
            let overshoot = stored.len() as f64 / baseline.spare_bytes;
            if overshoot <= 1.05 {
                let product = read(isa, &mut Reader::new(&stored, "the factors"), layout)?;
                return Ok(Some(Self { stored, product }));
            }
            planned.spare_bytes /= overshoot;
        }
        Ok(None)
    }

    /// Writes what the product leaves of `values`, which start at element `start`. Zeros that it would
    /// disturb leave nothing, and their positions are added to `patches`.
    pub(super) fn subtract(
        &self,
        isa: Isa,
        start: usize,
        values: &[f32],
        rest: &mut [f32],
        patches: &mut Vec<u32>,
    ) {
        rest.copy_from_slice(values);
        self.product.add_to(isa, -1.0, start, rest);
        let disturbed = |value: f32, rest: f32| (value == 0.0) & (rest != 0.0);
        for (first, (values, rest)) in
            (0..).step_by(BLOCK).zip(values.chunks(BLOCK).zip(rest.chunks_mut(BLOCK)))
        {
            if values.iter().zip(&*rest).fold(false, |any, (&value, &rest)| any | disturbed(value, rest)) {
                for (position, (&value, rest)) in (first..).zip(values.iter().zip(rest)) {
                    if disturbed(value, *rest) {
                        *rest = 0.0;
                        patches.push(position);
                    }
                }
            }
        }
    }

    /// Lends `work` what the product leaves of all of `input`, and the number of zeros that need a patch.
    pub(super) fn with_rest<R>(
        &self,
        input: &TensorView,
        cx: &mut PlanCx,
        work: impl FnOnce(&TensorView, usize, &mut PlanCx) -> Result<R>,
    ) -> Result<R> {
        #[derive(Default)]
        struct Rest(Buffer<f32>);

        cx.scratch(|Rest(buffer), cx| {
            let (rest, run_len) = (grown(buffer, input.layout().len())?, cx.chunk_len());
            let mut zeros = vec![0; rest.len().div_ceil(run_len)];
            let jobs = rest.chunks_mut(run_len).zip(&mut zeros);
            cx.zip_chunks(input, Domain::Floats, run_len, jobs, |(rest, zeros), values, cx| {
                cx.scratch(|Chunk { patches, .. }, cx| {
                    patches.clear();
                    self.subtract(cx.isa, cx.range().start, values.floats(), rest, patches);
                    *zeros = patches.len();
                });
                Ok(())
            })?;
            work(&TensorView::new(rest, input.layout().shape())?, zeros.iter().sum(), cx)
        })
    }
}

/// The factors' step, and the energy that a component needs to be sent.
///
/// The factors' errors join what is left to code. That costs least when they are about as large as it is,
/// or, at rates so low that little of it is sent, when a bit buys as much here as there.
fn choose_step(energies: &[f64], total: f64, values_each: f64, baseline: Baseline) -> (f32, f64) {
    let mut step = 0.0f64;
    loop {
        let least = 0.2 * values_each * step * step;
        let kept = energies.iter().filter(|&&energy| energy > least);
        let rest = (total - kept.clone().sum::<f64>()).max(1e-8 * total);
        let spread = (12.0 * rest / baseline.heard as f64).sqrt();
        let balanced = spread.max(0.6 * f64::from(baseline.step) * (rest / total).sqrt());
        let bits_each = |energy: &f64| (1.0 + 20.0 * energy / (values_each * step * step)).log2() / 2.0;
        let bytes = values_each * kept.map(bits_each).sum::<f64>() / 8.0;
        if step >= balanced && bytes <= baseline.spare_bytes {
            return (step as f32, least);
        }
        step = balanced.max(1.05 * step);
    }
}

/// Stores components, each a left and a right vector and their energy, if there are any.
fn write<'a>(
    components: impl Iterator<Item = ((&'a [f32], &'a [f32]), f64)>,
    sides: Sides,
    step: f32,
    cx: &mut PlanCx,
) -> Result<Option<Vec<u8>>> {
    // With both vectors as long as the component is strong, an error in either does equal harm.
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
    let (mut stored, body) = (Vec::new(), encode(&joined, sides, step, cx)?);
    put_varint(&mut stored, sides.columns as u64);
    put_varint(&mut stored, gains.len() as u64);
    stored.extend_from_slice(bytemuck::cast_slice(&gains));
    put_varint(&mut stored, body.len() as u64);
    stored.extend(body);
    Ok(Some(stored))
}

fn encode(joined: &[f32], sides: Sides, step: f32, cx: &mut PlanCx) -> Result<Vec<u8>> {
    let (isa, view) = (cx.isa(), TensorView::new(joined, &[joined.len() / sides.both(), sides.both()])?);
    let brief = Brief {
        family: Family::DeadZone,
        key: 0,
        chunk_len: joined.len(),
        literal_len: 4,
        bits: 2.0,
        shrinks: false,
    };
    let mut plan = Plan::new(&view, brief, Aim::Step(step), cx)?;
    let choice = plan.choose(isa, Aim::Step(step))?;
    let mut body = Vec::new();
    choice.coding.write(0, &mut body);
    cx.scratch(|(chunk, room): &mut (Chunk, Buffer<u8>), _| {
        let room = grown(room, chunk::max_len(joined.len(), TypeEx::Float))?;
        chunk.patches.clear();
        chunk.code(isa, (plan.survey(), &choice), 0, joined)?;
        let len = chunk.write(&choice.coding, (bytemuck::cast_slice(joined), 4), room);
        body.extend_from_slice(&room[..len]);
        Result::<()>::Ok(())
    })?;
    plan.recycle(cx);
    Ok(body)
}

/// Reads stored factors.
pub(super) fn read(isa: Isa, reader: &mut Reader, layout: &Layout) -> Result<Product> {
    let (sides, rank) = lowrank::read_shape(reader, layout)?;
    let len = rank * sides.both();
    ensure!(len <= MAX_VALUES, Corrupt, "factors of {len} values are above the limit of {MAX_VALUES}");
    let gains: Vec<bf16> = bytemuck::pod_collect_to_vec(reader.take(2 * rank)?);
    let body_len = reader.varint()?;
    let mut body = Reader::new(reader.take(body_len)?, "the factors");
    let (coding, mut chunk) = (Coding::read(body.u8()?, &mut body, len)?, Chunk::default());
    let patches = chunk.read(isa, &coding, (0, len), body.rest())?;
    let mut joined = Storage::<f32>::zeros(len)?;
    chunk.dequantise(isa, &coding, &mut joined, Store::Cached);
    chunk::patch(patches, bytemuck::cast_slice_mut(&mut joined), 4)?;
    drop(chunk);

    let mut components = Components::zeros(sides, rank)?;
    let vectors = components.left.chunks_mut(sides.rows).zip(components.right.chunks_mut(sides.columns));
    for ((left, right), (stored, gain)) in vectors.zip(joined.chunks(sides.both()).zip(gains)) {
        left.iter_mut().zip(stored).for_each(|(left, value)| *left = value * gain.to_f32());
        right.copy_from_slice(&stored[sides.rows..]);
    }
    drop(joined);
    Product::new(components, sides)
}
