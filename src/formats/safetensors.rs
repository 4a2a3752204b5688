//! safetensors: a length, a JSON header, then the tensors back to back.

use std::fmt;
use std::io::{BufReader, Read, SeekFrom, Write};

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

use super::{Contents, Input, Place, Supply, about_tensor, bytes_layout, check_count, check_data_len};
use crate::archive::OpaqueType;
use crate::archive::files::Style;
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::tensor::{Layout, MAX_RANK};

/// The format's own limit.
const MAX_HEADER_LEN: u64 = 100_000_000;
const MAX_DTYPE_LEN: usize = 64;
const METADATA_KEY: &str = "__metadata__";

const TYPES: [(&str, TypeEx); 15] = [
    ("BOOL", TypeEx::Bool),
    ("U8", TypeEx::Uint8),
    ("I8", TypeEx::Int8),
    ("F8_E4M3", TypeEx::E4m3),
    ("F8_E5M2", TypeEx::E5m2),
    ("U16", TypeEx::Uint16),
    ("I16", TypeEx::Int16),
    ("F16", TypeEx::Float16),
    ("BF16", TypeEx::Bfloat16),
    ("U32", TypeEx::Uint32),
    ("I32", TypeEx::Int32),
    ("F32", TypeEx::Float),
    ("U64", TypeEx::Uint64),
    ("I64", TypeEx::Int64),
    ("F64", TypeEx::Double),
];

/// There is no magic: a JSON object follows a length whose top byte, unlike text, is zero.
pub(super) fn recognises(start: &[u8]) -> bool {
    start.get(7) == Some(&0) && start[8..].trim_ascii_start().starts_with(b"{")
}

pub(super) fn open<'a>(mut input: Box<dyn Input + 'a>, file_len: u64) -> Result<Contents<'a>> {
    let mut len_field = [0; 8];
    input.read_exact(&mut len_field)?;
    let header_len = u64::from_le_bytes(len_field);
    check_header_len(header_len)?;
    let data_start = 8 + header_len;
    ensure!(data_start <= file_len, Corrupt, "the file is cut short within its header");
    let text = BufReader::new(input.by_ref().take(header_len));
    let Header { metadata, mut entries } =
        serde_json::from_reader(text).map_err(|cause| error!(Corrupt, "bad safetensors header: {cause}"))?;

    entries.sort_by_key(|(_, info)| info.data_offsets);
    let (mut tensors, mut places, mut data_len) = (Vec::new(), Vec::new(), 0);
    for (name, info) in entries {
        let (layout, opaque) = layout_at(&info, data_len).map_err(about_tensor(&name))?;
        tensors.push((name, layout));
        let [start, end] =
            [data_len, info.data_offsets.1].map(|offset| data_start.saturating_add(offset as u64));
        places.push(Place { member: None, range: start..end, style: Style::PLAIN, opaque });
        data_len = info.data_offsets.1;
    }
    check_data_len(data_len as u64, file_len - data_start)?;

    let metadata = metadata.map_or(Vec::new(), |Strings(map)| Value::Object(map).to_string().into());
    let starts: Vec<_> = places.iter().map(|place| place.range.start).collect();
    let read = Box::new(move |position: usize, out: &mut [u8]| {
        input.seek(SeekFrom::Start(starts[position]))?;
        Ok(input.read_exact(out)?)
    });
    Ok(Contents { tensors, places, skipped: Vec::new(), metadata, read })
}

