//! Joining neighbouring blocks of about the same magnitude.

use std::hint::select_unpredictable;

use crate::entropy::bitmap::set_bits;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{ByteOps, LANES};
use crate::simd::transpose::{Columns, transpose};

/// No segment crosses a multiple of so many blocks, which gives each lane of a vector a strip of its own.
const STRIP: usize = 128;
/// The most blocks that [`join`] takes.
pub(crate) const JOINED: usize = LANES * STRIP;

/// Blocks in a row of about the same magnitude.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Segment {
    pub(crate) peak: f32,
    /// The mean of the blocks' logarithms.
    pub(crate) log: i16,
    pub(crate) blocks: u16,
}

/// How far a block may lie from its segment. A block's *height* is that of its logarithm above the floor, or 0.
#[derive(Clone, Copy)]
pub(crate) struct Tolerances {
    pub(crate) floor: i16,
    /// By the larger of two neighbours' heights, without its lowest `shift` bits.
    pub(crate) by_height: [u8; 16],
    pub(crate) shift: u32,
}

/// Starts a segment wherever a block is further from the mean so far than its tolerance, and counts them. Each
/// block has a peak without a sign, and a logarithm less than 2^15 above the floor.
pub(crate) fn join(
    isa: Isa,
    tolerances: &Tolerances,
    blocks: (&[f32], &[i16]),
    out: &mut [Segment],
) -> usize {
    dispatch!(isa, join_scalar(tolerances, blocks, out), |s| match blocks.0.len() {
        JOINED => join_vector(s, isa, tolerances, blocks, out),
        _ => join_scalar(tolerances, blocks, out),
    })
}

#[inline(always)]
fn join_scalar(tolerances: &Tolerances, (peaks, logs): (&[f32], &[i16]), out: &mut [Segment]) -> usize {
    let (Tolerances { floor, by_height, shift }, mut count) = (*tolerances, 0);
    // For each block, the segment so far: the sum of its heights above the count of its blocks, and its peak.
    let mut open = [(0, 0); STRIP];
    for (peaks, logs) in peaks.chunks(STRIP).zip(logs.chunks(STRIP)) {
        let (mut totals, mut peak, mut before, mut starts) = (0, 0, 0, [0u64; STRIP / 64]);
        let parts = peaks.chunks(64).zip(logs.chunks(64)).zip(open.chunks_mut(64));
        for (((peaks, logs), open), starts) in parts.zip(&mut starts) {
            // Where segments end is as good as random, so no branch or address in this loop depends on it.
            for ((own, &log), open) in peaks.iter().zip(logs).zip(open) {
                let height = (i32::from(log) - i32::from(floor)).max(0);
                let tolerance = i32::from(by_height[(height.max(before) >> shift).min(15) as usize % 16]);
                let (sum, blocks) = (totals >> 8, totals & 255);
                let is_start = (sum - (height - tolerance) * blocks) as u32 > (2 * tolerance * blocks) as u32;
                *starts = *starts << 1 | u64::from(is_start);
                totals = select_unpredictable(is_start, 0, totals) + (height << 8 | 1);
                peak = select_unpredictable(is_start, 0, peak).max(own.to_bits());
                (*open, before) = ((totals, peak), height);
            }
            *starts = starts.reverse_bits() >> (64 - peaks.len());
        }
        count += close(
            bytemuck::cast(starts),
            peaks.len(),
            &mut out[count..],
            #[inline(always)]
            |index| {
                let (totals, peak) = open[index];
                let height = ((totals >> 8) as f32 / (totals & 255) as f32 + 0.5) as i16;
                Segment { peak: f32::from_bits(peak), log: floor + height, blocks: totals as u16 & 255 }
            },
        );
    }
    count
}

