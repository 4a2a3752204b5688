//! A whole ND4J array: its header and its values.

use std::cmp::Reverse;
use std::io::Write;

use super::descriptor::{Algorithm, CompressionDescriptor};
use super::era::Era;
use super::header::{Container, Header};
use super::message::Message;
use super::{payload, record};
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::tensor::{Order, ShapeInfo, Tensor, TensorView};

/// An array with all that is needed to write it back as it was read.
#[derive(Clone, Debug)]
pub struct Array {
    header: Header,
    /// Decoded, little-endian and in storage order.
    buffer: Tensor,
    /// Empty unless the header says that the array is compressed.
    payload: Vec<u8>,
}

impl Array {
    /// A row-major copy of `values`.
    pub fn new(values: &TensorView, container: Container, era: Era) -> Result<Self> {
        let shape_info = ShapeInfo::packed(values.layout().clone(), Order::RowMajor);
        Self::with_header(values, Header::new(&shape_info, container, era)?)
    }

    /// An uncompressed copy of `values`, each where the strides of `header` put it.
    ///
    /// The strides may order the axes in any way, but must not leave gaps or overlap.
    pub fn with_header(values: &TensorView, header: Header) -> Result<Self> {
        let header = header.uncompressed();
        let (given, expected) = (values.layout(), header.shape_info.layout());
        ensure!(given == expected, InvalidInput, "the header describes {expected:?}, not {given:?}");
        let axes = storage_order(&header).ok_or_else(|| {
            error!(
                InvalidInput,
                "strides {:?} do not pack shape {:?}",
                header.shape_info.strides(),
                given.shape()
            )
        })?;
        header.to_bytes()?;
        let mut buffer = values.permute(&axes)?.to_tensor()?.with_layout(header.buffer.clone());
        if given.type_ex() == TypeEx::Bool {
            buffer.as_bytes_mut().iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
        }
        Ok(Self { header, buffer, payload: Vec::new() })
    }

    /// A message as ND4J streams it: an `INT` vector, which before 1.0.0-beta4 carries the
    /// shape words of the `original` tensor.
    pub fn from_message(message: &Message, original: &ShapeInfo, era: Era) -> Result<Self> {
        message.check_len(original.layout().len())?;
        let mut array = Self::new(&TensorView::from_slice(message.words()), Container::Stream, era)?;
        if era != Era::MixedDataTypes {
            let words = Header::new(original, Container::Stream, era)?.words;
            let header = Header::plain(Container::Stream, era, words, TypeEx::Int32)?;
            array.header = header.with_buffer_len(message.words().len())?;
        }
        Ok(array)
    }

    /// Reads a file of one array, of either container and any era, and decodes its payload if it has one.
    ///
    /// An array that would take more than `max_bytes` once decoded is refused.
    pub fn read(mut bytes: &[u8], max_bytes: usize) -> Result<Self> {
        let array = Self::read_next(&mut bytes, max_bytes)?;
        ensure!(bytes.is_empty(), Corrupt, "{} bytes follow the ND4J array", bytes.len());
        Ok(array)
    }

    /// As [`read`](Self::read), for arrays laid end to end. On success, `bytes` moves past the array.
    pub fn read_next(bytes: &mut &[u8], max_bytes: usize) -> Result<Self> {
        let mut rest = *bytes;
        let header = Header::read(&mut rest)?;
        let (mut data, rest) = rest.split_at_checked(header.data_len()).ok_or_else(|| {
            error!(
                Corrupt,
                "the ND4J array is cut short: its count needs {} bytes, but {} are left",
                header.data_len(),
                rest.len()
            )
        })?;
        let mut decoded_len = header.buffer.byte_len();
        let message_start = data.get(4..8).and_then(|word| word.try_into().ok()).map(i32::from_be_bytes);
        if header.compression.is_some() || !holds_message(&header, message_start) {
            header.check_strides().map_err(|cause| error!(Corrupt, "{cause}"))?;
            // Zero strides can spread a short buffer over a huge shape.
            decoded_len = decoded_len.max(header.shape_info.layout().byte_len());
        }
        ensure!(
            decoded_len <= max_bytes,
            Limit,
            "the ND4J array takes {decoded_len} bytes, above the limit of {max_bytes}"
        );

        let array = if header.compression.is_some() {
            Self::from_payload(header, data.to_vec())?
        } else {
            let mut buffer = Tensor::zeros(header.buffer.clone())?;
            match header.container {
                Container::Stream => {
                    record::read_values(&mut data, buffer.as_bytes_mut(), header.buffer.type_ex().width())?
                }
                Container::BinarySerde => buffer.as_bytes_mut().copy_from_slice(data),
            }
            Self { header, buffer, payload: Vec::new() }
        };
        *bytes = rest;
        Ok(array)
    }

