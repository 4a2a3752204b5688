//! Frequency tables: fitting them, storing them, and laying them out for the kernels.

use crate::entropy::Histogram;
use crate::entropy::bits::{self, BitReader, BitWriter, fold_sign, unfold_sign};
use crate::error::{Result, ensure};
use crate::simd::rans::{PRECISION, Tables, entry};

pub(crate) const MAX_TABLES: usize = 32;
pub(crate) const MAX_PRECISION: u32 = PRECISION;
const MIN_PRECISION: u32 = 5;

/// More than a stored table can take: 256 symbols of 9 + 5 bits, and two numbers.
const MAX_TABLE_BYTES: usize = 512;

type Frequencies = [u16; 256];

/// A table of symbol frequencies for each context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Model {
    /// Each table sums to `1 << precision`.
    precision: u32,
    /// The symbol that stands for any that a table lacks, and for itself. Every table has it.
    escape: u8,
    tables: Vec<Frequencies>,
}

impl Model {
    /// Fits a table to each of 1 to [`MAX_TABLES`] histograms.
    ///
    /// They count all or a sample of the `symbol_count` symbols to be coded. Probabilities come in steps of
    /// `2^-max_precision`, or coarser ones where the symbols are too few to gain from that.
    pub(crate) fn fit(histograms: &[Histogram], symbol_count: usize, max_precision: u32) -> Self {
        assert!((1..=MAX_TABLES).contains(&histograms.len()));
        let uses = |symbol: usize| histograms.iter().map(|counts| u64::from(counts.0[symbol])).sum::<u64>();
        let escape = (0..256).min_by_key(|&symbol| uses(symbol)).unwrap_or(0);
        let distinct = histograms.iter().map(|counts| counts.0.iter().filter(|&&count| count > 0).count());
        let roomy = (distinct.max().unwrap_or(0) + 1).next_power_of_two().ilog2();
        let wanted = (symbol_count.max(1).ilog2() + 1).min(max_precision);
        let precision = wanted.max(roomy).clamp(MIN_PRECISION, MAX_PRECISION);
        let sampled = histograms.iter().map(Histogram::total).sum::<u64>() < symbol_count as u64;
        let tables = histograms.iter().map(|counts| normalise(counts, escape, precision, sampled));
        Self { precision, escape: escape as u8, tables: tables.collect() }
    }

    pub(crate) fn table_count(&self) -> usize {
        self.tables.len()
    }

    /// The bits that the counted symbols would take, without the model and the streams' headers.
    pub(crate) fn cost_bits(&self, histograms: &[Histogram]) -> f64 {
        let bits = |frequency: u16| f64::from(self.precision) - f64::from(frequency).log2();
        let mut total = 0.0;
        for (table, counts) in self.tables.iter().zip(histograms) {
            for (symbol, &count) in counts.0.iter().enumerate().filter(|(_, count)| **count > 0) {
                let escaped = table[symbol] == 0 || symbol == usize::from(self.escape);
                let each =
                    if escaped { bits(table[usize::from(self.escape)]) + 8.0 } else { bits(table[symbol]) };
                total += f64::from(count) * each;
            }
        }
        total
    }

    /// The most that [`Self::write`] adds for `table_count` tables.
    pub(crate) const fn max_stored_len(table_count: usize) -> usize {
        2 + table_count * MAX_TABLE_BYTES
    }

    /// Appends the model, at about a byte for each symbol that a table holds.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + Self::max_stored_len(self.tables.len()) + bits::SLACK, 0);
        let mut writer = BitWriter::new(&mut out[start..]);
        writer.put(self.tables.len() as u32 - 1, 5);
        writer.put(self.precision - MIN_PRECISION, 3);
        writer.put(self.escape.into(), 8);
        self.tables.iter().for_each(|table| write_table(table, &mut writer));
        let len = writer.len();
        out.truncate(start + len);
    }

    /// Reads a model from the front of `bytes`, and moves them past it.
    pub(crate) fn read(bytes: &mut &[u8]) -> Result<Self> {
        let mut reader = BitReader::new(bytes);
        let (count, precision, escape) =
            (reader.get(5) + 1, reader.get(3) + MIN_PRECISION, reader.get(8) as u8);
        let mut tables = Vec::with_capacity(count as usize);
        for _ in 0..count {
            let table = read_table(&mut reader, precision)?;
            ensure!(table[usize::from(escape)] > 0, Corrupt, "an entropy table lacks its escape symbol");
            tables.push(table);
        }
        *bytes = reader.finish("an entropy table")?;
        Ok(Self { precision, escape, tables })
    }

    /// Each symbol of `table` that has slots, with the first of them and their count at full precision.
    fn ranges(&self, table: &Frequencies) -> impl Iterator<Item = (u8, u32, u32)> {
        let (shift, mut next) = (PRECISION - self.precision, 0);
        (0..=255).zip(table).filter(|(_, frequency)| **frequency > 0).map(move |(symbol, &frequency)| {
            let slots = u32::from(frequency) << shift;
            next += slots;
            (symbol, next - slots, slots)
        })
    }
}

/// How many bits after its leading one a stored frequency of `width` bits keeps. Sampling noise grows
/// as the square root of a count, so the lower half would tell nothing.
fn kept_bits(width: u32) -> u32 {
    (width - 1) / 2
}

/// The distance between the frequencies near `frequency` that can be stored.
fn step_at(frequency: u64) -> u64 {
    let width = frequency.ilog2() + 1;
    1 << (width - 1 - kept_bits(width))
}