#[inline(always)]
fn join_vector<S: ByteOps>(
    s: S,
    isa: Isa,
    tolerances: &Tolerances,
    (peaks, logs): (&[f32], &[i16]),
    out: &mut [Segment],
) -> usize {
    let Tolerances { floor, by_height, shift } = *tolerances;
    let (logs, mut peaks) = (
        side_by_side::<u16, 2>(isa, bytemuck::cast_slice(logs)),
        side_by_side::<u32, 4>(isa, bytemuck::cast_slice(peaks)),
    );
    let (mut rests, mut starts) = ([[0u32; LANES]; STRIP], [[0u32; LANES]; STRIP / 32]);
    let (zero, one, floor) = (s.splat(0), s.splat(1), s.splat(floor as u32));
    let [mut sum, mut blocks, mut peak, mut before] = [zero; 4];
    let parts = logs.chunks(32).zip(peaks.chunks_mut(32)).zip(rests.chunks_mut(32));
    for (((logs, peaks), rests), starts) in parts.zip(&mut starts) {
        let mut bits = zero;
        for ((logs, peaks), rests) in logs.iter().zip(peaks).zip(rests) {
            let height = s.max(s.sub(s.shr_signed(s.shl(s.widen_u16(*logs), 16), 16), floor), zero);
            let place = s.min(s.shr(s.max(height, before), shift % 32), s.splat(15));
            let tolerance = s.and(s.look_up_bytes(by_height, place), s.splat(255));
            let excess = s.sub(sum, s.mul(height, blocks));
            let is_start = s.greater(s.max(excess, s.sub(zero, excess)), s.mul(tolerance, blocks));
            bits = s.or(s.shr(bits, 1), s.select(is_start, s.splat(1 << 31), zero));
            sum = s.add(s.select(is_start, zero, sum), height);
            blocks = s.add(s.select(is_start, zero, blocks), one);
            peak = s.max(s.select(is_start, zero, peak), s.load(peaks));
            let mean = s.add_f32(s.div_f32(s.i32_to_f32(sum), s.i32_to_f32(blocks)), s.splat_f32(0.5));
            let log = s.and(s.add(s.truncate_to_i32(mean), floor), s.splat(0xFFFF));
            s.store(rests, s.or(log, s.shl(blocks, 16)));
            s.store(peaks, peak);
            before = height;
        }
        s.store(starts, bits);
    }
    let mut count = 0;
    for lane in 0..LANES {
        count += close(
            bytemuck::cast(starts.map(|starts| starts[lane])),
            STRIP,
            &mut out[count..],
            #[inline(always)]
            |index| {
                let (peak, rest) = (f32::from_bits(peaks[index][lane]), rests[index][lane]);
                Segment { peak, log: rest as i16, blocks: (rest >> 16) as u16 }
            },
        );
    }
    count
}

/// Writes the segments of a strip of `len` blocks, given the one `so_far` at each block, and counts them.
#[inline(always)]
fn close(starts: u128, len: usize, out: &mut [Segment], so_far: impl Fn(usize) -> Segment) -> usize {
    let (ends, mut count) = (starts >> 1 | 1 << (len - 1), 0);
    for (first, ends) in [(0, ends as u64), (64, (ends >> 64) as u64)] {
        for index in set_bits(ends) {
            out[count] = so_far((first + index) % STRIP);
            count += 1;
        }
    }
    count
}

/// The elements of [`LANES`] strips, with a lane for each strip.
#[inline(always)]
fn side_by_side<T: bytemuck::Pod, const WIDTH: usize>(isa: Isa, bytes: &[u8]) -> [[T; LANES]; STRIP] {
    let (starts, mut rows) =
        (std::array::from_fn::<_, LANES, _>(|lane| lane * STRIP * WIDTH), [[T::zeroed(); LANES]; STRIP]);
    let columns = Columns { bytes, starts: &starts, step: WIDTH as isize, rows: STRIP };
    transpose::<WIDTH>(isa, columns, bytemuck::cast_slice_mut(rows.as_flattened_mut()), LANES * WIDTH);
    rows
}
