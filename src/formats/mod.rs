//! Other programs' tensor files, read and written a tensor at a time, and whole files and folders
//! to and from an archive.
//!
//! ```
//! use gradpack::formats::{Format, Reader};
//! use gradpack::{Layout, TypeEx};
//!
//! let tensors = [("mask".to_owned(), Layout::new(TypeEx::Uint8, &[2, 2])?)];
//! let mut file = Vec::new();
//! Format::Npz.write(&mut file, &tensors, &[], |_, bytes| {
//!     bytes.copy_from_slice(&[1, 0, 0, 1]);
//!     Ok(())
//! })?;
//!
//! let mut reader = Reader::new(std::io::Cursor::new(file), 1 << 30)?;
//! assert_eq!(reader.tensors(), tensors);
//! assert_eq!(reader.read(0)?.as_bytes(), [1, 0, 0, 1]);
//! # Ok::<(), gradpack::Error>(())
//! ```

// A new format is a variant of `Format`, an arm in each `match` of this file, and a module with `open` and `write`.
mod bin;
mod folder;
mod npy;
mod npz;
mod pack;
mod restore;
mod safetensors;
mod zip;

use std::fmt;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::str::FromStr;

pub use pack::Files;
pub use restore::{Original, Restorer};

use crate::archive::OpaqueType;
use crate::archive::files::Style;
use crate::archive::index::{check_tensors, tensor_quota};
use crate::element::TypeEx;
use crate::error::{Error, Result, ensure, error};
use crate::tensor::{Layout, Tensor};

/// A kind of tensor file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Named tensors and a map of strings. Holds every type but ND4J's `FLOAT8`.
    Safetensors,
    /// One numpy array. numpy has no `BFLOAT16` and no 8-bit floats.
    Npy,
    /// A zip of named numpy arrays, stored or deflated.
    Npz,
    /// An `Nd4j.write` stream or `BinarySerde` arrays, or the `coefficients.bin` of a model zip. ND4J has no 8-bit floats.
    Nd4j,
}

impl Format {
    /// Every format.
    pub const ALL: &'static [Self] = &[Self::Safetensors, Self::Npy, Self::Npz, Self::Nd4j];

    /// The name that an archive records, which [`str::parse`] reads back in any letter case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Nd4j => "nd4j",
        }
    }

    /// The usual file extension, without the dot.
    pub const fn extension(self) -> &'static str {
        match self {
            Self::Nd4j => "bin",
            _ => self.name(),
        }
    }

    /// Tells the format from the content, whatever the file is called.
    fn detect(input: &mut dyn Input) -> Result<Self> {
        let mut start = Vec::new();
        input.rewind()?;
        input.take(64).read_to_end(&mut start)?;
        if start.starts_with(npy::MAGIC) {
            Ok(Self::Npy)
        } else if zip::recognises(&start) {
            Ok(Self::Npz)
        } else if safetensors::recognises(&start) {
            Ok(Self::Safetensors)
        } else if bin::recognises(&start) {
            Ok(Self::Nd4j)
        } else {
            let found = if start.is_empty() { "the file is empty" } else { "this is not a tensor file" };
            Err(error!(Corrupt, "{found}; the formats are {}", Self::names()))
        }
    }

    /// Writes a file of `tensors` without seeking, so `out` may be a pipe.
    ///
    /// `fill(position, bytes)` is called once for each tensor, to supply
    /// its row-major little-endian elements. `metadata` is empty, or [`Reader::metadata`] of a file of this format.
    /// Tensors that the format cannot hold are refused before anything is written.
    pub fn write(
        self,
        out: impl Write,
        tensors: &[(String, Layout)],
        metadata: &[u8],
        mut fill: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let load = &mut |position: usize| {
            let mut tensor = Tensor::zeros(tensors[position].1.clone())?;
            fill(position, tensor.as_bytes_mut()).map(|()| tensor)
        };
        self.write_supply(out, &mut Supply { tensors, opaque: &vec![None; tensors.len()], load }, metadata)
    }

    fn write_supply(self, mut out: impl Write, supply: &mut Supply<'_>, metadata: &[u8]) -> Result<()> {
        check_names(supply.tensors)?;
        for ((name, _), opaque) in supply.tensors.iter().zip(supply.opaque) {
            let (type_name, fits) = match opaque.map(|opaque| opaque.name.as_str()) {
                None => continue,
                Some(OpaqueType::NPY) => ("this numpy type", matches!(self, Self::Npy | Self::Npz)),
                Some(dtype) => (dtype, self == Self::Safetensors),
            };
            ensure!(fits, Unsupported, "tensor {name:?}: {self} cannot hold {type_name}");
        }
        match self {
            Self::Safetensors => safetensors::write(&mut out, supply, metadata),
            Self::Npy => npy::write(&mut out, supply, metadata),
            Self::Npz => npz::write(&mut out, supply, metadata),
            Self::Nd4j => bin::write(&mut out, supply, metadata),
        }?;
        Ok(out.flush()?)
    }

    fn names() -> String {
        Self::ALL.iter().map(|format| format.name()).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|format| format.name().eq_ignore_ascii_case(text.trim()));
        found
            .copied()
            .ok_or_else(|| error!(InvalidInput, "unknown format {text:?}; the formats are {}", Self::names()))
    }
}

