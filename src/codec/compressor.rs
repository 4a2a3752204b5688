//! A parsed descriptor.

use std::fmt;
use std::sync::Arc;

use super::stage::Stage;
use super::{Codec, CodecInfo, Params, noop};
use crate::element::TypeEx;
use crate::error::{Result, error};

/// A codec with its parameters and byte stage, from [`Registry::compressor`](crate::Registry::compressor).
///
/// It displays as its descriptor in canonical spelling.
#[derive(Clone)]
pub struct Compressor {
    pub(crate) codec: Arc<dyn Codec>,
    pub(crate) params: Params,
    pub(crate) stage: Option<(Stage, Params)>,
}

impl Compressor {
    /// The codec in front of any byte stage.
    pub fn info(&self) -> &CodecInfo {
        self.codec.info()
    }

    /// Whether decoded values may differ from the input.
    pub fn is_lossy(&self) -> bool {
        self.info().is_lossy()
    }
}

impl CodecInfo {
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

impl fmt::Display for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let codec = format!("{}{}", self.info().name(), self.params);
        match &self.stage {
            None => f.pad(&codec),
            Some((stage, params)) if codec == noop::NAME => f.pad(&format!("{}{params}", stage.name())),
            Some((stage, params)) => f.pad(&format!("{codec}+{}{params}", stage.name())),
        }
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compressor({self})")
    }
}
