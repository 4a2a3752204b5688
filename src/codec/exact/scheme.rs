//! What is decided once for a tensor, and its stored form.

use super::rows::Rows;
use crate::element::TypeEx;
use crate::entropy::Cascade;
use crate::entropy::bits::{self, BitReader, BitWriter};
use crate::entropy::rans::Model;
use crate::error::{Result, ensure, error};
use crate::simd::fields::Cut;

/// The entropy coder that blocks may use for a field.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Coder {
    None,
    Cascade(Cascade),
    Rans(Model),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Scheme {
    pub(super) cut: Cut,
    /// Predicts the top field.
    pub(super) rows: Option<Rows>,
    /// One for each field.
    pub(super) coders: Vec<Coder>,
    /// Whether chunks may be Zstandard data instead of blocks.
    pub(super) repeats: bool,
}

impl Scheme {
    pub(super) fn cut(type_ex: TypeEx) -> Cut {
        let width = type_ex.width();
        match type_ex {
            TypeEx::Float | TypeEx::Bfloat16 | TypeEx::Double => Cut::Float(width),
            TypeEx::Float16 => Cut::Half,
            TypeEx::Int16 | TypeEx::Int32 | TypeEx::Int64 => Cut::Signed(width),
            _ => Cut::Bytes(width),
        }
    }

    /// The scheme of a frame without side information. For floats it suits any bell-shaped distribution.
    pub(super) fn standard(cut: Cut) -> Self {
        let mut scheme =
            Self { cut, rows: None, coders: vec![Coder::None; cut.field_count()], repeats: false };
        if cut.has_exponent() {
            const BASE: i8 = -9;
            let residuals = [1, 0, 2, -1, 3, -2, -3, 4, -4, -5, 5, -6, -7, -8, 6, -9];
            let cascade =
                Cascade::new(BASE as u8, &[2, 2, 2, 3], &residuals.map(|residual| (residual - BASE) as u8));
            scheme.rows = Some(Rows::plain(Rows::FLAT_LEN));
            scheme.coders[cut.field_count() - 1] = Coder::Cascade(cascade);
        }
        scheme
    }

    pub(super) fn is_standard(&self) -> bool {
        *self == Self::standard(self.cut)
    }

    pub(super) fn models(&self) -> impl Iterator<Item = Option<&Model>> {
        self.coders.iter().map(|coder| if let Coder::Rans(model) = coder { Some(model) } else { None })
    }

    /// Replaces the contents of `out`.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let room = self.rows.as_ref().map_or(0, Rows::room) + self.coders.len() * Cascade::MAX_STORED_LEN;
        out.resize(room + 4 + bits::SLACK, 0);
        let mut writer = BitWriter::new(out);
        writer.put(self.repeats.into(), 1);
        writer.put(self.rows.is_some().into(), 1);
        self.rows.iter().for_each(|rows| rows.write(&mut writer));
        for coder in &self.coders {
            match coder {
                Coder::None => writer.put(0, 2),
                Coder::Cascade(cascade) => {
                    writer.put(1, 2);
                    cascade.write(&mut writer);
                }
                Coder::Rans(_) => writer.put(2, 2),
            }
        }
        let len = writer.len();
        out.truncate(len);
        self.models().flatten().for_each(|model| model.write(out));
    }

    pub(super) fn read(type_ex: TypeEx, side_info: &[u8]) -> Result<Self> {
        let mut scheme = Self::standard(Self::cut(type_ex));
        if side_info.is_empty() {
            return Ok(scheme);
        }
        let (mut reader, mut with_models) = (BitReader::new(side_info), Vec::new());
        scheme.repeats = reader.get(1) == 1;
        scheme.rows = (reader.get(1) == 1).then(|| Rows::read(&mut reader)).transpose()?;
        for coder in &mut scheme.coders {
            match reader.get(2) {
                0 => *coder = Coder::None,
                1 => *coder = Coder::Cascade(Cascade::read(&mut reader)),
                2 => with_models.push(coder),
                _ => return Err(error!(Corrupt, "the side information names an unknown coder")),
            }
        }
        let mut rest = reader.finish("the side information")?;
        for coder in with_models {
            let model = Model::read(&mut rest)?;
            ensure!(model.table_count() == 1, Corrupt, "a field has {} entropy tables", model.table_count());
            *coder = Coder::Rans(model);
        }
        ensure!(rest.is_empty(), Corrupt, "the side information has {} bytes too many", rest.len());
        Ok(scheme)
    }
}
