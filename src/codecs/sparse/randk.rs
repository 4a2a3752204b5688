//! `RANDK`: one value from each of `k` near-equal strata, at positions that a stored key regenerates.

use std::ops::Range;

use super::entries::{self, Decoder, EntryBuffers, EntryReader, Listed};
use super::kernels::select;
use super::values::{self, Form};
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DEFAULT_CHUNK_LEN, DecodeCx, Parameter, Params,
    PlanCx, Policy, Values,
};
use crate::error::{Result, ensure, error};
use crate::exec::grown;
use crate::simd::INFINITY;
use crate::simd::random::mix;
use crate::tensor::{Layout, TensorView};
use crate::wire::{Reader, put_varint};

/// A chunk's first byte: the drawn values follow.
const DRAWN: u8 = 0;
/// A chunk's first byte: a list of one entry follows, the first value that is not finite.
const LISTED: u8 = 1;
/// The key and `k`.
const MAX_SIDE_INFO: usize = 18;

pub(super) struct RandK(CodecInfo);

impl RandK {
    pub(super) fn new() -> Self {
        let help = "unbiased multiplies each value by the number it stands for, in place of error feedback";
        Self(
            super::with_selection_keys(CodecInfo::lossy(
                "RANDK",
                "Values at random positions, which cost only a seed",
            ))
            .with_parameter(Parameter::choice("scale", &["none", "unbiased"], help).with_default("none"))
            .with_example("RANDK:ratio=0.01")
            .with_example("RANDK:ratio=0.3,values=QUANT,scale=unbiased"),
        )
    }
}

impl Codec for RandK {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn validate(&self, params: &Params) -> Result<()> {
        super::check_selection_keys(&self.0, params)?;
        ensure!(
            params.choice("values") != Some("SIGN"),
            Descriptor,
            "RANDK may draw a zero, which values=SIGN cannot send"
        );
        Ok(())
    }

    fn policy(&self, params: &Params) -> Policy {
        Policy { random: true, ..Policy::default() }.unbiased_if(params.choice("scale") == Some("unbiased"))
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        let (chunks, form) = (layout.len().div_ceil(DEFAULT_CHUNK_LEN), Form::new(params, layout.type_ex()));
        let drawn = form.max_len(super::kept(params, layout.len()), chunks);
        Ok(drawn.saturating_add(MAX_SIDE_INFO + chunks * listed_room(form)))
    }

    fn plans_from_values(&self, _: &Params) -> bool {
        false
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        let len = input.layout().len();
        let draw = Draw { key: cx.random_key(), k: super::kept(params, len), len };
        cx.side_info().extend(draw.key.to_le_bytes());
        put_varint(cx.side_info(), draw.k as u64);
        let unbiased = params.choice("scale") == Some("unbiased");
        Ok(Box::new(Encoder { draw, unbiased, form: Form::new(params, input.layout().type_ex()) }))
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        let mut reader = Reader::new(cx.side_info(), "the side information");
        let (key, k, len) = (reader.u64()?, reader.varint()?, cx.layout().len());
        reader.finish()?;
        ensure!((len.min(1)..=len).contains(&k), Corrupt, "{k} values cannot be drawn from {len}");
        Ok(Box::new(Decoder(Draw { key, k, len })))
    }
}

fn listed_room(form: Form) -> usize {
    1 + entries::room(form, 1, DEFAULT_CHUNK_LEN)
}

#[derive(Clone, Copy)]
struct Draw {
    key: u64,
    k: usize,
    len: usize,
}

impl Draw {
    /// The most draws that can land in a run of `run_len` elements.
    fn most_within(self, run_len: usize) -> usize {
        ((run_len as u128 * self.k as u128 / self.len as u128) as usize + 3).min(run_len)
    }

    /// The draws within `range`: each one's position there, and the length of its stratum.
    fn within(self, range: Range<usize>) -> impl Iterator<Item = (u32, usize)> {
        // Stratum j starts at (j * len + phase) / k. The phase moves the longer strata around.
        let (k, len, phase) = (self.k as u128, self.len as u128, u128::from(self.key % self.k as u64));
        let first = ((range.start as u128 + 1) * k - phase - 1) / len;
        let (mut start, mut carry) =
            (((first * len + phase) / k) as usize, ((first * len + phase) % k) as usize);
        let (shortest, spare) = (self.len / self.k, self.len % self.k);
        let draws = (first as u64..self.k as u64).map(move |stratum| {
            let longer = carry + spare >= self.k;
            carry = carry + spare - if longer { self.k } else { 0 };
            let stratum_len = shortest + usize::from(longer);
            let offset = (u128::from(mix(self.key.wrapping_add(stratum))) * stratum_len as u128) >> 64;
            let position = start + offset as usize;
            start += stratum_len;
            (position, stratum_len)
        });
        let draws =
            draws.skip_while(move |draw| draw.0 < range.start).take_while(move |draw| draw.0 < range.end);
        draws.map(move |(position, stratum_len)| ((position - range.start) as u32, stratum_len))
    }
}

struct Encoder {
    draw: Draw,
    unbiased: bool,
    form: Form,
}

impl ChunkEncoder for Encoder {
    fn max_len(&self, len: usize) -> usize {
        self.form.max_len(self.draw.most_within(len), 1) + listed_room(self.form)
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        let chunk = values.floats();
        cx.scratch(|buffers: &mut EntryBuffers, cx| {
            // The draw would almost always miss an overflow, and the receiver must hear of it.
            let positions = grown(&mut buffers.positions, chunk.len())?;
            if select::at_least(cx.isa, chunk, INFINITY, positions) > 0 {
                out[0] = LISTED;
                return Ok(1 + entries::write(
                    self.form,
                    &positions[..1],
                    &mut [chunk[positions[0] as usize]],
                    &mut out[1..],
                    cx,
                ));
            }
            let (values, mut count) = (grown(&mut buffers.values, self.draw.most_within(chunk.len()))?, 0);
            for (position, stratum_len) in self.draw.within(cx.range()) {
                let weight = if self.unbiased { stratum_len as f32 } else { 1.0 };
                values[count] = (chunk[position as usize] * weight).clamp(f32::MIN, f32::MAX);
                count += 1;
            }
            out[0] = DRAWN;
            Ok(1 + self.form.write(cx.isa, &mut values[..count], &mut out[1..]))
        })
    }
}

impl EntryReader for Draw {
    fn read(&self, reader: &mut Reader, buffers: &mut EntryBuffers, cx: &ChunkCx) -> Result<usize> {
        match reader.u8()? {
            DRAWN => {
                let positions = grown(&mut buffers.positions, self.most_within(cx.range().len()))?;
                let count = positions
                    .iter_mut()
                    .zip(self.within(cx.range()))
                    .map(|(slot, draw)| *slot = draw.0)
                    .count();
                values::read(cx.isa, reader, grown(&mut buffers.values, count)?)?;
                Ok(count)
            }
            LISTED => Listed.read(reader, buffers, cx),
            mode => Err(error!(Corrupt, "unknown chunk mode {mode}")),
        }
    }
}
