//! What ND4J records about a compressed buffer.

use std::fmt;
use std::str::FromStr;

use super::era::{self, Era};
use super::fields;
use crate::element::TypeEx;
use crate::error::{Error, Result, ensure, error};
use crate::tensor::Layout;

/// One of ND4J's compressors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// A cast to [`TypeEx::Float8`].
    Float8,
    /// A cast to [`TypeEx::Float16`].
    Float16,
    /// A gzip member that holds a big-endian buffer record.
    Gzip,
    /// Truncation to `i8`, which turns everything between -1 and 1 into 0.
    Int8,
    /// Truncation to `i16`.
    Int16,
    /// The bytes as they are.
    Noop,
    /// Truncation to `u8`.
    Uint8,
    /// A sparse [`Message`](super::Message). It has no ordinal, so only streams can hold it.
    Threshold,
}

impl Algorithm {
    /// Every compressor. All but the last stand at their ND4J ordinal.
    pub const ALL: &'static [Self] = &[
        Self::Float8,
        Self::Float16,
        Self::Gzip,
        Self::Int8,
        Self::Int16,
        Self::Noop,
        Self::Uint8,
        Self::Threshold,
    ];

    /// ND4J's name, which [`str::parse`] reads back in any letter case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Float8 => "FLOAT8",
            Self::Float16 => "FLOAT16",
            Self::Gzip => "GZIP",
            Self::Int8 => "INT8",
            Self::Int16 => "INT16",
            Self::Noop => "NOOP",
            Self::Uint8 => "UINT8",
            Self::Threshold => "THRESHOLD",
        }
    }

    /// Whether values can change. ND4J calls `THRESHOLD` lossless, which it is not.
    pub const fn is_lossy(self) -> bool {
        !matches!(self, Self::Gzip | Self::Noop)
    }

    fn ordinal(self) -> Option<i32> {
        (self != Self::Threshold).then_some(self as i32)
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_uppercase();
        // ND4J's own enum misspells it.
        let name = if name == "UNIT8" { "UINT8" } else { &name };
        Self::ALL.iter().copied().find(|known| known.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|known| known.name()).collect();
            error!(InvalidInput, "unknown ND4J compressor {text:?}; the compressors are {}", names.join(", "))
        })
    }
}

/// ND4J's description of a compressed buffer: 40 bytes, or 44 from 1.0.0-beta4 on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompressionDescriptor {
    algorithm: Algorithm,
    /// The buffer before compression, as a vector.
    original: Layout,
    compressed_len: usize,
}

impl CompressionDescriptor {
    /// Describes `element_count` elements of `original_type` that became `compressed_len` bytes.
    pub fn new(
        algorithm: Algorithm,
        original_type: TypeEx,
        element_count: usize,
        compressed_len: usize,
    ) -> Result<Self> {
        ensure!(
            i64::try_from(compressed_len).is_ok(),
            Limit,
            "the compressed length {compressed_len} overflows"
        );
        Ok(Self { algorithm, original: Layout::new(original_type, &[element_count])?, compressed_len })
    }

    /// Checks stored fields against each other. Where no type was stored, it is the float of the right width.
    pub(super) fn from_stored(
        algorithm: Algorithm,
        [original_len, compressed_len, element_count]: [i64; 3],
        type_ordinal: Option<i32>,
    ) -> Result<Self> {
        let original_len = fields::size(original_len, "original length")?;
        let compressed_len = fields::size(compressed_len, "compressed length")?;
        let element_count = fields::size(element_count, "element count")?;
        let original_type = match (type_ordinal, original_len.checked_div(element_count)) {
            (Some(ordinal), _) => era::type_named(Era::MixedDataTypes.name_at(ordinal)?)?,
            (None, Some(2)) => TypeEx::Float16,
            (None, Some(8)) => TypeEx::Double,
            (None, _) => TypeEx::Float,
        };
        // ND4J's NOOP forgets to set the length.
        let forgotten = algorithm == Algorithm::Noop && compressed_len == 0;
        let compressed_len = if forgotten { original_len } else { compressed_len };
        let descriptor = Self::new(algorithm, original_type, element_count, compressed_len)?;
        ensure!(
            descriptor.original_len() == original_len,
            Corrupt,
            "the original length {original_len} is not that of {element_count} elements of {original_type}"
        );
        Ok(descriptor)
    }

