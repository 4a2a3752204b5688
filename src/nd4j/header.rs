//! Everything in an ND4J file that comes before the values.

use std::cmp::Reverse;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use super::descriptor::{Algorithm, CompressionDescriptor};
use super::era::{self, Era};
use super::record::{self, Mode};
use super::{fields, payload};
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::tensor::{Layout, ShapeInfo, Tensor, check_within};

/// One of ND4J's two file formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Container {
    /// The big-endian format of `Nd4j.write`, `saveBinary` and model zips.
    Stream,
    /// The little-endian format of `BinarySerde`.
    BinarySerde,
}

/// What an ND4J array holds and how it is stored, without its values.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub(super) container: Container,
    pub(super) era: Era,
    /// The modes of a stream's two records.
    pub(super) modes: [Mode; 2],
    /// As stored: a `ShapeInfo` does not keep the rarer forms of rank 0.
    pub(super) words: Vec<i64>,
    pub(super) shape_info: ShapeInfo,
    /// The data buffer, as a vector. A stream's need not be as long as its shape says.
    pub(super) buffer: Layout,
    pub(super) compression: Option<CompressionDescriptor>,
    /// Whether the buffer is a message from before 1.0.0-beta4, whose shape words are those of its tensor.
    pub(super) is_message: bool,
}

impl Header {
    /// The header of an uncompressed array, with the shape words put in the form of `era`.
    pub fn new(shape_info: &ShapeInfo, container: Container, era: Era) -> Result<Self> {
        let layout = shape_info.layout();
        era.ordinal_of(era::name_of(layout.type_ex())?)?;
        let typed = ShapeInfo::new(
            layout.clone(),
            shape_info.strides(),
            shape_info.element_wise_stride(),
            shape_info.order(),
        )?;
        let shape_info = if era == Era::MixedDataTypes { typed } else { typed.without_options() };
        Self::plain(container, era, shape_info.to_words(), layout.type_ex())
    }

    /// An uncompressed array with as many elements as its shape says.
    pub(super) fn plain(container: Container, era: Era, words: Vec<i64>, type_ex: TypeEx) -> Result<Self> {
        let shape_info = ShapeInfo::from_words(&words, Some(type_ex))?;
        if era == Era::JavaCpp {
            shape_info.to_words32()?;
        }
        let buffer = Layout::new(type_ex, &[shape_info.layout().len()])?;
        Ok(Self {
            container,
            era,
            modes: [Mode::of(era); 2],
            words,
            shape_info,
            buffer,
            compression: None,
            is_message: false,
        })
    }

    pub(super) fn with_buffer_len(self, len: usize) -> Result<Self> {
        Ok(Self { buffer: Layout::new(self.buffer.type_ex(), &[len])?, ..self })
    }

    pub(super) fn for_message(self, word_count: usize) -> Result<Self> {
        ensure!(self.container == Container::Stream, Unsupported, "only a stream can hold such a message");
        let is_message = word_count != self.shape_info.layout().len();
        Ok(Self { is_message, ..self.with_buffer_len(word_count)? })
    }

    pub(super) fn compressed(
        container: Container,
        era: Era,
        words: Vec<i64>,
        descriptor: CompressionDescriptor,
    ) -> Result<Self> {
        let plain = Self::plain(container, era, words, descriptor.original_type())?;
        let plain = plain.with_buffer_len(descriptor.element_count())?;
        // ND4J's compressed buffers kept the oldest mode until 1.0.0-beta4.
        let data_mode = Mode::of(if era == Era::LongShape { Era::JavaCpp } else { era });
        Ok(Self { modes: [Mode::of(era), data_mode], compression: Some(descriptor), ..plain })
    }

    /// The header of the same array stored uncompressed.
    pub(super) fn uncompressed(self) -> Self {
        match self.compression {
            Some(_) => Self { modes: [self.modes[0], Mode::of(self.era)], compression: None, ..self },
            None => self,
        }
    }

