//! The archive's index and its limits.

use std::collections::HashSet;

use crate::error::{Result, ensure, error};
use crate::wire::Reader;

pub(crate) const MAX_TENSORS: usize = 1 << 20;
const MAX_NAME_LEN: usize = 4096;
/// Room for the largest header that safetensors allows.
const MAX_INDEX_LEN: usize = 128 << 20;

/// The count of entries and the lengths of the format name and the metadata.
const FIXED_LEN: usize = 4 + 2 + 4;
/// The lengths of an entry's name and frame.
const ENTRY_FIXED_LEN: usize = 2 + 8;

pub(crate) fn check_name(name: &str) -> Result<()> {
    let len = name.len();
    ensure!(len <= MAX_NAME_LEN, Limit, "a name of {len} bytes is past the limit of {MAX_NAME_LEN}");
    Ok(())
}

pub(super) fn check_len(len: usize) -> Result<()> {
    ensure!(len <= MAX_INDEX_LEN, Limit, "an index of {len} bytes is past the limit of {MAX_INDEX_LEN}");
    Ok(())
}

/// An index within the limits, which hold alike for one being written and one being read.
#[derive(Debug)]
pub(super) struct Index {
    pub source_format: String,
    pub metadata: Vec<u8>,
    /// Each tensor's name and the length of its frame, in file order.
    entries: Vec<(String, u64)>,
    names: HashSet<String>,
    encoded_len: usize,
}

impl Index {
    pub fn new(source_format: &str, metadata: &[u8]) -> Result<Self> {
        check_name(source_format)?;
        let encoded_len = FIXED_LEN + source_format.len() + metadata.len();
        check_len(encoded_len)?;
        Ok(Self {
            source_format: source_format.to_owned(),
            metadata: metadata.to_vec(),
            entries: Vec::new(),
            names: HashSet::new(),
            encoded_len,
        })
    }

    pub fn entries(&self) -> &[(String, u64)] {
        &self.entries
    }

    pub fn push(&mut self, name: &str, frame_len: u64) -> Result<()> {
        ensure!(self.entries.len() < MAX_TENSORS, Limit, "an archive holds at most {MAX_TENSORS} tensors");
        check_name(name)?;
        let encoded_len = self.encoded_len + ENTRY_FIXED_LEN + name.len();
        check_len(encoded_len)?;
        ensure!(self.names.insert(name.to_owned()), InvalidInput, "two tensors are named {name:?}");
        self.entries.push((name.to_owned(), frame_len));
        self.encoded_len = encoded_len;
        Ok(())
    }

    /// The limits keep every length within its field.
    pub fn encode(&self) -> Vec<u8> {
        let put_text = |bytes: &mut Vec<u8>, text: &str| {
            bytes.extend((text.len() as u16).to_le_bytes());
            bytes.extend(text.as_bytes());
        };
        let mut bytes = Vec::with_capacity(self.encoded_len);
        put_text(&mut bytes, &self.source_format);
        bytes.extend((self.metadata.len() as u32).to_le_bytes());
        bytes.extend(&self.metadata);
        bytes.extend((self.entries.len() as u32).to_le_bytes());
        for (name, frame_len) in &self.entries {
            put_text(&mut bytes, name);
            bytes.extend(frame_len.to_le_bytes());
        }
        bytes
    }

    /// Bytes after the last entry are left for later versions to use.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut fields = Reader::new(bytes, "the archive's index");
        let source_format = read_text(&mut fields)?;
        let metadata_len = fields.u32()? as usize;
        let mut index = Self::new(source_format, fields.take(metadata_len)?)?;
        for _ in 0..fields.u32()? {
            index.push(read_text(&mut fields)?, fields.u64()?)?;
        }
        Ok(index)
    }
}

fn read_text<'a>(fields: &mut Reader<'a>) -> Result<&'a str> {
    let len = u16::from_le_bytes(fields.array()?);
    str::from_utf8(fields.take(len.into())?)
        .map_err(|_| error!(Corrupt, "a name in the archive is not UTF-8"))
}
