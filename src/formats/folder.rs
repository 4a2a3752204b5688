//! Listing a folder, and naming the tensors of its files.

use std::collections::HashMap;
use std::fs::Metadata;
use std::path::Path;

use walkdir::WalkDir;

use super::{Format, Reader};
use crate::archive::Source;
use crate::archive::files::{check_path, file_quota};
use crate::error::{Result, ensure, error};

/// A file or folder to pack.
pub(super) struct Listed<'a> {
    pub path: String,
    pub mode: u16,
    /// `None` for a folder.
    pub source: Option<Source<'a>>,
}

/// The folder and all below it, each folder before what it holds, and in order of name. Links are followed.
pub(super) fn list(root: &Path) -> Result<Vec<Listed<'static>>> {
    let (mut listed, mut quota) = (Vec::new(), file_quota());
    for entry in WalkDir::new(root).follow_links(true).sort_by_file_name() {
        let found = entry.and_then(|entry| Ok((entry.metadata()?, entry)));
        let (metadata, entry) = found.map_err(|cause| error!(Io, "{cause}"))?;
        quota.take(1)?;
        let within = entry.path().strip_prefix(root).expect("a walk stays below its root");
        let names = within.iter().map(|name| name.to_str()).collect::<Option<Vec<_>>>();
        let path = names.ok_or_else(|| error!(Unsupported, "the name {within:?} is not UTF-8"))?.join("/");
        if entry.depth() > 0 {
            check_path(&path)?;
        }
        ensure!(metadata.is_file() || metadata.is_dir(), Unsupported, "{path:?} is no file or folder");
        let source = metadata.is_file().then(|| Source::on_demand(entry.path(), &metadata));
        listed.push(Listed { path, mode: mode(&metadata), source });
    }
    Ok(listed)
}

fn mode(metadata: &Metadata) -> u16 {
    #[cfg(unix)]
    return (std::os::unix::fs::MetadataExt::mode(metadata) & 0o777) as u16;
    #[cfg(not(unix))]
    return if metadata.is_dir() { 0o777 } else { 0o666 };
}

/// The names of each file's tensors within the folder.
///
/// A tensor has its file's folder in front, so a model's shards keep the model's names. An npy file's has
/// the file's path. If names still clash, those files' tensors have the file's whole path in front.
pub(super) fn tensor_names(files: &[(&str, &Reader<'_>)]) -> Vec<Vec<String>> {
    let short = |&(path, reader): &(&str, &Reader<'_>)| -> Vec<String> {
        if reader.format() == Format::Npy && !path.is_empty() {
            return vec![path.strip_suffix(".npy").unwrap_or(path).to_owned()];
        }
        let folder = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
        reader.tensors().iter().map(|(name, _)| format!("{folder}{name}")).collect()
    };
    let mut names: Vec<_> = files.iter().map(short).collect();
    let mut counts = HashMap::<&str, usize>::new();
    names.iter().flatten().for_each(|name| *counts.entry(name).or_default() += 1);
    let clashes: Vec<_> = names.iter().map(|own| own.iter().any(|name| counts[&**name] > 1)).collect();
    for ((own, (path, reader)), _) in names.iter_mut().zip(files).zip(clashes).filter(|it| it.1) {
        *own = reader.tensors().iter().map(|(name, _)| format!("{path}/{name}")).collect();
    }
    names
}
