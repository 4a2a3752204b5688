//! What is decided once for a tensor, and its stored form.

use super::joint::JointCode;
use super::rows::Rows;
use super::sections::Sections;
use crate::codec::DecodeCx;
use crate::element::TypeEx;
use crate::entropy::PrefixCode;
use crate::entropy::bits::{self, BitReader, BitWriter};
use crate::entropy::byte_rans::Model;
use crate::error::{Result, ensure, error};
use crate::simd::byte_split::FieldLayout;

/// The entropy coder that tiles may use for a field.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FieldCoder {
    None,
    PrefixCode(PrefixCode),
    Rans(Model),
    /// For the top field of floats that have sections.
    Joint(Box<JointCode>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scheme {
    pub(crate) field_layout: FieldLayout,
    /// Predicts the top field.
    pub(crate) sections: Sections,
    /// One for each field.
    pub(crate) coders: Vec<FieldCoder>,
}

impl Scheme {
    pub(crate) fn field_layout(type_ex: TypeEx) -> FieldLayout {
        let width = type_ex.width();
        match type_ex {
            TypeEx::Float | TypeEx::Bfloat16 | TypeEx::Double => FieldLayout::Float(width),
            TypeEx::Float16 => FieldLayout::Half,
            TypeEx::Int16 | TypeEx::Int32 | TypeEx::Int64 => FieldLayout::Signed(width),
            _ => FieldLayout::Bytes(width),
        }
    }

    /// The scheme of a frame without side information. For floats it suits any bell-shaped distribution.
    pub(crate) fn standard(field_layout: FieldLayout) -> Self {
        let mut scheme = Self {
            field_layout,
            sections: Sections::default(),
            coders: vec![FieldCoder::None; field_layout.field_count()],
        };
        if field_layout.has_exponent() {
            const ROW_LEN: usize = 128;
            const BASE: i8 = -9;
            let residuals = [1, 0, 2, -1, 3, -2, -3, 4, -4, -5, 5, -6, -7, -8, 6, -9];
            let code = PrefixCode::new(
                BASE as u8,
                &[2, 2, 2, 3],
                &residuals.map(|residual| (residual - BASE) as u8),
            );
            scheme.sections = Sections::whole(Rows::plain(ROW_LEN));
            scheme.coders[field_layout.field_count() - 1] = FieldCoder::PrefixCode(code);
        }
        scheme
    }

    pub(crate) fn is_standard(&self) -> bool {
        *self == Self::standard(self.field_layout)
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = Option<&Model>> {
        self.coders.iter().map(|coder| if let FieldCoder::Rans(model) = coder { Some(model) } else { None })
    }

    /// Whether anything follows the tiles of a chunk.
    pub(crate) fn has_streams(&self) -> bool {
        self.coders.iter().any(|coder| matches!(coder, FieldCoder::Rans(_) | FieldCoder::Joint(_)))
    }

    pub(crate) fn joint_code(&self) -> Option<&JointCode> {
        if let Some(FieldCoder::Joint(code)) = self.coders.last() { Some(code) } else { None }
    }

    /// Replaces the contents of `out`.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let coder_room =
            1 + PrefixCode::MAX_STORED_LEN.max(JointCode::MAX_STORED_LEN).max(Model::MAX_STORED_LEN);
        out.resize(self.sections.room() + self.coders.len() * coder_room + bits::SLACK, 0);
        let mut writer = BitWriter::new(out);
        self.sections.write(&mut writer);
        for coder in &self.coders {
            match coder {
                FieldCoder::None => writer.put(0, 2),
                FieldCoder::PrefixCode(code) => {
                    writer.put(1, 2);
                    code.write(&mut writer);
                }
                FieldCoder::Rans(model) => {
                    writer.put(2, 2);
                    model.write(&mut writer);
                }
                FieldCoder::Joint(code) => {
                    writer.put(3, 2);
                    code.write(&mut writer);
                }
            }
        }
        let len = writer.len();
        out.truncate(len);
    }

    pub(crate) fn read(cx: &DecodeCx) -> Result<Self> {
        let (field_layout, side_info) = (Self::field_layout(cx.layout().type_ex()), cx.side_info());
        if side_info.is_empty() {
            return Ok(Self::standard(field_layout));
        }
        let mut reader = BitReader::new(side_info);
        let sections = Sections::read(&mut reader, cx.layout().len())?;
        let joint_sign =
            field_layout.sign_bit().filter(|_| cx.payload_version() > 1 && sections.find(0).is_some());
        let coders = (0..field_layout.field_count()).map(|field| match (reader.get(2), joint_sign) {
            (0, _) => Ok(FieldCoder::None),
            (1, _) => Ok(FieldCoder::PrefixCode(PrefixCode::read(&mut reader))),
            (2, _) => Model::read(&mut reader).map(FieldCoder::Rans),
            (_, Some(sign_bit)) if field + 1 == field_layout.field_count() => {
                JointCode::read(&mut reader, sign_bit, cx.payload_version())
                    .map(|code| FieldCoder::Joint(Box::new(code)))
            }
            _ => Err(error!(Corrupt, "the side information names an unknown coder")),
        });
        let coders = coders.collect::<Result<_>>()?;
        let rest = reader.finish("the side information")?;
        ensure!(rest.is_empty(), Corrupt, "the side information has {} bytes too many", rest.len());
        Ok(Self { field_layout, sections, coders })
    }
}
