//! Other programs' tensor files, read and written a tensor at a time.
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
mod npy;
mod npz;
mod safetensors;
mod zip;

use std::collections::HashSet;
use std::fmt;
use std::io::{Read, Seek, SeekFrom, Write};
use std::str::FromStr;

use crate::archive::index::{MAX_TENSORS, check_name};
use crate::error::{Error, Result, ensure, error};
use crate::tensor::{Layout, Storage, Tensor};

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
        mut out: impl Write,
        tensors: &[(String, Layout)],
        metadata: &[u8],
        mut fill: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        check_names(tensors)?;
        let largest = tensors.iter().map(|(_, layout)| layout.byte_len()).max().unwrap_or(0);
        let supply = &mut Supply { tensors, fill: &mut fill, buffer: Storage::zeros(largest)? };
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
    skipped: Vec<String>,
}

impl<'a> Reader<'a> {
    /// Finds the format from the content and checks the headers against the file's length.
    ///
    /// A file whose compressed parts inflate to more than `max_inflated_bytes` in all is refused.
    pub fn new(input: impl Read + Seek + Send + 'a, max_inflated_bytes: u64) -> Result<Self> {
        let mut input: Box<dyn Input + 'a> = Box::new(input);
        let (mut format, mut skipped) = (Format::detect(&mut input)?, Vec::new());
        let file_len = input.seek(SeekFrom::End(0))?;
        input.rewind()?;
        let contents = match format {
            Format::Safetensors => safetensors::open(input, file_len),
            Format::Npy => npy::open(input, file_len),
            Format::Npz => {
                let zip = zip::open(input, file_len, max_inflated_bytes)?;
                match bin::split_model(&zip)? {
                    Some((coefficients, others)) => {
                        (format, skipped) = (Format::Nd4j, others);
                        bin::open_model(zip, coefficients, max_inflated_bytes)
                    }
                    None => npz::open(zip),
                }
            }
            Format::Nd4j => bin::open(input, file_len, max_inflated_bytes),
        }?;
        check_names(&contents.tensors)?;
        Ok(Self { format, contents, skipped })
    }

    /// The file's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Each tensor's name and layout, in file order. The one array of an npy file is named `arr_0`.
    pub fn tensors(&self) -> &[(String, Layout)] {
        &self.contents.tensors
    }

    /// What [`Format::write`] needs beyond the tensors to restore this file. For safetensors it is the JSON
    /// of `__metadata__`.
    pub fn metadata(&self) -> &[u8] {
        &self.contents.metadata
    }

    /// The members of a model zip that are neither read nor kept in the metadata.
    pub fn skipped(&self) -> &[String] {
        &self.skipped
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
    /// Opaque to all but the same format's `write`, which may be given only some of the tensors.
    metadata: Vec<u8>,
    read: ReadTensor<'a>,
}

impl Contents<'_> {
    fn entry(&self, position: usize) -> Result<&(String, Layout)> {
        self.tensors
            .get(position)
            .ok_or_else(|| error!(InvalidInput, "the file has no tensor at position {position}"))
    }
}

/// The tensors that a format's `write` draws on, one in memory at a time.
struct Supply<'a> {
    tensors: &'a [(String, Layout)],
    fill: &'a mut dyn FnMut(usize, &mut [u8]) -> Result<()>,
    buffer: Storage<u8>,
}

impl Supply<'_> {
    fn load(&mut self, position: usize) -> Result<&mut [u8]> {
        let bytes = &mut self.buffer[..self.tensors[position].1.byte_len()];
        (self.fill)(position, bytes)?;
        Ok(bytes)
    }
}

/// Holds every file to the archive's limits, so that what can be read can be packed.
fn check_names(tensors: &[(String, Layout)]) -> Result<()> {
    check_count(tensors.len())?;
    let mut seen = HashSet::new();
    for (name, _) in tensors {
        check_name(name)?;
        ensure!(seen.insert(name), InvalidInput, "two tensors are named {name:?}");
    }
    Ok(())
}

fn check_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_TENSORS, Limit, "{count} tensors are past the limit of {MAX_TENSORS}");
    Ok(())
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
