//! The probabilities of a tensor's tops: a built-in shape, with rows fitted where they pay for their bytes.

use std::borrow::Cow;

use super::scale::Family;
use super::shapes::{BuiltIn, SHAPES};
use crate::entropy::bits::{self, BitReader, BitWriter};
use crate::entropy::context_rans::{CONTEXTS, Counts, Row, Tables, read_row, write_row};
use crate::error::Result;
use crate::wire::Reader;

/// A context that takes fewer bits than this cannot save enough to be worth fitting.
const LEAST_BITS_TO_FIT: f32 = 300.0;

pub(super) struct Model {
    shape: u8,
    /// The rows that replace the shape's.
    fitted: [Option<Row>; CONTEXTS],
    tables: Cow<'static, Tables>,
}

impl Model {
    pub(super) fn built_in(family: Family, shape: u8) -> Self {
        Self { shape, fitted: [None; CONTEXTS], tables: Cow::Borrowed(&BuiltIn::get(family, shape).tables) }
    }

    fn with_rows(family: Family, shape: u8, fitted: [Option<Row>; CONTEXTS]) -> Self {
        let built_in = &BuiltIn::get(family, shape).rows;
        let rows = std::array::from_fn(|context| fitted[context].unwrap_or(built_in[context]));
        Self { shape, fitted, tables: Cow::Owned(Tables::new(rows, family.top_shifts())) }
    }

    /// The cheapest model, and the bits that it and the counted symbols take. Each count stands for
    /// `thinning` symbols.
    pub(super) fn fit(family: Family, counts: &Counts, thinning: f64) -> (Self, f64) {
        let total = |bits: &[f32; CONTEXTS]| bits.iter().sum::<f32>();
        let shapes = (0..SHAPES).map(|shape| (shape, counts.bits(&BuiltIn::get(family, shape).prices)));
        let (shape, bits) =
            shapes.min_by(|a, b| total(&a.1).total_cmp(&total(&b.1))).expect("there are shapes");
        // A row fits the sample's noise too, so it must save more than that would.
        let overfit = 8.0 * (thinning as f32 - 1.0).max(0.0);
        let mut saved = -(CONTEXTS as f32 + 4.0);
        let fitted = std::array::from_fn(|context| {
            let (row, fitted_bits) = (bits[context] >= LEAST_BITS_TO_FIT).then(|| counts.fit(context))?;
            let saving = bits[context] - fitted_bits;
            (saving > overfit).then_some(row).inspect(|_| saved += saving)
        });
        let model =
            if saved > 0.0 { Self::with_rows(family, shape, fitted) } else { Self::built_in(family, shape) };
        (model, f64::from(total(&bits) - saved.max(0.0)))
    }

    pub(super) fn shape(&self) -> u8 {
        self.shape
    }

    pub(super) fn tables(&self) -> &Tables {
        &self.tables
    }

    pub(super) fn has_fitted_rows(&self) -> bool {
        self.fitted.iter().any(Option::is_some)
    }

    pub(super) fn write_rows(&self, out: &mut Vec<u8>) {
        let mut bytes = [0; CONTEXTS * (1 + size_of::<Row>()) + bits::SLACK];
        let mut writer = BitWriter::new(&mut bytes);
        for row in &self.fitted {
            writer.put(row.is_some().into(), 1);
            row.iter().for_each(|row| write_row(row, &mut writer));
        }
        let len = writer.len();
        out.extend_from_slice(&bytes[..len]);
    }

    pub(super) fn read_rows(family: Family, shape: u8, reader: &mut Reader) -> Result<Self> {
        let (mut bits, mut fitted) = (BitReader::new(reader.rest()), [None; CONTEXTS]);
        for row in &mut fitted {
            *row = (bits.get(1) == 1).then(|| read_row(&mut bits)).transpose()?;
        }
        bits.finish_in(reader, "an entropy table")?;
        Ok(Self::with_rows(family, shape, fitted))
    }
}