    /// Reads either form. The 40-byte form has no type, so it gives the float of the stored width.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        let len = bytes.len();
        ensure!(len == 40 || len == 44, Corrupt, "a compression descriptor has 40 or 44 bytes, not {len}");
        let [kind, ordinal]: [i32; 2] = bytemuck::cast(fields::fixed::<8>(&mut bytes, "descriptor")?);
        let [original_len, compressed_len, element_count, width]: [i64; 4] =
            bytemuck::cast(fields::fixed::<32>(&mut bytes, "descriptor")?);
        ensure!(kind == 0 || kind == 1, Corrupt, "the compression type {kind} is neither 0 nor 1");
        let algorithm = Algorithm::ALL.iter().find(|known| known.ordinal() == Some(ordinal));
        let &algorithm =
            algorithm.ok_or_else(|| error!(Unsupported, "ND4J compressor {ordinal} is custom or unknown"))?;
        let type_ordinal = bytes.try_into().ok().map(i32::from_le_bytes);
        let descriptor =
            Self::from_stored(algorithm, [original_len, compressed_len, element_count], type_ordinal)?;
        // The width is 0 in a descriptor that ND4J itself has read from a stream.
        let agrees = width == 0 || element_count == 0 || width == descriptor.original_type().width() as i64;
        ensure!(agrees, Corrupt, "the element size {width} is not that of {}", descriptor.original_type());
        Ok(descriptor)
    }

    /// How many bytes [`to_bytes`](Self::to_bytes) gives.
    pub(super) const fn byte_len(era: Era) -> usize {
        if matches!(era, Era::MixedDataTypes) { 44 } else { 40 }
    }

    /// The little-endian form of `era`.
    pub fn to_bytes(&self, era: Era) -> Result<Vec<u8>> {
        let algorithm = self.algorithm;
        let ordinal = algorithm.ordinal();
        let ordinal = ordinal
            .ok_or_else(|| error!(Unsupported, "ND4J has no ordinal for {algorithm}; use a stream"))?;
        let mut bytes = [i32::from(self.is_lossy()), ordinal].map(i32::to_le_bytes).concat();
        for size in
            [self.original_len(), self.compressed_len, self.element_count(), self.original_type().width()]
        {
            bytes.extend((size as i64).to_le_bytes());
        }
        bytes.extend(self.type_ordinal(era)?.map(i32::to_le_bytes).into_iter().flatten());
        Ok(bytes)
    }

    /// The stored type, in the era that has one. Refuses a type that a reader could not work out.
    pub(super) fn type_ordinal(&self, era: Era) -> Result<Option<i32>> {
        let type_ex = self.original_type();
        let ordinal = era.ordinal_of(era::name_of(type_ex)?)?;
        let stored = era == Era::MixedDataTypes;
        ensure!(
            stored || type_ex.is_float() || self.algorithm == Algorithm::Gzip,
            Unsupported,
            "before 1.0.0-beta4, a {} payload cannot say that it holds {type_ex}",
            self.algorithm
        );
        Ok(stored.then_some(ordinal))
    }

    /// The compressor.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Whether values may have changed.
    pub fn is_lossy(&self) -> bool {
        self.algorithm.is_lossy()
    }

    /// The type before compression.
    pub fn original_type(&self) -> TypeEx {
        self.original.type_ex()
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.original.len()
    }

    /// The bytes before compression.
    pub fn original_len(&self) -> usize {
        self.original.byte_len()
    }

    /// The bytes of the payload.
    pub fn compressed_len(&self) -> usize {
        self.compressed_len
    }
}
