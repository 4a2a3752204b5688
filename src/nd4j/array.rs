//! A whole ND4J array: its header and its values.

use std::io::{Cursor, Read, Write};

use super::descriptor::{Algorithm, CompressionDescriptor};
use super::era::Era;
use super::header::{Container, Header};
use super::message::Message;
use super::{fields, payload, record};
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::simd::zeroed_bytes;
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
        let (given, expected) = (values.layout(), header.layout());
        ensure!(given == expected, InvalidInput, "the header describes {expected:?}, not {given:?}");
        let axes = header.storage_order().ok_or_else(|| {
            error!(
                InvalidInput,
                "strides {:?} do not pack shape {:?}",
                header.shape_info.strides(),
                given.shape()
            )
        })?;
        let mut buffer = values.permute(&axes)?.to_tensor()?.with_layout(header.buffer.clone());
        if given.type_ex() == TypeEx::Bool {
            buffer.as_bytes_mut().iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
        }
        Self { header, buffer, payload: Vec::new() }.if_readable()
    }

    fn check_values(&self) -> Result<()> {
        match (self.payload(), self.header.container) {
            (None, Container::Stream) => record::check_values(
                self.buffer.as_bytes(),
                self.header.buffer.type_ex(),
                self.header.modes[1],
            ),
            _ => Ok(()),
        }
    }

    /// Old files record neither their era nor that they hold a message, so a header can be taken for another.
    fn if_readable(self) -> Result<Self> {
        let (mut start, values) = (self.header.to_bytes()?, self.buffer.as_bytes());
        let header_len = start.len();
        let (type_ex, mode) = (self.header.buffer.type_ex(), self.header.modes[1]);
        self.check_values()?;
        record::write_values(&mut start, &values[..values.len().min(8)], type_ex, mode)?;
        let (mut header, first_values) = start.split_at(header_len);
        let read =
            Header::read(&mut header).and_then(|read| read.settled(self.payload().unwrap_or(first_values)));
        let same = read.is_ok_and(|read| header.is_empty() && read.layout() == self.header.layout());
        ensure!(same, InvalidInput, "these values would not read back under this ND4J header");
        Ok(self)
    }

    /// A message as ND4J streams it: an `INT` vector, which before 1.0.0-beta4 carries the
    /// shape words of the `original` tensor.
    pub fn from_message(message: &Message, original: &ShapeInfo, era: Era) -> Result<Self> {
        message.check_len(original.layout().len())?;
        let mut array = Self::new(&TensorView::from_slice(message.words()), Container::Stream, era)?;
        if era != Era::MixedDataTypes {
            let words = Header::new(original, Container::Stream, era)?.words;
            let header = Header::plain(Container::Stream, era, words, TypeEx::Int32)?;
            array.header = header.for_message(message.words().len())?;
        }
        Ok(array)
    }

    /// Reads a file of one array, of either container and any era, and decodes its payload if it has one.
    ///
    /// An array that would take more than `max_bytes` once decoded is refused.
    pub fn read(mut bytes: &[u8], max_bytes: u64) -> Result<Self> {
        let array = Self::read_next(&mut bytes, max_bytes)?;
        ensure!(bytes.is_empty(), Corrupt, "{} bytes follow the ND4J array", bytes.len());
        Ok(array)
    }

    /// As [`read`](Self::read), for arrays laid end to end. On success, `bytes` moves past the array.
    pub fn read_next(bytes: &mut &[u8], max_bytes: u64) -> Result<Self> {
        let mut rest = *bytes;
        let mut header = Header::read(&mut rest)?;
        header.find_width(Cursor::new(rest), 0..rest.len() as u64)?;
        let (data, rest) = rest.split_at_checked(header.data_len()).ok_or_else(|| {
            error!(
                Corrupt,
                "the ND4J array is cut short: its count needs {} bytes, but {} are left",
                header.data_len(),
                rest.len()
            )
        })?;
        let header = header.settled(data)?;
        let len = header.decoded_len();
        ensure!(
            len as u64 <= max_bytes,
            Limit,
            "the ND4J array takes {len} bytes, above the limit of {max_bytes}"
        );
        let array = Self::read_data(header, data)?;
        *bytes = rest;
        Ok(array)
    }

    /// Reads what follows a settled header, whose sizes the caller has held to the file and to its limit.
    pub(crate) fn read_data(header: Header, mut data: impl Read) -> Result<Self> {
        if let Some(descriptor) = header.compression() {
            let mut payload = zeroed_bytes(header.data_len())
                .ok_or_else(|| error!(Limit, "out of memory for a payload of {} bytes", header.data_len()))?;
            fields::fill(&mut data, &mut payload, "payload")?;
            return Self::from_payload(descriptor.algorithm(), header, payload);
        }
        let mut buffer = Tensor::zeros(header.buffer.clone())?;
        let (values, type_ex) = (buffer.as_bytes_mut(), header.buffer.type_ex());
        match header.container {
            Container::Stream => record::read_values(&mut data, values, type_ex, header.modes[1])?,
            Container::BinarySerde => fields::fill(&mut data, values, "values")?,
        }
        Ok(Self { header, buffer, payload: Vec::new() })
    }

    fn from_payload(algorithm: Algorithm, header: Header, payload: Vec<u8>) -> Result<Self> {
        let buffer =
            payload::decode(algorithm, &payload, &header.buffer).map_err(|cause| cause.about(algorithm))?;
        Ok(Self { header, buffer, payload })
    }

    /// Writes the array in the container and era of its header.
    pub fn write(&self, mut writer: impl Write) -> Result<()> {
        let (values, type_ex) = (self.buffer.as_bytes(), self.header.buffer.type_ex());
        self.check_values()?;
        writer.write_all(&self.header.to_bytes()?)?;
        match (self.payload(), self.header.container) {
            (Some(payload), _) => writer.write_all(payload)?,
            (None, Container::Stream) => {
                record::write_values(&mut writer, values, type_ex, self.header.modes[1])?
            }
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
        ensure!(
            !self.header.is_message,
            Unsupported,
            "a message from before 1.0.0-beta4 cannot be compressed"
        );
        let descriptor =
            CompressionDescriptor::new(algorithm, buffer.type_ex(), buffer.len(), payload.len())?;
        let header = Header::compressed(*container, *era, words.clone(), descriptor)?;
        Self::from_payload(algorithm, header, payload)?.if_readable()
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
        if self.header.is_message {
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