/// An open tensor file of any [`Format`]. It holds the list of tensors, and none of their elements.
pub struct Reader<'a> {
    format: Format,
    contents: Contents<'a>,
}

impl<'a> Reader<'a> {
    /// Finds the format from the content and checks the headers against the file's length.
    ///
    /// A file whose compressed parts inflate to more than `max_inflated_bytes` in all is refused.
    pub fn new(input: impl Read + Seek + Send + 'a, max_inflated_bytes: u64) -> Result<Self> {
        let mut input: Box<dyn Input + 'a> = Box::new(input);
        let mut format = Format::detect(&mut input)?;
        let file_len = input.seek(SeekFrom::End(0))?;
        input.rewind()?;
        let contents = match format {
            Format::Safetensors => safetensors::open(input, file_len),
            Format::Npy => npy::open(input, file_len),
            Format::Npz => {
                let zip = zip::open(input, file_len, max_inflated_bytes)?;
                if bin::is_model(&zip) {
                    format = Format::Nd4j;
                    bin::open_model(zip, max_inflated_bytes)
                } else {
                    npz::open(zip)
                }
            }
            Format::Nd4j => bin::open(input, file_len, max_inflated_bytes),
        }?;
        check_names(&contents.tensors)?;
        Ok(Self { format, contents })
    }

    /// The file's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Each tensor's name and layout, in file order. The one array of an npy file is named `arr_0`.
    pub fn tensors(&self) -> &[(String, Layout)] {
        &self.contents.tensors
    }

    /// The true type of a tensor that gradpack cannot compute with, which is listed and read as its bytes.
    pub fn opaque_type(&self, position: usize) -> Option<&OpaqueType> {
        self.contents.places.get(position)?.opaque.as_ref()
    }

    /// What [`Format::write`] needs beyond the tensors to restore this file. For safetensors it is the JSON
    /// of `__metadata__`.
    pub fn metadata(&self) -> &[u8] {
        &self.contents.metadata
    }

    /// The members of a zip that are not tensors.
    pub fn skipped(&self) -> &[String] {
        &self.contents.skipped
    }

    /// Reads the tensor at a position in [`tensors`](Self::tensors).
    pub fn read(&mut self, position: usize) -> Result<Tensor> {
        let (name, layout) = self.contents.entry(position)?;
        let mut tensor = Tensor::zeros(layout.clone()).map_err(about_tensor(name))?;
        self.read_into(position, tensor.as_bytes_mut())?;
        Ok(tensor)
    }

    /// Reads a tensor's elements, row-major and little-endian, into a buffer of exactly their length.
    pub fn read_into(&mut self, position: usize, out: &mut [u8]) -> Result<()> {
        let (given, needed) = (out.len(), self.contents.entry(position)?.1.byte_len());
        ensure!(given == needed, InvalidInput, "the buffer has {given} bytes and the tensor {needed}");
        (self.contents.read)(position, out).map_err(about_tensor(&self.contents.tensors[position].0))
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("format", &self.format).field("tensors", &self.tensors()).finish()
    }
}

trait Input: Read + Seek + Send {}

impl<T: Read + Seek + Send> Input for T {}

/// Puts the elements of the tensor at a position into a buffer of their length.
type ReadTensor<'a> = Box<dyn FnMut(usize, &mut [u8]) -> Result<()> + Send + 'a>;

/// What a format's `open` returns.
struct Contents<'a> {
    tensors: Vec<(String, Layout)>,
    /// One for each tensor.
    places: Vec<Place>,
    skipped: Vec<String>,
    /// Opaque to all but the same format's `write`, which may be given only some of the tensors.
    metadata: Vec<u8>,
    read: ReadTensor<'a>,
}

/// Where and how a tensor lies in its file.
struct Place {
    /// The position of its zip member, if the file is a zip.
    member: Option<usize>,
    /// Its bytes in the file or the member.
    range: Range<u64>,
    style: Style,
    opaque: Option<OpaqueType>,
}

impl Contents<'_> {
    fn entry(&self, position: usize) -> Result<&(String, Layout)> {
        self.tensors
            .get(position)
            .ok_or_else(|| error!(InvalidInput, "the file has no tensor at position {position}"))
    }
}

/// The tensors that a format's `write` draws on. It loads each once, in order.
struct Supply<'a> {
    tensors: &'a [(String, Layout)],
    /// One for each tensor, and only types that the format holds.
    opaque: &'a [Option<&'a OpaqueType>],
    load: &'a mut dyn FnMut(usize) -> Result<Tensor>,
}

/// Holds every file to the archive's limits, so that what can be read can be packed.
fn check_names(tensors: &[(String, Layout)]) -> Result<()> {
    check_tensors(tensors.iter().map(|(name, _)| (name.as_str(), None)))
}

fn check_count(count: usize) -> Result<()> {
    tensor_quota().take(count)
}

fn bytes_layout(len: u64) -> Result<Layout> {
    Layout::new(TypeEx::Uint8, &[usize::try_from(len).unwrap_or(usize::MAX)])
}

/// Compares the bytes that a header promises with those that follow it.
fn check_data_len(declared: u64, present: u64) -> Result<()> {
    let fault = if present < declared { "the data is cut short" } else { "more follows the data" };
    ensure!(
        declared == present,
        Corrupt,
        "{fault}: the header declares {declared} bytes and {present} follow"
    );
    Ok(())
}

fn about_tensor(name: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.about(format_args!("tensor {name:?}"))
}
