//! The threshold and bitmap messages in which ND4J's workers share updates.

use std::ops::{AddAssign, Neg, SubAssign};

use half::{bf16, f16};

use crate::element::{Element, TypeEx, bytes_of_mut};
use crate::error::{Result, ensure, error};

const HEADER_WORDS: usize = 4;
const SPARSE: i32 = 0;
const BITMAP: i32 = 1;

/// Positions in one bitmap word: bit `b` says "a full step", bit `b + 16` says "minus".
const WORD_POSITIONS: usize = 16;

/// ND4J compares and adds in the array's own element type.
trait Real: Element + PartialOrd + AddAssign + SubAssign + Neg<Output = Self> {
    fn from_f32(value: f32) -> Self;
}

macro_rules! reals {
    ($($real:ty: $from_f32:expr),*) => {$(
        impl Real for $real {
            fn from_f32(value: f32) -> Self {
                $from_f32(value)
            }
        }
    )*};
}

reals!(f16: f16::from_f32, bf16: bf16::from_f32, f32: std::convert::identity, f64: f64::from);

/// Calls a function that is generic over [`Real`] on aligned bytes of a type known at run time.
macro_rules! with_reals {
    ($function:ident($bytes:expr, $type_ex:expr $(, $argument:expr)*)) => {
        crate::simd::with_standard_floats(|| match $type_ex {
            TypeEx::Float16 => $function::<f16>(crate::tensor::cast_aligned_mut($bytes) $(, $argument)*),
            TypeEx::Bfloat16 => $function::<bf16>(crate::tensor::cast_aligned_mut($bytes) $(, $argument)*),
            TypeEx::Float => $function::<f32>(crate::tensor::cast_aligned_mut($bytes) $(, $argument)*),
            TypeEx::Double => $function::<f64>(crate::tensor::cast_aligned_mut($bytes) $(, $argument)*),
            other => Err(error!(Unsupported, "ND4J messages work on floats of 16 to 64 bits, not on {other}")),
        })
    };
}

/// A checked message of either kind. Positions are those of the tensor's buffer, in storage order.
///
/// ```
/// use gradpack::nd4j::Message;
///
/// let mut residual = [0.75f32, 0.1, -0.5];
/// let message = Message::encode_threshold(&mut residual, 0.5, None)?;
/// assert_eq!(message.words()[4..], [1, -3]);
/// assert_eq!(residual, [0.25, 0.1, 0.0]);
///
/// let mut update = [0.0f32; 3];
/// Message::from_words(message.words())?.add_to(&mut update)?;
/// assert_eq!(update, [0.5, 0.0, -0.5]);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    words: Vec<i32>,
}

impl Message {
    /// Lists the elements whose magnitude reaches `threshold`, and takes one `threshold` off each.
    ///
    /// With `max_entries`, only the first so many are sent. A message may have one entry, or none.
    pub fn encode_threshold<T: Element>(
        residual: &mut [T],
        threshold: f32,
        max_entries: Option<usize>,
    ) -> Result<Self> {
        Self::threshold_of_bytes(bytes_of_mut(residual), T::TYPE, threshold, max_entries)
    }

    pub(super) fn threshold_of_bytes(
        residual: &mut [u8],
        type_ex: TypeEx,
        threshold: f32,
        max_entries: Option<usize>,
    ) -> Result<Self> {
        with_reals!(encode_sparse(residual, type_ex, threshold, max_entries.unwrap_or(usize::MAX)))
    }

    /// Spends two bits on every element, and takes what is sent off `residual`.
    ///
    /// Magnitudes from `threshold` send a full step. As in ND4J, only negative values have a half step.
    pub fn encode_bitmap<T: Element>(residual: &mut [T], threshold: f32) -> Result<Self> {
        with_reals!(encode_dense(bytes_of_mut(residual), T::TYPE, threshold))
    }

