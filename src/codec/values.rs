//! The values of one chunk, in the form that its codec works in.

use crate::element::TypeEx;
use crate::tensor::Layout;

/// The form in which a codec takes and gives a chunk's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Domain {
    /// As `f32`. The frame converts from and to the tensor's type, keeping finite values finite.
    Floats,
    /// As the tensor's own elements, bit for bit.
    Elements,
}

impl Domain {
    pub(crate) fn type_for(self, layout: &Layout) -> TypeEx {
        match self {
            Self::Floats => TypeEx::Float,
            Self::Elements => layout.type_ex(),
        }
    }
}

/// The values of a chunk, never empty, in row-major order and aligned for their type.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a>(pub(crate) &'a [u8]);

impl<'a> Values<'a> {
    /// The values of a codec whose domain is [`Domain::Floats`].
    ///
    /// # Panics
    ///
    /// It may in any other domain, where only [`bytes`](Self::bytes) has a meaning.
    pub fn floats(self) -> &'a [f32] {
        bytemuck::cast_slice(self.0)
    }

    /// The values as little-endian bytes.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }
}

/// Room for the values of a chunk, never empty, and aligned for their type.
#[derive(Debug)]
pub struct ValuesMut<'a>(pub(crate) &'a mut [u8]);

impl<'a> ValuesMut<'a> {
    /// The values of a codec whose domain is [`Domain::Floats`].
    ///
    /// # Panics
    ///
    /// It may in any other domain, where only [`bytes`](Self::bytes) has a meaning.
    pub fn floats(self) -> &'a mut [f32] {
        bytemuck::cast_slice_mut(self.0)
    }

    /// The values as little-endian bytes.
    pub fn bytes(self) -> &'a mut [u8] {
        self.0
    }
}
