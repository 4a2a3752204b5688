//! `TOPK`: the `k` largest magnitudes of the whole tensor, with ties going to the earliest.
//!
//! A sample suggests a floor a little below the cut-off, one pass collects what lies above it, and the
//! exact cut-off is found among those candidates. The sample affects the time taken, never the result.

use std::sync::Arc;

use super::entries::{self, Decoder, EntryBuffers, Listed};
use super::kernels::select;
use super::values::Form;
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DEFAULT_CHUNK_LEN, DecodeCx, Domain, Params,
    PlanCx, Values,
};
use crate::codecs::sampling::stratified;
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::convert::Conversion;
use crate::simd::{Isa, MAGNITUDE};
use crate::tensor::{Layout, TensorView};

/// Each sampled value costs a cache miss, and more of them would barely trim the candidates.
const MAX_SAMPLE: usize = 8192;

pub(super) struct TopK(CodecInfo);

impl TopK {
    pub(super) fn new() -> Self {
        Self(
            super::with_selection_keys(CodecInfo::lossy(
                "TOPK",
                "The largest magnitudes of the whole tensor, exactly",
            ))
            .with_example("TOPK:ratio=0.01")
            .with_example("TOPK:ratio=0.05,values=E4M3")
            .with_example("TOPK:ratio=0.4,values=SIGN"),
        )
    }
}

impl Codec for TopK {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn validate(&self, params: &Params) -> Result<()> {
        super::check_selection_keys(&self.0, params)
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        let (len, form) = (layout.len(), Form::new(params, layout.type_ex()));
        Ok(entries::max_len(form, super::kept(params, len), len, len.div_ceil(DEFAULT_CHUNK_LEN)))
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        let (k, form) =
            (super::kept(params, input.layout().len()), Form::new(params, input.layout().type_ex()));
        cx.scratch(|search: &mut TopKSearch, cx| {
            search.run(input, k, cx)?;
            Ok(Box::new(Encoder { chosen: Arc::clone(&search.chosen), k, form }) as _)
        })
    }

    fn open<'a>(&self, _: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        Ok(Box::new(Decoder(Listed)))
    }
}

fn magnitude(value: f32) -> u32 {
    value.to_bits() & MAGNITUDE
}

/// One chunk's entries that are still in the running.
#[derive(Clone, Default)]
struct Candidates {
    positions: Vec<u32>,
    values: Vec<f32>,
}

impl Candidates {
    fn collect(&mut self, isa: Isa, chunk: &[f32], cutoff: u32, buffer: &mut Buffer<u32>) -> Result<()> {
        let positions = grown(buffer, chunk.len())?;
        let count = select::at_least(isa, chunk, cutoff, positions);
        self.positions.clear();
        self.positions.extend_from_slice(&positions[..count]);
        self.values.clear();
        self.values.extend(self.positions.iter().map(|&position| chunk[position as usize]));
        Ok(())
    }

    /// Keeps what is above `cutoff`, and what equals it while `ties` last.
    fn trim(&mut self, cutoff: u32, ties: &mut usize) {
        let mut kept = 0;
        for index in 0..self.values.len() {
            let value = self.values[index];
            (self.positions[kept], self.values[kept]) = (self.positions[index], value);
            kept += usize::from(magnitude(value) > cutoff);
            if magnitude(value) == cutoff && *ties > 0 {
                *ties -= 1;
                kept += 1;
            }
        }
        self.positions.truncate(kept);
        self.values.truncate(kept);
    }
}

/// Memory that is kept from tensor to tensor.
#[derive(Default)]
struct TopKSearch {
    /// For each chunk. Shared with the encoder, which is gone by the time it is needed again.
    chosen: Arc<Vec<Candidates>>,
    sampled: Buffer<u8>,
    magnitudes: Vec<u32>,
    buffers: EntryBuffers,
}