    /// Checks every word, so that applying the message cannot fail halfway.
    pub fn from_words(words: &[i32]) -> Result<Self> {
        check(words.iter().copied())?;
        Ok(Self { words: words.to_vec() })
    }

    /// As [`from_words`](Self::from_words), for little-endian words, which is how a payload holds them.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (words, rest) = bytes.as_chunks();
        ensure!(rest.is_empty(), Corrupt, "a message of {} bytes is not whole words", bytes.len());
        let words = words.iter().copied().map(i32::from_le_bytes);
        check(words.clone())?;
        Ok(Self { words: words.collect() })
    }

    /// The message as ND4J holds it.
    pub fn words(&self) -> &[i32] {
        &self.words
    }

    /// The words as little-endian bytes.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    /// Whether this is a bitmap rather than a list of entries.
    pub fn is_bitmap(&self) -> bool {
        self.words[3] == BITMAP
    }

    /// The length of the tensor that the message is about.
    pub fn element_count(&self) -> usize {
        self.words[1] as usize
    }

    /// The size of a full step.
    pub fn threshold(&self) -> f32 {
        f32::from_bits(self.words[2] as u32)
    }

    /// How many steps the message holds, half steps included.
    pub fn step_count(&self) -> usize {
        let body = &self.words[HEADER_WORDS..];
        match self.is_bitmap() {
            true => body.iter().map(|&word| marked(word).count_ones() as usize).sum(),
            false => body.len(),
        }
    }

    /// Adds the steps to `target`, which must have [`element_count`](Self::element_count) elements.
    pub fn add_to<T: Element>(&self, target: &mut [T]) -> Result<()> {
        self.add_to_bytes(bytes_of_mut(target), T::TYPE)
    }

    pub(super) fn add_to_bytes(&self, target: &mut [u8], type_ex: TypeEx) -> Result<()> {
        with_reals!(add_steps(target, type_ex, self))
    }

    pub(super) fn check_len(&self, len: usize) -> Result<()> {
        let expected = self.element_count();
        ensure!(len == expected, InvalidInput, "the message is for {expected} elements, not {len}");
        Ok(())
    }
}

/// The positions of a bitmap word that hold a step.
fn marked(word: i32) -> u16 {
    (word | word >> WORD_POSITIONS) as u16
}

fn check(mut words: impl ExactSizeIterator<Item = i32>) -> Result<()> {
    ensure!(words.len() >= HEADER_WORDS, Corrupt, "a message of {} words has no whole header", words.len());
    let [count, len, threshold, kind] = std::array::from_fn(|_| words.next().unwrap_or(0));
    let threshold = f32::from_bits(threshold as u32);
    ensure!(len >= 0, Corrupt, "the message's element count {len} is negative");
    ensure!(threshold.is_finite() && threshold >= 0.0, Corrupt, "the message's threshold is {threshold}");
    let held = words.len();
    match kind {
        SPARSE => {
            ensure!(
                usize::try_from(count) == Ok(held),
                Corrupt,
                "the message counts {count} entries, but holds {held}"
            );
            match words.find(|entry| !(1..=len as u32).contains(&entry.unsigned_abs())) {
                Some(entry) => {
                    Err(error!(Corrupt, "message entry {entry} is out of range for {len} elements"))
                }
                None => Ok(()),
            }
        }
        BITMAP => {
            let (full_words, tail) = (len as usize / WORD_POSITIONS, len as usize % WORD_POSITIONS);
            ensure!(count == len, Corrupt, "the bitmap's element count is given as both {count} and {len}");
            ensure!(
                held == full_words + 1,
                Corrupt,
                "a bitmap of {len} elements takes {} words, not {held}",
                full_words + 1
            );
            let stray = words.last().map_or(0, marked) >> tail;
            ensure!(stray == 0, Corrupt, "the bitmap marks a position out of range for {len} elements");
            Ok(())
        }
        _ => Err(error!(Corrupt, "the message's kind is {kind}, neither 0 (threshold) nor 1 (bitmap)")),
    }
}

