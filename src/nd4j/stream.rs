//! The header of an `Nd4j.write` stream: a record of shape words, then the start of the data record.

use std::io::Read;

use super::descriptor::CompressionDescriptor;
use super::era::{self, Era};
use super::fields;
use super::header::{Container, Header};
use super::record::Record;
use crate::error::{Result, ensure, error};
use crate::tensor::{MAX_RANK, ShapeInfo};

pub(super) fn read_header(reader: &mut impl Read) -> Result<Header> {
    let shape = Record::read(reader)?;
    let era = match (shape.type_name.as_str(), shape.mode.era) {
        ("INT", _) => Era::JavaCpp,
        ("LONG", Era::MixedDataTypes) => Era::MixedDataTypes,
        ("LONG", _) => Era::LongShape,
        (name, _) => return Err(error!(Corrupt, "the shape words are of type {name:?}, not INT or LONG")),
    };
    ensure!(
        shape.count <= ShapeInfo::word_count(MAX_RANK),
        Limit,
        "{} shape words mean a rank above the limit of {MAX_RANK}",
        shape.count
    );
    let words = (0..shape.count)
        .map(|_| match era {
            Era::JavaCpp => Ok(i32::from_be_bytes(fields::fixed(reader, "shape words")?).into()),
            _ => Ok(i64::from_be_bytes(fields::fixed(reader, "shape words")?)),
        })
        .collect::<Result<_>>()?;

    let data = Record::read(reader)?;
    let header = if data.type_name == era::COMPRESSED {
        Header::compressed(Container::Stream, era, words, read_descriptor(reader, data.mode.era)?)?
    } else {
        Header::plain(Container::Stream, era, words, era::type_named(&data.type_name)?)?
            .with_buffer_len(data.count)?
    };
    Ok(Header { modes: [shape.mode, data.mode], ..header })
}

fn read_descriptor(reader: &mut impl Read, era: Era) -> Result<CompressionDescriptor> {
    let algorithm = fields::name(reader, "compressor name")?.parse();
    let algorithm = algorithm.map_err(|cause| error!(Unsupported, "{cause}"))?;
    let mut size = |field| fields::fixed(reader, field).map(i64::from_be_bytes);
    let compressed_len = size("compressed length")?;
    let sizes = [size("original length")?, compressed_len, size("element count")?];
    let type_ordinal = match era {
        Era::MixedDataTypes => Some(i32::from_be_bytes(fields::fixed(reader, "original type")?)),
        _ => None,
    };
    CompressionDescriptor::from_stored(algorithm, sizes, type_ordinal)
}

pub(super) fn header_bytes(header: &Header) -> Result<Vec<u8>> {
    let [shape_mode, data_mode] = header.modes;
    let (word_type, skipped) = if header.era == Era::JavaCpp { ("INT", 4) } else { ("LONG", 0) };
    let mut out = Vec::new();
    Record::put(&mut out, shape_mode, header.words.len(), word_type)?;
    for word in &header.words {
        out.extend(&word.to_be_bytes()[skipped..]);
    }
    let count = header.compression().map_or(header.buffer.len(), CompressionDescriptor::compressed_len);
    Record::put(&mut out, data_mode, count, header.type_name()?)?;
    if let Some(descriptor) = header.compression() {
        fields::put_name(&mut out, descriptor.algorithm().name());
        for size in [descriptor.compressed_len(), descriptor.original_len(), descriptor.element_count()] {
            out.extend((size as i64).to_be_bytes());
        }
        out.extend(descriptor.type_ordinal(data_mode.era)?.map(i32::to_be_bytes).into_iter().flatten());
    }
    Ok(out)
}
