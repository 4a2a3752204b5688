//! A prefix code laid out stage by stage, so that vectors can take 64 symbols at a time.
//!
//! The first stage gives every symbol a short digit, which either names it or passes it on to the next
//! stage. What passes them all is stored as bytes. On exponents this is within 0.01 bit of a Huffman code.

pub(crate) mod kernels;

use super::Histogram;
use super::bit_planes::{self, Stored};
use super::bits::{BitReader, BitWriter};
use crate::error::Result;
use crate::simd::{Isa, Prefetcher};
use crate::wire::Reader;
use kernels::PrefixStage;

const MAX_STAGES: usize = 7;
const MAX_WIDTH: usize = 4;
/// The symbols that a code can name are this many, and consecutive.
const WINDOW: usize = 16;

/// The bits a symbol that a stage must save to be worth its padding and its time.
const STAGE_PENALTY: f64 = 0.002;
/// The bits that it must save besides, for each symbol that goes through it.
const VISIT_PENALTY: f64 = 0.04;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PrefixCode {
    base: u8,
    stages: Vec<PrefixStage>,
}

impl PrefixCode {
    /// More than [`Self::write`] takes.
    pub(crate) const MAX_STORED_LEN: usize = 2 + MAX_STAGES * 8;

    /// A stage of each width in turn names the next of `offsets`, which count from `base`.
    pub(crate) fn new(base: u8, widths: &[usize], offsets: &[u8]) -> Self {
        let mut offsets = offsets.iter().copied();
        let stages = widths.iter().map(|&width| new_stage(base, width, &mut offsets));
        Self { base, stages: stages.collect() }
    }

    /// The best code for the counted symbols. It can code any other symbol too.
    pub(crate) fn fit(histogram: &Histogram) -> Self {
        let count = |base: u8, offset: u8| u64::from(histogram.0[usize::from(base.wrapping_add(offset))]);
        // Among windows that hold equally much, the one with its mass nearest the middle has room for tails.
        let hold = |base: u8| {
            (0..16)
                .map(|offset| count(base, offset) * (1 << 20 | u64::from(offset.min(15 - offset))))
                .sum::<u64>()
        };
        let most = histogram.0.iter().max();
        let peak = histogram.0.iter().position(|count| Some(count) == most).unwrap_or(0) as u8;
        let base =
            (0..16).map(|offset| peak.wrapping_sub(offset)).max_by_key(|&base| hold(base)).unwrap_or(0);
        let mut offsets: [u8; WINDOW] = std::array::from_fn(|offset| offset as u8);
        offsets.sort_by_cached_key(|&offset| {
            (u64::MAX - count(base, offset), offset.abs_diff(peak.wrapping_sub(base)))
        });

        // `passing[named]` is the share of symbols that are not among the `named` commonest.
        let (total, mut passing) = (histogram.total().max(1) as f64, [1.0; WINDOW + 1]);
        for (named, &offset) in offsets.iter().enumerate() {
            passing[named + 1] = passing[named] - count(base, offset) as f64 / total;
        }
        // `best[stages][named]` is the least cost of those symbols with so many stages left, and the first's width.
        let mut best = [passing.map(|share| (8.0 * share, 0)); MAX_STAGES + 1];
        for stages in 1..=MAX_STAGES {
            for (named, width) in
                (0..WINDOW).flat_map(|named| (1..=MAX_WIDTH).map(move |width| (named, width)))
            {
                let Some(&(later, _)) = best[stages - 1].get(named + (1 << width) - 1) else { continue };
                let cost = passing[named] * (width as f64 + VISIT_PENALTY) + STAGE_PENALTY + later;
                if cost < best[stages][named].0 {
                    best[stages][named] = (cost, width);
                }
            }
        }
        let (mut widths, mut named) = (Vec::new(), 0);
        while let (_, width @ 1..) = best[MAX_STAGES - widths.len()][named] {
            widths.push(width);
            named += (1 << width) - 1;
        }
        Self::new(base, &widths, &offsets)
    }

    /// The bits that the counted symbols would take.
    pub(crate) fn cost_bits(&self, histogram: &Histogram) -> f64 {
        let (mut passing, mut bits) = (histogram.total(), 0);
        for stage in &self.stages {
            bits += passing * stage.width as u64;
            passing -=
                named(stage).iter().map(|&symbol| u64::from(histogram.0[usize::from(symbol)])).sum::<u64>();
        }
        (bits + 8 * passing) as f64
    }

    pub(crate) fn write(&self, writer: &mut BitWriter) {
        writer.put(self.base.into(), 8);
        writer.put(self.stages.len() as u32, 3);
        for stage in &self.stages {
            writer.put(stage.width as u32 - 1, 2);
            named(stage).iter().for_each(|symbol| writer.put(symbol.wrapping_sub(self.base).into(), 4));
        }
    }

    /// Any bits make a code that is safe to decode with.
    pub(crate) fn read(reader: &mut BitReader) -> Self {
        let base = reader.get(8) as u8;
        let stages = (0..reader.get(3)).map(|_| {
            let width = reader.get(2) as usize + 1;
            new_stage(base, width, &mut std::iter::repeat_with(|| reader.get(4) as u8))
        });
        Self { base, stages: stages.collect() }
    }

    /// About how many steps coding `len` symbols takes of each [`Prefetcher`].
    pub(crate) const fn steps(len: usize) -> usize {
        len / 50
    }

    /// The room that [`Self::encode`] needs for `len` symbols.
    pub(crate) const fn room(len: usize) -> usize {
        (len + 64) * (MAX_STAGES * MAX_WIDTH + 8).div_ceil(8)
    }

