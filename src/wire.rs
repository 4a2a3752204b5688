//! Little-endian fields and varints, read with every bound checked.

use crate::error::{Result, ensure, error};
use crate::tensor::Storage;

/// Appends seven bits a byte, lowest first, with the top bit set on all but the last.
pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn varint_len(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// Writes a varint at the start of `out`, which has room, and returns its length.
pub(crate) fn write_varint(out: &mut [u8], value: u64) -> usize {
    let len = varint_len(value);
    for (index, byte) in out[..len].iter_mut().enumerate() {
        *byte = (value >> (7 * index)) as u8 & 0x7F | u8::from(index + 1 < len) << 7;
    }
    len
}

/// A cursor over untrusted bytes. Its errors name `subject`.
#[derive(Clone, Debug)]
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    subject: &'static str,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8], subject: &'static str) -> Self {
        Self { rest: bytes, subject }
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| error!(Corrupt, "{} is cut short", self.subject))
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    pub(crate) fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub(crate) fn f32(&mut self) -> Result<f32> {
        self.array().map(f32::from_le_bytes)
    }

    pub(crate) fn floats(&mut self, len: usize) -> Result<Storage<f32>> {
        let bytes = self.take(len.saturating_mul(size_of::<f32>()))?;
        let mut values = Storage::zeros(len)?;
        bytemuck::cast_slice_mut(&mut values).copy_from_slice(bytes);
        Ok(values)
    }

    /// A varint that fits a `usize`.
    pub(crate) fn varint(&mut self) -> Result<usize> {
        let mut value = 0u128;
        for shift in (0..70).step_by(7) {
            let byte = self.u8()?;
            value |= u128::from(byte & 0x7F) << shift;
            if let (0..0x80, Ok(value)) = (byte, usize::try_from(value)) {
                return Ok(value);
            }
        }
        Err(error!(Corrupt, "{} holds a number that overflows", self.subject))
    }

    /// Refuses bytes that were left unread.
    pub(crate) fn finish(self) -> Result<()> {
        ensure!(self.rest.is_empty(), Corrupt, "{} has {} bytes too many", self.subject, self.rest.len());
        Ok(())
    }
}
