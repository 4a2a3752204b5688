//! numpy's npy: a Python literal that describes one array, then its elements.

use std::collections::BTreeMap;
use std::io::{Read, SeekFrom, Write};

use py_literal::Value;
use serde::{Deserialize, Serialize};

use super::{Contents, Input, Place, Supply, about_tensor, bytes_layout, check_data_len};
use crate::archive::{OpaqueType, UNNAMED, files};
use crate::element::TypeEx;
use crate::error::{Result, error};
use crate::tensor::{Layout, MAX_RANK, TensorView};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// numpy's own default limit.
const MAX_HEADER_LEN: u32 = 10_000;
/// numpy starts the elements at a multiple of this.
const ALIGNMENT: usize = 64;
/// numpy leaves room for the outermost extent to grow to this many digits.
const GROWTH_DIGITS: usize = 21;

const TYPES: [(&str, TypeEx); 12] = [
    ("b1", TypeEx::Bool),
    ("u1", TypeEx::Uint8),
    ("i1", TypeEx::Int8),
    ("u2", TypeEx::Uint16),
    ("i2", TypeEx::Int16),
    ("f2", TypeEx::Float16),
    ("u4", TypeEx::Uint32),
    ("i4", TypeEx::Int32),
    ("f4", TypeEx::Float),
    ("u8", TypeEx::Uint64),
    ("i8", TypeEx::Int64),
    ("f8", TypeEx::Double),
];

/// How an array was stored. An npy or npz file's metadata is a JSON map from names to the unusual ones.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Style {
    big_endian: bool,
    fortran_order: bool,
    pub deflated: bool,
}

pub(super) fn styles_to_metadata<'a>(styles: impl IntoIterator<Item = (&'a str, Style)>) -> Vec<u8> {
    let unusual: BTreeMap<_, _> =
        styles.into_iter().filter(|(_, style)| *style != Style::default()).collect();
    if unusual.is_empty() { Vec::new() } else { serde_json::json!(unusual).to_string().into() }
}

/// An array's header.
pub(super) struct Array {
    pub layout: Layout,
    pub style: Style,
    /// Whether the tensor is the whole file, header and all, since gradpack cannot compute with its elements.
    is_opaque: bool,
}

pub(super) fn open<'a>(mut input: Box<dyn Input + 'a>, file_len: u64) -> Result<Contents<'a>> {
    let array = Array::read_header(&mut input, file_len)?;
    let place = array.place(None, file_len);
    let data_start = place.range.start;
    Ok(Contents {
        tensors: vec![(UNNAMED.to_owned(), array.layout.clone())],
        places: vec![place],
        skipped: Vec::new(),
        metadata: styles_to_metadata([(UNNAMED, array.style)]),
        read: Box::new(move |_, out| {
            input.seek(SeekFrom::Start(data_start))?;
            array.read_elements(&mut input, out)
        }),
    })
}

pub(super) fn write(out: &mut dyn Write, supply: &mut Supply<'_>, metadata: &[u8]) -> Result<()> {
    match &Array::list(supply, metadata)?[..] {
        [array] => array.write(out, (supply.load)(0)?.as_bytes_mut()),
        arrays => Err(error!(Unsupported, "an npy file holds one tensor, not {}", arrays.len())),
    }
}

impl Array {
    /// The arrays to write, each in the style that `metadata` records for it.
    pub fn list(supply: &Supply<'_>, metadata: &[u8]) -> Result<Vec<Self>> {
        let styles: BTreeMap<String, Style> = match metadata {
            [] => BTreeMap::new(),
            json => serde_json::from_slice(json).map_err(|cause| error!(Corrupt, "bad metadata: {cause}"))?,
        };
        let array = |((name, layout), opaque): (&(String, Layout), &Option<_>)| {
            type_code(layout.type_ex()).map_err(about_tensor(name))?;
            let style = styles.get(name).copied().unwrap_or_default();
            Ok(Self { layout: layout.clone(), style, is_opaque: opaque.is_some() })
        };
        supply.tensors.iter().zip(supply.opaque).map(array).collect()
    }

