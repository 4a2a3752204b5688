//! Encoding one shard.

use super::message::{self, Outgoing};
use super::plan::{LOSSLESS, Shard, UNCHANGED, nothing};
use super::receiver;
use super::side::{Call, Hop, ShardMemory};
use crate::codec::{Chunks, DEFAULT_CHUNK_LEN, Domain, ErrorBound};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, Context, Seed, grown, lock};
use crate::feedback::{Settlement, Step};
use crate::frame::{Chain, Room, range};
use crate::model::Sparing;
use crate::simd::update::Corrected;
use crate::simd::update::balanced::{self, Scales};
use crate::tensor::TensorView;

/// Appends the frame of shard `index`, whose elements are `bytes`, to `message`, and keeps its `symbols`.
pub(super) fn encode(
    call: Call,
    (index, hop): (usize, Hop),
    bytes: &[u8],
    (message, symbols): (&mut Outgoing, &mut [u8]),
    cx: &mut Context,
) -> Result<()> {
    let Call { side, memory, .. } = call;
    let shard = &side.plan.shards[index];
    let values = TensorView::from_bytes(bytes, shard.layout.type_ex(), shard.layout.shape())?;
    // All zeros means an unused parameter or a rank that has run out of inputs. DDP discards the mean
    // of a parameter that no rank used, so any carried error must wait for a later step.
    if is_all_zeros(bytes, shard.layout.type_ex()) {
        return append_plain(&UNCHANGED.chain, &nothing(), message, cx);
    }
    let is_spared =
        shard.compressor.is_lossy() && side.spares_by_sign && Sparing::by_sign(&values, cx).is_some();
    if is_spared || shard.is_coded_in_f32() && range::peak_outside_f32(&values, cx)?.is_some() {
        return append_plain(&LOSSLESS.chain, &values, message, cx);
    }
    let sender = hop as usize * side.ranks + side.rank;
    let seed = Seed::new(memory.run).step(memory.clock.steps).sender(sender as u64).tensor(index as u64);
    let chain = &with_error_bound(call, shard)?;
    if !shard.is_coded_in_f32() {
        return cx.with_seed(seed, |cx| append_plain(chain, &values, message, cx));
    }
    let kept = &mut *lock(&memory.shards[index]);
    let frame = message.append(shard.bound, |frame| {
        let out = &mut Room { frame: frame.into(), symbols };
        cx.with_seed(seed, |cx| encode_lossy(call, (shard, hop, chain), kept, &values, out, cx))
    })?;
    // A frame that only its owner will decode must be decoded here too, to learn what it lost.
    let is_sent_away = hop == Hop::Reduce && shard.owner.is_some();
    if is_sent_away && (kept.tracker.unsettled().is_some() || call.is_paired && !kept.paired.is_empty()) {
        let mut frames = message::read(side.rank, frame, [shard].into_iter(), false, cx)?;
        frames[0].symbols = symbols;
        receiver::learn_from_own(call, shard, kept, &frames[0], cx)?;
    }
    Ok(())
}

/// The shard's codec, with any bound on the error made to hold for the caller: in the units before the loss
/// scale, and over both hops together.
fn with_error_bound(call: Call, shard: &Shard) -> Result<Chain> {
    const DB_A_HALVING: f64 = 6.03;

    let (mut chain, has_two_hops) =
        (shard.compressor.chain.clone(), shard.owner.is_some() && !call.is_paired);
    let (key, factor, gain) = match shard.compressor.policy().error_bound {
        Some(ErrorBound::Absolute(key)) => {
            (key, call.memory.clock.unit * if has_two_hops { 0.5 } else { 1.0 }, 0.0)
        }
        Some(ErrorBound::Decibels(key)) if has_two_hops => (key, 1.0, DB_A_HALVING),
        _ => return Ok(chain),
    };
    let bound = chain.params.number(key).unwrap_or_default();
    chain.chunk_len = Some(chain.chunks(&shard.frame_layout()?)?.len);
    chain.params.set_number(key, bound * factor + gain);
    Ok(chain)
}

fn encode_lossy(
    call: Call,
    (shard, hop, chain): (&Shard, Hop, &Chain),
    ShardMemory { tracker, paired }: &mut ShardMemory,
    gradient: &TensorView,
    out: &mut Room,
    cx: &mut Context,
) -> Result<usize> {
    let Call { side, memory, .. } = call;
    let scales = call
        .preconditioner(shard, paired, side.rank)
        .map(|(preconditioner, start)| preconditioner.forward(start));
    // A tensor that comes a second time in a step goes without its residual, which is spent.
    if side.carries_error(shard) && !tracker.is_in_step() {
        let (settings, clock) = (&side.feedback, memory.clock);
        let lead = if call.leading_hop == Some(hop) { side.lead } else { 0.0 };
        let settlement = Some(Settlement { scales, lead, store: call.store });
        let step = Step { chain, settings, clock, gradient, frame_type: TypeEx::Float, settlement };
        return tracker.step(step, out, cx);
    }
    if scales.is_none() && gradient.layout().type_ex() == TypeEx::Float {
        return chain.encode_into(gradient, None, out, cx);
    }
    #[derive(Default)]
    struct Balanced(Buffer<f32>);

    cx.with_scratch(|Balanced(buffer), cx| {
        let (chunks, floats) =
            (Chunks::new(&shard.layout, DEFAULT_CHUNK_LEN), grown(buffer, shard.layout.len())?);
        chunks.zip(gradient, Domain::Floats, floats.chunks_mut(chunks.len), cx, |out, values, cx| {
            // Adding a value's own zero changes nothing, but for an infinity, which NaN then stands for.
            let values =
                Corrected { gradient: values.floats(), gain: 1.0, residual: values.floats(), decay: 0.0 };
            balanced::correct(
                cx.isa,
                values,
                None,
                scales.unwrap_or(Scales::ONES).skip(cx.range().start),
                out,
            );
            Ok(())
        })?;
        chain.encode_into(&TensorView::new(floats, shard.layout.shape())?, None, out, cx)
    })
}

fn append_plain(chain: &Chain, values: &TensorView, message: &mut Outgoing, cx: &mut Context) -> Result<()> {
    message
        .append(chain.max_frame_len(values.layout())?, |out| chain.encode(values, None, out.into(), cx))
        .map(drop)
}

/// Of either sign. This stops soon after the first other value.
fn is_all_zeros(bytes: &[u8], type_ex: TypeEx) -> bool {
    const RUN: usize = 256;
    let width = type_ex.width();
    let magnitudes: [u8; RUN] =
        std::array::from_fn(|index| if (index + 1) % width == 0 { 0x7F } else { 0xFF });
    bytes
        .chunks(RUN)
        .all(|run| run.iter().zip(magnitudes).fold(0, |any, (byte, mask)| any | byte & mask) == 0)
}
