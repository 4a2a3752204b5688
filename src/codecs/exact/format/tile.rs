//! A tile: the elements that are worked on together, while their fields fit the nearest caches.

use std::mem::swap;

use super::joint::JointMemory;
use crate::entropy::{Bitmap, PADDING, bitmap};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::Isa;
use crate::simd::byte_split::{FieldLayout, MAX_FIELDS};

pub(crate) const TILE_LEN: usize = Bitmap::MAX_LEN;

/// How a tile stores a field.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Raw,
    /// By the field's entropy coder, or [patched](super::patched) if it has none.
    Coded,
    /// As the planes of those bits that vary.
    Packed,
    /// As a bitmap and the bytes that are not 0, packed.
    Sparse,
}

/// The start of a tile: whether its zeros are left out, and each field's mode.
#[derive(Clone, Copy, Default)]
pub(crate) struct TileHeader(pub(crate) u32);

impl TileHeader {
    pub(crate) const WITHOUT_ZEROS: Self = Self(1);

    pub(crate) fn len(field_layout: FieldLayout) -> usize {
        (1 + 2 * field_layout.field_count()).div_ceil(8)
    }

    pub(crate) fn omits_zeros(self) -> bool {
        self.0 & 1 == 1
    }

    pub(crate) fn mode(self, field: usize) -> Mode {
        [Mode::Raw, Mode::Coded, Mode::Packed, Mode::Sparse][self.0 as usize >> (1 + 2 * field) & 3]
    }

    pub(crate) fn set_mode(&mut self, field: usize, mode: Mode) {
        self.0 |= (mode as u32) << (1 + 2 * field);
    }
}

/// A thread's memory, kept from chunk to chunk.
#[derive(Default)]
pub(crate) struct ThreadMemory {
    pub(crate) buffers: Buffer<u8>,
    /// The symbols of each field that rANS codes, for a whole chunk.
    pub(crate) streams: Buffer<u8>,
    pub(crate) rans: Buffer<u8>,
    pub(crate) joint: JointMemory,
}

/// Padded buffers for one tile. A step that cannot work in place fills a spare, and the two trade places.
pub(crate) struct TileBuffers<'a> {
    pub(crate) fields: [&'a mut [u8]; MAX_FIELDS],
    pub(crate) spares: [&'a mut [u8]; 2],
}

/// The elements of a tile that are 0 or -0.
pub(crate) struct Zeros {
    pub(crate) all: Bitmap,
    pub(crate) negative: Option<Bitmap>,
}

impl<'a> TileBuffers<'a> {
    pub(crate) fn new(
        storage: &'a mut Buffer<u8>,
        field_layout: FieldLayout,
        longest: usize,
    ) -> Result<Self> {
        let stride = longest.min(TILE_LEN).next_multiple_of(64) + PADDING;
        let mut buffers = grown(storage, (field_layout.field_count() + 2) * stride)?.chunks_exact_mut(stride);
        let spares = std::array::from_fn(|_| buffers.next().unwrap_or_default());
        Ok(Self { fields: std::array::from_fn(|_| buffers.next().unwrap_or_default()), spares })
    }

    /// How many of `len` elements could be zeros, going by their top field.
    pub(crate) fn count_zero_exponents(&self, isa: Isa, field_layout: FieldLayout, len: usize) -> usize {
        bitmap::count_zeros(isa, &self.fields[field_layout.field_count() - 1][..len])
    }

    /// Finds the zeros among `len` elements.
    pub(crate) fn find_zeros(&self, isa: Isa, field_layout: FieldLayout, len: usize) -> Zeros {
        let (mut fields, top) =
            (self.fields.each_ref().map(|field| &**field), field_layout.field_count() - 1);
        fields.swap(top - 1, top);
        let all = Bitmap::find_zeros(isa, &fields[..=top], field_layout.sign_bit().unwrap_or(0), len);
        let mut zeros = Zeros {
            all,
            negative: field_layout.sign_bit().map(|sign| Bitmap::find(isa, &fields[top][..len], sign)),
        };
        zeros.negative.iter_mut().for_each(|negative| negative.intersect(&zeros.all));
        zeros
    }

    /// Keeps only those elements of a field whose bit is set.
    pub(crate) fn keep(&mut self, isa: Isa, field: usize, kept: &Bitmap) {
        bitmap::compress(isa, self.fields[field], kept.words(), self.spares[0]);
        self.adopt_spare(field);
    }

    /// Puts a field's `bytes` in its buffer, if they lie elsewhere.
    pub(crate) fn copy_in(&mut self, field: usize, bytes: Option<&[u8]>) {
        bytes.into_iter().for_each(|bytes| self.fields[field][..bytes.len()].copy_from_slice(bytes));
    }

    /// Makes the first spare the buffer of `field`.
    pub(crate) fn adopt_spare(&mut self, field: usize) {
        swap(&mut self.fields[field], &mut self.spares[0]);
    }
}
