//! The list of codecs.

use gradpack::{CodecInfo, Parameter};
use pyo3::prelude::*;

use crate::runtime::REGISTRY;

#[derive(IntoPyObject)]
pub struct Codec {
    name: String,
    summary: String,
    lossy: bool,
    types: Vec<&'static str>,
    parameters: Vec<Key>,
    examples: Vec<String>,
    warnings: Vec<String>,
}

#[derive(IntoPyObject)]
pub struct Key {
    key: String,
    help: String,
    accepts: String,
    default: Option<String>,
}

/// A dict for each codec, with the keys of `gradpack codecs --json`.
#[pyfunction]
pub fn codecs() -> Vec<Codec> {
    let key = |parameter: &Parameter| Key {
        key: parameter.key().into(),
        help: parameter.help().into(),
        accepts: parameter.accepts(),
        default: parameter.default_value().map(Into::into),
    };
    let codec = |info: &CodecInfo| Codec {
        name: info.name().into(),
        summary: info.summary().into(),
        lossy: info.is_lossy(),
        types: info.types().iter().map(|type_ex| type_ex.name()).collect(),
        parameters: info.parameters().iter().map(key).collect(),
        examples: info.examples().iter().map(ToString::to_string).collect(),
        warnings: info.warning().map(Into::into).into_iter().collect(),
    };
    REGISTRY.codecs().map(codec).collect()
}
