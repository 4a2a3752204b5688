//! What an archive records of an ND4J array, so that the same file can be written again.

use serde::{Deserialize, Serialize};

use super::array::Array;
use super::era::Era;
use super::header::{Container, Header};
use super::record::Mode;
use crate::error::{ErrorKind, Result, ensure};
use crate::tensor::TensorView;

/// A header, less what the tensor itself says.
#[derive(Serialize, Deserialize)]
pub(crate) struct Style {
    binary_serde: bool,
    /// Named by its usual allocation mode.
    era: String,
    modes: [String; 2],
    shape_info: Vec<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    compressor: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    message: bool,
}

impl Style {
    pub(crate) fn of(header: &Header) -> Self {
        Self {
            binary_serde: header.container == Container::BinarySerde,
            era: Mode::of(header.era).name.to_owned(),
            modes: header.clone().uncompressed().modes.map(|mode| mode.name.to_owned()),
            shape_info: header.words.clone(),
            compressor: header.compression().map(|descriptor| descriptor.algorithm().name().to_owned()),
            message: header.is_message,
        }
    }

    /// `values` in this style, as far as that changes none of them.
    pub(crate) fn array(&self, values: &TensorView) -> Result<Array> {
        let container = if self.binary_serde { Container::BinarySerde } else { Container::Stream };
        let (era, layout) = (Mode::named(&self.era)?.era, values.layout());
        let header = Header::plain(container, era, self.shape_info.clone(), layout.type_ex())?;
        let mut header =
            Header { modes: [Mode::named(&self.modes[0])?, Mode::named(&self.modes[1])?], ..header };
        if self.message {
            header = header.for_message(layout.len())?;
        }
        ensure!(header.layout() == layout, Corrupt, "the recorded ND4J header is that of another tensor");
        let plain = match header.storage_order() {
            Some(_) => Array::with_header(values, header),
            None => Array::new(values, container, era),
        };
        // The oldest streams cannot hold every LONG.
        let plain = match plain {
            Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                Array::new(values, container, Era::LongShape)
            }
            plain => plain,
        }?;
        let Some(name) = &self.compressor else { return Ok(plain) };
        // A lossy codec may have given values that the source's compressor cannot hold.
        match plain.compress(name.parse()?) {
            Ok(compressed) if compressed.buffer() == plain.buffer() => Ok(compressed),
            Err(cause) if cause.kind() == ErrorKind::Limit => Err(cause),
            _ => Ok(plain),
        }
    }
}