    fn from_payload(mut header: Header, payload: Vec<u8>) -> Result<Self> {
        let algorithm = header.compression().map_or(Algorithm::Noop, CompressionDescriptor::algorithm);
        let buffer =
            payload::decode(algorithm, &payload, &header.buffer).map_err(|cause| cause.about(algorithm))?;
        // Before 1.0.0-beta4, only the inside of a GZIP payload tells INT from FLOAT.
        if *buffer.layout() != header.buffer {
            let (held, expected) = (buffer.layout().type_ex(), header.buffer.type_ex());
            ensure!(
                header.era != Era::MixedDataTypes,
                Corrupt,
                "the {algorithm} payload holds {held}, not {expected}"
            );
            let descriptor =
                CompressionDescriptor::new(algorithm, held, buffer.layout().len(), payload.len())?;
            let retyped = Header::compressed(header.container, header.era, header.words, descriptor)?;
            header = Header { modes: header.modes, ..retyped };
        }
        Ok(Self { header, buffer, payload })
    }

    /// Writes the array in the container and era of its header.
    pub fn write(&self, mut writer: impl Write) -> Result<()> {
        writer.write_all(&self.header.to_bytes()?)?;
        let (values, width) = (self.buffer.as_bytes(), self.header.buffer.type_ex().width());
        match (self.payload(), self.header.container) {
            (Some(payload), _) => writer.write_all(payload)?,
            (None, Container::Stream) => record::write_values(&mut writer, values, width)?,
            (None, Container::BinarySerde) => writer.write_all(values)?,
        }
        Ok(writer.flush()?)
    }

    /// A copy that is stored compressed, and whose values are those that a reader will get.
    ///
    /// [`Algorithm::Threshold`] uses ND4J's default threshold, 0.001.
    pub fn compress(&self, algorithm: Algorithm) -> Result<Self> {
        self.with_payload(algorithm, payload::encode(algorithm, &self.buffer, self.header.era)?)
    }

    /// [`compress`](Self::compress) with [`Algorithm::Threshold`] at the given threshold.
    pub fn compress_threshold(&self, threshold: f32) -> Result<Self> {
        self.with_payload(Algorithm::Threshold, payload::encode_threshold(&self.buffer, threshold)?)
    }

    fn with_payload(&self, algorithm: Algorithm, payload: Vec<u8>) -> Result<Self> {
        let Header { container, era, words, buffer, .. } = &self.header;
        self.header.check_strides()?;
        let descriptor =
            CompressionDescriptor::new(algorithm, buffer.type_ex(), buffer.len(), payload.len())?;
        let header = Header::compressed(*container, *era, words.clone(), descriptor)?;
        header.to_bytes()?;
        Self::from_payload(header, payload)
    }

    /// The same values, stored uncompressed.
    #[must_use]
    pub fn uncompressed(self) -> Self {
        Self { header: self.header.uncompressed(), payload: Vec::new(), ..self }
    }

    /// What the array holds and how it is stored.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The values, located by the stored strides. A message is a vector of its words in every era.
    pub fn view(&self) -> Result<TensorView<'_>> {
        let words = self.buffer.as_slice::<i32>().ok().filter(|_| self.header.compression.is_none());
        if holds_message(&self.header, words.and_then(|words| words.get(1).copied())) {
            return Ok(self.buffer.view());
        }
        let (layout, strides) = (self.header.shape_info.layout(), self.header.shape_info.strides());
        TensorView::strided(self.buffer.as_bytes(), layout.type_ex(), layout.shape(), strides, 0)
    }

    /// The decoded data buffer: a vector in storage order.
    pub fn buffer(&self) -> &Tensor {
        &self.buffer
    }

    /// The compressor's bytes, if the array is stored compressed.
    pub fn payload(&self) -> Option<&[u8]> {
        self.header.compression.as_ref().map(|_| self.payload.as_slice())
    }
}

/// Whether this is an old message, which has the shape of its tensor and repeats that length in word 1.
fn holds_message(header: &Header, second_word: Option<i32>) -> bool {
    let len = header.shape_info.layout().len();
    header.era != Era::MixedDataTypes
        && header.buffer.type_ex() == TypeEx::Int32
        && header.buffer.len() != len
        && second_word.is_some_and(|word| usize::try_from(word) == Ok(len))
}

/// The axes from slowest to fastest, if the strides give every element of the buffer exactly one index.
fn storage_order(header: &Header) -> Option<Vec<usize>> {
    let (layout, strides) = (header.shape_info.layout(), header.shape_info.strides());
    let mut axes: Vec<_> = (0..layout.rank()).collect();
    axes.sort_by_key(|&axis| Reverse(strides[axis]));
    let packed = axes.iter().rev().try_fold(1, |step, &axis| {
        let extent = layout.shape()[axis];
        (extent == 1 || strides[axis] == step).then(|| step * extent as isize)
    });
    (header.buffer.len() == layout.len() && (packed.is_some() || layout.is_empty())).then_some(axes)
}
