//! The file or folder that `--base` names.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::failure::{About, Result};
use super::input::{Input, is_standard_stream};
use super::{REGISTRY, Resources};
use crate::formats::{Files, Format};
use crate::model::{Base, Rules, Source};
use crate::{Compressor, Context};

/// Rules decide which of a folder's files count as tensors, and the receiver does not know the sender's.
static LOSSLESS: LazyLock<Rules> =
    LazyLock::new(|| Rules::new(&REGISTRY, [] as [(&str, Compressor); 0]).expect("no rules are valid rules"));

pub struct BaseFiles {
    name: String,
    files: Files<'static>,
    /// The file, or the folder and all that is in it.
    pub paths: Vec<PathBuf>,
    is_folder: bool,
}

impl BaseFiles {
    pub fn open(path: &Path, resources: &Resources) -> Result<Self> {
        let (limit, is_folder) = (resources.max_inflated_bytes(), path.is_dir() && !is_standard_stream(path));
        let name = format!("the base {}", path.display());
        let files = match is_folder {
            true => Files::folder(path, &LOSSLESS, limit),
            false => Files::file(Input::open(path)?.uncompressed()?, &LOSSLESS, limit),
        };
        let files = files.about(&name)?;
        let paths = match is_folder {
            true => files.paths().map(|(within, _)| path.join(within)).collect(),
            false => vec![path.to_owned()],
        };
        Ok(Self { name, files, paths, is_folder })
    }

    pub fn base(&self) -> Result<Base<'_>> {
        let (mut base, mut cx) = (Base::new(self.files.tensors(), &self.files), Context::new()?);
        let holds_tensors = |path: &Path| {
            let formats = [Format::Safetensors, Format::Npy];
            path.extension()
                .is_some_and(|own| formats.iter().any(|it| own.eq_ignore_ascii_case(it.extension())))
        };
        for path in self.paths.iter().filter(|path| self.is_folder && path.is_file() && !holds_tensors(path))
        {
            let file = Source::on_demand(path, &fs::metadata(path).about(path.display())?);
            base.add_file(&file, &mut cx).about(&self.name)?;
        }
        Ok(base)
    }
}
