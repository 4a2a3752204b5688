//! The archive's index and its limits.

use std::collections::HashSet;
use std::ops::Range;

use super::HEADER_LEN;
use super::fields::{Quota, check_text, put_list, put_text, read_list, read_text};
use super::files::{self, File};
use crate::error::{Result, ensure};
use crate::tensor::{MAX_RANK, checked_rank};
use crate::wire::{Reader, put_varint};

const MAX_TENSORS: usize = 1 << 20;
const MAX_FRAMES: usize = 1 << 22;
/// Room for the largest header that safetensors allows.
const MAX_INDEX_LEN: usize = 128 << 20;

/// The type and shape of a tensor whose elements gradpack cannot compute with. Its frame holds its bytes,
/// as a `UINT8` vector.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OpaqueType {
    /// A safetensors `dtype`, such as `F8_E8M0` or `C64`, or [`NPY`](Self::NPY).
    pub name: String,
    /// The shape as safetensors gives it, which counts elements and not bytes.
    pub shape: Vec<usize>,
}

impl OpaqueType {
    /// The name of a tensor whose bytes are a whole npy file, as for strings and records. It has no shape.
    pub const NPY: &str = "npy";

    fn check(&self) -> Result<()> {
        ensure!(!self.name.is_empty(), InvalidInput, "an opaque type needs a name");
        checked_rank(self.shape.len() as i64)?;
        check_text(&self.name)
    }
}

pub(crate) fn tensor_quota() -> Quota {
    Quota::new(MAX_TENSORS, "tensors")
}

/// Refuses tensors that no archive could list.
pub(crate) fn check_tensors<'a>(
    tensors: impl IntoIterator<Item = (&'a str, Option<&'a OpaqueType>)>,
) -> Result<()> {
    let (mut quota, mut seen) = (tensor_quota(), HashSet::new());
    for (name, opaque) in tensors {
        quota.take(1)?;
        check_text(name).map_err(|error| error.about(format_args!("tensor \"{name:.60}...\"")))?;
        opaque.map_or(Ok(()), OpaqueType::check)?;
        ensure!(seen.insert(name), InvalidInput, "two tensors are named {name:?}");
    }
    Ok(())
}

pub(super) fn check_len(len: usize) -> Result<()> {
    ensure!(len <= MAX_INDEX_LEN, Limit, "an index of {len} bytes is past the limit of {MAX_INDEX_LEN}");
    Ok(())
}

/// A tensor. Equal ones may name the same frame.
#[derive(Debug)]
pub(crate) struct Entry {
    pub name: String,
    pub frame: usize,
    pub opaque: Option<OpaqueType>,
}

#[derive(Debug, Default)]
pub(crate) struct Index {
    pub source_format: String,
    pub metadata: Vec<u8>,
    /// Where each frame lies in the archive.
    pub frames: Vec<Range<u64>>,
    pub tensors: Vec<Entry>,
    pub files: Vec<File>,
}

impl Index {
    /// Where the next frame would start.
    pub fn frames_end(&self) -> u64 {
        self.frames.last().map_or(HEADER_LEN, |frame| frame.end)
    }

    /// Adds a frame behind the others and returns its number.
    pub fn push_frame(&mut self, len: u64) -> usize {
        let start = self.frames_end();
        self.frames.push(start..start.saturating_add(len));
        self.frames.len() - 1
    }

    /// The limits hold alike for an index being written and one being read.
    fn check(&self) -> Result<()> {
        check_text(&self.source_format)?;
        Quota::new(MAX_FRAMES, "frames").take(self.frames.len())?;
        check_tensors(self.tensors.iter().map(|entry| (entry.name.as_str(), entry.opaque.as_ref())))?;
        let have_frames = self.tensors.iter().all(|entry| entry.frame < self.frames.len());
        ensure!(have_frames, Corrupt, "a tensor names a frame that the archive lacks");
        files::check(&self.files, self.frames.len())
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        self.check()?;
        let mut out = Vec::new();
        put_text(&mut out, &self.source_format);
        out.extend((self.metadata.len() as u32).to_le_bytes());
        out.extend(&self.metadata);
        put_list(&mut out, &self.frames, |out, frame| put_varint(out, frame.end - frame.start));
        put_list(&mut out, &self.tensors, |out, entry| {
            put_text(out, &entry.name);
            put_varint(out, entry.frame as u64);
            put_text(out, entry.opaque.as_ref().map_or("", |opaque| &opaque.name));
            if let Some(opaque) = &entry.opaque {
                put_list(out, &opaque.shape, |out, &extent| put_varint(out, extent as u64));
            }
        });
        files::encode(&mut out, &self.files);
        check_len(out.len())?;
        Ok(out)
    }

    /// Bytes after the last list are left for later versions to use.
    pub(super) fn decode(version: u8, bytes: &[u8]) -> Result<Self> {
        let fields = &mut Reader::new(bytes, "the archive's index");
        let (source_format, metadata_len) = (read_text(fields)?, fields.u32()? as usize);
        let mut index =
            Self { source_format, metadata: fields.take(metadata_len)?.to_vec(), ..Self::default() };
        if version == 1 {
            let count = fields.u32()?;
            tensor_quota().take(count as usize)?;
            for _ in 0..count {
                let (name, frame) = (read_text(fields)?, index.push_frame(fields.u64()?));
                index.tensors.push(Entry { name, frame, opaque: None });
            }
        } else {
            read_list(fields, &mut Quota::new(MAX_FRAMES, "frames"), |fields| {
                fields.varint().map(|len| _ = index.push_frame(len as u64))
            })?;
            index.tensors = read_list(fields, &mut tensor_quota(), decode_entry)?;
            index.files = files::decode(fields)?;
        }
        index.check()?;
        Ok(index)
    }
}

fn decode_entry(fields: &mut Reader<'_>) -> Result<Entry> {
    let (name, frame, type_name) = (read_text(fields)?, fields.varint()?, read_text(fields)?);
    let opaque = (!type_name.is_empty()).then(|| {
        let shape = read_list(fields, &mut Quota::new(MAX_RANK, "axes"), Reader::varint);
        shape.map(|shape| OpaqueType { name: type_name, shape })
    });
    Ok(Entry { name, frame, opaque: opaque.transpose()? })
}
