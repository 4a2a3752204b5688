//! A bitmap of up to 8192 bits, stored as it is or as the gaps between its set bits, clear bits or edges.

pub(crate) mod kernels;

pub(crate) use kernels::{compress, count_zeros, expand, fill, find, for_each_set, set_bits};

use super::bits::{self, BitReader, BitWriter};
use crate::error::{Result, ensure};
use crate::simd::Isa;
use crate::wire::Reader;

/// What a stored bitmap lists.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    Set,
    Clear,
    /// Bits that differ from the one before; a 0 comes before the first.
    Edges,
}

const FORMS: [Form; 4] = [Form::Plain, Form::Set, Form::Clear, Form::Edges];

/// Bits past `len` are always 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bitmap {
    words: [u64; Self::MAX_LEN / 64],
    len: usize,
}

impl Bitmap {
    pub(crate) const MAX_LEN: usize = 1 << 13;

    fn none(len: usize) -> Self {
        Self { words: [0; _], len }
    }

    /// Sets the bits of the bytes that equal `value`.
    pub(crate) fn find(isa: Isa, bytes: &[u8], value: u8) -> Self {
        let mut bitmap = Self::none(bytes.len());
        kernels::find(isa, bytes, value, bitmap.words_mut());
        bitmap
    }

    /// As [`kernels::find_zeros`], for `len` places.
    pub(crate) fn find_zeros(isa: Isa, fields: &[&[u8]], spared: u8, len: usize) -> Self {
        let mut bitmap = Self::none(len);
        kernels::find_zeros(isa, fields, spared, bitmap.words_mut());
        bitmap.update(|word| word);
        bitmap
    }

    pub(crate) fn words(&self) -> &[u64] {
        &self.words[..self.len.div_ceil(64)]
    }

    fn words_mut(&mut self) -> &mut [u64] {
        &mut self.words[..self.len.div_ceil(64)]
    }

    pub(crate) fn count(&self, isa: Isa) -> usize {
        kernels::count(isa, self.words())
    }

    /// Replaces each word, in order, by a function of it.
    fn update(&mut self, mut change: impl FnMut(u64) -> u64) {
        let padding = self.len.wrapping_neg() % 64;
        self.words_mut().iter_mut().for_each(|word| *word = change(*word));
        self.words_mut().last_mut().into_iter().for_each(|word| *word &= u64::MAX >> padding);
    }

    pub(crate) fn invert(&mut self) {
        self.update(|word| !word);
    }

    pub(crate) fn inverted(&self) -> Self {
        let mut inverted = self.clone();
        inverted.invert();
        inverted
    }

    /// Clears the bits that a bitmap of the same length lacks.
    pub(crate) fn intersect(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }

    fn edges(&self) -> Self {
        let (mut edges, mut before) = (self.clone(), 0);
        edges.update(|word| word ^ (word << 1 | std::mem::replace(&mut before, word >> 63)));
        edges
    }

    fn fill_between_edges(&mut self) {
        let mut inside = 0;
        self.update(|edges| {
            let word = [1, 2, 4, 8, 16, 32].iter().fold(edges, |word, shift| word ^ word << shift) ^ inside;
            inside = (word as i64 >> 63) as u64;
            word
        });
    }

    /// The room that [`Self::write`] needs for a bitmap of `len` bits.
    pub(crate) const fn room(len: usize) -> usize {
        len / 4 + 8 + bits::SLACK
    }

    /// About what a bit of a bitmap costs when this share of them is set at random.
    pub(crate) fn cost_bits(share: f64) -> f64 {
        match share.min(1.0 - share) {
            rare if rare <= 0.0 => 0.0,
            rare if rare <= 0.125 => rare * (1.8 - rare.log2()),
            _ => 1.0,
        }
    }

