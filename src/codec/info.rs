//! How a codec describes itself.

use super::Parameter;
use crate::element::TypeEx;
use crate::error::{Result, error};

pub(crate) const MAX_NAME_LEN: usize = 64;

/// The facts about a codec that parsing, listings, benchmarks, tests and fuzzers work from.
#[derive(Clone, Debug)]
pub struct CodecInfo {
    name: String,
    summary: String,
    lossy: bool,
    payload_version: u8,
    types: Vec<TypeEx>,
    parameters: Vec<Parameter>,
    examples: Vec<String>,
    warning: Option<String>,
}

impl CodecInfo {
    /// A codec that gives every bit back, for every element type.
    pub fn lossless(name: &str, summary: &str) -> Self {
        Self {
            name: name.into(),
            summary: summary.into(),
            lossy: false,
            payload_version: 1,
            types: TypeEx::ALL.to_vec(),
            parameters: Vec::new(),
            examples: Vec::new(),
            warning: None,
        }
    }

    /// A codec that may change values, for every floating-point type.
    pub fn lossy(name: &str, summary: &str) -> Self {
        let types = TypeEx::ALL.iter().copied().filter(|type_ex| type_ex.is_float()).collect();
        Self { lossy: true, types, ..Self::lossless(name, summary) }
    }

    /// Sets the version, 1 at first, that new frames record. The codec must go on decoding earlier ones.
    #[must_use]
    pub fn with_payload_version(self, payload_version: u8) -> Self {
        Self { payload_version, ..self }
    }

    /// Sets the element types that the codec takes.
    #[must_use]
    pub fn with_types(self, types: &[TypeEx]) -> Self {
        Self { types: types.to_vec(), ..self }
    }

    /// Adds a key that descriptors may set.
    #[must_use]
    pub fn with_parameter(mut self, parameter: Parameter) -> Self {
        self.parameters.push(parameter);
        self
    }

    /// Adds a whole descriptor, the most typical first. Give one for each path through the codec.
    #[must_use]
    pub fn with_example(mut self, descriptor: &str) -> Self {
        self.examples.push(descriptor.into());
        self
    }

    /// Sets a caution that listings show beside the codec.
    #[must_use]
    pub fn with_warning(self, warning: &str) -> Self {
        Self { warning: Some(warning.into()), ..self }
    }

    /// The name that descriptors and frames use.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One line on what the codec does.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// Whether decoded values may differ from the input.
    pub fn is_lossy(&self) -> bool {
        self.lossy
    }

    /// The version that new frames record.
    pub fn payload_version(&self) -> u8 {
        self.payload_version
    }

    /// The element types that the codec takes.
    pub fn types(&self) -> &[TypeEx] {
        &self.types
    }

    /// The keys that descriptors may set.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// Descriptors that exercise the codec, the most typical first; the bare name if it gave none.
    pub fn examples(&self) -> &[String] {
        if self.examples.is_empty() { std::slice::from_ref(&self.name) } else { &self.examples }
    }

    /// The caution that listings show beside the codec, if it has one.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    pub(crate) fn check_type(&self, type_ex: TypeEx) -> Result<()> {
        if self.types().contains(&type_ex) {
            return Ok(());
        }
        let names: Vec<_> = self.types().iter().map(|type_ex| type_ex.name()).collect();
        Err(error!(
            Unsupported,
            "{} does not take {type_ex} elements; it takes {}",
            self.name(),
            names.join(", ")
        ))
    }
}

/// Whether `name` is safe in a descriptor, a frame and a terminal.
pub(crate) fn is_codec_name(name: &str) -> bool {
    name.len() <= MAX_NAME_LEN
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
