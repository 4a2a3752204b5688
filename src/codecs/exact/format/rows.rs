//! The scales that predict exponents: each column's, stored once, and each row's, stored with its tile.

use std::sync::OnceLock;

use super::tile::TILE_LEN;
use crate::codecs::exact::kernels::exponents::{self, Direction, RowSum, Run};
use crate::codecs::exact::kernels::joint::{GroupScale, MAX_GROUPS};
use crate::entropy::bits::{self, BitReader, BitWriter, fold_sign, order_for, unfold_sign};
use crate::entropy::{Bitmap, PADDING, bitmap};
use crate::error::{Result, ensure};
use crate::simd::Isa;
use crate::wire::Reader;

const MIN_ROW_LEN: usize = 64;
const MAX_ROWS_IN_TILE: usize = TILE_LEN / MIN_ROW_LEN + 1;
/// Row scales count quarters of an octave, modulo the 256 octaves of a field.
const SCALE_BITS: u32 = 10;
/// The stored scale of a column whose magnitudes are typical of their rows.
const AVERAGE_COLUMN: u8 = 126;
/// Writing past the groups of a row is quicker than stopping at its last.
const FILLED_AT_ONCE: usize = 16;

/// A tensor seen as rows of equal length, whatever its shape.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rows {
    len: usize,
    /// The scale of each column, padded.
    columns: Option<Vec<u8>>,
    /// The same, repeated for a row and a padded tile. It waits for a tile, so that a short, bad frame of many
    /// sections takes little memory.
    repeated: OnceLock<Vec<u8>>,
}

impl Rows {
    /// The row length of a tensor that has no rows of its own.
    pub(crate) const FLAT_LEN: usize = 256;
    pub(crate) const LENS: std::ops::RangeInclusive<usize> = MIN_ROW_LEN..=1 << 18;
    /// More than the row scales of a tile take.
    pub(crate) const SCALES_ROOM: usize = 2 + 3 * MAX_ROWS_IN_TILE + bits::SLACK;

    pub(crate) fn plain(len: usize) -> Self {
        Self { len, columns: None, repeated: OnceLock::new() }
    }

    /// `offsets` are in quarters of an octave, and within 126 of 0.
    pub(crate) fn with_columns(offsets: &[i8]) -> Self {
        let mut columns = vec![0; offsets.len() + PADDING];
        for (scale, offset) in columns.iter_mut().zip(offsets) {
            *scale = AVERAGE_COLUMN.wrapping_add_signed(*offset);
        }
        Self { columns: Some(columns), ..Self::plain(offsets.len()) }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// More than [`Self::write`] takes.
    pub(crate) fn room(&self) -> usize {
        6 + self.columns.as_ref().map_or(0, |_| 2 * self.len)
    }

    pub(crate) fn write(&self, writer: &mut BitWriter) {
        writer.put_number((self.len - MIN_ROW_LEN) as u32, 9);
        writer.put(self.columns.is_some().into(), 1);
        if let Some(offsets) = self.column_offsets() {
            let folded = offsets.map(|offset| fold_sign(offset.into()));
            let order = order_for(folded.clone().sum::<u32>() as usize, self.len);
            writer.put(order, 3);
            folded.for_each(|number| writer.put_number(number, order));
        }
    }

    pub(crate) fn read(reader: &mut BitReader) -> Result<Self> {
        let len = reader.get_number(9) as usize + MIN_ROW_LEN;
        ensure!(Self::LENS.contains(&len), Corrupt, "rows of {len} elements are too long");
        if reader.get(1) == 0 {
            return Ok(Self::plain(len));
        }
        let (order, mut offsets) = (reader.get(3), Vec::new());
        for _ in 0..len {
            let offset = unfold_sign(reader.get_number(order));
            ensure!(offset.abs() <= AVERAGE_COLUMN.into(), Corrupt, "a column's scale is out of range");
            offsets.push(offset as i8);
        }
        Ok(Self::with_columns(&offsets))
    }

    fn run(&self, start: usize, len: usize) -> Run<'_> {
        Run { len, first_column: start % self.len, row_len: self.len, columns: self.columns.as_deref() }
    }

    /// How far each column's scale is from the average, in quarters of an octave.
    pub(crate) fn column_offsets(&self) -> Option<impl ExactSizeIterator<Item = i8> + Clone> {
        Some(self.columns.as_ref()?[..self.len].iter().map(|&scale| scale.wrapping_sub(AVERAGE_COLUMN) as i8))
    }

    /// Scales of 0 for the rows of `len` elements from the `start`th on. A `joint` code tells quarters of an
    /// octave apart. Otherwise they matter only beside columns, and are not stored without.
    fn zero_scales(&self, (start, len): (usize, usize), joint: bool) -> RowScales {
        let (run, dropped) = (self.run(start, len), if joint || self.columns.is_some() { 0 } else { 2 });
        RowScales {
            scales: [0; _],
            count: run.row_count(),
            first_column: run.first_column,
            row_len: self.len,
            dropped,
        }
    }