    /// Writes the bitmap, but not its length, and counts the bytes.
    pub(crate) fn write(&self, isa: Isa, out: &mut [u8]) -> usize {
        let (set, edges) = (self.count(isa), self.edges());
        let choices = [(set, Form::Set), (self.len - set, Form::Clear), (edges.count(isa), Form::Edges)];
        let (count, form) = choices.into_iter().min_by_key(|&(count, _)| count).unwrap_or(choices[0]);
        // Any denser, and gaps save too little for their time.
        if count > self.len / 8 {
            let bytes = &bytemuck::cast_slice(self.words())[..self.len.div_ceil(8)];
            out[0] = Form::Plain as u8;
            out[1..][..bytes.len()].copy_from_slice(bytes);
            return 1 + bytes.len();
        }
        let listed = match form {
            Form::Clear => &self.inverted(),
            Form::Edges => &edges,
            _ => self,
        };
        let mut writer = BitWriter::new(out);
        writer.put(form as u32, 2);
        writer.put_number(count as u32, 2);
        if let Some(mean_gap) = self.len.checked_div(count) {
            let (order, mut next) = (mean_gap.ilog2() - 1, 0);
            writer.put(order, 4);
            for (index, &word) in listed.words().iter().enumerate() {
                for position in kernels::set_bits(word).map(|bit| 64 * index + bit) {
                    writer.put_number((position - next) as u32, order);
                    next = position + 1;
                }
            }
        }
        writer.len()
    }

    /// Reads a bitmap of `len` bits, which is at most [`Self::MAX_LEN`].
    pub(crate) fn read(reader: &mut Reader, len: usize) -> Result<Self> {
        let (mut bitmap, mut bits) = (Self::none(len), BitReader::new(reader.rest()));
        let form = FORMS[bits.get(2) as usize];
        if form == Form::Plain {
            let bytes = &reader.take(1 + len.div_ceil(8))?[1..];
            bytemuck::cast_slice_mut(&mut bitmap.words)[..bytes.len()].copy_from_slice(bytes);
            bitmap.update(|word| word);
            return Ok(bitmap);
        }
        let count = bits.get_number(2);
        let (order, mut next) = (if count > 0 { bits.get(4) } else { 0 }, 0);
        for _ in 0..count {
            let position = next + bits.get_number(order) as usize;
            ensure!(position < len, Corrupt, "a bitmap lists a place past its end");
            bitmap.words[position / 64] |= 1 << (position % 64);
            next = position + 1;
        }
        bits.finish_in(reader, "a bitmap")?;
        match form {
            Form::Clear => bitmap.invert(),
            Form::Edges => bitmap.fill_between_edges(),
            _ => {}
        }
        Ok(bitmap)
    }
}

#[test]
fn every_form_comes_back_and_is_short() {
    let noise = crate::simd::kernel_case::random_bytes(1, Bitmap::MAX_LEN);
    let patterns: [(&dyn Fn(usize) -> bool, usize); 6] = [
        (&|_| false, 1),
        (&|_| true, 1),
        (&|i| noise[i] < 3, 125),
        (&|i| noise[i] >= 3, 125),
        (&|i| i / 1000 % 3 == 0, 14),
        (&|i| noise[i] < 128, 1 + Bitmap::MAX_LEN / 8),
    ];
    for (pattern, most_bytes) in patterns {
        for len in [1, 7, 64, 65, 5001, Bitmap::MAX_LEN] {
            let bytes: Vec<u8> = (0..len).map(|i| pattern(i).into()).collect();
            let (bitmap, mut out) = (Bitmap::find(Isa::Scalar, &bytes, 1), vec![0xFF; Bitmap::room(len)]);
            let used = bitmap.write(Isa::Scalar, &mut out);
            assert!(used <= most_bytes, "{used} bytes for {len} bits");
            let mut reader = Reader::new(&out[..used], "test");
            assert_eq!(Bitmap::read(&mut reader, len).unwrap(), bitmap);
            assert!(
                reader.rest().is_empty()
                    && Bitmap::read(&mut Reader::new(&out[..used - 1], "test"), len).is_err()
            );
        }
    }
}