fn normalise(histogram: &Histogram, escape: usize, precision: u32, sampled: bool) -> Frequencies {
    let total = histogram.total();
    let (mut weights, mut escapes) = (Vec::with_capacity(64), 0);
    for (symbol, &count) in histogram.0.iter().enumerate().filter(|(_, count)| **count > 0) {
        let count = u64::from(count);
        // Below a quarter of a slot, escaping a symbol costs less than the slot would take from the others.
        if symbol == escape || count << (precision + 2) < total {
            escapes += count;
        } else {
            weights.push((count, symbol));
            // What a sample has never seen is about as likely as what it saw once.
            escapes += u64::from(sampled && count == 1);
        }
    }
    if weights.is_empty() {
        weights.push((1, escape ^ 1));
    }
    weights.push((escapes, escape));
    weights.sort_unstable();

    // From rare to common, each symbol shares out what is left, so the commonest absorbs all rounding.
    let mut table = [0; 256];
    let (mut slots, mut weight) = (1u64 << precision, weights.iter().map(|&(count, _)| count).sum::<u64>());
    for (index, &(count, symbol)) in weights.iter().enumerate() {
        let later = (weights.len() - 1 - index) as u64;
        let mut frequency = slots;
        if later > 0 {
            let step = step_at((count * slots / weight).max(1));
            let nearest = (2 * count * slots + step * weight) / (2 * step * weight) * step;
            frequency = nearest.clamp(1, slots - later);
            frequency -= frequency % step_at(frequency);
        }
        table[symbol] = frequency as u16;
        (slots, weight) = (slots - frequency, weight - count);
    }
    table
}

fn write_table(table: &Frequencies, writer: &mut BitWriter) {
    // The frequency that is implied by the others is the one that cannot be stored, if there is one.
    let rank = |&symbol: &usize| {
        let frequency = u64::from(table[symbol]);
        (frequency > 0 && frequency % step_at(frequency) != 0, frequency)
    };
    let implied = (0..256).max_by_key(rank).unwrap_or(0);
    let stored: Vec<u16> = (0..256).filter(|&symbol| symbol != implied).map(|symbol| table[symbol]).collect();
    let end = stored.iter().rposition(|&frequency| frequency > 0).unwrap_or(0) + 1;
    writer.put_number(implied as u32, 1);
    writer.put_number(end as u32 - 1, 2);

    let mut previous_width = 0;
    for run in stored[..end].chunk_by(|&a, &b| a == 0 && b == 0) {
        let width = u16::BITS - run[0].leading_zeros();
        writer.put_number(fold_sign(width as i32 - previous_width), 1);
        previous_width = width as i32;
        match width {
            0 => writer.put_number(run.len() as u32 - 1, 0),
            _ => {
                let kept = kept_bits(width);
                writer.put(u32::from(run[0]) >> (width - 1 - kept) ^ 1 << kept, kept);
            }
        }
    }
}

fn read_table(reader: &mut BitReader, precision: u32) -> Result<Frequencies> {
    let (implied, end) = (reader.get_number(1) as usize, reader.get_number(2) as usize + 1);
    ensure!(implied < 256 && end < 256, Corrupt, "an entropy table names a symbol above 255");
    let (mut table, mut index, mut width, mut sum) = ([0; 256], 0, 0, 0);
    while index < end {
        width += unfold_sign(reader.get_number(1));
        ensure!(
            (0..=precision as i32).contains(&width),
            Corrupt,
            "an entropy table has a frequency out of range"
        );
        if width == 0 {
            index += reader.get_number(0) as usize;
        } else {
            let kept = kept_bits(width as u32);
            let frequency = (1 << kept | reader.get(kept)) << (width as u32 - 1 - kept);
            table[index + usize::from(index >= implied)] = frequency as u16;
            sum += frequency;
        }
        index += 1;
    }
    let fits = index == end && (1..1 << precision).contains(&sum);
    ensure!(fits, Corrupt, "the frequencies of an entropy table do not add up");
    table[implied] = ((1 << precision) - sum) as u16;
    Ok(table)
}

/// A [`Model`] as an [`super::Encoder`] reads it: 1 KiB a table. Threads can share it.
pub(crate) struct EncodeTables {
    entries: Vec<u32>,
}

impl EncodeTables {
    pub(crate) fn new(model: &Model) -> Self {
        let mut entries = vec![0; 256 * model.tables.len()];
        for (entries, table) in entries.chunks_exact_mut(256).zip(&model.tables) {
            let mut escaped = 0;
            for (symbol, first_slot, slots) in model.ranges(table) {
                match symbol == model.escape {
                    true => escaped = entry(first_slot, slots, 1),
                    false => entries[usize::from(symbol)] = entry(first_slot, slots, 0),
                }
            }
            entries.iter_mut().for_each(|entry| *entry = if *entry == 0 { escaped } else { *entry });
        }
        Self { entries }
    }

    pub(super) fn tables(&self) -> Tables<'_> {
        Tables::new(&self.entries, 8)
    }
}

/// A [`Model`] as a [`super::Decoder`] reads it. Threads can share it.
pub(crate) struct DecodeTables {
    entries: Vec<u32>,
    precision: u32,
    pub(super) escape: u8,
}

impl DecodeTables {
    pub(crate) fn new(model: &Model) -> Self {
        let mut entries = Vec::with_capacity(model.tables.len() << model.precision);
        for (symbol, first_slot, slots) in model.tables.iter().flat_map(|table| model.ranges(table)) {
            let copies = slots >> (PRECISION - model.precision);
            entries.resize(entries.len() + copies as usize, entry(first_slot, slots, symbol));
        }
        Self { entries, precision: model.precision, escape: model.escape }
    }

    pub(super) fn tables(&self) -> Tables<'_> {
        Tables::new(&self.entries, self.precision)
    }
}