    /// Adds what old files tell only in the first bytes of their `data`, and holds the strides to the buffer.
    pub(crate) fn settled(mut self, mut data: impl Read) -> Result<Self> {
        let (is_old, len) = (self.era != Era::MixedDataTypes, self.shape_info.layout().len());
        match &self.compression {
            // Nothing else tells INT from FLOAT.
            Some(descriptor) if is_old && descriptor.algorithm() == Algorithm::Gzip => {
                let type_ex = payload::type_in_gzip(data).map_err(|cause| cause.about(Algorithm::Gzip))?;
                if type_ex.width() == self.buffer.type_ex().width() {
                    let descriptor = CompressionDescriptor::new(
                        Algorithm::Gzip,
                        type_ex,
                        self.buffer.len(),
                        self.data_len(),
                    )?;
                    self = Self {
                        modes: self.modes,
                        ..Self::compressed(self.container, self.era, self.words, descriptor)?
                    };
                }
            }
            None if is_old
                && self.buffer.type_ex() == TypeEx::Int32
                && self.buffer.len() != len
                && self.buffer.len() >= 4 =>
            {
                let [_, _, _, _, element_count @ ..]: [u8; 8] = fields::fixed(&mut data, "values")?;
                self.is_message = usize::try_from(i32::from_be_bytes(element_count)) == Ok(len);
            }
            _ => {}
        }
        if !self.is_message {
            self.check_strides().map_err(|cause| error!(Corrupt, "{cause}"))?;
        }
        Ok(self)
    }

    /// Tells how wide an old stream's `LONG` is. It has 8 bytes if only then the input ends or a header follows, and
    /// its first half does not read as ND4J's floats. `data` is the range of `input` that follows this header.
    pub(crate) fn find_width(&mut self, mut input: impl Read + Seek, data: Range<u64>) -> Result<()> {
        let (narrow, wide) = (self.data_len(), self.buffer.byte_len());
        let mut may_end = |len: usize| {
            let end = data.start.saturating_add(len as u64);
            end == data.end || input.seek(SeekFrom::Start(end)).is_ok() && Header::read(&mut input).is_ok()
        };
        if self.compression.is_none() && narrow < wide && !may_end(narrow) && may_end(wide) {
            let mut longs = Tensor::zeros(self.buffer.clone())?;
            input.seek(SeekFrom::Start(data.start))?;
            let read = record::read_values(&mut input, longs.as_bytes_mut(), TypeEx::Int64, self.modes[1]);
            self.modes[1].has_wide_longs = read.is_err() || longs.as_bytes().iter().all(|&byte| byte == 0);
        }
        Ok(())
    }

    /// The type and shape of the values.
    pub(crate) fn layout(&self) -> &Layout {
        if self.is_message { &self.buffer } else { self.shape_info.layout() }
    }

    /// The bytes of the buffer or of the values, which zero strides can spread over a far larger shape.
    pub(crate) fn decoded_len(&self) -> usize {
        self.buffer.byte_len().max(self.layout().byte_len())
    }

    /// The axes from slowest to fastest, if the strides give every element of the buffer exactly one index.
    pub(super) fn storage_order(&self) -> Option<Vec<usize>> {
        let (layout, strides) =
            (self.layout(), if self.is_message { &[1] } else { self.shape_info.strides() });
        let mut axes: Vec<_> = (0..layout.rank()).collect();
        axes.sort_by_key(|&axis| Reverse(strides[axis]));
        let packed = axes.iter().rev().try_fold(1, |step, &axis| {
            let extent = layout.shape()[axis];
            (extent == 1 || strides[axis] == step).then(|| step * extent as isize)
        });
        (self.buffer.len() == layout.len() && (packed.is_some() || layout.is_empty())).then_some(axes)
    }

    /// The file format.
    pub fn container(&self) -> Container {
        self.container
    }

    /// The generation of the format.
    pub fn era(&self) -> Era {
        self.era
    }

    /// The element type, shape and strides.
    pub fn shape_info(&self) -> &ShapeInfo {
        &self.shape_info
    }

    /// How the values are compressed, if they are.
    pub fn compression(&self) -> Option<&CompressionDescriptor> {
        self.compression.as_ref()
    }

    /// How many bytes of values or payload follow the header.
    pub fn data_len(&self) -> usize {
        match (&self.compression, self.container) {
            (Some(descriptor), _) => descriptor.compressed_len(),
            (None, Container::Stream) => {
                self.buffer.len() * self.modes[1].stored_type(self.buffer.type_ex()).width()
            }
            (None, Container::BinarySerde) => self.buffer.byte_len(),
        }
    }

    /// Refuses strides that leave the data buffer.
    pub(super) fn check_strides(&self) -> Result<()> {
        check_within(self.shape_info.layout().shape(), self.shape_info.strides(), 0, self.buffer.len())
    }

    /// What the data buffer's type is called in the file.
    pub(super) fn type_name(&self) -> Result<&'static str> {
        if self.compression.is_some() { Ok(era::COMPRESSED) } else { era::name_of(self.buffer.type_ex()) }
    }
}