/// The header words, with the element count in word 0, and the threshold as a `T`.
fn start<T: Real>(len: usize, threshold: f32, kind: i32) -> Result<(Vec<i32>, T)> {
    let len = i32::try_from(len)
        .map_err(|_| error!(Limit, "{len} elements are above a message's limit of 2^31 - 1"))?;
    let step = T::from_f32(threshold);
    let usable = step > T::default() && step < T::from_f32(f32::INFINITY);
    ensure!(usable, InvalidInput, "the threshold {threshold} is not positive and finite as {}", T::TYPE);
    Ok((vec![len, len, threshold.to_bits() as i32, kind], step))
}

fn encode_sparse<T: Real>(residual: &mut [T], threshold: f32, max_entries: usize) -> Result<Message> {
    const BLOCK: usize = 32;
    let (mut words, step) = start::<T>(residual.len(), threshold, SPARSE)?;
    let is_hit = |value: T| (value >= step) | (value <= -step);
    for (block_index, block) in residual.chunks_mut(BLOCK).enumerate() {
        // Without a branch this test vectorises, and most blocks have no hit.
        if !block.iter().fold(false, |any, &value| any | is_hit(value)) {
            continue;
        }
        let room = max_entries - (words.len() - HEADER_WORDS);
        for (index, value) in block.iter_mut().enumerate().filter(|(_, value)| is_hit(**value)).take(room) {
            let entry = (block_index * BLOCK + index + 1) as i32;
            let (entry, sent) = if *value >= step { (entry, step) } else { (-entry, -step) };
            words.push(entry);
            *value -= sent;
        }
    }
    words[0] = (words.len() - HEADER_WORDS) as i32;
    Ok(Message { words })
}

fn encode_dense<T: Real>(residual: &mut [T], threshold: f32) -> Result<Message> {
    let (mut words, step) = start::<T>(residual.len(), threshold, BITMAP)?;
    let half_step = T::from_f32(threshold / 2.0);
    words.resize(HEADER_WORDS + residual.len() / WORD_POSITIONS + 1, 0);
    for (word, block) in words[HEADER_WORDS..].iter_mut().zip(residual.chunks_mut(WORD_POSITIONS)) {
        for (bit, value) in block.iter_mut().enumerate() {
            let full = (*value >= step) | (*value <= -step);
            // The second test matters only if the half step rounds to zero.
            let minus = (*value <= -half_step) & (*value < T::default());
            *word |= (i32::from(full) | i32::from(minus) << WORD_POSITIONS) << bit;
            if full | minus {
                *value -= bitmap_step(full, minus, step, half_step);
            }
        }
    }
    Ok(Message { words })
}

/// What a marked position stands for.
fn bitmap_step<T: Real>(full: bool, minus: bool, step: T, half_step: T) -> T {
    let magnitude = if full { step } else { half_step };
    if minus { -magnitude } else { magnitude }
}

fn add_steps<T: Real>(target: &mut [T], message: &Message) -> Result<()> {
    message.check_len(target.len())?;
    let (step, half_step) = (T::from_f32(message.threshold()), T::from_f32(message.threshold() / 2.0));
    let body = &message.words[HEADER_WORDS..];
    if !message.is_bitmap() {
        for &entry in body {
            target[entry.unsigned_abs() as usize - 1] += if entry > 0 { step } else { -step };
        }
        return Ok(());
    }
    for (&word, block) in body.iter().zip(target.chunks_mut(WORD_POSITIONS)) {
        let mut positions = marked(word);
        while positions != 0 {
            let bit = positions.trailing_zeros() as usize;
            block[bit] +=
                bitmap_step(word >> bit & 1 == 1, word >> (bit + WORD_POSITIONS) & 1 == 1, step, half_step);
            positions &= positions - 1;
        }
    }
    Ok(())
}