/// Lays the header out as the safetensors library does.
pub(super) fn write(out: &mut dyn Write, supply: &mut Supply<'_>, metadata: &[u8]) -> Result<()> {
    let mut header = Map::new();
    if !metadata.is_empty() {
        let Strings(map) =
            serde_json::from_slice(metadata).map_err(|cause| error!(Corrupt, "bad metadata: {cause}"))?;
        header.insert(METADATA_KEY.to_owned(), Value::Object(map));
    }
    let mut start = 0u64;
    for ((name, layout), opaque) in supply.tensors.iter().zip(supply.opaque) {
        ensure!(name != METADATA_KEY, Unsupported, "safetensors keeps the name {name:?} for itself");
        let type_ex = layout.type_ex();
        let (dtype, shape) = match (opaque, TYPES.iter().find(|pair| pair.1 == type_ex)) {
            (Some(opaque), _) => (opaque.name.as_str(), &opaque.shape[..]),
            (None, Some(&(dtype, _))) => (dtype, layout.shape()),
            (None, None) => {
                return Err(about_tensor(name)(error!(Unsupported, "safetensors cannot hold {type_ex}")));
            }
        };
        let end = start.checked_add(layout.byte_len() as u64);
        let end = end.ok_or_else(|| error!(Limit, "the tensors are too large for one file"))?;
        header.insert(name.clone(), json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}));
        start = end;
    }
    let mut text = Value::Object(header).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    check_header_len(text.len() as u64)?;

    out.write_all(&(text.len() as u64).to_le_bytes())?;
    out.write_all(&text)?;
    (0..supply.tensors.len()).try_for_each(|position| Ok(out.write_all((supply.load)(position)?.as_bytes())?))
}

fn check_header_len(len: u64) -> Result<()> {
    ensure!(
        len <= MAX_HEADER_LEN,
        Limit,
        "a safetensors header of {len} bytes is past the limit of {MAX_HEADER_LEN}"
    );
    Ok(())
}

/// The layout of a tensor that must begin at `start`, since the format allows no gaps or overlaps.
/// Any other `dtype` is carried as bytes, so that types yet to come pass too.
fn layout_at(info: &TensorInfo, start: usize) -> Result<(Layout, Option<OpaqueType>)> {
    let (TensorInfo { dtype, shape: Shape(shape), .. }, (begin, end)) = (info, info.data_offsets);
    let (layout, opaque) = match TYPES.iter().find(|pair| pair.0 == dtype) {
        Some(&(_, type_ex)) => (Layout::new(type_ex, shape)?, None),
        None => {
            let is_dtype = !dtype.is_empty() && dtype.len() <= MAX_DTYPE_LEN && dtype != OpaqueType::NPY;
            ensure!(is_dtype, Corrupt, "its dtype is no type's name");
            let opaque = OpaqueType { name: dtype.clone(), shape: shape.clone() };
            (bytes_layout(end.saturating_sub(begin) as u64)?, Some(opaque))
        }
    };
    let len = layout.byte_len();
    ensure!(begin == start, Corrupt, "its data begins at {begin} where the one before ends at {start}");
    ensure!(
        end.checked_sub(begin) == Some(len),
        Corrupt,
        "its shape needs {len} bytes, not {begin} to {end}"
    );
    Ok((layout, opaque))
}

/// Refuses any other value at its first byte, before it grows into a tree dozens of times its size.
#[derive(Default)]
struct Strings(Map<String, Value>);

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Strings {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let about_key = |cause| de::Error::custom(format_args!("the metadata under {key:?}: {cause}"));
            let text = map.next_value().map_err(about_key)?;
            self.0.insert(key, Value::String(text));
        }
        Ok(self)
    }
}

/// The library's own header type keeps hash maps, which lose the order of keys and hide a repeated name.
#[derive(Default)]
struct Header {
    metadata: Option<Strings>,
    entries: Vec<(String, TensorInfo)>,
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == METADATA_KEY {
                self.metadata = map.next_value()?;
            } else {
                self.entries.push((key, map.next_value()?));
                check_count(self.entries.len()).map_err(de::Error::custom)?;
            }
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
struct TensorInfo {
    dtype: String,
    shape: Shape,
    data_offsets: (usize, usize),
}

/// Stops at the limit on rank, where a `Vec` would take all the extents that 100 MB of header can list.
#[derive(Default)]
struct Shape(Vec<usize>);

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a shape of rank {MAX_RANK} or less")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut extents: A) -> Result<Self, A::Error> {
        while let Some(extent) = extents.next_element()? {
            if self.0.len() == MAX_RANK {
                return Err(de::Error::invalid_length(MAX_RANK + 1, &self));
            }
            self.0.push(extent);
        }
        Ok(self)
    }
}