impl TopKSearch {
    fn run(&mut self, input: &TensorView, k: usize, cx: &mut PlanCx) -> Result<()> {
        let (len, chunk_len) = (input.layout().len(), cx.chunk_len());
        let chunk_count = len.div_ceil(chunk_len);
        let sample_len = (len / 16).min(MAX_SAMPLE);
        let expected = k as f64 / len.max(1) as f64 * sample_len as f64;
        // Three standard deviations of margin make a second round rare.
        let mut place = (expected + 3.0 * expected.sqrt()) as usize + 2;
        loop {
            // Zeros decode as zeros anyway, so they are never sent.
            let floor = if place < sample_len {
                self.sampled_magnitude(input, sample_len, place, cx.isa())?
            } else {
                0
            };
            let chosen = Arc::make_mut(&mut self.chosen);
            chosen.resize_with(chunk_count.max(chosen.len()), Candidates::default);
            let chosen = &mut chosen[..chunk_count];
            cx.zip_chunks(input, Domain::Floats, chunk_len, chosen.iter_mut(), |candidates, values, cx| {
                cx.scratch(|buffers: &mut EntryBuffers, cx| {
                    candidates.collect(cx.isa, values.floats(), floor + 1, &mut buffers.positions)
                })
            })?;
            let above: usize = chosen.iter().map(|candidates| candidates.values.len()).sum();
            if above > k {
                keep_largest(chosen, k, &mut self.magnitudes);
            }
            if above >= k || floor == 0 || add_ties(chosen, input, floor, k - above, &mut self.buffers, cx)? {
                return Ok(());
            }
            place *= 4;
        }
    }

    /// The magnitude at `place` from the top, among one value from each of `count` equal strata.
    fn sampled_magnitude(&mut self, input: &TensorView, count: usize, place: usize, isa: Isa) -> Result<u32> {
        let (type_ex, indices) =
            (input.layout().type_ex(), stratified(0..count, count, input.layout().len()));
        let sampled = grown(&mut self.sampled, count * type_ex.width())?;
        match input.as_bytes().filter(|_| type_ex.width() == 4) {
            // A loop this tight keeps many cache misses in flight.
            Some(bytes) => {
                indices.zip(sampled.as_chunks_mut::<4>().0).for_each(|(i, out)| *out = bytes.as_chunks().0[i])
            }
            None => indices
                .zip(sampled.chunks_mut(type_ex.width()))
                .for_each(|(i, out)| input.gather(isa, i, out)),
        }
        self.magnitudes.resize(count, 0);
        Conversion::keeping_finite(isa, type_ex, TypeEx::Float)
            .run(sampled, bytemuck::cast_slice_mut(&mut self.magnitudes));
        self.magnitudes.iter_mut().for_each(|bits| *bits &= MAGNITUDE);
        Ok(*self.magnitudes.select_nth_unstable(count - 1 - place).1)
    }
}

/// Trims more than `k` candidates to exactly `k`.
fn keep_largest(chosen: &mut [Candidates], k: usize, magnitudes: &mut Vec<u32>) {
    magnitudes.clear();
    chosen.iter().for_each(|candidates| magnitudes.extend(candidates.values.iter().copied().map(magnitude)));
    let dropped = magnitudes.len() - k;
    let (_, &mut cutoff, larger) = magnitudes.select_nth_unstable(dropped);
    let mut ties = 1 + larger.iter().filter(|&&bits| bits == cutoff).count();
    chosen.iter_mut().for_each(|candidates| candidates.trim(cutoff, &mut ties));
}

/// Adds the first `ties` values whose magnitude is `floor`, and says whether there were that many.
/// Taking them apart from the rest keeps a constant tensor from making every value a candidate.
fn add_ties(
    chosen: &mut [Candidates],
    input: &TensorView,
    floor: u32,
    mut ties: usize,
    buffers: &mut EntryBuffers,
    cx: &PlanCx,
) -> Result<bool> {
    for (candidates, start) in chosen.iter_mut().zip((0..).step_by(cx.chunk_len())) {
        let chunk = grown(&mut buffers.values, cx.chunk_len().min(input.layout().len() - start))?;
        cx.read(input, start, chunk)?;
        candidates.collect(cx.isa(), chunk, floor, &mut buffers.positions)?;
        candidates.trim(floor, &mut ties);
        if ties == 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Encoder {
    chosen: Arc<Vec<Candidates>>,
    k: usize,
    form: Form,
}

impl ChunkEncoder for Encoder {
    /// The plan already holds the values, so converting them again would be wasted.
    fn domain(&self) -> Domain {
        Domain::Elements
    }

    fn max_len(&self, len: usize) -> usize {
        entries::room(self.form, self.k, len)
    }

    fn encode(&self, _: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        let chosen = &self.chosen[cx.index()];
        cx.scratch(|buffers: &mut EntryBuffers, cx| {
            let values = grown(&mut buffers.values, chosen.values.len())?;
            values.copy_from_slice(&chosen.values);
            Ok(entries::write(self.form, &chosen.positions, values, out, cx))
        })
    }
}
