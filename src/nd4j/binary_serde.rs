//! The header of a `BinarySerde` array: rank, type ordinal, shape words, and a descriptor if compressed.

use std::io::Read;

use super::descriptor::CompressionDescriptor;
use super::era::{self, Era};
use super::fields;
use super::header::{Container, Header};
use crate::error::{Result, ensure};
use crate::tensor::{Order, ShapeInfo, checked_rank};

/// Reads what follows the first four bytes, which are `start`.
pub(super) fn read_header(start: [u8; 4], reader: &mut impl Read) -> Result<Header> {
    ensure!(
        !matches!(start, [0, 0, 0, 1..=32]),
        Unsupported,
        "streams from before ND4J 0.4 are not supported"
    );
    let rank = i32::from_le_bytes(start);
    ensure!(
        i16::try_from(rank).is_ok(),
        Corrupt,
        "not an ND4J array: it starts with neither an allocation mode nor a rank"
    );
    let rank = checked_rank(rank.into())?;
    let ordinal = i32::from_le_bytes(fields::fixed(reader, "type ordinal")?);
    let (words, wide) = read_words(reader, rank)?;
    ensure!(words[0] == rank as i64, Corrupt, "the rank is given as both {rank} and {}", words[0]);

    // Nothing records the era. Only the last puts the type in the option bits, or has ordinals past the old ones.
    let typed = ShapeInfo::type_in_options(words[words.len() - 3]).is_some();
    let era = match wide {
        false => Era::JavaCpp,
        true if typed || Era::LongShape.name_at(ordinal).is_err() => Era::MixedDataTypes,
        true => Era::LongShape,
    };
    match era.name_at(ordinal)? {
        era::COMPRESSED => {
            let mut bytes = vec![0; CompressionDescriptor::byte_len(era)];
            fields::fill(reader, &mut bytes, "compression descriptor")?;
            Header::compressed(Container::BinarySerde, era, words, CompressionDescriptor::from_bytes(&bytes)?)
        }
        name => Header::plain(Container::BinarySerde, era, words, era::type_named(name)?),
    }
}

/// The shape words, and whether they were 64 bits wide.
fn read_words(reader: &mut impl Read, rank: usize) -> Result<(Vec<i64>, bool)> {
    let count = ShapeInfo::word_count(rank);
    let mut halves = vec![0i32; count];
    fields::fill(reader, bytemuck::cast_slice_mut(&mut halves), "shape words")?;
    // Among 64-bit words, both of these places hold the high half of a small number.
    if halves[1] != 0 || Order::from_word(halves[count - 1].into()).is_some() {
        return Ok((halves.into_iter().map(i64::from).collect(), false));
    }
    let mut reader = bytemuck::cast_slice::<_, u8>(&halves).chain(reader);
    let mut word = || fields::fixed(&mut reader, "shape words").map(i64::from_le_bytes);
    let mut words = (0..count).map(|_| word()).collect::<Result<Vec<_>>>()?;
    if rank == 0 && Order::from_word(words[count - 1]).is_none() {
        words.extend([word()?, word()?]);
    }
    Ok((words, true))
}

pub(super) fn header_bytes(header: &Header) -> Result<Vec<u8>> {
    let ordinal = header.era.ordinal_of(header.type_name()?)?;
    let mut out = [header.words[0] as i32, ordinal].map(i32::to_le_bytes).concat();
    let word_len = if header.era == Era::JavaCpp { 4 } else { 8 };
    for word in &header.words {
        out.extend(&word.to_le_bytes()[..word_len]);
    }
    if let Some(descriptor) = header.compression() {
        out.extend(descriptor.to_bytes(header.era)?);
    }
    Ok(out)
}