    /// The scales of the rows that the `len` padded `exponents` from element `start` on lie in, and how many of
    /// those are 0.
    pub(crate) fn measure(
        &self,
        isa: Isa,
        (start, len): (usize, usize),
        joint: bool,
        exponents: &[u8],
    ) -> (RowScales, usize) {
        let mut scales = self.zero_scales((start, len), joint);
        let sums = &mut [RowSum::default(); MAX_ROWS_IN_TILE][..scales.count];
        exponents::sum_rows(isa, self.run(start, len), exponents, sums);

        // A joint code takes off only the whole octaves of a column, so the row makes up the rest.
        let rest = if joint && self.columns.is_some() { i32::from(AVERAGE_COLUMN % 4) } else { 0 };
        // Rounding down puts the commonest three exponents of a bell curve near a quarter each, which is
        // what a prefix code likes. A row of zeros repeats its neighbour's scale, which costs least.
        let mean = |row: &RowSum| {
            (row.count > 0).then(|| (row.sum as f32 / row.count as f32 + 1024.0) as i32 - 1024 + rest)
        };
        let mut current = sums.iter().find_map(mean).unwrap_or(0);
        for (row, scale) in sums.iter().zip(&mut scales.scales) {
            current = mean(row).unwrap_or(current);
            *scale = (current >> scales.dropped) as i16;
        }
        (scales, len - sums.iter().map(|row| row.count as usize).sum::<usize>())
    }

    /// Undoes [`RowScales::write`].
    pub(crate) fn read_scales(
        &self,
        place: (usize, usize),
        joint: bool,
        reader: &mut Reader,
    ) -> Result<RowScales> {
        let (mut read, mut bits) = (self.zero_scales(place, joint), BitReader::new(reader.rest()));
        read.scales[0] = bits.get(SCALE_BITS - read.dropped) as i16;
        let order = if read.count > 1 { bits.get(3) } else { 0 };
        for row in 1..read.count {
            read.scales[row] =
                wrap(i32::from(read.scales[row - 1]) + unfold_sign(bits.get_number(order))) as i16;
        }
        bits.finish_in(reader, "a list of row scales")?;
        Ok(read)
    }

    /// Takes what the columns and the row `scales` predict off the padded `from`, or adds it.
    pub(crate) fn predict(
        &self,
        isa: Isa,
        (start, len): (usize, usize),
        scales: &RowScales,
        direction: Direction,
        (from, to): (&[u8], &mut [u8]),
    ) {
        let mut quarters = [0; MAX_ROWS_IN_TILE];
        (0..scales.count).for_each(|row| quarters[row] = scales.quarters(row));
        exponents::predict(isa, self.run(start, len), &quarters[..scales.count], direction, from, to);
    }

    /// The padded scales of the columns of a tile's elements, from the `start`th on.
    pub(crate) fn columns_from(&self, start: usize) -> Option<&[u8]> {
        let row = &self.columns.as_ref()?[..self.len];
        let repeated = self.repeated.get_or_init(|| row.repeat(1 + (TILE_LEN + PADDING).div_ceil(self.len)));
        Some(&repeated[start % self.len..])
    }

    /// The same for those elements that are `kept`, for which `spare` has room.
    pub(crate) fn kept_columns<'a>(
        &'a self,
        isa: Isa,
        (start, kept): (usize, Option<&Bitmap>),
        spare: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let columns = self.columns_from(start)?;
        let Some(kept) = kept else { return Some(columns) };
        bitmap::compress(isa, columns, kept.words(), spare);
        Some(spare)
    }
}

/// The scales of the rows that one tile touches.
pub(crate) struct RowScales {
    /// Each without its `dropped` lowest bits.
    scales: [i16; MAX_ROWS_IN_TILE],
    count: usize,
    dropped: u32,
    first_column: usize,
    row_len: usize,
}

impl RowScales {
    fn quarters(&self, row: usize) -> u16 {
        wrap(i32::from(self.scales[row]) << self.dropped)
    }

    /// Counts the bytes.
    pub(crate) fn write(&self, out: &mut [u8]) -> usize {
        let mut writer = BitWriter::new(out);
        writer.put(u32::from(self.quarters(0)) >> self.dropped, SCALE_BITS - self.dropped);
        if self.count > 1 {
            let steps =
                self.scales[..self.count].windows(2).map(|pair| fold_sign((pair[1] - pair[0]).into()));
            let order = order_for(steps.clone().sum::<u32>() as usize, steps.len());
            writer.put(order, 3);
            steps.for_each(|step| writer.put_number(step, order));
        }
        writer.len()
    }

    /// A scale for each 64 of the elements that are `kept`: that of the row in which the tile's group of 64
    /// that holds their first begins.
    pub(crate) fn of_groups(&self, kept: Option<&Bitmap>) -> [GroupScale; MAX_GROUPS + FILLED_AT_ONCE] {
        let (mut scales, mut filled) = ([GroupScale::default(); _], 0);
        for row in 0..self.count {
            let end = ((row + 1) * self.row_len - self.first_column).div_ceil(64).min(MAX_GROUPS);
            let copies = [GroupScale::new(self.quarters(row)); FILLED_AT_ONCE];
            while filled < end {
                scales[filled..filled + FILLED_AT_ONCE].copy_from_slice(&copies);
                filled += FILLED_AT_ONCE;
            }
            filled = end;
        }
        if let Some(kept) = kept {
            let mut earlier = 0usize;
            for (group, word) in kept.words().iter().enumerate() {
                // Unless one of its elements starts that group of kept ones, a later group writes here again.
                scales[earlier.div_ceil(64)] = scales[group];
                earlier += word.count_ones() as usize;
            }
        }
        scales
    }
}

fn wrap(scale: i32) -> u16 {
    (scale & ((1 << SCALE_BITS) - 1)) as u16
}
