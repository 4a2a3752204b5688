//! The scales that predict exponents: each column's, stored once, and each row's, stored with its tile.

use super::tile::TILE_LEN;
use crate::codecs::exact::kernels::exponents::{self, Direction, RowSum, Run};
use crate::entropy::PADDING;
use crate::entropy::bits::{self, BitReader, BitWriter, fold_sign, order_for, unfold_sign};
use crate::error::{Result, ensure};
use crate::simd::Isa;
use crate::wire::Reader;

const MIN_ROW_LEN: usize = 64;
const MAX_ROWS_IN_TILE: usize = TILE_LEN / MIN_ROW_LEN + 1;
/// Row scales count quarters of an octave, modulo the 256 octaves of a field.
const SCALE_BITS: u32 = 10;
/// The stored scale of a column whose magnitudes are typical of their rows.
const AVERAGE_COLUMN: i32 = 126;

/// A tensor seen as rows of equal length, whatever its shape.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rows {
    len: usize,
    /// The scale of each column, padded.
    columns: Option<Vec<u8>>,
}

impl Rows {
    /// The row length of a tensor that has no rows of its own.
    pub(crate) const FLAT_LEN: usize = 256;
    pub(crate) const LENS: std::ops::RangeInclusive<usize> = MIN_ROW_LEN..=1 << 18;
    /// More than the row scales of a tile take.
    pub(crate) const SCALES_ROOM: usize = 2 + 3 * MAX_ROWS_IN_TILE + bits::SLACK;

    pub(crate) fn plain(len: usize) -> Self {
        Self { len, columns: None }
    }

    /// `offsets` are in quarters of an octave, and within 126 of 0.
    pub(crate) fn with_columns(offsets: impl ExactSizeIterator<Item = i32>) -> Self {
        let len = offsets.len();
        let columns = offsets.map(|offset| (AVERAGE_COLUMN + offset) as u8).chain([0; PADDING]);
        Self { len, columns: Some(columns.collect()) }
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
        if let Some(columns) = &self.columns {
            let folded =
                columns[..self.len].iter().map(|&scale| fold_sign(i32::from(scale) - AVERAGE_COLUMN));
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
            ensure!(offset.abs() <= AVERAGE_COLUMN, Corrupt, "a column's scale is out of range");
            offsets.push(offset);
        }
        Ok(Self::with_columns(offsets.into_iter()))
    }

    fn run(&self, start: usize, len: usize) -> Run<'_> {
        Run { len, first_column: start % self.len, row_len: self.len, columns: self.columns.as_deref() }
    }

    /// Without columns to add it to, a scale's fraction would change nothing, so it is not stored.
    fn dropped_bits(&self) -> u32 {
        if self.columns.is_some() { 0 } else { 2 }
    }

    /// Turns the `len` padded `exponents` from element `start` on into `residuals`, and writes their rows'
    /// scales to `out`. Counts the bytes written.
    pub(crate) fn subtract(
        &self,
        isa: Isa,
        (start, len): (usize, usize),
        exponents: &[u8],
        residuals: &mut [u8],
        out: &mut [u8],
    ) -> usize {
        let (run, dropped) = (self.run(start, len), self.dropped_bits());
        let sums = &mut [RowSum::default(); MAX_ROWS_IN_TILE][..run.row_count()];
        exponents::sum_rows(isa, run, exponents, sums);

        // Rounding down puts the commonest three exponents of a bell curve near a quarter each, which is
        // what a prefix code likes. A row of zeros repeats its neighbour's scale, which costs least.
        let mean = |row: &RowSum| (row.count > 0).then(|| row.sum.div_euclid(row.count as i32) >> dropped);
        let first = sums.iter().find_map(mean).unwrap_or(0);
        let (scales, steps) =
            (&mut [0; MAX_ROWS_IN_TILE][..sums.len()], &mut [0; MAX_ROWS_IN_TILE][..sums.len()]);
        let mut previous = first;
        for ((row, scale), step) in sums.iter().zip(&mut *scales).zip(&mut *steps) {
            let current = mean(row).unwrap_or(previous);
            (*scale, *step, previous) = (wrap(current << dropped), fold_sign(current - previous), current);
        }
        exponents::predict(isa, run, scales, Direction::Subtract, exponents, residuals);

        let mut writer = BitWriter::new(out);
        writer.put(u32::from(scales[0]) >> dropped, SCALE_BITS - dropped);
        if let steps @ [_, ..] = &steps[1..] {
            let order = order_for(steps.iter().sum::<u32>() as usize, steps.len());
            writer.put(order, 3);
            steps.iter().for_each(|&step| writer.put_number(step, order));
        }
        writer.len()
    }

    /// Undoes [`Self::subtract`], with the scales that come next in `reader`.
    pub(crate) fn add(
        &self,
        isa: Isa,
        (start, len): (usize, usize),
        reader: &mut Reader,
        residuals: &[u8],
        exponents: &mut [u8],
    ) -> Result<()> {
        let (run, dropped, mut bits) =
            (self.run(start, len), self.dropped_bits(), BitReader::new(reader.rest()));
        let scales = &mut [0; MAX_ROWS_IN_TILE][..run.row_count()];
        scales[0] = (bits.get(SCALE_BITS - dropped) << dropped) as u16;
        let order = if scales.len() > 1 { bits.get(3) } else { 0 };
        for row in 1..scales.len() {
            scales[row] = wrap(i32::from(scales[row - 1]) + (unfold_sign(bits.get_number(order)) << dropped));
        }
        bits.finish_in(reader, "a list of row scales")?;
        exponents::predict(isa, run, scales, Direction::Add, residuals, exponents);
        Ok(())
    }
}

fn wrap(scale: i32) -> u16 {
    (scale & ((1 << SCALE_BITS) - 1)) as u16
}
