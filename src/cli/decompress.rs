//! `gradpack decompress`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::base::BaseFiles;
use super::failure::{About, Failure, Result};
use super::input::{Input, is_standard_stream};
use super::output::{Output, OutputFolder};
use super::{Resources, terminal};
use crate::ErrorKind;
use crate::formats::{Format, Original, Restorer};
use crate::model::{self, Loader};

const ZIP: &str = "zip";

#[derive(clap::Args)]
pub struct Options {
    /// A .gpk archive, or a bare frame
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file or folder to write; an extension picks the format [default: IN without .gpk, as the source was]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The file or folder that IN was compressed against
    #[arg(long, value_name = "BASE")]
    base: Option<PathBuf>,
    /// Read only this tensor; repeat for several
    #[arg(long = "tensor", value_name = "NAME")]
    tensors: Vec<String>,
    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    resources: Resources,
}

pub fn run(options: &Options) -> Result<()> {
    let input = Input::open(&options.input)?;
    let base_files =
        options.base.as_ref().map(|path| BaseFiles::open(path, &options.resources)).transpose()?;
    let base = base_files.as_ref().map(BaseFiles::base).transpose()?;
    let opened = input.archive(base.as_ref())?;
    let against = base.as_ref().map(|base| opened.against(base));
    let archive = against.as_ref().unwrap_or(&opened);
    let positions = choose(archive, &options.tensors, &input.name)?;
    let (conversion, path) = target(options, archive)?;
    // The default name is usually the whole original's, which a few of its tensors must not replace.
    if options.output.is_none() && !options.tensors.is_empty() && path.is_file() {
        return Err(Failure::new(format_args!(
            "{} exists; with --tensor, name the output with -o",
            path.display()
        )));
    }

    let settings = options.resources.options();
    let restorer = match conversion {
        Some(format) => Restorer::tensors(archive, &positions, format, &settings),
        None => Restorer::original(archive, &settings),
    };
    let restorer = restorer.map_err(|error| {
        let advice = if error.kind() == ErrorKind::Limit { "; raise it with --max-bytes" } else { "" };
        Failure::new(format_args!("{}: {error}{advice}", input.name))
    })?;
    let needs_base = |&position: &usize| archive.header(position).is_ok_and(|it| it.base_hash().is_some());
    if base.is_some() {
        archive.verify(&positions, &settings).about(&input.name)?;
    } else if let Some(name) =
        positions.iter().copied().find(needs_base).and_then(|at| archive.names().nth(at))
    {
        let file = &input.name;
        return Err(Failure::new(format_args!(
            "{file}: tensor {name:?} needs its base; name that with --base"
        )));
    }
    if conversion.is_some() && options.tensors.is_empty() {
        let others = Original::without_tensors(archive);
        if let Some(first) = others.first() {
            terminal::warn(&format!(
                "only tensors are written, which leaves out {first:?} ({} in all)",
                others.len()
            ));
        }
    }
    let bar = terminal::byte_progress(restorer.size());
    let progress = &|bytes| {
        bar.inc(bytes);
        Ok(())
    };
    let settings = model::Options { progress, ..settings };

    if conversion.is_none() && Original::of(archive) == Original::Folder && path != Path::new("/dev/null") {
        let folder = OutputFolder::create(&path, options.force, &Original::paths(archive).collect())?;
        let both = format_args!("{} to {}", input.name, path.display());
        restorer.write_folder(&folder.path(), &settings).map_err(|error| error.about(both))?;
        return folder.commit(&options.input);
    }
    let mut output = Output::create(&path, options.force, std::slice::from_ref(&options.input))?;
    restorer.write(&mut output, &settings).map_err(|error| output.blame(error, &input.name))?;
    output.commit()
}

/// The positions of the `wanted` tensors, or of all if none is named.
fn choose(archive: &Loader, wanted: &[String], file: &str) -> Result<Vec<usize>> {
    let mut missing: HashSet<_> = wanted.iter().map(String::as_str).collect();
    let chosen = archive.names().enumerate().filter(|(_, name)| wanted.is_empty() || missing.remove(name));
    let chosen = chosen.map(|(position, _)| position).collect();
    match wanted.iter().find(|name| missing.contains(name.as_str())) {
        Some(name) => {
            Err(Failure::new(format_args!("{file} has no tensor {name:?}; `gradpack inspect` lists them")))
        }
        None => Ok(chosen),
    }
}

/// The format of a new file, or `None` to restore the original, and where either goes.
fn target(options: &Options, archive: &Loader) -> Result<(Option<Format>, PathBuf)> {
    let source = archive.source_format().parse::<Format>().ok();
    let original = if options.tensors.is_empty() { Original::of(archive) } else { Original::Tensors };
    let usual = source.unwrap_or(Format::Safetensors);
    // The extensions that the original goes by, the usual one first.
    let own: &[&str] = match (original, usual) {
        (Original::Tensors | Original::Folder, _) => &[],
        (_, Format::Npz) => &[usual.extension(), ZIP],
        (Original::Zip, _) => &[ZIP],
        _ => &[usual.extension()],
    };
    let unless_restored = (original == Original::Tensors).then_some(usual);
    let Some(path) = &options.output else {
        let extensions = unless_restored.map_or(own.to_vec(), |format| vec![format.extension()]);
        return Ok((unless_restored, default_path(&options.input, &extensions)));
    };
    let requested = Format::ALL.iter().copied().find(|format| has_extension(path, format.extension()));
    let is_own = own.iter().any(|extension| has_extension(path, extension));
    // A name without an extension, such as a device's, asks for no format, and a folder's may have any dots.
    if is_own || path.extension().is_none() || requested.is_none() && original == Original::Folder {
        return Ok((unless_restored, path.clone()));
    }
    let known: Vec<_> = Format::ALL.iter().map(|format| format!(".{}", format.extension())).collect();
    let unknown = || {
        Failure::usage(format_args!("{}: the extension must be one of {}", path.display(), known.join(", ")))
    };
    Ok((Some(requested.ok_or_else(unknown)?), path.clone()))
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// `a.npz.gpk` and `a.gpk` both give `a.npz`. A folder has no extensions, so `a.gpk` gives `a`.
fn default_path(input: &Path, extensions: &[&str]) -> PathBuf {
    let mut path = if has_extension(input, "gpk") { input.with_extension("") } else { input.to_owned() };
    let is_named = path != input && extensions.iter().any(|extension| has_extension(&path, extension));
    if let Some(usual) = extensions.first().filter(|_| !is_named && !is_standard_stream(input)) {
        path.as_mut_os_string().push(format!(".{usual}"));
    }
    path
}
