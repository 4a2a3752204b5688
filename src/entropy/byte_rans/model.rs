//! Frequency tables: fitting them, storing them, and laying them out for the kernels.

use super::kernels::{PRECISION, entry};
use crate::entropy::Histogram;
use crate::entropy::bits::{BitReader, BitWriter, fold_sign, unfold_sign};
use crate::error::{Result, ensure};

const MIN_PRECISION: u32 = 5;

type Frequencies = [u16; 256];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Model {
    /// The frequencies sum to `1 << precision`.
    precision: u32,
    /// The symbol that stands for any without a frequency, and for itself.
    escape: u8,
    frequencies: Box<Frequencies>,
}

impl Model {
    /// More than [`Self::write`] takes: 256 symbols of 9 + 5 bits, and a heading.
    pub(crate) const MAX_STORED_LEN: usize = 512;

    /// `histogram` counts all or a sample of the `symbol_count` symbols to be coded. Probabilities are only
    /// as fine as so many symbols can gain from.
    pub(crate) fn fit(histogram: &Histogram, symbol_count: usize) -> Self {
        let escape = (0..256).min_by_key(|&symbol| histogram.0[symbol]).unwrap_or(0);
        let distinct = histogram.0.iter().filter(|&&count| count > 0).count();
        let roomy = (distinct + 1).next_power_of_two().ilog2();
        let precision = (symbol_count.max(1).ilog2() + 1).max(roomy).clamp(MIN_PRECISION, PRECISION);
        let frequencies = normalise(histogram, escape, precision, histogram.total() < symbol_count as u64);
        Self { precision, escape: escape as u8, frequencies: Box::new(frequencies) }
    }

    /// What one of `symbols` takes, going by a few dozen of them.
    pub(crate) fn sampled_bits(&self, symbols: &[u8]) -> f32 {
        let sample = symbols.iter().step_by(symbols.len() / 48 + 1);
        let slots = |&symbol: &u8| match self.frequencies[usize::from(symbol)] {
            0 => f64::from(self.frequencies[usize::from(self.escape)]) / 256.0,
            frequency => f64::from(frequency),
        };
        let count = sample.len().max(1) as f32;
        self.precision as f32 - sample.map(slots).product::<f64>().log2() as f32 / count
    }

    /// Takes about a byte for each symbol that has a frequency.
    pub(crate) fn write(&self, writer: &mut BitWriter) {
        writer.put(self.precision - MIN_PRECISION, 3);
        writer.put(self.escape.into(), 8);
        write_table(&self.frequencies, writer);
    }

    pub(crate) fn read(reader: &mut BitReader) -> Result<Self> {
        let (precision, escape) = (reader.get(3) + MIN_PRECISION, reader.get(8) as u8);
        let frequencies = Box::new(read_table(reader, precision)?);
        ensure!(frequencies[usize::from(escape)] > 0, Corrupt, "an entropy table lacks its escape symbol");
        Ok(Self { precision, escape, frequencies })
    }

    /// Each symbol that has slots, with the first of them and their count at full precision.
    fn ranges(&self) -> impl Iterator<Item = (u8, u32, u32)> {
        let (shift, mut next) = (PRECISION - self.precision, 0);
        (0..=255).zip(*self.frequencies).filter(|(_, frequency)| *frequency > 0).map(
            move |(symbol, frequency)| {
                let slots = u32::from(frequency) << shift;
                next += slots;
                (symbol, next - slots, slots)
            },
        )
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
    let priority = |&symbol: &usize| {
        let frequency = u64::from(table[symbol]);
        (frequency > 0 && frequency % step_at(frequency) != 0, frequency)
    };
    let implied = (0..256).max_by_key(priority).unwrap_or(0);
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

/// A [`Model`] as [`super::encode`] reads it.
pub(crate) struct EncodeTable {
    pub(super) entries: Box<[u32; 256]>,
}

impl EncodeTable {
    pub(crate) fn new(model: &Model) -> Self {
        let mut entries = Box::new([0; 256]);
        for (symbol, first_slot, slots) in model.ranges() {
            entries[usize::from(symbol)] = entry(first_slot, slots, (symbol == model.escape).into());
        }
        let escaped = entries[usize::from(model.escape)];
        entries.iter_mut().filter(|entry| **entry == 0).for_each(|entry| *entry = escaped);
        Self { entries }
    }
}

/// A [`Model`] as [`super::decode`] reads it.
pub(crate) struct DecodeTable {
    pub(super) entries: Vec<u32>,
    pub(super) escape: u8,
}

impl DecodeTable {
    pub(crate) fn new(model: &Model) -> Self {
        let mut entries = Vec::with_capacity(1 << model.precision);
        for (symbol, first_slot, slots) in model.ranges() {
            let copies = slots >> (PRECISION - model.precision);
            entries.resize(entries.len() + copies as usize, entry(first_slot, slots, symbol));
        }
        Self { entries, escape: model.escape }
    }
}
