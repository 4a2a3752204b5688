//! Reading single fields, with errors that name them.

use std::io::{ErrorKind, Read};

use crate::error::{Result, ensure, error};

pub(super) fn fill(reader: &mut impl Read, bytes: &mut [u8], field: &str) -> Result<()> {
    reader.read_exact(bytes).map_err(|cause| match cause.kind() {
        ErrorKind::UnexpectedEof => error!(Corrupt, "the ND4J array is cut short in its {field}"),
        // What an inflater says of its input.
        ErrorKind::InvalidInput | ErrorKind::InvalidData => error!(Corrupt, "{cause}"),
        _ => cause.into(),
    })
}

pub(super) fn fixed<const N: usize>(reader: &mut impl Read, field: &str) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    fill(reader, &mut bytes, field)?;
    Ok(bytes)
}

/// A stored count or length.
pub(super) fn size(value: impl Into<i64>, field: &str) -> Result<usize> {
    let value = value.into();
    ensure!(value >= 0, Corrupt, "the {field} {value} is negative");
    usize::try_from(value).map_err(|_| error!(Limit, "the {field} {value} overflows"))
}

/// A name as Java's `writeUTF` stores it.
pub(super) fn name(reader: &mut impl Read, field: &str) -> Result<String> {
    const LONGEST: u16 = 64;
    let len = u16::from_be_bytes(fixed(reader, field)?);
    ensure!(len <= LONGEST, Corrupt, "the {field} is {len} bytes long, which no ND4J name is");
    let mut bytes = vec![0; len.into()];
    fill(reader, &mut bytes, field)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn put_name(out: &mut Vec<u8>, name: &str) {
    out.extend((name.len() as u16).to_be_bytes());
    out.extend(name.as_bytes());
}
