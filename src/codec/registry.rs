//! The codecs that a program knows, by name.

use std::fmt;
use std::sync::Arc;

use super::descriptor::{self, Part};
use super::stage::Stage;
use super::{Codec, CodecInfo, Compressor, Params, noop};
use crate::error::{Result, ensure, error};

const MAX_NAME_LEN: usize = 64;

/// Codecs by name, in any letter case. A registry is a value: there is no global one.
///
/// ```
/// use gradpack::{Context, Registry, TensorView};
///
/// let (registry, mut cx) = (Registry::new(), Context::new()?);
/// let gradient = TensorView::new(&[0.5f32, -1.0, 2.0, 0.0], &[2, 2])?;
/// let frame = registry.compress(&gradient, "bfloat16 + zstd", &mut cx)?;
/// assert_eq!(registry.decompress(&frame, &mut cx)?.as_slice::<f32>()?, [0.5, -1.0, 2.0, 0.0]);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone)]
pub struct Registry {
    codecs: Vec<Arc<dyn Codec>>,
    stages: [(Stage, CodecInfo); 3],
    default: String,
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl Registry {
    /// The built-in codecs, with `FLOAT16` as the default.
    pub fn new() -> Self {
        Self {
            codecs: super::built_in(),
            stages: Stage::ALL.map(|stage| (stage, stage.info())),
            default: "FLOAT16".into(),
        }
    }

    /// Adds a codec. Its name must be new, and hold a dot, as `acme.FOO` does, so that no later built-in
    /// codec can take it.
    pub fn register(&mut self, codec: impl Codec + 'static) -> Result<()> {
        let name = codec.info().name();
        ensure!(self.info(name).is_none(), InvalidInput, "a codec named {name:?} is already registered");
        ensure!(
            is_codec_name(name) && name.contains('.'),
            InvalidInput,
            "{name:?} cannot name a codec: start with a letter, include a dot as acme.FOO does, \
             and use at most {MAX_NAME_LEN} letters, digits, dots, hyphens and underscores"
        );
        ensure!(
            codec.info().payload_version() > 0,
            InvalidInput,
            "the payload version of {name} must be at least 1"
        );
        Params::parse(codec.info(), &[])?;
        self.codecs.push(Arc::new(codec));
        Ok(())
    }

    /// Every name that a descriptor can start with, byte stages included.
    pub fn codecs(&self) -> impl Iterator<Item = &CodecInfo> {
        self.codecs.iter().map(|codec| codec.info()).chain(self.stages.iter().map(|(_, info)| info))
    }

    /// The codec or byte stage of this name.
    pub fn info(&self, name: &str) -> Option<&CodecInfo> {
        self.codecs().find(|info| info.name().eq_ignore_ascii_case(name.trim()))
    }

    /// The descriptor that [`compress_default`](Self::compress_default) uses.
    pub fn default_codec(&self) -> &str {
        &self.default
    }

    /// Sets the default descriptor, if it is valid.
    pub fn set_default_codec(&mut self, descriptor: &str) -> Result<()> {
        self.default = self.compressor(descriptor)?.to_string();
        Ok(())
    }

    /// Parses `CODEC[:key=value,...][+BYTES[:key=value,...]]`, in any letter case and spacing.
    pub fn compressor(&self, descriptor: &str) -> Result<Compressor> {
        let (mut first, mut second) = descriptor::parse(descriptor)?;
        if self.stage(&first.name).is_some() {
            ensure!(second.is_none(), Descriptor, "{} is a byte stage, so it must come last", first.name);
            second = Some(std::mem::replace(&mut first, Part { name: noop::NAME.into(), pairs: Vec::new() }));
        }
        let codec = self.codec(&first.name).ok_or_else(|| {
            let names: Vec<_> = self.codecs().map(CodecInfo::name).collect();
            error!(Descriptor, "unknown codec {:?}; the codecs are {}", first.name, names.join(", "))
        })?;
        let params = Params::parse(codec.info(), &first.pairs)?;
        codec.validate(&params)?;
        let stage = second.map(|part| {
            let (stage, info) = self.stage(&part.name).ok_or_else(|| {
                let names = Stage::ALL.map(Stage::name).join(", ");
                error!(Descriptor, "{:?} is not a byte stage; the byte stages are {names}", part.name)
            })?;
            Params::parse(info, &part.pairs).map(|params| (*stage, params))
        });
        Ok(Compressor { codec: Arc::clone(codec), params, stage: stage.transpose()? })
    }

    pub(crate) fn codec(&self, name: &str) -> Option<&Arc<dyn Codec>> {
        self.codecs.iter().find(|codec| codec.info().name().eq_ignore_ascii_case(name))
    }

    fn stage(&self, name: &str) -> Option<&(Stage, CodecInfo)> {
        self.stages.iter().find(|(stage, _)| stage.name().eq_ignore_ascii_case(name))
    }
}

/// Whether `name` is safe in a descriptor, a frame and a terminal.
pub(crate) fn is_codec_name(name: &str) -> bool {
    name.len() <= MAX_NAME_LEN
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.codecs().map(CodecInfo::name)).finish()
    }
}
