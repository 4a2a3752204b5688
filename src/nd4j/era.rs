//! The generations of ND4J's formats, and what each calls its element types.

use crate::element::TypeEx;
use crate::error::{Result, error};

/// A generation of ND4J's formats, named for the allocation mode that its streams start with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Era {
    /// 0.5.0 to 1.0.0-beta: 32-bit shape words and counts.
    JavaCpp,
    /// 1.0.0-beta2 and beta3: 64-bit shape words and counts.
    LongShape,
    /// 1.0.0-beta4 onward: more element types, each with its option bits.
    MixedDataTypes,
}

pub(super) const COMPRESSED: &str = "COMPRESSED";

/// ND4J's type names by ordinal, before 1.0.0-beta4.
const OLD_ORDINALS: &[&str] = &["DOUBLE", "FLOAT", "INT", "HALF", COMPRESSED, "LONG"];

/// The same from 1.0.0-beta4 on. Ordinals 2 to 5 changed their meaning.
const NEW_ORDINALS: &[&str] = &[
    "DOUBLE", "FLOAT", "HALF", "LONG", "INT", "SHORT", "UBYTE", "BYTE", "BOOL", "UTF8", COMPRESSED,
    "BFLOAT16", "UINT16", "UINT32", "UINT64",
];

const TYPE_NAMES: [(TypeEx, &str); 13] = [
    (TypeEx::Double, "DOUBLE"),
    (TypeEx::Float, "FLOAT"),
    (TypeEx::Float16, "HALF"),
    (TypeEx::Bfloat16, "BFLOAT16"),
    (TypeEx::Int64, "LONG"),
    (TypeEx::Int32, "INT"),
    (TypeEx::Int16, "SHORT"),
    (TypeEx::Int8, "BYTE"),
    (TypeEx::Uint64, "UINT64"),
    (TypeEx::Uint32, "UINT32"),
    (TypeEx::Uint16, "UINT16"),
    (TypeEx::Uint8, "UBYTE"),
    (TypeEx::Bool, "BOOL"),
];

pub(super) fn type_named(name: &str) -> Result<TypeEx> {
    let entry = TYPE_NAMES.iter().find(|entry| entry.1 == name);
    entry
        .map(|entry| entry.0)
        .ok_or_else(|| error!(Unsupported, "ND4J's type {name:?} is not a numeric type"))
}

pub(super) fn name_of(type_ex: TypeEx) -> Result<&'static str> {
    let entry = TYPE_NAMES.iter().find(|entry| entry.0 == type_ex);
    entry.map(|entry| entry.1).ok_or_else(|| error!(Unsupported, "ND4J has no arrays of {type_ex}"))
}

impl Era {
    fn ordinals(self) -> &'static [&'static str] {
        if self == Self::MixedDataTypes { NEW_ORDINALS } else { OLD_ORDINALS }
    }

    pub(super) fn name_at(self, ordinal: i32) -> Result<&'static str> {
        let name = usize::try_from(ordinal).ok().and_then(|ordinal| self.ordinals().get(ordinal));
        name.copied().ok_or_else(|| error!(Corrupt, "{ordinal} is not the ordinal of an ND4J type"))
    }

    pub(super) fn ordinal_of(self, name: &str) -> Result<i32> {
        let ordinal = self.ordinals().iter().position(|&known| known == name);
        ordinal
            .map(|ordinal| ordinal as i32)
            .ok_or_else(|| error!(Unsupported, "ND4J has no {name} arrays before 1.0.0-beta4"))
    }
}