    /// Reads the header of an array that takes `total_len` bytes with it.
    ///
    /// Strings, records, objects and every other type are opaque, and so is a file with more behind its
    /// array, as repeated calls of `numpy.save` leave.
    pub fn read_header(input: &mut dyn Read, total_len: u64) -> Result<Self> {
        let opaque =
            || Ok(Self { layout: bytes_layout(total_len)?, style: Style::default(), is_opaque: true });
        let mut start = [0; 8];
        input.read_exact(&mut start)?;
        let field_width = match start.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some(_) => return opaque(),
            None => return Err(error!(Corrupt, "this is not an npy array")),
        };
        let mut len_field = [0; 4];
        input.read_exact(&mut len_field[..field_width])?;
        let len = u32::from_le_bytes(len_field);
        let data_len = total_len.checked_sub((start.len() + field_width) as u64 + u64::from(len));
        let data_len = data_len.ok_or_else(|| error!(Corrupt, "the file is cut short within its header"))?;
        if len > MAX_HEADER_LEN {
            return opaque();
        }
        let mut text = vec![0; len as usize];
        input.read_exact(&mut text)?;
        match Self::parse(&String::from_utf8_lossy(&text))? {
            Some(array) if data_len <= array.layout.byte_len() as u64 => {
                check_data_len(array.layout.byte_len() as u64, data_len).map(|()| array)
            }
            _ => opaque(),
        }
    }

    /// `None` if the header is not that of a plain array of numbers.
    fn parse(text: &str) -> Result<Option<Self>> {
        // A plain array has one dict and one tuple. Deeper nesting would cost the parser exponential time.
        let brackets = text.matches(['{', '(', '[']).count();
        // Nor has it many terms, each of which is slow to parse.
        let marks = text.bytes().filter(u8::is_ascii_punctuation).count();
        if brackets > 2 || marks > 100 || text.trim().len() > 1024 {
            return Ok(None);
        }
        // Python 2 wrote extents as `3L`.
        let text = text.trim().replace("L,", ",").replace("L)", ")");
        let Ok(Value::Dict(fields)) = text.parse() else {
            return Err(error!(Corrupt, "the npy header is not a Python dict"));
        };
        let field = |key: &str| {
            fields
                .iter()
                .find(|(name, _)| name.as_string().is_some_and(|name| name == key))
                .map(|field| &field.1)
        };
        let bad = |key: &str| error!(Corrupt, "the npy header has no valid {key:?}");
        let descr = field("descr").and_then(Value::as_string).ok_or_else(|| bad("descr"))?;
        let fortran_order =
            field("fortran_order").and_then(Value::as_boolean).ok_or_else(|| bad("fortran_order"))?;
        let shape: Vec<usize> = field("shape")
            .and_then(Value::as_tuple)
            .and_then(|extents| extents.iter().map(|extent| extent.as_integer()?.try_into().ok()).collect())
            .ok_or_else(|| bad("shape"))?;

        let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
        let Some(&(_, type_ex)) = TYPES.iter().find(|pair| pair.0 == code && shape.len() <= MAX_RANK) else {
            return Ok(None);
        };
        let style = Style { big_endian: descr.starts_with('>'), fortran_order, deflated: false };
        Ok(Some(Self { layout: Layout::new(type_ex, &shape)?, style, is_opaque: false }))
    }

    /// Where the tensor lies in a file or a zip member of `total_len` bytes.
    pub fn place(&self, member: Option<usize>, total_len: u64) -> Place {
        let Style { big_endian, fortran_order, .. } = self.style;
        Place {
            member,
            range: total_len - self.layout.byte_len() as u64..total_len,
            style: files::Style::Packed { big_endian, fortran_order },
            opaque: self.is_opaque.then(|| OpaqueType { name: OpaqueType::NPY.into(), shape: Vec::new() }),
        }
    }

    pub fn read_elements(&self, input: &mut dyn Read, out: &mut [u8]) -> Result<()> {
        input.read_exact(out)?;
        let stored_shape: Vec<_> = self.layout.shape().iter().rev().copied().collect();
        restyle(out, self.layout.type_ex(), &stored_shape, self.style.big_endian, self.style.fortran_order)
    }

    /// Writes what numpy would, byte for byte. `elements` is left in the stored style.
    pub fn write(&self, out: &mut dyn Write, elements: &mut [u8]) -> Result<()> {
        if self.is_opaque {
            return Ok(out.write_all(elements)?);
        }
        let (type_ex, shape) = (self.layout.type_ex(), self.layout.shape());
        let byte_order = match (type_ex.width(), self.style.big_endian) {
            (1, _) => '|',
            (_, true) => '>',
            (_, false) => '<',
        };
        let extents: Vec<_> = shape.iter().map(usize::to_string).collect();
        let (fortran_order, outermost) = match self.style.fortran_order {
            true => ("True", extents.last()),
            false => ("False", extents.first()),
        };
        let mut text = format!(
            "{{'descr': '{byte_order}{}', 'fortran_order': {fortran_order}, 'shape': ({}{}), }}",
            type_code(type_ex)?,
            extents.join(", "),
            if shape.len() == 1 { "," } else { "" },
        );
        let growth = outermost.map_or(0, |extent| GROWTH_DIGITS - extent.len());
        let unpadded = MAGIC.len() + 4 + text.len() + growth + 1;
        text += &" ".repeat(growth + ALIGNMENT - unpadded % ALIGNMENT);
        text.push('\n');

        // At the largest rank the text is still far below the 64 KiB of version 1.0.
        out.write_all(&[MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat())?;
        restyle(elements, type_ex, shape, self.style.big_endian, self.style.fortran_order)?;
        Ok(out.write_all(elements)?)
    }
}

/// Converts between row-major little-endian and a stored style. Fortran order is row-major with the
/// axes reversed, so both directions reverse the axes of `shape`, which `elements` has now.
pub(super) fn restyle(
    elements: &mut [u8],
    type_ex: TypeEx,
    shape: &[usize],
    big_endian: bool,
    fortran_order: bool,
) -> Result<()> {
    if big_endian {
        elements.chunks_exact_mut(type_ex.width()).for_each(<[u8]>::reverse);
    }
    if fortran_order {
        let axes: Vec<_> = (0..shape.len()).rev().collect();
        let reversed = TensorView::from_bytes(elements, type_ex, shape)?.permute(&axes)?.to_tensor()?;
        elements.copy_from_slice(reversed.as_bytes());
    }
    Ok(())
}

fn type_code(type_ex: TypeEx) -> Result<&'static str> {
    let found = TYPES.iter().find(|pair| pair.1 == type_ex);
    found.map(|pair| pair.0).ok_or_else(|| error!(Unsupported, "numpy's files cannot hold {type_ex}"))
}
