//! The probabilities of a tensor's high parts: a built-in shape, and any rows that replace the shape's.

use std::borrow::Cow;

use super::levels::Binning;
use super::shapes::BuiltIn;
use crate::entropy::bits::{self, BitReader, BitWriter};
use crate::entropy::context_rans::{CONTEXTS, Row, Tables, read_row, write_row};
use crate::error::Result;
use crate::wire::Reader;

pub(crate) struct Model {
    binning: Binning,
    shape: u8,
    /// The rows that replace the shape's.
    fitted: [Option<Row>; CONTEXTS],
    tables: Cow<'static, Tables>,
}

impl Model {
    pub(crate) fn built_in(binning: Binning, shape: u8) -> Self {
        Self {
            binning,
            shape,
            fitted: [None; CONTEXTS],
            tables: Cow::Borrowed(&BuiltIn::get(binning, shape).tables),
        }
    }

    pub(crate) fn with_rows(binning: Binning, shape: u8, fitted: [Option<Row>; CONTEXTS]) -> Self {
        let built_in = &BuiltIn::get(binning, shape).rows;
        let rows = std::array::from_fn(|context| fitted[context].unwrap_or(built_in[context]));
        Self { binning, shape, fitted, tables: Cow::Owned(Tables::new(rows, binning.context_shifts())) }
    }

    pub(crate) fn binning(&self) -> Binning {
        self.binning
    }

    pub(crate) fn shape(&self) -> u8 {
        self.shape
    }

    pub(crate) fn tables(&self) -> &Tables {
        &self.tables
    }

    pub(crate) fn has_fitted_rows(&self) -> bool {
        self.fitted.iter().any(Option::is_some)
    }

    pub(crate) fn write_rows(&self, out: &mut Vec<u8>) {
        let mut bytes = [0; CONTEXTS * (1 + size_of::<Row>()) + bits::SLACK];
        let mut writer = BitWriter::new(&mut bytes);
        for row in &self.fitted {
            writer.put(row.is_some().into(), 1);
            row.iter().for_each(|row| write_row(row, &mut writer));
        }
        let len = writer.len();
        out.extend_from_slice(&bytes[..len]);
    }

    pub(crate) fn read_rows(binning: Binning, shape: u8, reader: &mut Reader) -> Result<Self> {
        let (mut bits, mut fitted) = (BitReader::new(reader.rest()), [None; CONTEXTS]);
        for row in &mut fitted {
            *row = (bits.get(1) == 1).then(|| read_row(&mut bits)).transpose()?;
        }
        bits.finish_in(reader, "an entropy table")?;
        Ok(Self::with_rows(binning, shape, fitted))
    }
}
