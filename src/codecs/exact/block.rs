//! A block: the elements that are worked on together, while their fields fit the nearest caches.

use std::mem::swap;

use crate::entropy::{Bitmap, PADDING, bitmap};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::Isa;
use crate::simd::byte_split::{FieldLayout, MAX_FIELDS};

pub(super) const BLOCK_LEN: usize = Bitmap::MAX_LEN;

/// How a block stores a field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Raw,
    /// By the field's entropy coder.
    Coded,
    /// As the planes of those bits that vary.
    Packed,
    /// As a bitmap and the bytes that are not 0, packed.
    Sparse,
}

/// The start of a block: whether its zeros are left out, and each field's mode.
#[derive(Clone, Copy, Default)]
pub(super) struct Header(pub(super) u32);

impl Header {
    pub(super) const WITHOUT_ZEROS: Self = Self(1);

    pub(super) fn len(cut: FieldLayout) -> usize {
        (1 + 2 * cut.field_count()).div_ceil(8)
    }

    pub(super) fn omits_zeros(self) -> bool {
        self.0 & 1 == 1
    }

    pub(super) fn mode(self, field: usize) -> Mode {
        [Mode::Raw, Mode::Coded, Mode::Packed, Mode::Sparse][self.0 as usize >> (1 + 2 * field) & 3]
    }

    pub(super) fn set_mode(&mut self, field: usize, mode: Mode) {
        self.0 |= (mode as u32) << (1 + 2 * field);
    }
}

/// A thread's memory, kept from chunk to chunk.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) buffers: Buffer<u8>,
    /// The symbols of each field that rANS codes, for a whole chunk.
    pub(super) streams: Buffer<u8>,
    pub(super) rans: Buffer<u8>,
}

/// Padded buffers for one block. A step that cannot work in place fills a spare, and the two trade places.
pub(super) struct Buffers<'a> {
    pub(super) fields: [&'a mut [u8]; MAX_FIELDS],
    pub(super) spares: [&'a mut [u8]; 2],
}

/// The elements of a block that are 0 or -0.
pub(super) struct Zeros {
    pub(super) all: Bitmap,
    pub(super) negative: Option<Bitmap>,
}

impl<'a> Buffers<'a> {
    pub(super) fn new(storage: &'a mut Buffer<u8>, cut: FieldLayout, longest: usize) -> Result<Self> {
        let stride = longest.min(BLOCK_LEN).next_multiple_of(64) + PADDING;
        let mut buffers = grown(storage, (cut.field_count() + 2) * stride)?.chunks_exact_mut(stride);
        let spares = std::array::from_fn(|_| buffers.next().unwrap_or_default());
        Ok(Self { fields: std::array::from_fn(|_| buffers.next().unwrap_or_default()), spares })
    }

    /// How many of `len` elements could be zeros, going by their top field.
    pub(super) fn count_suspects(&self, isa: Isa, cut: FieldLayout, len: usize) -> usize {
        bitmap::count_zeros(isa, &self.fields[cut.field_count() - 1][..len])
    }

    /// Finds the zeros among `len` elements.
    pub(super) fn find_zeros(&self, isa: Isa, cut: FieldLayout, len: usize) -> Zeros {
        let (mut fields, top) = (self.fields.each_ref().map(|field| &**field), cut.field_count() - 1);
        fields.swap(top - 1, top);
        let all = Bitmap::find_zeros(isa, &fields[..=top], cut.sign_bit().unwrap_or(0), len);
        let mut zeros =
            Zeros { all, negative: cut.sign_bit().map(|sign| Bitmap::find(isa, &fields[top][..len], sign)) };
        zeros.negative.iter_mut().for_each(|negative| negative.intersect(&zeros.all));
        zeros
    }

    /// Keeps only the marked elements of a field.
    pub(super) fn keep(&mut self, isa: Isa, field: usize, kept: &Bitmap) {
        bitmap::compress(isa, self.fields[field], kept.words(), self.spares[0]);
        self.adopt_spare(field);
    }

    /// Makes the first spare the buffer of `field`.
    pub(super) fn adopt_spare(&mut self, field: usize) {
        swap(&mut self.fields[field], &mut self.spares[0]);
    }
}
