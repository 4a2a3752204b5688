//! Reading and writing a header in whichever container it has.

use std::io::Read;

use super::header::{Container, Header};
use super::{binary_serde, fields, stream};
use crate::error::Result;

impl Header {
    /// Reads a header of either container and any era, and not one byte of the values.
    ///
    /// Before 1.0.0-beta4, only the payload of a `GZIP` array tells `INT32` from `FLOAT`, so this says `FLOAT`.
    /// [`Array::read`](super::Array::read) settles that and the width of an old `LONG`, and holds the strides to the buffer.
    pub fn read(mut reader: impl Read) -> Result<Self> {
        let start: [u8; 4] = fields::fixed(&mut reader, "first field")?;
        match start {
            // The length of a name, where BinarySerde has the high bytes of a small rank.
            [0, 1..=u8::MAX, ..] => stream::read_header(&mut start.chain(reader)),
            _ => binary_serde::read_header(start, &mut reader),
        }
    }

    /// The bytes that [`read`](Self::read) reads.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        match self.container {
            Container::Stream => stream::header_bytes(self),
            Container::BinarySerde => binary_serde::header_bytes(self),
        }
    }
}