    /// Codes the first `len` of the padded `symbols` and counts the bytes. Both `spares` are as long.
    pub(crate) fn encode(
        &self,
        isa: Isa,
        symbols: &[u8],
        mut len: usize,
        spares: [&mut [u8]; 2],
        out: &mut [u8],
        prefetch: &mut [Prefetcher; 2],
    ) -> usize {
        let ([mut passed, mut earlier], mut symbols, mut at) = (spares, Some(symbols), 0);
        for stage in &self.stages {
            let groups = bit_planes::groups(symbols.take().unwrap_or(earlier), len);
            let planes = out[at..].as_chunks_mut().0;
            let mut count = kernels::encode(isa, stage, groups, planes, passed, prefetch);
            if !len.is_multiple_of(64) {
                let last = &planes[len / 64 * stage.width..][..stage.width];
                count -= (!kernels::named(last) >> (len % 64)).count_ones() as usize;
            }
            at += bit_planes::trim(&mut out[at..], len, stage.width);
            (passed, earlier, len) = (earlier, passed, count);
        }
        out[at..][..len].copy_from_slice(&symbols.unwrap_or(earlier)[..len]);
        at + len
    }

    /// Decodes `len` symbols into the padded `symbols`. `spare` is as long.
    pub(crate) fn decode(
        &self,
        isa: Isa,
        reader: &mut Reader,
        mut len: usize,
        symbols: &mut [u8],
        spare: &mut [u8],
        prefetch: &mut [Prefetcher; 2],
    ) -> Result<()> {
        let mut stored_stages = [Stored::default(); MAX_STAGES];
        for (stage, stored) in self.stages.iter().zip(&mut stored_stages) {
            *stored = Stored::read(reader, len, stage.width)?;
            len -= kernels::count_named(isa, stored.whole, stage.width);
            len -= kernels::named(&stored.last).count_ones() as usize;
        }
        // The buffers take turns, in such an order that the first stage fills `symbols`.
        let (mut passed, mut merged) =
            if self.stages.len().is_multiple_of(2) { (symbols, spare) } else { (spare, symbols) };
        passed[..len].copy_from_slice(reader.take(len)?);
        for (stage, stored) in self.stages.iter().zip(&stored_stages).rev() {
            let (whole, last) = stored.places(merged);
            let taken = kernels::decode(isa, stage, stored.whole, passed, whole, prefetch);
            kernels::decode(isa, stage, &stored.last, &passed[taken..], last, prefetch);
            (passed, merged) = (merged, passed);
        }
        Ok(())
    }
}

fn new_stage(base: u8, width: usize, offsets: &mut impl Iterator<Item = u8>) -> PrefixStage {
    let mut stage = PrefixStage { width, base, digits: [0; 16], symbols: [0; 16] };
    for (digit, offset) in (1..1 << width).zip(offsets) {
        stage.digits[usize::from(offset)] = digit;
        stage.symbols[usize::from(digit)] = base.wrapping_add(offset);
    }
    stage
}

fn named(stage: &PrefixStage) -> &[u8] {
    &stage.symbols[1..1 << stage.width]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entropy::PADDING;
    use crate::simd::kernel_case::{normal_deviates, random_bytes};

    fn counted(symbols: &[u8]) -> Histogram {
        let mut histogram = Histogram::default();
        histogram.add(symbols);
        histogram
    }

    /// Exponents of normal deviates, moved so that their window wraps round 0.
    fn exponents(len: usize) -> Vec<u8> {
        normal_deviates(1, len).iter().map(|x| ((x.to_bits() >> 23) as u8).wrapping_sub(125)).collect()
    }

    #[test]
    fn any_symbols_come_back_whatever_the_padding_holds() {
        let sources = [
            exponents(3000),
            random_bytes(2, 3000),
            random_bytes(3, 3000).iter().map(|x| x % 15).collect(),
            vec![9; 3000],
        ];
        for (fitted, source) in sources.iter().flat_map(|a| sources.iter().map(move |b| (a, b))) {
            let (code, mut stored) = (PrefixCode::fit(&counted(fitted)), [0; PrefixCode::MAX_STORED_LEN]);
            code.write(&mut BitWriter::new(&mut stored));
            assert_eq!(PrefixCode::read(&mut BitReader::new(&stored)), code);
            for len in [0, 1, 8, 63, 64, 65, 1000, 3000] {
                let round_trip = |isa, filler| {
                    let padded = [&source[..len], &[filler; PADDING]].concat();
                    let (mut spares, mut out) =
                        ([padded.clone(), padded.clone()], vec![filler; PrefixCode::room(len)]);
                    let used = code.encode(
                        isa,
                        &padded,
                        len,
                        spares.each_mut().map(|s| &mut s[..]),
                        &mut out,
                        &mut [Prefetcher::default(); 2],
                    );
                    let ([symbols, spare], mut reader) = (&mut spares, Reader::new(&out[..used], "test"));
                    code.decode(isa, &mut reader, len, symbols, spare, &mut [Prefetcher::default(); 2])
                        .unwrap();
                    assert!(symbols[..len] == source[..len] && reader.rest().is_empty());
                    out[..used].to_vec()
                };
                let expected = round_trip(Isa::Scalar, 0);
                Isa::available().for_each(|isa| assert_eq!(round_trip(isa, 0xFE), expected));
                let estimate = code.cost_bits(&counted(&source[..len])) as usize / 8;
                assert!((estimate..estimate + 20).contains(&expected.len()));
            }
        }
    }

    #[test]
    fn exponents_cost_little_more_than_their_entropy() {
        let histogram = counted(&exponents(50_000));
        let excess =
            (PrefixCode::fit(&histogram).cost_bits(&histogram) - histogram.entropy_bits()) / 50_000.0;
        assert!((0.0..0.1).contains(&excess), "{excess} bits a symbol");
    }
}
